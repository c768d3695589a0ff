from functools import partial
from typing import Any

from prefect import State, flow

from shiftbook.flows.parameters import Cluster, DryRun, Duration, Reason, Region, Yes, Zone
from shiftbook.model.snapshot import Snapshot
from shiftbook.plans.drill import drill_duration, plan_drill
from shiftbook.tasks.approvals import approve, show
from shiftbook.tasks.audit import show_audit
from shiftbook.tasks.changes import make_no_change, undo
from shiftbook.tasks.checks import check_again, preflight, take_lock
from shiftbook.tasks.conduct import conduct
from shiftbook.tasks.run import Run
from shiftbook.tasks.shift import cancel, exercise, keep_spacing, observe, shift, wait_for_workloads, watching


@flow(persist_result=False)
def drill(
    *,
    zone: Zone = None,
    duration: Duration = None,
    cluster: Cluster = None,
    region: Region = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    reason: Reason = None,
) -> State[Any]:
    """Shift away from one zone, watch what happens, and put everything back."""

    def runbook(run: Run) -> None:
        seconds = drill_duration(duration, run.settings)
        drill_zone(run, preflight(run), zone, seconds)

    return conduct(runbook, cluster=cluster, region=region, dry_run=dry_run, yes=yes, reason=reason)


def drill_zone(run: Run, snapshot: Snapshot, zone: str | None, seconds: float) -> None:
    """On any error or signal, `conduct` cancels the shift first and then undoes the rest."""
    plan_for = partial(plan_drill, settings=run.settings, run=run.id, duration=seconds)
    plan = plan_for(snapshot, zone_wanted=zone)

    show_audit(run, snapshot)
    show(run, plan)
    if run.dry_run:
        make_no_change(run, plan)
        return
    approve(run, plan)
    take_lock(run)
    keep_spacing(run)
    plan = check_again(run, plan, partial(plan_for, zone_wanted=plan.zone.name))

    with watching(run, plan) as rehearsal:
        shift(run, rehearsal)
        exercise(run, rehearsal)
        observe(run, rehearsal)
        cancel(run, rehearsal)
        undo(run, rehearsal.engine, "Undo the exercises")
        wait_for_workloads(run, rehearsal)
