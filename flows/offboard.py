from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.model.snapshot import Snapshot
from shiftbook.orchestration.flows import run_flow
from shiftbook.plans.onboarding import plan_offboarding
from shiftbook.plans.plan import UndoPlan
from shiftbook.runtime.applying import undo_journals
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.reading import (
    kept_journals,
    preflight,
    read_again,
)
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def offboard(
    *,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Undo what `onboard` and `capacity` did, in the reverse order, and only that."""

    def runbook(run: Run) -> None:
        def plan_for(snapshot: Snapshot) -> UndoPlan:
            return plan_offboarding(snapshot, kept_journals(run, "onboard", "capacity"))

        if plan := authorize(run, plan_for(preflight(run, zones_needed=0)), lambda: plan_for(read_again(run))):
            undo_journals(run, plan.journals, "Undo the onboarding")

    return run_flow("offboard", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
