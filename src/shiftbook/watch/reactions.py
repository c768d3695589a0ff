"""What `watch` does: hold the cluster for a shift, and release it once the zone is healthy."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from shiftbook import clock
from shiftbook.changes.journal import read_journals
from shiftbook.changes.last_ended import note_ended
from shiftbook.changes.zone import still_away
from shiftbook.clients.collect import take_snapshot
from shiftbook.drill.reporter import DrillReporter
from shiftbook.durations import format_duration
from shiftbook.errors import Refused, ShiftbookError
from shiftbook.hold.runbook import (
    hold_cluster,
    inherit_journals,
    open_hold,
    read_objects,
    release_hold,
)
from shiftbook.hold.team_steps import running_team_steps
from shiftbook.measure.expectations import Expectations
from shiftbook.measure.recorder import Recorder
from shiftbook.measure.runbook import (
    TICK,
    Measurement,
    expect_of,
    measuring,
    refresh_outage_forecast,
    wait_for_workloads,
)
from shiftbook.model.aws import Shift, applied
from shiftbook.model.incident import Hold
from shiftbook.model.notices import EXPIRED, Message, zone_trouble
from shiftbook.runtime.applying import continue_on_error
from shiftbook.runtime.approval import lock_and_check_again, take_lock
from shiftbook.runtime.ending import cleaning_up
from shiftbook.runtime.run import Run, step
from shiftbook.waiting import wait_until
from shiftbook.watch.final_check import check_hold, check_release
from shiftbook.watch.plan import (
    Reaction,
    WatchAction,
    needs_the_whole_hold,
    next_action,
    outranks_the_lock,
    plan_reaction,
)
from shiftbook.watch.poller import ShiftPoller, WatchState
from shiftbook.watch.reminders import how_to_end
from shiftbook.zone_health.reading import read_zone_health

log = logging.getLogger(__name__)


def hold_for(run: Run, poller: ShiftPoller, shift: Shift) -> None:
    run.notifies, run.result.summary = "problems", f"Cluster {run.clients.name} is not held for {shift}."
    _lock_if_still_due(run, "hold", shift)
    run.zone = run.clients.zone(shift.zone_id).name
    run.trouble = "" if shift.is_rehearsal else zone_trouble(run.zone)  # it notifies only if the hold fails
    whole = needs_the_whole_hold(shift, run.settings.watch)
    wanted = Hold(run.clients.zone(shift.zone_id), str(shift), whole, soak=not shift.is_rehearsal)
    journal = run.step("Take any journals", lambda: open_hold(run, "watch", wanted, shift.started, by_force=False))
    if whole:
        keep_polling = partial(_stop_steps_if_the_shift_is_gone, run, poller, shift)
        with running_team_steps(run, journal, "watch", str(shift), shift.is_rehearsal, keep_polling) as steps:
            # A watcher that is killed during a step must find the hold incomplete, so that it runs the rest.
            hold_cluster(run, journal, read_objects(run), reapply=False, before_finishing=steps.wait)
    else:
        hold_cluster(run, journal, read_objects(run), reapply=False)
    if any(engine.journal.changed_the_cluster for engine in run.engines):
        state = "is partly held" if run.result.problems else "is held"
    else:
        state = "was not changed" if run.result.problems else "needed no change"
    run.result.summary = f"Cluster {run.clients.name} {state} for {shift}."
    run.release_lock()
    check_hold(run, shift)


def _stop_steps_if_the_shift_is_gone(run: Run, poller: ShiftPoller, shift: Shift) -> None:
    """Polls, which also sends the reminders. The hold for another zone must not wait for this zone's steps."""
    state = poller.state()
    has_asked_arc = not state.is_unknown and state.asked > -math.inf  # a watcher that is not on duty does not ask
    if has_asked_arc and not (state.shift and state.shift.zone_id == shift.zone_id):
        run.trouble = ""
        run.result.summary = f"`watch` stopped the steps for {run.zone} on cluster {run.clients.name}."
        raise Refused(f"The cluster now has {state.shift}." if state.shift else "The shift has ended.")


def release_when_healthy(run: Run, poller: ShiftPoller, state: WatchState) -> None:
    run.notifies, run.result.summary = "outcome", f"`watch` has not finished with cluster {run.clients.name}."
    holds = [journal.hold for journal in (state.journals.holds if state.journals else ()) if journal.hold]
    run.zone = holds[0].zone.name
    try:
        with cleaning_up(run):
            _wait_and_release(run, poller, state, holds)
    finally:
        check_release(run, holds[0].zone)


def _wait_and_release(run: Run, poller: ShiftPoller, state: WatchState, holds: list[Hold]) -> None:
    with _measuring_if_possible(run, poller, state.shift) as measurement:
        _wait_until_shift_ends(poller, state.shift, measurement)
        _wait_until_healthy(run, poller, holds, measurement)
        _lock_if_still_due(run, "await_release", None)
        _take_journals(run)
        release_hold(run)
        run.resolves = [*(zone_trouble(held.zone.name) for held in holds if held.soak), EXPIRED]
        if state.shift and (expired := poller.reminders.expired_into_trouble.pop(state.shift.id, "")):
            run.result.problems.append(expired)
        run.release_lock()
        if measurement:
            wait_for_workloads(run, measurement)
    refresh_outage_forecast(run)


