"""The offboarding runbook."""

from shiftbook.changes.registration import RegisterCluster
from shiftbook.errors import Exit
from shiftbook.model.snapshot import Snapshot
from shiftbook.onboard.plan import plan_offboarding
from shiftbook.onboard.runbook import is_registered_now
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.ending import cleaning_up
from shiftbook.runtime.plan import UndoPlan
from shiftbook.runtime.reading import kept_journals, preflight, read_again
from shiftbook.runtime.run import Run
from shiftbook.runtime.undoing import undo_kept_journals


def offboard_cluster(run: Run) -> None:
    def plan_for(snapshot: Snapshot) -> UndoPlan:
        return plan_offboarding(snapshot, kept_journals(run, "onboard", "capacity"))

    shown = plan_for(preflight(run, zones_needed=0))
    is_done = False
    with cleaning_up(run):
        if plan := authorize(run, shown, lambda: plan_for(read_again(run))):
            undo_kept_journals(run, plan.journals, "Undo the onboarding")
        is_done = not run.dry_run
    if is_done:
        _check_unregistered(run, shown)


def _check_unregistered(run: Run, plan: UndoPlan) -> None:
    if not is_registered_now(run) or run.result.not_put_back:
        return
    name = run.clients.name
    run.result.summary = f"Cluster {name} is still registered with ARC."
    if any(isinstance(change, RegisterCluster) for change in plan.changes):
        run.result.note_problem(Exit.REFUSED, "Someone has registered it again since this run unregistered it.")
    elif plan.journals:
        run.result.summary = f"Cluster {name} is offboarded. It stays registered with ARC: Shiftbook did not do that."
    else:
        run.result.note_problem(
            Exit.REFUSED,
            "Shiftbook has no record that it did that: someone else did, or its namespace was deleted. To unregister "
            "it yourself, first turn off Karpenter's zonal shift setting and delete any practice configuration. Then "
            f"run: aws eks update-cluster-config --name {name} --zonal-shift-config enabled=false",
        )
