"""Measuring a shift that ARC or someone else started. Nothing is written, not even the lock."""

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime

from shiftbook.changes.shift import ShiftCluster
from shiftbook.clients.conditions import read_conditions
from shiftbook.errors import NoGo, TimedOut
from shiftbook.model.aws import Shift, find_zone
from shiftbook.model.snapshot import Snapshot
from shiftbook.plans.drill import Expectations, expect
from shiftbook.tasks.run import Run, step
from shiftbook.tasks.shift import Watch, note_return
from shiftbook.waiting import wait_until

log = logging.getLogger(__name__)

_PRECEDENCE = ["PRACTICE_RUN", "FIS_EXPERIMENT", "ZONAL_AUTOSHIFT"]  # and a manual shift over them all


@step("Find the shift")
def find_shift(run: Run, patience: float) -> Shift:
    found: list[Shift] = []

    def obstacle() -> str | None:
        found[:] = run.clients.arc.active_shifts(run.clients.cluster.arn)
        return None if found else "there is none"

    try:
        wait_until("a shift", obstacle, patience, run.settings.timing.poll)
    except TimedOut as error:
        advice = str(error) if patience else "With --duration, it waits that long for one."
        raise NoGo(f"There is no shift to observe. {advice}") from None
    return max(found, key=lambda shift: [*_PRECEDENCE, shift.kind].index(shift.kind))


@step("Forecast")
def expect_of(run: Run, snapshot: Snapshot, shift: Shift) -> Expectations:
    log.info("Observing %s.", shift)
    conditions = read_conditions(run.clients, run.settings, snapshot)
    return expect(snapshot, conditions, run.settings, find_zone(snapshot.zones, shift.zone_id), [])


@step("Observe")
def follow(run: Run, watch: Watch, shift: Shift, most: float) -> None:
    """Until the shift ends and the zone is back, or for `most` seconds."""
    clients, timing, timeline = run.clients, run.settings.timing, watch.timeline
    timeline.observed_only, timeline.shifted = True, time.monotonic()
    timeline.late_by = max((datetime.now(UTC) - shift.started).total_seconds(), 0.1)

    def still_on() -> str | None:
        watch.narrate()
        return (
            "it is on" if any(s.zone_id == shift.zone_id for s in clients.arc.active_shifts(shift.resource)) else None
        )

    log.info("Watching until it ends. Ctrl-C stops the watch, and leaves the shift alone.")
    with suppress(TimedOut):
        wait_until("the shift to end", still_on, most, timing.poll)
        timeline.cancelled = time.monotonic()
        theirs = ShiftCluster("", shift.resource, watch.expected.zone, run.id, 0)
        wait_until(
            f"{theirs.zone.name} to return", lambda: theirs.still_away(clients), timing.zone_timeout, timing.poll
        )
        note_return(watch)
