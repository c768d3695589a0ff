"""Runs a drill's exercises. The stop conditions are still checked between attempts."""

import logging
from contextlib import suppress
from functools import partial

from shiftbook import clock
from shiftbook.changes.journal import AnyChange, key_of
from shiftbook.changes.last_ended import note_ended
from shiftbook.changes.workloads import EvictPod
from shiftbook.drill.exercise_plan import leaves_in_a_drain
from shiftbook.drill.shift import ActiveDrill
from shiftbook.errors import ApiError, Exit, ShiftbookError, Transient
from shiftbook.hold.checks import no_longer_applied, reverted, unsettled, workloads_of
from shiftbook.measure.runbook import TICK
from shiftbook.measure.timeline import ClusterEvent
from shiftbook.model.kube import Pod
from shiftbook.runtime.applying import recording_failure, report_results
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run
from shiftbook.text import listing, plural

log = logging.getLogger(__name__)

_BETWEEN_ATTEMPTS = 1
_NEVER_CORDONED = "The zone was never cordoned."


class _NotMade(ShiftbookError):
    """An error for a change that could not be made before the shift ended."""


def run_exercises(run: Run, drill: ActiveDrill) -> None:
    """Runs the hold and the exercises. Before the cordon, their new pods would land in the shifted zone."""
    plan = drill.plan
    hold_steps = [plan.hold.add_pods, plan.hold.reserved] if plan.hold else []
    for planned in (*hold_steps, plan.exercises, *([plan.drain] if run.settings.drill.drain_node else [])):
        if not planned.changes or not drill.was_cordoned():
            why = planned.skipped or planned.left_to_you or _NEVER_CORDONED
            run.result.steps.append(StepOutcome(planned.name, "skipped", [why]))
            if planned.left_to_you:
                run.result.note_problem(Exit.REFUSED, f'The step "{planned.name}" was not tested. {why}')
            continue
        drill.timeline.events.append(ClusterEvent(clock.monotonic(), "exercise", planned.name))
        work = partial(_drain, run, drill) if planned is plan.drain else partial(_apply, run, drill, planned.changes)
        try:
            with recording_failure(run, planned.name):
                run.result.steps.append(StepOutcome(planned.name, "done", run.step(planned.name, work, retry=False)))
        except _NotMade as error:
            run.result.note_problem(Exit.REFUSED, str(error))


def check_hold(run: Run, drill: ActiveDrill) -> None:
    """Checks that a rehearsed hold was made, that it stayed in place, and that its pods came."""
    if not (hold := drill.plan.hold):
        return
    if why := hold.add_pods.left_to_you or ("" if drill.was_cordoned() else _NEVER_CORDONED):
        run.result.steps.append(StepOutcome("Check the hold", "skipped", [f"The hold was not rehearsed. {why}"]))
        return

    def failures() -> list[str]:
        zone, pods, journal = drill.plan.zone.name, drill.timeline.workloads, drill.engine.journal
        planned = hold.add_pods.changes + hold.reserved.changes
        made = {key_of(entry.change) for entry in journal.entries if entry.state == "made"}
        missing = no_longer_applied(run.clients, [change for change in planned if key_of(change) not in made])
        touched = workloads_of(run.clients, planned)
        # A deeper drill also has the lost pods replaced, and the recovery check covers those.
        lagging = unsettled(run.clients, touched) if drill.expected.depth == "shift" else {}
        before = pods.at(drill.timeline.began or 0)
        for ref in (ref for ref in touched if ref in before and ref in pods.latest):
            if (now := pods.latest[ref]).outside(zone) < now.desired - before[ref].ready.get(zone, 0):
                lagging.setdefault(ref, f"its new pods are not all Ready outside {zone}")
        failed = [f"The hold did not work for {ref}: {why}." for ref, why in lagging.items()]
        if missing:
            failed.insert(0, f"The hold is not in place. Not made: {listing(change.describe() for change in missing)}.")
        return reverted(run.clients, [journal]) + failed

    found = run.step("Check the hold", failures)
    run.result.steps.append(
        StepOutcome("Check the hold", "failed" if found else "done", found or ["The hold is in place."])
    )
    for failure in found:
        run.result.note_problem(Exit.FAILED, failure)
    if not found:
        with suppress(ApiError):  # `doctor` then shows the rehearsal before this one
            note_ended(run.clients.kube, "hold-rehearsal")


def _apply(run: Run, drill: ActiveDrill, changes: list[AnyChange]) -> list[str]:
    """Applies the changes, and retries for as long as the shift lasts. Returns a line for each change."""
    keep_shifted, why = partial(drill.keep_shifted, seconds=0), "Make the drill longer."

    def check() -> None:
        if drill.over:
            made = [entry.change for entry in drill.engine.journal.entries if entry.state == "made"]
            left = listing(change.describe() for change in changes if change not in made)
            raise _NotMade(f"The shift ended before this was done: {left}. {why}")
        keep_shifted()

    while True:
        try:
            results = drill.engine.apply(changes, before_batch=check, during_batch=keep_shifted)
            return report_results(run, changes, results)
        except Transient as error:
            why = str(error)
            drill.keep_shifted(seconds=_BETWEEN_ATTEMPTS)


def _drain(run: Run, drill: ActiveDrill) -> list[str]:
    node, timeline, started = drill.plan.request.node or "", drill.timeline, clock.monotonic()
    cordoned, evicted = _apply(run, drill, drill.plan.drain.changes[:1]), set[str]()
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
            pass  # a stop condition ends the drill if Kubernetes stays unreadable
        drill.keep_shifted(seconds=_BETWEEN_ATTEMPTS if timeline.drain[2] else TICK)
    return [*cordoned, f"Evict {plural(len(evicted), 'pod')} from it."]


def _evict(drill: ActiveDrill, pod: Pod) -> str:
    """Evicts the pod, or returns why it cannot. Even a workload with no PDB is never taken below its minimum."""
    ref, zone = pod.workload or pod.ref, drill.plan.zone.name
    goal, now = drill.expected.goals.get(ref), drill.timeline.workloads.latest.get(ref)
    if pod.should_stay or not goal or not now or not (goal.protected or goal.placeholder):
        return f"{pod.ref} arrived since the plan, and is not safe to evict."
    if goal.protected and pod.ready and now.outside(zone) <= goal.minimum:
        return f"Evicting {pod.ref} would leave {ref} below its minimum."
    try:
        drill.engine.apply([EvictPod(pod.ref, pod.metadata.uid, drill.timeline.nodes.latest[pod.spec.node_name].zone)])
    except Transient as error:
        if error.status not in (429, 500):
            raise
        return f"A PDB does not allow the eviction of {pod.ref}."
    drill.keep_shifted(
        until=lambda: drill.timeline.workloads.latest.get(ref) != now or not pod.ready, seconds=_BETWEEN_ATTEMPTS * 5
    )
    return ""
