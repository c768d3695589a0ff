"""Timestamped observations. Only changes are kept, so a steady cluster adds nothing."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import Generic, Literal, NamedTuple, TypeVar

from shiftbook import clock
from shiftbook.measure.error_rate import ErrorLog
from shiftbook.measure.evacuation import EvacuationLog
from shiftbook.measure.load_log import LoadLog
from shiftbook.measure.probing import ProbeLog
from shiftbook.model.aws import Proof
from shiftbook.model.conditions import AlarmState
from shiftbook.model.drill_report import Phase
from shiftbook.model.kube import Ref
from shiftbook.model.power import PowerResult
from shiftbook.model.signals import GuardState
from shiftbook.model.snapshot import Placement

K = TypeVar("K")
V = TypeVar("V")
EventKind = Literal["evicted", "preempted", "lost", "no-capacity", "exercise"]  # a pod is lost with its node


class NodeState(NamedTuple):
    zone: str
    cordoned: bool
    reserved: bool = False
    draining: bool = False  # by Karpenter
    ready: bool = True


class ClusterEvent(NamedTuple):
    at: float
    kind: EventKind
    what: str
    workload: Ref | None = None
    should_stay: bool = False


class LoadReading(NamedTuple):
    at: float
    pods: int  # Ready, outside the zone
    is_overloaded: bool


class ChangeLog(Generic[K, V]):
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
        """Returns the first moment from `start` at which no value was bad, and the keys that are bad at `end`."""
        bad = {key for key, value in self.at(start).items() if is_bad(value)}
        first = None if bad else start
        for at, key, value in self.between(start, end):
            (bad.add if value is not None and is_bad(value) else bad.discard)(key)
            if first is None and not bad:
                first = at
        return first, bad


def should_leave(zone: str, endpoints: Mapping[str, int]) -> bool:
    """Returns whether a Service's endpoints should leave the zone. EKS keeps them there if it has no others."""
    return 0 < endpoints.get(zone, 0) < sum(endpoints.values())


class Timeline:
    """All that was observed around one shift. Times are seconds on one monotonic clock."""

    def __init__(self) -> None:
        self.epoch = clock.now() - timedelta(seconds=clock.monotonic())  # when the monotonic clock showed 0
        self.nodes: ChangeLog[str, NodeState] = ChangeLog()
        self.workloads: ChangeLog[Ref, Placement] = ChangeLog()
        self.endpoints: ChangeLog[Ref, Mapping[str, int]] = ChangeLog()  # Ready ones, by zone
        self.on_fargate: Mapping[Ref, Mapping[str, int]] = {}  # the same, of pods that a shift leaves alone
        self.balancers: dict[str, Proof] = {}  # by name, as the shift ended
        self.unreadable: ChangeLog[str, str] = ChangeLog()  # the sources that cannot be read, and why
        self.alarms: ChangeLog[str, AlarmState] = ChangeLog()
        self.guards: dict[str, list[tuple[float, GuardState]]] = {}  # each change, with its time
        self.deschedulers: ChangeLog[Ref, bool] = ChangeLog()  # whether each is running
        self.descheduler_jobs: ChangeLog[Ref, Ref] = ChangeLog()  # the Jobs that have not ended, and their CronJobs
        self.events: list[ClusterEvent] = []
        self.probes: list[ProbeLog] = []
        self.loads: dict[Ref, LoadLog] = {}  # during the shift
        self.early_loads: dict[Ref, LoadLog] = {}  # the same, until the pods that the drill adds were Ready
        self.overloads: dict[Ref, list[LoadReading]] = {}  # each reading that differs from the one before
        self.load_unread = ""
        self.bad_signals: ChangeLog[str, bool] = ChangeLog()  # the alarms, probes and guards that are bad
        self.errors: ErrorLog | None = None
        self.capacity_events_unread = ""
        self.drain: tuple[str, float | None, str] | None = None  # the node, how long it took, and what blocked it
        self.evacuation: EvacuationLog | None = None
        self.observed_only = False
        self.late_by = 0.0  # how long a shift that someone else started had run before it was first seen
        self.resumed: float | None = None  # when the descheduler was resumed
        self.balancers_shifted: list[str] | None = None
        self.power: PowerResult | None = None
        self.power_cut: float | None = None
        self.zone_suspected: tuple[float, str] | None = None  # when `status` would first have named it, and why
        self.power_restored: float | None = None
        self.shifted: float | None = None
        self.last_known_on: float | None = None  # of a shift that ends early, or that someone else may end
        self.cancelled: float | None = None
        self.returned: float | None = None

    @property
    def began(self) -> float | None:
        """Returns when the zone was first disturbed, by the power interruption or else by the shift."""
        return self.shifted if self.power_cut is None else self.power_cut

    def shift_end(self, zone: str, now: float) -> float:
        """Returns the last moment at which the shift is known to have been on.

        Someone else's cancel is seen late, and the zone's return must not be measured as part of the shift.
        """
        if self.cancelled is not None or self.last_known_on is None:
            return self.cancelled or now
        if (start := self.shifted) is None:
            return self.last_known_on
        # A cordon, or endpoints that leave the zone, prove that the shift was on as well as ARC does.
        cordoned, _ = self.cordoned(zone, now)
        left, _ = self.endpoints.cleared(lambda by_zone: should_leave(zone, by_zone), start, now)
        return max(start, self.last_known_on, cordoned or start, left or start)

    def cordoned(self, zone: str, end: float) -> tuple[float | None, set[str]]:
        """Returns when the zone's nodes were first all cordoned in the shift, and which are not cordoned at `end`."""
        return self.nodes.cleared(lambda node: node.zone == zone and not node.cordoned, self.shifted or 0, end)

    def time_of(self, at: float) -> datetime:
        return self.epoch + timedelta(seconds=at)

    def phase(self) -> Phase:
        return "before" if self.began is None else "during" if self.cancelled is None else "after"
