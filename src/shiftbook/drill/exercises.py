"""A drill's exercises. The guards go on running between attempts."""

import logging
from contextlib import suppress
from functools import partial

from shiftbook import clock
from shiftbook.changes.engine import batches
from shiftbook.changes.journal import AnyChange
from shiftbook.changes.last_ended import note_ended
from shiftbook.changes.workloads import EvictPod
from shiftbook.drill.shift import ActiveDrill
from shiftbook.errors import ApiError, Exit, Transient
from shiftbook.model.kube import Pod
from shiftbook.observe.hold_checks import reverted, unsettled, workloads_of
from shiftbook.observe.timeline import ClusterEvent
from shiftbook.plans.exercises import leaves_in_a_drain
from shiftbook.plans.plan import Step
from shiftbook.report.result import Outcome
from shiftbook.runtime.applying import make
from shiftbook.runtime.measuring import TICK
from shiftbook.runtime.run import Run
from shiftbook.text import plural

log = logging.getLogger(__name__)

_BETWEEN_ATTEMPTS = 1


def run_exercises(run: Run, drill: ActiveDrill) -> None:
    """After the cordon, or the new pods would simply land in the zone."""
    plan = drill.plan
    of_the_hold = [plan.hold.floors, plan.hold.reserved] if plan.hold else []
    for planned in (*of_the_hold, plan.exercises, *([plan.drain] if run.settings.drill.drain_node else [])):
        if not planned.changes or not drill.was_cordoned():
            why = planned.skipped or planned.left_to_you or "The zone was never cordoned."
            run.result.steps.append(Outcome(planned.name, "skipped", [why]))
            continue
        drill.timeline.events.append(ClusterEvent(clock.monotonic(), "exercise", planned.name))
        work = partial(_drain, run, drill) if planned is plan.drain else partial(_make_all, drill, planned)
        run.result.steps.append(Outcome(planned.name, "done", run.step(planned.name, work, retry=False)))


def check_hold(run: Run, drill: ActiveDrill) -> None:
    """A rehearsed hold must have stayed in place, and its pods must have come."""
    if not (hold := drill.plan.hold):
        return

    def failures() -> list[str]:
        zone, pods = drill.plan.zone.name, drill.timeline.workloads
        touched = workloads_of(run.clients, hold.floors.changes + hold.reserved.changes)
        lagging, before = unsettled(run.clients, touched), pods.at(drill.timeline.shifted or 0)
        for ref in (ref for ref in touched if ref in before and ref in pods.latest):
            if (now := pods.latest[ref]).outside(zone) < now.desired - before[ref].ready.get(zone, 0):
                lagging.setdefault(ref, f"its new pods are not all Ready outside {zone}")
        failed = [f"The hold did not work for {ref}: {why}." for ref, why in lagging.items()]
        return reverted(run.clients, [drill.engine.journal]) + failed

    found = run.step("Check the hold", failures)
    run.result.steps.append(Outcome("Check the hold", "failed" if found else "done", found or ["It is in place."]))
    for failure in found:
        run.result.note_problem(Exit.FAILED, failure)
    if not found and drill.was_cordoned():
        with suppress(ApiError):  # `doctor` then shows the rehearsal before this one
            note_ended(run.clients.kube, "hold-rehearsal")


def _make_all(drill: ActiveDrill, planned: Step) -> list[str]:
    return [line for part in batches(planned.changes) for line in _make(drill, planned.changes[part])]


def _make(drill: ActiveDrill, batch: list[AnyChange]) -> list[str]:
    keep_shifted = partial(drill.keep_shifted, seconds=0)
    while not drill.over:
        keep_shifted()
        try:
            return make(drill.engine, batch, meanwhile=keep_shifted)
        except Transient:
            drill.keep_shifted(seconds=_BETWEEN_ATTEMPTS)
    return [f"{change.describe()}: the shift ended first." for change in batch]


def _drain(run: Run, drill: ActiveDrill) -> list[str]:
    node, timeline, started = drill.plan.request.node or "", drill.timeline, clock.monotonic()
    cordoned, evicted = _make(drill, drill.plan.drain.changes[:1]), set[str]()
    timeline.drain = (node, None, "")
    while not drill.over and clock.monotonic() - started < run.settings.objectives.drain:
        try:
            there = run.clients.kube.all(Pod, fieldSelector=f"spec.nodeName={node}")
            if not (pods := [pod for pod in there if leaves_in_a_drain(pod)]):
                timeline.drain = (node, clock.monotonic() - started, "")
                log.info("Drained node %s.", node)
                break
            for pod in pods:
                timeline.drain = (node, None, why_not := _evict(drill, pod))
                evicted |= set() if why_not else {pod.metadata.uid}
                drill.keep_shifted(seconds=0)
                if why_not:
                    break
        except Transient:
            pass  # the guard ends a drill that stays blind
        drill.keep_shifted(seconds=_BETWEEN_ATTEMPTS if timeline.drain[2] else TICK)
    return [*cordoned, f"Evict {plural(len(evicted), 'pod')} from it."]


def _evict(drill: ActiveDrill, pod: Pod) -> str:
    """Why not, if not. A workload with no PDB is still never taken below its minimum."""
    ref, zone = pod.workload or pod.ref, drill.plan.zone.name
    goal, now = drill.expected.goals.get(ref), drill.timeline.workloads.latest.get(ref)
    if pod.should_stay or not goal or not now or not (goal.protected or goal.placeholder):
        return f"{pod.ref} arrived since the plan, and is not safe to evict."
    if goal.protected and pod.ready and now.outside(zone) <= goal.minimum:
        return f"Evicting {pod.ref} would leave {ref} below its minimum."
    try:
        drill.engine.make(EvictPod(pod.ref, pod.metadata.uid, drill.timeline.nodes.latest[pod.spec.node_name].zone))
    except Transient as error:
        if error.status not in (429, 500):
            raise
        return f"A PDB does not allow the eviction of {pod.ref}."
    drill.keep_shifted(
        until=lambda: drill.timeline.workloads.latest.get(ref) != now or not pod.ready, seconds=_BETWEEN_ATTEMPTS * 5
    )
    return ""