def finish_release(run: Run) -> None:
    """Finishes the release of a watcher that was killed part of the way."""
    run.notifies = "outcome"
    try:
        with cleaning_up(run):
            _lock_if_still_due(run, "resume_release", None)
            _take_journals(run)
            release_hold(run)
    finally:
        check_release(run, None)


def _lock_if_still_due(run: Run, expected: WatchAction, shift: Shift | None) -> None:
    by_force = outranks_the_lock(shift, run.step("Read the journals", lambda: read_journals(run.clients)))
    planned = plan_reaction(run.clients.name, expected, shift)
    lock_and_check_again(run, planned, lambda: _replan(run), partial(take_lock, by_force=by_force))


@step("Read ARC and the journals")
def _replan(run: Run) -> Reaction:
    clients = run.clients
    shift = applied(clients.arc.active_shifts(clients.arn))
    return plan_reaction(
        clients.name, next_action(shift, clients.name, read_journals(clients), run.settings.watch), shift
    )


@step("Take the journals")
def _take_journals(run: Run) -> None:
    inherit_journals(run, by_force=False)
    note_ended(run.clients.kube, "shift")


class _PollingMeasurement(Measurement):
    """A measurement that keeps the poller polling while it waits."""

    def __init__(self, expected: Expectations, recorder: Recorder, poller: ShiftPoller) -> None:
        super().__init__(expected, recorder)
        self._poller = poller

    def log_progress(self) -> None:
        super().log_progress()
        if (state := self._poller.state()).action == "hold" and state.shift:
            raise _superseded(state)


def _superseded(state: WatchState) -> Refused:
    if state.shift and state.action != "idle":
        return Refused(f"The cluster now has {state.shift}.")
    return Refused("An incident or another watcher now has the hold.")


@contextmanager
def _measuring_if_possible(run: Run, poller: ShiftPoller, shift: Shift | None) -> Iterator[Measurement | None]:
    """Measures the shift if it can. The hold is released either way."""
    measurement = None
    with ExitStack() as stack:
        if shift:
            with continue_on_error(run, "measure the shift"):
                expected = expect_of(run, take_snapshot(run.clients, run.settings), shift)
                measurement = _PollingMeasurement(
                    expected, stack.enter_context(measuring(run, expected, shift.via)), poller
                )
                run.reporter = DrillReporter()
                measurement.join_late(shift)
                log.info("Measuring it until it ends.")
                run.result.started_by, run.result.reason = shift.starter, shift.comment
        yield measurement


def _wait_until_shift_ends(poller: ShiftPoller, shift: Shift | None, measurement: Measurement | None) -> None:
    while shift and ((state := poller.state()).is_unknown or state.shift):
        if not state.is_unknown and (
            state.action != "await_release" or (state.shift and state.shift.zone_id != shift.zone_id)
        ):
            raise _superseded(state)
        if measurement:
            if state.shift and state.shift.zone_id == shift.zone_id:
                measurement.timeline.last_known_on = state.asked
            measurement.log_progress()
        time.sleep(TICK)
    if measurement:
        measurement.note_end()


def _wait_until_healthy(run: Run, poller: ShiftPoller, holds: list[Hold], measurement: Measurement | None) -> None:
    """Waits, with no time limit, until the zone is back and, after a real shift, has been healthy for the soak time."""
    clients, soak = run.clients, run.settings.watch.soak if any(held.soak for held in holds) else 0
    healthy_since = math.inf

    def obstacle() -> str | None:
        nonlocal healthy_since
        since, healthy_since = min(healthy_since, clock.monotonic()), math.inf  # so that an error starts the soak again
        if (state := poller.state()).is_unknown:
            return "it cannot be seen"
        if state.action != "await_release" or state.shift:
            raise _superseded(state)
        for held in holds:
            if why := still_away(clients.kube, held.zone.name, held.cordoned):
                return why
        if measurement and measurement.timeline.returned is None:
            measurement.note_return()
        if why := _why_not_healthy(run, poller, holds):
            return why
        healthy_since = since
        left = since + soak - clock.monotonic()
        return f"it has to stay healthy for another {format_duration(left)}" if left > 0 else None

    # Each poll reads the whole cluster.
    poll = max(run.settings.timing.poll, min(soak / 10, run.settings.watch.look))
    wait_until("the zone to be back and healthy", obstacle, math.inf, poll)


def _why_not_healthy(run: Run, poller: ShiftPoller, holds: list[Hold]) -> str:
    found = read_zone_health(run.clients, [held.zone.name for held in holds])
    with suppress(ShiftbookError):  # a record that cannot be read makes the health unknown
        found.record(shifted=())  # so that a source that shows trouble now must also show its end
    by_zone = found.health(shifted=())
    for held in holds:
        health = by_zone[held.zone.name]
        # A rehearsal was no sign of trouble, and a zone that never had a node cannot be expected to have one.
        needs_proof = held.soak and (held.had_nodes or health.doubt != "no-node")
        if health.needs_a_person and needs_proof:
            title = f"`watch` cannot tell whether {held.zone} is healthy, so it keeps the hold on {run.clients.name}."
            poller.notifier.send_once(
                f"{health.doubt} {run.id}", Message("warning", title, f"{health.why} {how_to_end()}")
            )
        if health.state != "healthy" and (needs_proof or not health.needs_a_person):
            return health.why.rstrip(".")
    return " ".join(found.alarm_concerns).rstrip(".")
