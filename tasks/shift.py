"""The tasks of a drill, from the wait before the shift to the zone's return."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from shiftbook.changes.engine import Engine
from shiftbook.changes.records import last_shift_ended
from shiftbook.changes.shift import DrillShift, ShiftCluster
from shiftbook.durations import format_duration
from shiftbook.errors import Exit, TimedOut
from shiftbook.observe.guard import Guard
from shiftbook.observe.measure import measure, not_recovered
from shiftbook.observe.narrate import Narrator
from shiftbook.observe.recorder import Recorder
from shiftbook.observe.timeline import Timeline
from shiftbook.plans.drill import Drill, spacing_left
from shiftbook.report.result import Outcome
from shiftbook.tasks.changes import perform
from shiftbook.tasks.run import Run, step
from shiftbook.text import listing
from shiftbook.waiting import retrying, wait_until

log = logging.getLogger(__name__)

_TICK = 0.25


class Rehearsal:
    """A drill under way."""

    def __init__(self, run: Run, plan: Drill, engine: Engine, timeline: Timeline) -> None:
        self.plan, self.engine, self.timeline = plan, engine, timeline
        self._guard = Guard(engine, timeline, plan, run.settings)
        self._narrator = Narrator(timeline, plan.zone.name)
        self.ends = math.inf

    def hold(self, until: Callable[[], bool] = lambda: False) -> None:
        """The shift is renewed here, and not by a thread, so that a run that hangs lets it lapse."""
        while time.monotonic() < self.ends and not until():
            self.narrate()
            self._guard.check()
            time.sleep(_TICK)
        self.narrate()

    def narrate(self) -> None:
        for line in self._narrator.news():
            log.info("%s", line)

    def cordoned(self) -> bool:
        return all(node.cordoned for node in self.timeline.nodes.latest.values() if node.zone == self.plan.zone.name)


@step("Keep the spacing")
def keep_spacing(run: Run) -> None:
    clients, spacing = run.clients, run.settings.timing.shift_spacing
    past = clients.arc.past_shifts(clients.cluster.arn)
    if left := spacing_left(past, last_shift_ended(clients.kube), spacing, datetime.now(UTC)):
        log.info("Waiting %s: EKS needs %s between shift operations.", *map(format_duration, (left, spacing)))
        time.sleep(left)


@contextmanager
def watching(run: Run, plan: Drill) -> Iterator[Rehearsal]:
    """However the drill ends, what was seen until then is measured."""
    recorder = run.task("Start the watches", lambda: Recorder(run.clients.kube).start())
    timeline = recorder.timeline
    try:
        yield Rehearsal(run, plan, run.journal("drill"), timeline)
    finally:
        recorder.stop()
        if timeline.shifted is not None:
            lag = run.settings.timing.karpenter_lag
            run.result.drill = measure(timeline, plan.goals, plan.zone, lag, timeline.shifted, time.monotonic())
    for check in run.result.drill.checks if run.result.drill else ():
        if check.result in ("fail", "unknown"):
            run.result.note_problem(Exit.FAILED if check.result == "fail" else Exit.REFUSED, check.detail)


def shift(run: Run, drill: Rehearsal) -> None:
    perform(run, drill.engine, drill.plan.shift_balancers)
    started = time.monotonic()
    perform(run, drill.engine, drill.plan.shift_cluster)
    drill.timeline.shifted, drill.ends = started, time.monotonic() + drill.plan.duration


def exercise(run: Run, drill: Rehearsal) -> None:
    """After the cordon, or the new pods would simply land in the zone."""
    run.task("Wait for the cordon", lambda: drill.hold(until=drill.cordoned))
    if drill.cordoned() or not drill.plan.exercises.changes:
        perform(run, drill.engine, drill.plan.exercises)
    else:
        run.result.steps.append(Outcome(drill.plan.exercises.name, "skipped", ["The zone was never cordoned."]))


@step("Observe")
def observe(run: Run, drill: Rehearsal) -> None:
    drill.hold()


def cancel(run: Run, drill: Rehearsal) -> None:
    """The cluster returns first, and its load balancers once it can serve them in the zone."""
    engine = drill.engine
    shifts = [entry for entry in engine.journal.to_undo if isinstance(entry.change, DrillShift)]
    cluster, *balancers = engine.shifts
    timing = run.settings.timing

    def still_away() -> str | None:
        for balancer in balancers:
            balancer.keep_alive(run.clients)
        return cluster.still_away(run.clients) if isinstance(cluster, ShiftCluster) else None

    def cancel_and_wait() -> None:
        drill.timeline.cancelled = time.monotonic()
        retrying(lambda: cluster.cancel(run.clients), timing.retry)
        wait_until(f"{cluster.zone.name} to return", still_away, timing.zone_timeout, timing.poll)
        drill.timeline.returned = time.monotonic()
        drill.narrate()
        engine.undo(shifts)

    run.task("Cancel the shift", cancel_and_wait, retry=False)
    if undone := [f"{entry.change.describe_undo()}." for entry in shifts if entry.state == "undone"]:
        run.result.steps.append(Outcome("Cancel the shift", "undone", undone))


@step("Wait for the workloads")
def wait_for_workloads(run: Run, drill: Rehearsal) -> None:
    def obstacle() -> str:
        drill.narrate()
        return listing(map(str, not_recovered(drill.timeline)))

    with suppress(TimedOut):  # the report names those that did not make it
        wait_until("workloads to be as before", obstacle, run.settings.timing.rollout_timeout, _TICK)
