from functools import partial
from typing import Any

from prefect import State, flow

from shiftbook.flows.parameters import Cluster, DryRun, Reason, Region, Yes
from shiftbook.model.snapshot import Snapshot
from shiftbook.plans.rebalance import plan_rebalance
from shiftbook.tasks.approvals import approved, show
from shiftbook.tasks.changes import decline, make_no_change, undo
from shiftbook.tasks.checks import check_again, preflight, take_lock
from shiftbook.tasks.conduct import conduct
from shiftbook.tasks.rebalance import even_out
from shiftbook.tasks.run import Run


@flow(persist_result=False)
def rebalance(
    *, cluster: Cluster = None, region: Region = None, dry_run: DryRun = False, yes: Yes = False, reason: Reason = None
) -> State[Any]:
    """Evict pods, within their PDBs, until Deployments are spread over the zones again."""

    def runbook(run: Run) -> None:
        rebalance_zones(run, preflight(run))

    return conduct(runbook, cluster=cluster, region=region, dry_run=dry_run, yes=yes, reason=reason)


def rebalance_zones(run: Run, snapshot: Snapshot) -> None:
    plan_for = partial(plan_rebalance, settings=run.settings)
    plan = plan_for(snapshot)

    show(run, plan)
    if run.dry_run or not plan.changes:
        make_no_change(run, plan)
    elif not approved(run, plan):
        decline(run, plan)
    else:
        take_lock(run)
        plan = check_again(run, plan, plan_for)

        journal = run.journal("rebalance")
        for workload in plan.skewed:
            even_out(run, journal, workload)
        undo(run, journal, "Close the journal")  # evictions leave nothing to undo
