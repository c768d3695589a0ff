"""Measuring a shift, whoever started it. Drills and `watch` share this."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from shiftbook.clients.conditions import read_conditions
from shiftbook.errors import Exit, TimedOut
from shiftbook.model.aws import Shift, find_zone
from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Snapshot
from shiftbook.observe.measure import measure
from shiftbook.observe.narrate import Narrator
from shiftbook.observe.recorder import Recorder
from shiftbook.observe.workload_results import newly_skewed, not_recovered, shedding
from shiftbook.plans.drill import Expectations, expect
from shiftbook.runtime.run import Run, step
from shiftbook.text import listing
from shiftbook.waiting import wait_until

log = logging.getLogger(__name__)

TICK = 0.25


class Measurement:
    def __init__(self, expected: Expectations, recorder: Recorder) -> None:
        self.expected, self.recorder, self.timeline = expected, recorder, recorder.timeline
        self._narrator = Narrator(self.timeline, expected.zone.name)

    def log_progress(self) -> None:
        for line in self._narrator.news():
            log.info("%s", line)

    def join_late(self, shift: Shift) -> None:
        self.timeline.observed_only, self.timeline.shifted = True, time.monotonic()
        self.timeline.late_by = max((datetime.now(UTC) - shift.started).total_seconds(), 0.1)

    def note_return(self) -> None:
        """It was polled for, but the timeline has the exact moment."""
        timeline, zone, now = self.timeline, self.expected.zone.name, time.monotonic()
        cancelled = timeline.cancelled or now
        time.sleep(TICK)  # for the timeline to catch up with the poll
        cordoned, without = timeline.nodes.at(cancelled), timeline.endpoints.at(cancelled)
        moments: dict[object, float] = {}
        for at, name, node in timeline.nodes.between(cancelled, math.inf):
            if node and node.zone == zone and not node.cordoned and name in cordoned and cordoned[name].cordoned:
                moments.setdefault(name, at)
        for at, service, by_zone in timeline.endpoints.between(cancelled, math.inf):
            if by_zone and by_zone.get(zone) and not without.get(service, {}).get(zone):
                moments.setdefault(service, at)
        timeline.returned = max(moments.values(), default=now)
        self.log_progress()


@step("Forecast")
def expect_of(run: Run, snapshot: Snapshot, shift: Shift) -> Expectations:
    log.info("Observing %s.", shift)
    conditions = read_conditions(run.clients, run.settings, snapshot)
    return expect(snapshot, conditions, run.settings, find_zone(snapshot.zones, shift.zone_id), [])


@contextmanager
def measuring(run: Run, expected: Expectations, via: str) -> Iterator[Recorder]:
    """However it ends, what was seen until then is measured."""
    recorder = run.step("Start recording", lambda: Recorder(run.clients, run.settings, expected.conditions).start())
    try:
        yield recorder
    finally:
        recorder.finish()
        if recorder.timeline.shifted is not None:
            run.result.drill = measure(recorder.timeline, expected, run.settings, via, time.monotonic())
    for check in run.result.drill.checks if run.result.drill else ():
        if check.result in ("fail", "unknown"):
            run.result.note_problem(Exit.FAILED if check.result == "fail" else Exit.REFUSED, check.detail)


@step("Wait for the workloads")
def wait_for_workloads(run: Run, measurement: Measurement) -> None:
    """The report names whatever does not make it in time."""
    timeline, expected, settings = measurement.timeline, measurement.expected, run.settings

    def wait(what: str, lagging: Callable[[], list[Ref]], seconds: float) -> None:
        def obstacle() -> str:
            measurement.log_progress()
            return listing(map(str, lagging() + shedding(timeline, expected)))

        with suppress(TimedOut):
            wait_until(what, obstacle, seconds, TICK)

    probed_until = time.monotonic() + (settings.drill.baseline if settings.probes else 0)
    if any(found.replicas for found in expected.conditions.deschedulers):
        timeline.resumed, most = time.monotonic(), settings.objectives.skew
        wait("the descheduler to restore the spread", lambda: newly_skewed(timeline, expected.goals), most)
    wait("workloads to be as before", lambda: not_recovered(timeline), settings.timing.rollout_timeout)
    time.sleep(max(probed_until - time.monotonic(), 0))
