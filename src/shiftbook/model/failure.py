"""What the real scheduler made of a zone's failure. As JSON, this is the output of `sandbox fail-zone`."""

from msgspec import Struct

from shiftbook.model.aws import Zone


class Count(Struct):
    """One workload's pods, as measured. The fields are named as in a forecast."""

    kind: str
    namespace: str
    name: str
    desired: int
    ready: int
    surviving: int
    settled: int
    pending: int
    why_pending: str


class Failure(Struct, kw_only=True):
    schema: int = 1
    zone: Zone
    workloads: list[Count]
    new_nodes: list[str]
