"""How busy the workloads are: today, and at the cluster's peak."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from shiftbook.model.kube import Ref

LoadSource = Literal["prometheus", "metrics-api", "hpa", "hpa-target"]
WHOLE_POD = ""  # in place of a container's name, where the source does not tell containers apart


class Usage(Struct):
    """The CPU that all of a workload's pods use together. The total stays the same when some pods stop serving."""

    workload: Ref
    cpu: dict[str, float]  # millicores, by container
    source: LoadSource


class ObservedPeak(Struct):
    """The cluster at the busiest moment that Prometheus has seen."""

    at: datetime
    replicas: list[tuple[Ref, int]]
    usage: list[Usage] = []


class Size(Struct):
    """Which size of the cluster a forecast is about."""

    description: str = "today's size"  # it follows "at"
    is_a_peak: bool = False
    at_hpa_maximums: bool = False  # the size then rises with any maximum that is raised
    resized: list[Ref] = []  # the workloads whose number of pods is not today's
    new_nodes: list[str] = []  # the nodes that Karpenter would launch to reach this size
