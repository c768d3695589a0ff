"""When each pod was Ready, by Kubernetes' own times, and what that means for its workload."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec import Struct, field

from shiftbook.model.kube import Meta, Pod, Ref, moment
from shiftbook.model.labels import Object

_JUST_BEFORE = timedelta(minutes=1)  # a pod may fail its probes a little before its node goes silent


class _Meta(Meta):
    deletion_grace_period_seconds: int = 0


class _Condition(Object):
    type: str
    status: str
    last_transition_time: datetime | None = None


class _Spec(Object):
    node_name: str = ""


class _Status(Object):
    phase: str = "Pending"
    conditions: list[_Condition] = []


class TimedPod(Object):
    """A pod with only its times. `Pod` drops those, so that replicas can share their memory."""

    metadata: _Meta
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def condition(self, name: str) -> _Condition:
        return next((found for found in self.status.conditions if found.type == name), _Condition(name, "Unknown"))

    @property
    def deleted(self) -> datetime | None:
        if not (deadline := self.metadata.deletion_timestamp):
            return None
        return datetime.fromisoformat(deadline) - timedelta(seconds=self.metadata.deletion_grace_period_seconds)


class _Period(Struct):
    since: datetime
    until: datetime | None = None
    was_lost: bool = False  # the pod failed or was evicted, and was not just scaled down or replaced


class _History(Struct):
    name: str
    workload: Ref
    owner: str
    node: str
    created: datetime | None
    periods: list[_Period] = []
    unready_since: datetime | None = None  # of a running pod that was never seen Ready


class Shortage(NamedTuple):
    """A time, now over, in which a workload had too few Ready pods."""

    since: datetime
    until: datetime
    fewest: int
    lost: dict[str, str]  # the node of each pod, by its name


class ReadinessLog:
    """A log of when each pod was Ready, from one listing of the pods or from a stream of events. Thread-safe."""

    def __init__(self) -> None:
        self._pods: dict[str, _History] = {}  # by uid
        self._lock = threading.Lock()

    def note(self, pod: TimedPod) -> None:
        meta, ready = pod.metadata, pod.condition("Ready")
        workload, changed = Pod(meta).workload, ready.last_transition_time
        if not (workload and meta.controller and changed) or workload.kind in ("Job", "DaemonSet"):
            return
        with self._lock:
            new = _History(
                meta.name, workload, meta.controller.name, pod.spec.node_name, moment(meta.creation_timestamp)
            )
            periods = (history := self._pods.setdefault(meta.uid, new)).periods
            last = periods[-1] if periods else None
            if ready.status == "True" and (not last or (last.until and last.since < changed >= last.until)):
                periods.append(_Period(changed))
            if not periods:
                history.unready_since = changed if pod.status.phase == "Running" else None
            elif not periods[-1].until:
                failed = changed if ready.status != "True" and changed >= periods[-1].since else None
                is_evicted = pod.condition("DisruptionTarget").status == "True"
                periods[-1].until = min(filter(None, [failed, pod.deleted]), default=None)
                periods[-1].was_lost = is_evicted or not pod.deleted or bool(failed and failed < pod.deleted)

    def catch_up(self, read: Callable[[], list[TimedPod]], now: datetime, forget_before: datetime) -> None:
        """Notes the pods that `read` returns. Any other pod is gone, though its last event may have been missed."""
        with self._lock:
            gone = set(self._pods)
        for pod in read():
            gone.discard(pod.metadata.uid)
            self.note(pod)
        with self._lock:
            for uid in gone:
                periods = self._pods[uid].periods
                if periods and not periods[-1].until:
                    periods[-1].until = now
                if not periods or (periods[-1].until or now) < forget_before:
                    del self._pods[uid]
            for history in self._pods.values():
                history.periods[:-1] = [one for one in history.periods[:-1] if (one.until or now) >= forget_before]

    def by_workload(self, down_since: Mapping[str, datetime]) -> dict[Ref, "ReadyCount"]:
        """Returns each workload's count of Ready pods over time.

        `down_since` has the nodes that are down. A pod that failed with its node was Ready until then.
        """
        found: dict[Ref, list[_History]] = defaultdict(list)
        with self._lock:
            for history in self._pods.values():
                found[history.workload].append(history)
            return {ref: ReadyCount(pods, down_since) for ref, pods in found.items()}


class ReadyCount:
    """How many of one workload's pods were Ready, over time."""

    def __init__(self, pods: list[_History], down_since: Mapping[str, datetime]) -> None:
        self._at_first, self._steps = 0, Counter[datetime]()
        self._lost: dict[datetime, dict[str, str]] = defaultdict(dict)
        # After a rollout, the pods that exist say nothing of how many were Ready before it.
        owners, unseen = {pod.owner for pod in pods if pod.periods}, []
        for pod in pods:
            for period in pod.periods:
                self._steps[period.since] += 1
                if period.until:
                    self._lose(pod, period.until, period.was_lost)
            failed, node_failed = pod.unready_since, down_since.get(pod.node)
            was_ready = not pod.periods and failed and node_failed and failed >= node_failed - _JUST_BEFORE
            if failed and was_ready and pod.owner in owners:
                self._at_first += 1
                self._lose(pod, failed, was_lost=True)
                unseen.append(failed)
        # A pod has only its last change. A pod that is older than such a loss may have been Ready all along.
        first = [(pod.created, pod.periods[0].since) for pod in pods if pod.periods and pod.created]
        self._maybe_ready = Counter(since for created, since in first if unseen and created < min(unseen) < since)

    @property
    def now(self) -> int:
        return self._at_first + self._steps.total()

    def shortages(self, needed: int) -> list[Shortage]:
        """Returns each time that lost pods took the count below `needed`, and it then came back."""
        found: list[Shortage] = []
        count, since, fewest, lost = self._at_first + self._maybe_ready.total(), None, 0, dict[str, str]()
        for at in sorted(self._steps):
            count += self._steps[at] - self._maybe_ready[at]
            if count < needed and not since and at in self._lost:
                since, fewest, lost = at, count, {}
            if since and count >= needed:
                found.append(Shortage(since, at, fewest, lost))
                since = None
            elif since:
                fewest, lost = min(fewest, count), lost | self._lost.get(at, {})
        return found

    def reached(self, needed: int, after: datetime) -> datetime | None:
        """Returns when the count first rose to `needed`."""
        count = self._at_first
        for at in sorted(self._steps):
            before, count = count, count + self._steps[at]
            if before < needed <= count and at >= after:
                return at
        return None

    def _lose(self, pod: _History, at: datetime, was_lost: bool) -> None:
        self._steps[at] -= 1
        if was_lost:
            self._lost[at][pod.name] = pod.node
