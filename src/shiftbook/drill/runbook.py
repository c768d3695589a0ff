"""The drill runbook. On any error or signal the shift is cancelled first, and the run's ending undoes the rest."""

import logging
import time

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.audit.runbook import show_audit
from shiftbook.audit.summary import summarise_audit
from shiftbook.changes.last_ended import last_ended
from shiftbook.changes.steps import unusable_programs
from shiftbook.clients.conditions import credentials_end, read_conditions
from shiftbook.clients.error_counts import read_error_counts
from shiftbook.clients.load import add_cluster_usage
from shiftbook.clients.power_targets import read_power_targets
from shiftbook.drill.depth_plan import head_start
from shiftbook.drill.evacuation import evacuate
from shiftbook.drill.exercises import check_hold, run_exercises
from shiftbook.drill.plan import DrillPlan, DrillRequest, plan_drill, spacing_left
from shiftbook.drill.power import ask_about_power, cut_power, restore_power
from shiftbook.drill.preconditions import seconds_needed
from shiftbook.drill.shift import (
    active_drill,
    cancel_shift,
    check_balancers,
    observe,
    prepare,
    read_last_errors,
    start_shift,
    wait_for_cordon,
)
from shiftbook.drill.team_steps import run_team_steps
from shiftbook.durations import format_duration
from shiftbook.load.reading import add_cluster_peak
from shiftbook.measure.error_rate import stops_on_errors
from shiftbook.measure.runbook import refresh_outage_forecast, wait_for_workloads
from shiftbook.measure.workload_results import worse_in_an_outage
from shiftbook.model.snapshot import Snapshot
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.reading import read_again
from shiftbook.runtime.run import Run, step
from shiftbook.runtime.undoing import undo_own_journal
from shiftbook.zone_health.sources import signals_for_a_drill

log = logging.getLogger(__name__)

_MOST_FINDINGS = 200  # in the record


def drill_zone(run: Run, snapshot: Snapshot, request: DrillRequest) -> None:
    run.result.depth = request.depth
    shown = make_plan(run, snapshot, request)
    run.zone = shown.zone.name
    if found := show_audit(run, snapshot):
        run.result.audit = summarise_audit(found, clock.now(), _MOST_FINDINGS)
        run.result.audit.outage = worse_in_an_outage(shown.expected.goals, shown.expected.outage)
    if shown.passed_over and not run.dry_run:
        run.result.problems.append(shown.passed_over)

    def plan_again() -> DrillPlan:
        fresh = replace(read_again(run), peak=snapshot.peak, why_no_peak=snapshot.why_no_peak)
        return make_plan(run, fresh, shown.request)

    def ask_and_lock(run: Run) -> None:
        ask_about_power(run, shown)
        _lock_and_wait(run)

    if not (plan := authorize(run, shown, plan_again, ask_and_lock)):
        return

    with active_drill(run, plan) as drill:
        prepare(run, drill)
        cut_power(run, drill)
        start_shift(run, drill)
        run_team_steps(run, drill)
        wait_for_cordon(run, drill)
        run_exercises(run, drill)
        evacuate(run, drill)
        observe(run, drill)
        check_balancers(run, drill)
        check_hold(run, drill)
        restore_power(run, drill)
        cancel_shift(run, drill)
        undo_own_journal(run, drill.engine, "Put the rest back")
        wait_for_workloads(run, drill)
        read_last_errors(run, drill)
    refresh_outage_forecast(run)


@step("Plan the drill")
def make_plan(run: Run, snapshot: Snapshot, request: DrillRequest, once_onboarded: bool = False) -> DrillPlan:
    add_cluster_usage(snapshot, run.clients)
    add_cluster_peak(snapshot, run.clients)
    conditions = read_conditions(run.clients, run.settings, snapshot, for_a_hold=request.hold)
    conditions.unusable_steps = [
        f'The step "{step.name}" cannot run on this machine: {why}'
        for step in run.settings.steps
        if "drill" in step.during
        for why in unusable_programs(step)
    ]
    conditions.signals = signals_for_a_drill(run.clients)
    if request.depth == "power":
        conditions.power_targets = read_power_targets(run.clients, snapshot)
    if stops_on_errors(run.settings, conditions):
        conditions.error_counts = read_error_counts(run.clients)
    lasts = head_start(run.settings, request.depth) + request.seconds
    conditions.credentials_end = credentials_end(run.clients, seconds_needed(run.settings, lasts))
    return plan_drill(snapshot, conditions, run.settings, run.id, request, once_onboarded)


@step("Take the lock, and wait until EKS can take a shift")
def _lock_and_wait(run: Run) -> None:
    run.acquire_lock()
    clients, spacing = run.clients, run.settings.timing.shift_spacing
    past = clients.arc.past_shifts(clients.arn)
    if left := spacing_left(past, last_ended(clients.kube, "shift"), spacing, clock.now()):
        log.info("Waiting %s: EKS needs %s between shift operations.", *map(format_duration, (left, spacing)))
        time.sleep(left)
