"""What a drill showed. These are the keys under `drill` in its JSON, and in its stored record."""

from typing import Literal

from msgspec import Struct

from shiftbook.model.aws import Zone
from shiftbook.observe.probing import Service

Finding = Literal["pass", "fail", "unknown", "not-applicable"]


class Check(Struct):
    name: str
    result: Finding
    detail: str
    seconds: float | None = None
    objective: str = ""
    evidence: list[str] = []


class Predicted(Struct):
    outside: int
    pending: int
    certain: bool


class WorkloadResult(Struct):
    """One workload. `ready`, `outside` and `pending` are as the shift ended; `lowest` is the least `outside`."""

    kind: str
    namespace: str
    name: str
    state: Literal["down", "short", "fine"]
    protected: bool
    expected: bool
    minimum: int
    floor: int
    desired: int
    before: int
    lowest: int
    ready: int
    outside: int
    pending: int
    why_pending: str
    after: int
    seconds_to_floor: float | None  # its longest time below it; None if it is there still
    forecast: Predicted | None

    @property
    def label(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def binding(self) -> bool:
        return self.protected and not self.expected

    @property
    def fails(self) -> bool:
        return self.state != "fine" and self.binding

    @property
    def as_forecast(self) -> bool:
        return self.forecast is None or (self.forecast.outside, self.forecast.pending) == (self.outside, self.pending)


class OutageResult(Struct):
    """A workload that the forecast has doing worse in an outage than a shift can show."""

    workload: str
    state: Literal["down", "short"]
    ready: int
    surviving: int
    settled: int
    why: str


class Mark(Struct):
    seconds: float  # from the start of the shift
    what: str


class Chart(Struct):
    seconds: list[float]
    ready: dict[str, list[int]]  # by zone, at each of those moments
    marks: list[Mark]


class DrillReport(Struct):
    zone: Zone
    via: str
    verdict: Literal["pass", "fail", "unknown"]
    seconds: float
    checks: list[Check]
    workloads: list[WorkloadResult]
    new_nodes: dict[str, int]
    no_pod_outside: list[str]
    probes: list[Service]
    outage: list[OutageResult]
    chart: Chart
