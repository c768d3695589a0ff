"""Measures a shift that ARC or someone else started. Writes nothing to the cluster, not even the lock."""

import logging
import math
from contextlib import suppress

from shiftbook import clock
from shiftbook.changes.zone import still_away
from shiftbook.errors import NoGo, TimedOut
from shiftbook.load.reading import add_cluster_peak
from shiftbook.measure.runbook import Measurement, expect_of, measuring, refresh_outage_forecast, wait_for_workloads
from shiftbook.model.aws import Shift, applied
from shiftbook.runtime.reading import read_snapshot
from shiftbook.runtime.run import Run, step
from shiftbook.waiting import wait_until

log = logging.getLogger(__name__)


def observe_shift(run: Run, seconds: float | None) -> None:
    snapshot = read_snapshot(run)
    add_cluster_peak(snapshot, run.clients)
    shift = _find_shift(run, patience=seconds or 0)
    expected = expect_of(run, snapshot, shift)

    with measuring(run, expected, via=shift.via) as recorder:
        _follow(run, measurement := Measurement(expected, recorder), shift, most=seconds or math.inf)
        if recorder.timeline.returned:
            wait_for_workloads(run, measurement)
    if recorder.timeline.returned:
        refresh_outage_forecast(run)


@step("Find the shift")
def _find_shift(run: Run, patience: float) -> Shift:
    found: list[Shift] = []

    def obstacle() -> str | None:
        found[:] = run.clients.arc.active_shifts(run.clients.arn)
        return None if found else "there is none"

    try:
        wait_until("a shift", obstacle, patience, run.settings.timing.poll)
    except TimedOut as error:
        advice = str(error) if patience else "With --duration, it waits that long for one."
        raise NoGo(f"There is no shift to observe. {advice}") from None
    return applied(found) or found[0]


@step("Observe")
def _follow(run: Run, measurement: Measurement, shift: Shift, most: float) -> None:
    """Follows the shift until it ends and the zone is back, or for `most` seconds."""
    clients, timing, timeline = run.clients, run.settings.timing, measurement.timeline
    measurement.join_late(shift)

    def is_on() -> bool:
        measurement.log_progress()
        asked, now = clock.monotonic(), applied(clients.arc.active_shifts(shift.resource))
        if (found := now is not None and now.zone_id == shift.zone_id) and timeline.cancelled is None:
            timeline.last_known_on = asked
        return found

    run.result.started_by, run.result.reason = shift.starter, shift.comment
    log.info("Observing until the shift ends. Ctrl-C stops this run, and leaves the shift alone.")
    with suppress(TimedOut):
        wait_until("the shift to end", lambda: "it is on" if is_on() else None, most, timing.poll)
        measurement.note_end()
        zone = measurement.expected.zone.name
        wait_until(
            f"{zone} to return",
            lambda: None if is_on() else still_away(clients.kube, zone, []),
            timing.zone_timeout,
            timing.poll,
        )
        measurement.note_return()
