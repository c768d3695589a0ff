from collections.abc import Callable
from functools import partial
from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.audit.runbook import show_audit
from shiftbook.changes.engine import Engine
from shiftbook.errors import Exit, Rejected
from shiftbook.model.snapshot import Snapshot
from shiftbook.onboard.plan import plan_autoshift, plan_onboarding, plan_practice
from shiftbook.orchestration.flows import run_flow
from shiftbook.runtime.applying import decline, keep, perform, record_unapplied
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.plan import Plan
from shiftbook.runtime.reading import (
    is_registered_now,
    preflight,
    read_again,
    wait_for_new_alarms,
)
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def onboard(
    *,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Register the cluster with ARC, make Karpenter follow shifts, and set up practice runs."""

    def runbook(run: Run) -> None:
        onboard_cluster(run, preflight(run))
        run.last_words = partial(_check_registration, run)

    return run_flow("onboard", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)


def onboard_cluster(run: Run, snapshot: Snapshot, temporary: bool = False) -> Engine:
    """A temporary onboarding's journal stays `running`, so `recover` undoes it if the run dies."""
    plan_for = partial(plan_onboarding, settings=run.settings, temporary=temporary)
    shown, journal = plan_for(snapshot), run.journal("onboard")

    show_audit(run, snapshot)
    if plan := authorize(run, shown, lambda: plan_for(read_again(run))):
        perform(run, journal, plan.register)
        perform(run, journal, plan.load_balancers)
        perform(run, journal, plan.karpenter)  # only now: it crashes if ARC does not know the cluster
        perform(run, journal, plan.alarms)
        perform(run, journal, plan.events)
        wait_for_new_alarms(run, plan.alarms)

    declined = not _offer(run, journal, snapshot, partial(plan_practice, settings=run.settings))
    _offer(run, journal, snapshot, partial(plan_autoshift, settings=run.settings, practice_declined=declined))
    if not temporary:
        keep(run, journal)
    return journal


def _offer(run: Run, journal: Engine, snapshot: Snapshot, plan_for: Callable[[Snapshot], Plan]) -> bool:
    """Asks about a plan that the onboarding can do without. Returns False if the plan was declined."""
    shown = plan_for(snapshot)
    try:
        if not shown.changes:
            record_unapplied(run, shown)
        elif plan := authorize(run, shown, lambda: plan_for(read_again(run))):
            perform(run, journal, plan.steps[0])
    except Rejected:
        decline(run, shown)
        return False
    return True


def _check_registration(run: Run) -> None:
    if is_registered_now(run) is False:
        run.result.note_problem(Exit.REFUSED, "Someone has unregistered the cluster since. See `shiftbook status`.")
