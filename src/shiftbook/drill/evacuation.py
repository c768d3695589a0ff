"""Evicts the shifted zone's pods, within PDBs and minimums. The stop conditions are checked all the while."""

import logging
import math
import os
import socket
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from typing import Literal

from shiftbook import clock
from shiftbook.changes.workloads import EvictPod
from shiftbook.drill.evacuation_pace import Allowance, Readiness, next_evictions, seconds_for_a_replacement
from shiftbook.drill.evacuation_plan import (
    ARRIVED_LATER,
    ASKS_TO_STAY,
    RUNS_THE_DRILL,
    Evacuation,
    Naming,
    left_in_zone,
    naming,
    owner_of,
)
from shiftbook.drill.shift import ActiveDrill
from shiftbook.errors import ApiError, ShiftbookError
from shiftbook.measure.evacuation import EvacuationLog, Replacements
from shiftbook.measure.timeline import ClusterEvent, should_leave
from shiftbook.measure.workload_results import below_minimum
from shiftbook.model.kube import Event, Pod, PodDisruptionBudget, Ref
from shiftbook.model.snapshot import pods_by_workload
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run
from shiftbook.text import plural
from shiftbook.waiting import checking_writes

log = logging.getLogger(__name__)

_MOST_IN_A_ROUND = 250  # a round costs two writes of the journal, and there is one for each `timing.poll`
_POLLS_AFTER_A_REFUSAL = 3
_POLLS_BETWEEN_EVENTS = 3  # a list of events is slow, since the API server does not cache them
_NO_TIME = "the drill ended first"
_STOPPED = "the drill was stopped early"
_LONGEST_MESSAGE = 300


def evacuate(run: Run, drill: ActiveDrill) -> None:
    if not (plan := drill.plan.evacuation):
        return
    evacuator, name = _Evacuator(run, drill, plan), plan.step.name
    drill.timeline.evacuation = evacuator.record
    if not plan.step.changes:
        run.result.steps.append(StepOutcome(name, "skipped", [plan.step.skipped]))
        return
    try:
        run.step(name, evacuator.empty_the_zone, retry=False)
    except BaseException as error:
        evacuator.close(_STOPPED)
        why = str(error) if isinstance(error, ShiftbookError) else "The drill was stopped early."
        run.result.steps.append(StepOutcome(name, "failed", [why, _evicted(evacuator.record)]))
        raise
    evacuator.close()
    status: Literal["done", "skipped"] = "done" if evacuator.record.evicted else "skipped"
    run.result.steps.append(StepOutcome(name, status, [_evicted(evacuator.record)]))


def _evicted(record: EvacuationLog) -> str:
    if not record.evicted:
        return "No pod was evicted."
    return f"Evicted {plural(len(record.evicted), 'pod')}. Pods do not move back by themselves."


