"""Follows the cluster through event streams, polls and probes, and records each change in a timeline."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self

from shiftbook import clock
from shiftbook.clients.conditions import read_guards
from shiftbook.clients.connection import Clients
from shiftbook.clients.kube import R, path_to
from shiftbook.clients.load import prometheus_of
from shiftbook.clients.mirror import Mirror
from shiftbook.clients.probes import fetch
from shiftbook.errors import ApiError, TimedOut
from shiftbook.forecast.load import Load
from shiftbook.measure.load_sampler import LoadSampler
from shiftbook.measure.probing import ProbeLog
from shiftbook.measure.supervised_thread import PATIENCE, SupervisedThread
from shiftbook.measure.timeline import ClusterEvent, EventKind, NodeState, Timeline
from shiftbook.model.conditions import Conditions
from shiftbook.model.health import Health, health_by_zone
from shiftbook.model.kube import CronJob, Deployment, EndpointSlice, Event, Job, Node, Pod, Ref, StatefulSet
from shiftbook.model.snapshot import endpoints_by_zone, placements
from shiftbook.settings import Settings
from shiftbook.settings.schema import Query
from shiftbook.waiting import read_with_timeout

_RESOLUTION = 0.1  # seconds; a burst of events becomes one sample
_EVENTS_EVERY = 900
_POLLS_PER_LOAD = 3  # metrics-server has new figures every 15 s at best
_LAST_READ = 5  # seconds
_DISRUPTIONS: dict[str, EventKind] = {
    "EvictionByEvictionAPI": "evicted",
    "PreemptionByScheduler": "preempted",
}


class Recorder:
    def __init__(self, clients: Clients, settings: Settings, conditions: Conditions) -> None:
        self.timeline = Timeline()
        self.zones: dict[str, Health] = {}  # their nodes and pods, at the last sample
        self._clients, self._settings, self._conditions = clients, settings, conditions
        self._changed, self._stop = threading.Event(), threading.Event()
        self._sources: list[Mirror[Any] | SupervisedThread] = []
        self._disrupted: set[str] = set()
        self._counts: dict[str, int] = {}  # how often each capacity event had occurred, by its uid

    def start(self) -> Self:
        try:
            self._open()
        except BaseException:
            self._stop.set()
            raise
        return self

    def follow_load(self, zone: str, loads: Mapping[Ref, Load]) -> None:
        """Samples the load of the workloads' pods outside the zone. These sources are not among the `unreadable`."""
        clients, every = self._clients, _POLLS_PER_LOAD * self._settings.timing.poll
        sampler = LoadSampler(self.timeline, zone, loads, lambda: (self._nodes.items(), self._pods.items()))
        SupervisedThread("the metrics API", partial(sampler.read_metrics_api, clients.kube), every, self._stop)
        if prometheus := prometheus_of(clients):
            read = partial(sampler.read_prometheus, prometheus)
            SupervisedThread("the load in Prometheus", read, self._settings.watch.look, self._stop)

    @property
    def pods(self) -> list[Pod]:
        return self._pods.items()

    @property
    def unreadable(self) -> dict[str, str]:
        """Returns the sources that cannot be read now, and why. Asks each directly, in case the sampler has died."""
        unreadable = {source.name: why for source in self._sources if (why := source.problem)}
        alarms = self.timeline.alarms.latest.values()
        guards = (history[-1][1] for history in self.timeline.guards.values())
        unreadable |= {f"guard {guard.name}": guard.detail for guard in guards if guard.state == "unknown"}
        for alarm in alarms:
            if alarm.state == "MISSING":
                unreadable[alarm.name] = f"Alarm {alarm.name} is gone."
            elif self._conditions.lacks_data(alarm):
                unreadable[alarm.name] = (
                    f"The outcome alarm {alarm.name} has no data, so it cannot fire. Check its metric."
                )
        return unreadable

    def note_early_end(self) -> None:
        """Marks the end of a shift that is about to be cancelled early, so that the zone's return is not measured."""
        timeline, now = self.timeline, clock.monotonic()
        if timeline.cancelled is None and timeline.last_known_on is None:
            timeline.unreadable.record(now, self.unreadable)  # the sampler may be what failed
            timeline.last_known_on = now

    def finish(self) -> None:
        """Stops recording, and reads the capacity events once more. That can be slow, so cancel the shift first."""
        self.timeline.unreadable.record(clock.monotonic(), unreadable := self.unreadable)
        self._stop.set()
        try:
            # An unreadable source may mean that Kubernetes hangs, and the rest of the undo waits for this read.
            patience = _LAST_READ if unreadable else self._settings.timing.request_timeout
            read_with_timeout(patience, "the capacity events", self._read_capacity_events)
        except TimedOut as error:
            self.timeline.capacity_events_unread = str(error)

    def _open(self) -> None:
        poll = self._settings.timing.poll
        self._nodes, self._slices = self._mirror(Node), self._mirror(EndpointSlice)
        self._pods = self._mirror(Pod, seen=self._note_disruption)
        self._workloads = [self._mirror(Deployment), self._mirror(StatefulSet)]
        homes = {found.ref.namespace for found in self._conditions.deschedulers if found.ref.kind == "CronJob"}
        self._cron_jobs, self._jobs = (
            [self._mirror(CronJob, home) for home in homes],
            [self._mirror(Job, home) for home in homes],
        )
        # Events have no watch cache, so a quiet stream of them goes stale. They last an hour, so a rare list will do.
        self._read_capacity_events(first=True)
        SupervisedThread("events", self._read_capacity_events, _EVENTS_EVERY, self._stop)
        self._read_alarms()
        self._sample_cluster(clock.monotonic())
        self._sources += [
            # Twice a poll, so that a cancel follows an alarm within one poll.
            SupervisedThread("CloudWatch", self._read_alarms, poll / 2, self._stop),
            SupervisedThread("Shiftbook's sampler", self._sample, _RESOLUTION, self._stop),
        ]
        for guard, first in zip(self._settings.guards, read_guards(self._clients, self._settings), strict=True):
            self.timeline.guards[guard.name] = [(clock.monotonic(), first)]
            patience = PATIENCE + 2 * self._settings.prometheus.timeout
            self._sources.append(
                SupervisedThread(f"guard {guard.name}", partial(self._guard, guard), poll, self._stop, patience)
            )
        for probe in self._settings.probes:
            self.timeline.probes.append(log := ProbeLog(probe))
            patience = PATIENCE + 2 * probe.timeout  # to connect, and to answer
            self._sources.append(
                SupervisedThread(f"probe {probe.name}", partial(self._probe, log), probe.every, self._stop, patience)
            )

    def _read_alarms(self) -> None:
        alarms = self._clients.alarms.states({alarm.name: alarm.role for alarm in self._conditions.alarms})
        self.timeline.alarms.record(clock.monotonic(), {alarm.name: alarm for alarm in alarms})

    def _guard(self, guard: Query) -> None:
        found, history = self._clients.prometheus.read_guard(guard), self.timeline.guards[guard.name]
        if found != history[-1][1]:
            history.append((clock.monotonic(), found))

    def _probe(self, log: ProbeLog) -> None:
        seconds, problem = fetch(log.probe)
        log.record(clock.monotonic(), self.timeline.phase(), seconds, problem)

    def _mirror(self, kind: type[R], namespace: str = "", seen: Callable[[R], None] = lambda _: None) -> Mirror[R]:
        mirror = Mirror(self._clients.kube, path_to(kind, namespace), kind, self._changed.set, self._stop, seen)
        self._sources.append(mirror)
        return mirror

    def _note_disruption(self, pod: Pod) -> None:
        node = self.timeline.nodes.latest.get(pod.spec.node_name)
        is_lost = pod.metadata.deletion_timestamp and node and not node.ready
        kind: EventKind | None = "lost" if is_lost else _DISRUPTIONS.get(pod.disrupted_by)
        if kind and pod.metadata.uid not in self._disrupted:
            self._disrupted.add(pod.metadata.uid)
            self.timeline.events.append(
                ClusterEvent(clock.monotonic(), kind, str(pod.ref), pod.workload, pod.should_stay)
            )

    def _read_capacity_events(self, first: bool = False) -> None:
        try:
            events = self._clients.kube.all(Event, fieldSelector="reason=InsufficientCapacityError")
        except ApiError as error:
            self.timeline.capacity_events_unread = str(error)
            return
        for event in events:
            if self._counts.get(event.metadata.uid) != event.count and not first:
                age = (clock.now() - event.last_timestamp).total_seconds() if event.last_timestamp else 0
                at = max(clock.monotonic() - age, (self.timeline.began or 0) + _RESOLUTION)  # ages are whole seconds
                self.timeline.events.append(ClusterEvent(at, "no-capacity", event.message[:300]))
            self._counts[event.metadata.uid] = event.count

    def _sample(self) -> None:
        self.timeline.unreadable.record(clock.monotonic(), self.unreadable)
        if self._changed.is_set() or self.timeline.unreadable.latest:  # the last sample may be what failed
            self._changed.clear()
            self._sample_cluster(clock.monotonic())

    def _sample_cluster(self, now: float) -> None:
        timeline, nodes = self.timeline, self._nodes.items()
        workloads = [workload for mirror in self._workloads for workload in mirror.items()]  # type: ignore[attr-defined]
        self.zones = health_by_zone(nodes, self._pods.items(), clock.now())
        timeline.nodes.record(now, {node.name: _state_of(node) for node in nodes if not node.fargate})
        slices, fargate = self._slices.items(), {node.name for node in nodes if node.fargate}
        timeline.endpoints.record(now, dict(endpoints_by_zone(slices, lambda node: node not in fargate)))
        timeline.on_fargate = endpoints_by_zone(slices, fargate.__contains__) if fargate else {}
        timeline.workloads.record(now, placements(workloads, self._pods.items(), {n.name: n.zone for n in nodes}))
        deschedulers = [found.ref for found in self._conditions.deschedulers]
        timeline.deschedulers.record(now, {ref: self._is_running(ref) for ref in deschedulers})
        jobs = {job.ref: ref for ref in deschedulers for job in self._jobs_of(ref) if not job.ended}
        timeline.descheduler_jobs.record(now, jobs)

    def _is_running(self, ref: Ref) -> bool:
        if placement := self.timeline.workloads.latest.get(ref):
            return placement.desired > 0
        return any(
            found.ref == ref and not found.spec.suspend for mirror in self._cron_jobs for found in mirror.items()
        ) or any(job.running for job in self._jobs_of(ref))

    def _jobs_of(self, cron_job: Ref) -> list[Job]:
        jobs = (job for mirror in self._jobs for job in mirror.items() if job.namespace == cron_job.namespace)
        return [job for job in jobs if any(owner.name == cron_job.name for owner in job.metadata.owner_references)]


def _state_of(node: Node) -> NodeState:
    reserved = node.labels.get("karpenter.sh/capacity-type") == "reserved"
    draining = any(taint.key == "karpenter.sh/disrupted" for taint in node.spec.taints)
    return NodeState(node.zone, node.cordoned, reserved, draining, node.ready)
