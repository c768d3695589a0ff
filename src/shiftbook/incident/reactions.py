"""What `watch` does: hold the cluster for a shift, and release it once the zone is healthy."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from shiftbook import clock
from shiftbook.changes.journal import read_journals
from shiftbook.changes.last_ended import note_ended
from shiftbook.changes.zone import still_away
from shiftbook.clients.collect import take_snapshot
from shiftbook.clients.conditions import read_alarms
from shiftbook.durations import format_duration
from shiftbook.errors import ApiError, Refused
from shiftbook.incident import hold
from shiftbook.incident.last_words import check_hold, check_release
from shiftbook.incident.poller import ShiftPoller, WatchState
from shiftbook.incident.reporting import continue_on_error
from shiftbook.model.aws import Shift, applied
from shiftbook.model.health import health_by_zone
from shiftbook.model.incident import Hold
from shiftbook.model.kube import Node, Pod
from shiftbook.model.notices import EXPIRED, Message, zone_trouble
from shiftbook.model.signals import Verdict
from shiftbook.observe.evidence import Look
from shiftbook.observe.recorder import Recorder
from shiftbook.plans.drill import Expectations
from shiftbook.plans.watch import Duty, Reaction, duty, needs_the_whole_hold, outranks_the_lock, plan_reaction
from shiftbook.runtime.approval import lock_and_check_again, take_lock
from shiftbook.runtime.measuring import TICK, Measurement, expect_of, look_again, measuring, wait_for_workloads
from shiftbook.runtime.run import Run, step
from shiftbook.text import listing
from shiftbook.waiting import wait_until

log = logging.getLogger(__name__)

_END_IT = "When the zone is healthy, run `shiftbook incident end`."


def hold_for(run: Run, shift: Shift) -> None:
    run.notifies, run.result.summary = "problems", f"Cluster {run.clients.name} is not held for {shift}."
    _lock_if_still_due(run, "hold", shift)
    run.zone = run.clients.zone(shift.zone_id).name
    run.trouble = "" if shift.is_rehearsal else zone_trouble(run.zone)  # it notifies only if the hold fails
    whole = needs_the_whole_hold(shift, run.settings.watch)
    wanted = Hold(run.clients.zone(shift.zone_id), str(shift), whole, soak=not shift.is_rehearsal)
    journal = run.step("Take any journals", lambda: hold.take_over(run, "watch", wanted, shift.started, by_force=False))
    hold.hold_cluster(run, journal, hold.read_objects(run), reapply=False)
    if any(engine.journal.changed_the_cluster for engine in run.engines):
        state = "is partly held" if run.result.problems else "is held"
    else:
        state = "was not changed" if run.result.problems else "needed no change"
    run.result.summary = f"Cluster {run.clients.name} {state} for {shift}."
    run.last_words = partial(check_hold, run, shift)


def release_when_healthy(run: Run, poller: ShiftPoller, state: WatchState) -> None:
    run.notifies, run.result.summary = "outcome", f"`watch` has not finished with cluster {run.clients.name}."
    holds = [journal.hold for journal in (state.journals.holds if state.journals else ()) if journal.hold]
    run.zone, run.last_words = holds[0].zone.name, partial(check_release, run, holds[0].zone)

    with _measuring_if_possible(run, poller, state.shift) as measurement:
        _wait_until_shift_ends(poller, state.shift, measurement)
        _wait_until_healthy(run, poller, holds, measurement)
        _lock_if_still_due(run, "follow", None)
        _take_journals(run)
        hold.release(run)
        run.resolves = [*(zone_trouble(held.zone.name) for held in holds if held.soak), EXPIRED]
        if state.shift and (expired := poller.reminders.expired_into_trouble.pop(state.shift.id, "")):
            run.result.problems.append(expired)
        run.release_lock()
        if measurement:
            wait_for_workloads(run, measurement)
    look_again(run)


def finish_release(run: Run) -> None:
    """A watcher was killed while it released the hold."""
    run.notifies, run.last_words = "outcome", partial(check_release, run, None)
    _lock_if_still_due(run, "finish", None)
    _take_journals(run)
    hold.release(run)


def _lock_if_still_due(run: Run, expected: Duty, shift: Shift | None) -> None:
    by_force = outranks_the_lock(shift, run.step("Read the journals", lambda: read_journals(run.clients)))
    planned = plan_reaction(run.clients.name, expected, shift)
    lock_and_check_again(run, planned, lambda: _replan(run), partial(take_lock, by_force=by_force))


@step("Read ARC and the journals")
def _replan(run: Run) -> Reaction:
    clients = run.clients
    shift = applied(clients.arc.active_shifts(clients.arn))
    return plan_reaction(clients.name, duty(shift, clients.name, read_journals(clients), run.settings.watch), shift)


@step("Take the journals")
def _take_journals(run: Run) -> None:
    hold.inherit(run, by_force=False)
    note_ended(run.clients.kube, "shift")


class _PollingMeasurement(Measurement):
    """Whatever it waits for, the poller goes on polling."""

    def __init__(self, expected: Expectations, recorder: Recorder, poller: ShiftPoller) -> None:
        super().__init__(expected, recorder)
        self._poller = poller

    def log_progress(self) -> None:
        super().log_progress()
        if (state := self._poller.state()).duty == "hold" and state.shift:
            raise _superseded(state)


def _superseded(state: WatchState) -> Refused:
    if state.shift and state.duty != "rest":
        return Refused(f"The cluster now has {state.shift}.")
    return Refused("An incident or another watcher has taken over.")


@contextmanager
def _measuring_if_possible(run: Run, poller: ShiftPoller, shift: Shift | None) -> Iterator[Measurement | None]:
    """A hold is released whether or not its shift could be measured."""
    measurement = None
    with ExitStack() as stack:
        if shift:
            with continue_on_error(run, "measure the shift"):
                expected = expect_of(run, take_snapshot(run.clients, run.settings), shift)
                measurement = _PollingMeasurement(
                    expected, stack.enter_context(measuring(run, expected, shift.via)), poller
                )
                measurement.join_late(shift)
                log.info("Measuring it until it ends.")
                run.keeps_record, run.result.started_by, run.result.reason = True, shift.starter, shift.comment
        yield measurement


def _wait_until_shift_ends(poller: ShiftPoller, shift: Shift | None, measurement: Measurement | None) -> None:
    while shift and ((state := poller.state()).blind or state.shift):
        if not state.blind and (state.duty != "follow" or (state.shift and state.shift.zone_id != shift.zone_id)):
            raise _superseded(state)
        if measurement:
            if state.shift and state.shift.zone_id == shift.zone_id:
                measurement.timeline.last_known_on = state.asked
            measurement.log_progress()
        time.sleep(TICK)
    if measurement:
        measurement.note_end()


def _wait_until_healthy(run: Run, poller: ShiftPoller, holds: list[Hold], measurement: Measurement | None) -> None:
    """The zone must be back and, after a real shift, stay healthy for the soak. There is no time limit."""
    clients, soak = run.clients, run.settings.watch.soak if any(held.soak for held in holds) else 0
    healthy_since = math.inf

    def obstacle() -> str | None:
        nonlocal healthy_since
        since, healthy_since = min(healthy_since, clock.monotonic()), math.inf  # so that an error starts the soak again
        if (state := poller.state()).blind:
            return "it cannot be seen"
        if state.duty != "follow" or state.shift:
            raise _superseded(state)
        for held in holds:
            if why := still_away(clients.kube, held.zone.name, held.cordoned):
                return why
        if measurement and measurement.timeline.returned is None:
            measurement.note_return()
        if why := _symptom(run, poller, holds):
            return why
        healthy_since = since
        left = since + soak - clock.monotonic()
        return f"it has to stay healthy for another {format_duration(left)}" if left > 0 else None

    # Each poll lists the cluster's pods.
    poll = max(run.settings.timing.poll, min(soak / 10, run.settings.watch.poll))
    wait_until("the zone to be back and healthy", obstacle, math.inf, poll)


def _symptom(run: Run, poller: ShiftPoller, holds: list[Hold]) -> str | None:
    clients, look = run.clients, Look(run.clients) if any(held.soak for held in holds) else None
    health = health_by_zone(clients.kube.all(Node), clients.kube.all(Pod), clock.now())
    impaired = clients.arc.region_autoshifts()
    for held in holds:
        zone = held.zone
        if zone.id in impaired:
            return f"AWS has an autoshift away from {zone}"
        if held.soak and held.had_nodes and zone.name not in health:
            title = f"{zone} has no node left in {clients.name}, so `watch` cannot tell that it is healthy."
            poller.notifier.send_once(f"empty {run.id}", Message("warning", title, _END_IT))
            return f"{zone.name} has no node to show its health"
        if zone.name in health and health[zone.name].symptom:
            return f"{zone.name} has {health[zone.name].symptom}"
        if look and (why := _not_proven(run, poller, look.verdict(health, also=zone.name), zone.name)):
            return why
    try:
        alarms = read_alarms(clients, run.settings, clients.arc.resource(clients.arn))
    except ApiError as error:
        return str(error).rstrip(".")
    return next((f"alarm {a.name} is firing" for a in alarms if a.state == "ALARM" and a.role == "outcome"), None)


def _not_proven(run: Run, poller: ShiftPoller, verdict: Verdict, zone: str) -> str:
    if verdict.against(zone):
        return f"{zone} stands out, by {verdict.accusation(zone)}"
    if (silent := listing(verdict.silent(zone))) and not verdict.has_healthy_traffic(zone):
        title = f"{zone} has no traffic in {run.clients.name}, by {silent}, so `watch` cannot tell that it is healthy."
        poller.notifier.send_once(f"silent {run.id}", Message("warning", title, _END_IT))
        return f"{zone} has no traffic to show its health"
    return ""