class _Evacuator:
    def __init__(self, run: Run, drill: ActiveDrill, plan: Evacuation) -> None:
        self.record = EvacuationLog(list(plan.left), unfinished=plan.refused)
        self._run, self._drill, self._plan, self._zone = run, drill, plan, drill.plan.zone.name
        self._poll = run.settings.timing.poll
        self._planned = {change.uid for change in plan.step.changes if isinstance(change, EvictPod)}
        # By uid. The list is closed when the evictions begin, or a replacement that lands in the zone would be chased.
        self._waiting = {pod.metadata.uid: pod for pod in self._pods() if pod.metadata.uid in self._planned}
        self._evicted: set[str] = set()
        self._were_there: set[str] = set()
        self._ready_before: dict[Ref, int] = {}
        self._why_all_wait = _NO_TIME
        self._why_waiting: dict[Ref, str] = {}
        self._refused_until: dict[Ref, float] = {}
        self._first_eviction: float | None = None
        self._sent: dict[str, float] = {}  # by uid, when its eviction was last tried
        self._replacements = defaultdict[Ref, Replacements](Replacements)
        self._events_read, self._began = -math.inf, clock.now()

    def empty_the_zone(self) -> None:
        """Evicts in rounds, until every pod has left and been replaced, or the drill is over."""
        drill = self._drill
        self._why_all_wait = "the zone was never cordoned"
        if not drill.was_cordoned():
            return
        self._why_all_wait = "Services had not left the zone when the drill ended"
        drill.keep_shifted(until=self._services_have_left)
        if drill.over:
            return
        self._why_all_wait = _NO_TIME
        drill.timeline.events.append(ClusterEvent(clock.monotonic(), "exercise", self._plan.step.name))
        self._list_the_zone()
        while not drill.over:
            owned = self._look()
            if not self._waiting and all(ready.now >= ready.usual for ready in self._readiness(owned).values()):
                if not self.record.returned:
                    log.info("Every evicted pod has a Ready replacement.")
                return
            if self._waiting and not self._is_in_grace():
                self._evict(self._choose(owned))
            drill.keep_shifted(seconds=self._poll)
        self._look()

    def close(self, why: str = "") -> None:
        """Notes the pods that are still in the zone. Without `why`, each has the reason for which it last waited."""
        there = [pod for pod in self._pods() if pod.metadata.uid in self._waiting]
        self._give_up(there, why)
        never_left = {pod.metadata.uid for pod in there}
        for change in self._evictions("begun"):
            if change.uid in never_left:
                self._drill.engine.forget(change)

    def _pods(self) -> list[Pod]:
        return [pod for pod in self._drill.recorder.pods if pod.active]

    def _is_in_zone(self, pod: Pod) -> bool:
        node = self._drill.timeline.nodes.latest.get(pod.spec.node_name)
        return node is not None and node.zone == self._zone

    def _services_have_left(self) -> bool:
        return not any(should_leave(self._zone, by_zone) for by_zone in self._drill.timeline.endpoints.latest.values())

    def _is_in_grace(self) -> bool:
        """Returns whether a stop condition is broken, and only `drill.grace` keeps the drill going."""
        drill = self._drill
        return bool(drill.recorder.unreadable or below_minimum(drill.timeline, drill.expected.goals, self._zone))

    def _list_the_zone(self) -> None:
        """Adds the pods that the approved workloads have started in the zone between the plan and the cordon."""
        pods, goals = self._pods(), self._drill.expected.goals
        known, late = {one.workload for one in self._plan.left}, list[Pod]()
        for pod in filter(self._is_in_zone, pods):
            self._were_there.add(uid := pod.metadata.uid)
            if (ref := owner_of(pod)) in self._plan.workloads and (uid in self._planned or str(ref) not in known):
                self._waiting[uid] = pod
            elif str(ref) not in known and not (ref in goals and goals[ref].placeholder):
                late.append(pod)
        self.record.left += left_in_zone((owner_of(pod), ARRIVED_LATER) for pod in late)
        owned = pods_by_workload(pods)
        self._ready_before = {ref: sum(pod.ready for pod in owned[ref]) for ref in self._plan.workloads}
        log.info("Evicting %s from %s.", plural(len(self._waiting), "pod"), self._zone)

    def _look(self) -> dict[Ref, list[Pod]]:
        """Updates what is known of each workload, and returns its pods. An evicted pod may still look active."""
        self._note_lost_replies(pods := self._pods())
        owned = pods_by_workload(pod for pod in pods if pod.metadata.uid not in self._evicted)
        ours = [pod for ref in self._plan.workloads for pod in owned[ref]]
        self._waiting = {pod.metadata.uid: pod for pod in ours if pod.metadata.uid in self._waiting}
        self._give_up([pod for pod in self._waiting.values() if _is_this_process(pod)], RUNS_THE_DRILL)
        patterns, asking = self._run.settings.drill.also_evict, (p for p in self._waiting.values() if p.asks_to_stay)
        self._give_up([pod for pod in asking if naming(patterns, owner_of(pod)) < Naming.BY_NAME], ASKS_TO_STAY)

        new_there = {owner_of(p) for p in ours if self._is_in_zone(p) and p.metadata.uid not in self._were_there}
        self.record.returned = sorted(new_there.intersection(self.record.evicted.values()))
        readiness = self._readiness(owned)
        for ref, ready in readiness.items():
            self._replacements[ref].note_missing(clock.monotonic(), ready.usual - ready.now)
        self._explain_missing({ref for ref, ready in readiness.items() if len(owned[ref]) < ready.usual})
        return owned

    def _readiness(self, owned: dict[Ref, list[Pod]]) -> dict[Ref, Readiness]:
        latest, found = self._drill.timeline.workloads.latest, {}
        for ref, before in self._ready_before.items():
            desired = latest[ref].desired if ref in latest else before
            may_stop = desired < 2 and naming(self._run.settings.drill.also_evict, ref) > Naming.NONE
            found[ref] = Readiness(sum(pod.ready for pod in owned[ref]), min(before, desired), may_stop)
        return found

    def _give_up(self, pods: list[Pod], why: str) -> None:
        found = left_in_zone(
            (ref, why or self._why_waiting.get(ref) or self._why_all_wait) for ref in map(owner_of, pods)
        )
        self.record.left += found
        self.record.unfinished += found
        for pod in pods:
            del self._waiting[pod.metadata.uid]

    def _choose(self, owned: dict[Ref, list[Pod]]) -> list[Pod]:
        try:
            allowance = Allowance(self._run.clients.kube.all(PodDisruptionBudget))
        except ApiError as error:
            log.warning("No pod is evicted until the PDBs can be read. %s", error)
            self._why_all_wait = "the PDBs could not be read"
            return []
        self._why_all_wait = _NO_TIME
        waiting, chosen, readiness = defaultdict[Ref, list[Pod]](list), list[Pod](), self._readiness(owned)
        for pod in self._waiting.values():
            waiting[owner_of(pod)].append(pod)
        # The engine reports only a round's first error, so the workloads whose error is known go last.
        for ref in sorted(waiting, key=lambda ref: (self._refused_until.get(ref, 0), ref)):
            if self._refused_until.get(ref, 0) <= clock.monotonic():
                goal = self._drill.expected.goals.get(ref)
                pods, self._why_waiting[ref] = next_evictions(
                    ref, goal, waiting[ref], readiness[ref], allowance, self._has_time(ref)
                )
                chosen += pods
        return chosen[:_MOST_IN_A_ROUND]

    def _has_time(self, ref: Ref) -> bool:
        needed = seconds_for_a_replacement(self._replacements[ref].slowest, self._drill.plan.request.seconds)
        return self._drill.ends - clock.monotonic() >= needed

    def _evict(self, pods: list[Pod]) -> None:
        drill, refusal = self._drill, None
        drill.keep_shifted(seconds=0)
        if not pods or drill.over:
            return
        changes = [EvictPod(pod.ref, pod.metadata.uid, self._zone) for pod in pods]
        self._sent |= dict.fromkeys((change.uid for change in changes), clock.monotonic())
        try:
            # The evictions are sent from several threads, and each looks for a broken stop condition just before.
            with checking_writes(drill.stop_conditions.raise_trouble):
                drill.engine.apply(changes, during_batch=lambda: drill.keep_shifted(seconds=0))
        except ApiError as error:
            refusal = error
        finally:
            self._note_evicted()
        if refusal:
            self._note_refusal([pod for pod in pods if pod.metadata.uid not in self._evicted], refusal)

    def _evictions(self, state: str) -> list[EvictPod]:
        entries = self._drill.engine.journal.entries
        return [entry.change for entry in entries if isinstance(entry.change, EvictPod) and entry.state == state]

    def _note_lost_replies(self, pods: list[Pod]) -> None:
        """Counts each eviction that seemed to fail, and whose pod has left all the same."""
        gone = self._waiting.keys() - {pod.metadata.uid for pod in pods}
        if in_doubt := [change for change in self._evictions("begun") if change.uid in gone]:
            with suppress(ApiError):
                self._drill.engine.apply(in_doubt)  # which finds the pods gone, and only writes the journal
            self._note_evicted()

    def _note_evicted(self) -> None:
        if not (made := [change for change in self._evictions("made") if change.uid in self._waiting]):
            return
        for change in made:
            self._evicted.add(change.uid)
            ref = self.record.evicted[change.pod] = owner_of(self._waiting.pop(change.uid))
            self.record.evicted_at.setdefault(ref, []).append(sent := self._sent[change.uid])
            self._replacements[ref].waiting.append(sent)
        self._first_eviction = self._first_eviction or sent
        self.record.seconds = clock.monotonic() - self._first_eviction
        log.info("Evicted %s of %s pods.", len(self._evicted), len(self._evicted) + len(self._waiting))

    def _note_refusal(self, pods: list[Pod], error: ApiError) -> None:
        """Makes the pods' workloads wait before the next try. The error is about the first pod."""
        log.warning("%s The drill tries again for as long as it lasts.", error)
        for index, ref in enumerate(dict.fromkeys(map(owner_of, pods))):
            detail = "" if index else f" ({str(error)[:_LONGEST_MESSAGE].rstrip('.')})"
            if detail or not self._why_waiting[ref]:
                self._why_waiting[ref] = f"its eviction failed{detail}"
            self._refused_until[ref] = clock.monotonic() + self._poll * (_POLLS_AFTER_A_REFUSAL + (not index))

    def _explain_missing(self, missing: set[Ref]) -> None:
        """Finds why those workloads lack pods altogether. A quota or a webhook leaves only an event."""
        refused = self.record.refused = {ref: why for ref, why in self.record.refused.items() if ref in missing}
        unexplained = missing.intersection(self.record.evicted.values()) - refused.keys()
        if not unexplained or self._drill.over or clock.monotonic() < self._events_read:
            return
        self._events_read = clock.monotonic() + self._poll * _POLLS_BETWEEN_EVENTS
        with suppress(ApiError):  # the recovery check still shows that pods are missing
            for event in self._run.clients.kube.all(Event, fieldSelector="reason=FailedCreate"):
                is_new = event.last_timestamp and event.last_timestamp >= self._began - timedelta(seconds=1)
                for ref in unexplained.intersection(_workloads_of(event)) if is_new else ():
                    refused[ref] = event.message[:_LONGEST_MESSAGE]
        for ref in sorted(unexplained & refused.keys()):
            log.warning("The replacements of %s are refused. %s", ref, refused[ref])


def _workloads_of(event: Event) -> list[Ref]:
    """Returns the workloads that the event may be about. An event is named after its object, then a dot and a time."""
    name = event.name.rpartition(".")[0]
    return [Ref("StatefulSet", event.namespace, name), Ref("Deployment", event.namespace, name.rpartition("-")[0])]


def _is_this_process(pod: Pod) -> bool:
    """Finds a drill that runs in a pod which the plan could not tell from any other. A host name has 63 characters."""
    return "KUBERNETES_SERVICE_HOST" in os.environ and pod.name[:63].rstrip("-.") == socket.gethostname()
