"""The metrics API's reading of each pod, and the sum of those readings for each workload."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from msgspec import Struct

from shiftbook.durations import parse_duration
from shiftbook.model.kube import WORKLOAD_KINDS, Node, Pod, Ref, moment
from shiftbook.model.load import LoadSource, Usage
from shiftbook.model.quantities import Quantity, milli

METRICS_GROUP = "metrics.k8s.io"
_LARGEST_NODE = 1_000_000  # millicores, where the input has no node
_FAR_MORE = 2  # times what a node has


class _Name(Struct, gc=False):
    name: str
    namespace: str = "default"


class _Used(Struct, gc=False):
    cpu: Quantity = ""


class _Container(Struct, gc=False):
    name: str
    usage: _Used

    @property
    def millicores(self) -> float:
        """The CPU in use, or NaN if that is not a quantity."""
        text = str(self.usage.cpu)
        try:
            return float(text[:-1]) / 1e6 if text.endswith("n") else milli(text)  # milli() would round up, and slowly
        except ValueError:
            return float("nan")


class PodMetrics(Struct, gc=False):
    metadata: _Name
    containers: tuple[_Container, ...] | None = None


class TimedPodMetrics(PodMetrics, gc=False):
    timestamp: str | None = None
    window: str = ""

    @property
    def began(self) -> datetime | None:
        """The start of the time over which the CPU use is averaged, if the reading says."""
        try:
            return ended - timedelta(seconds=parse_duration(self.window)) if (ended := moment(self.timestamp)) else None
        except ValueError:
            return None


class Reading(Struct):
    """The CPU that some of a workload's pods use together. Both fields are by container."""

    millicores: dict[str, float] = {}
    pods: dict[str, float] = {}


def ready_pods(pods: Iterable[Pod]) -> Iterator[tuple[Pod, Ref]]:
    return ((pod, ref) for pod in pods if pod.ready and (ref := pod.workload) and ref.kind in WORKLOAD_KINDS)


def most_for_a_pod(nodes: list[Node]) -> float:
    """Returns the millicores above which a reading must be wrong."""
    sizes = (milli(node.status.capacity.get("cpu") or node.status.allocatable.get("cpu", 0)) for node in nodes)
    return _FAR_MORE * (max(sizes, default=0) or _LARGEST_NODE)


def usage_from_metrics(metrics: Iterable[PodMetrics], pods: list[Pod], nodes: list[Node]) -> list[Usage]:
    """Returns the usage of each workload that has a Ready pod with a believable reading."""
    workload_of: dict[str, dict[str, Ref]] = defaultdict(dict)  # by namespace and pod
    refs, ready, most = dict[Ref, Ref](), Counter[Ref](), most_for_a_pod(nodes)
    for pod, ref in ready_pods(pods):
        workload_of[pod.namespace][pod.name] = refs.setdefault(ref, ref)  # one Ref for all its pods saves memory
        ready[ref] += 1
    readings: dict[Ref, Reading] = defaultdict(Reading)
    for one in metrics:
        workload = workload_of[one.metadata.namespace].pop(one.metadata.name, None)  # so that no pod counts twice
        used = {container.name: container.millicores for container in one.containers or ()}
        if workload and used and all(0 <= amount <= most for amount in used.values()):
            reading = readings[workload]
            for name in used.keys() - {"POD"}:
                reading.millicores[name] = reading.millicores.get(name, 0) + used[name]
                reading.pods[name] = reading.pods.get(name, 0) + 1
    return [scaled_up(ref, readings[ref], ready[ref], "metrics-api") for ref in sorted(readings)]


def scaled_up(workload: Ref, reading: Reading, pods: float, source: LoadSource) -> Usage:
    """Returns the usage of so many pods, if those with no reading are like those with one."""
    # A container that only some pods have, as during a rollout, is not given to the others.
    factor = pods / max(reading.pods.values(), default=1)
    return Usage(workload, {name: round(used * factor, 3) for name, used in sorted(reading.millicores.items())}, source)
