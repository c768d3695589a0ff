from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.model.snapshot import Snapshot
from shiftbook.orchestration.flows import run_flow
from shiftbook.plans.applying import plan_applying
from shiftbook.plans.capacity import Request, plan_capacity
from shiftbook.plans.plan import Plan
from shiftbook.report.capacity import as_stream, describe_capacity
from shiftbook.report.document import Code
from shiftbook.runtime.applying import apply_and_keep
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.reading import (
    kept_journals,
    managers_of,
    preflight,
    read_again,
    read_snapshot,
    with_surroundings,
)
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def capacity(
    *,
    option: flags.Option = "warm-seats",
    peak: flags.Peak = None,
    workload: flags.Workloads = None,
    instance_type: flags.InstanceType = None,
    apply: flags.Apply = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Work out what the other zones need when one is lost, and publish or apply the manifests that would provide it."""
    request = Request(option, peak or (), workload or (), instance_type)

    def runbook(run: Run) -> None:
        snapshot = with_surroundings(run, preflight(run) if apply else read_snapshot(run))
        needed = run.step("Calculate the spare capacity", lambda: plan_capacity(snapshot, run.settings, request))
        run.show("capacity", f"Spare capacity in {run.result.cluster}", describe_capacity(needed))
        if needed.manifests:
            run.publish("capacity-manifests", "For your repository", [Code(as_stream(needed))])

        def plan_for(now: Snapshot) -> Plan:
            """The sum is not worked out again: it moves with the load, and what was shown is what is approved."""
            managers = managers_of(run, [found for found in now.workloads if found.ref in needed.patches])
            return plan_applying(now, needed, kept_journals(run, "capacity"), managers)

        if apply and (plan := authorize(run, plan_for(snapshot), lambda: plan_for(read_again(run)))):
            apply_and_keep(run, "capacity", plan)

    return run_flow("capacity", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
