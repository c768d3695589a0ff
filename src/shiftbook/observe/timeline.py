"""Timestamped observations. Only changes are kept, so a steady cluster adds nothing."""

import math
from collections.abc import Callable, Mapping
from typing import Generic, Literal, NamedTuple, TypeVar

from shiftbook.model.conditions import AlarmState
from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Placement
from shiftbook.observe.probing import Phase, ProbeLog

K = TypeVar("K")
V = TypeVar("V")


class NodeState(NamedTuple):
    zone: str
    cordoned: bool
    reserved: bool = False
    draining: bool = False  # by Karpenter


class ClusterEvent(NamedTuple):
    at: float
    kind: Literal["evicted", "preempted", "no-capacity", "exercise"]
    what: str
    workload: Ref | None = None
    should_stay: bool = False


class Series(Generic[K, V]):
    """The history of a mapping. One thread records while others read."""

    def __init__(self) -> None:
        self.latest: Mapping[K, V] = {}
        self._changes: list[tuple[float, K, V | None]] = []

    def record(self, at: float, values: Mapping[K, V]) -> None:
        changed = [(at, key, value) for key, value in values.items() if self.latest.get(key) != value]
        self._changes += [*changed, *((at, key, None) for key in self.latest.keys() - values.keys())]
        self.latest = values

    def at(self, moment: float) -> dict[K, V]:
        values = {key: value for _, key, value in self.between(-math.inf, moment)}
        return {key: value for key, value in values.items() if value is not None}

    def between(self, start: float, end: float) -> list[tuple[float, K, V | None]]:
        return [change for change in self._changes[:] if start < change[0] <= end]

    def cleared(self, is_bad: Callable[[V], bool], start: float, end: float) -> tuple[float | None, set[K]]:
        """When, first after `start`, no value was bad; and the keys whose values are bad at `end`."""
        bad = {key for key, value in self.at(start).items() if is_bad(value)}
        first = None if bad else start
        for at, key, value in self.between(start, end):
            (bad.add if value is not None and is_bad(value) else bad.discard)(key)
            if first is None and not bad:
                first = at
        return first, bad


class Timeline:
    """Times are seconds on one monotonic clock."""

    def __init__(self) -> None:
        self.nodes: Series[str, NodeState] = Series()
        self.workloads: Series[Ref, Placement] = Series()
        self.endpoints: Series[Ref, Mapping[str, int]] = Series()  # Ready ones, by zone
        self.gaps: Series[str, str] = Series()  # the sources that are down, and why
        self.alarms: Series[str, AlarmState] = Series()
        self.deschedulers: Series[Ref, bool] = Series()  # whether each is running
        self.events: list[ClusterEvent] = []
        self.probes: list[ProbeLog] = []
        self.capacity_events_unread = ""
        self.drain: tuple[str, float | None, str] | None = None  # the node, how long it took, and what held it up
        self.observed_only = False
        self.late_by = 0.0  # how long a shift that someone else started had run before it was first seen
        self.resumed: float | None = None  # the descheduler
        self.shifted: float | None = None
        self.cancelled: float | None = None
        self.returned: float | None = None

    def phase(self) -> Phase:
        return "before" if self.shifted is None else "during" if self.cancelled is None else "after"
