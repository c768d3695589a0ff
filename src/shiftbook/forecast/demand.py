"""How much CPU each workload behind a Service uses, and how much one of its pods can take."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from shiftbook.forecast.cluster import Cluster
from shiftbook.model.kube import HorizontalPodAutoscaler, Ref, Service
from shiftbook.model.labels import Selector
from shiftbook.model.load import WHOLE_POD, Usage
from shiftbook.model.podspec import Container, PodSpec, Resources
from shiftbook.model.quantities import milli

_ROUNDING = 1e-6
_THROTTLED = 0.95  # of a CPU limit. A pod cannot use more than its limit, so a measured load stops just below it


class Ceiling(NamedTuple):
    """The load above which a pod is overloaded, as a share of its CPU request."""

    share: float
    kind: Literal["limit", "request", "tested maximum"]
    container: str = ""  # whose limit it is, in a pod that has several

    def is_passed_by(self, load: float) -> bool:
        return load > self.share + _ROUNDING

    def may_throttle(self, load: float) -> bool:
        """Returns whether a measured load is so near a CPU limit that the real demand may be higher."""
        return self.kind == "limit" and load >= _THROTTLED * self.share - _ROUNDING

    def __str__(self) -> str:
        if self.container:
            return f"the {self.share:.0%} at which container {self.container} reaches its CPU limit"
        if self.kind == "request":
            return "its CPU request"
        return f"its {'CPU limit' if self.kind == 'limit' else self.kind} of {self.share:.0%}"


class PodCpu(NamedTuple):
    """A pod's CPU requests and limits in millicores, by container and for `WHOLE_POD`. Zero means none."""

    requests: dict[str, int]
    limits: dict[str, int]


@dataclass(frozen=True)
class Demand:
    usage: Usage
    pod: PodCpu
    ready: int

    @cached_property
    def request(self) -> int:
        """One pod's request. An HPA may measure a single container, and then only that container counts."""
        measured = self.usage.cpu.keys()
        return self.pod.requests.get(min(measured), 0) if len(measured) == 1 else self.pod.requests[WHOLE_POD]

    @cached_property
    def in_pods(self) -> float:
        """How many pods the demand would fill to their request."""
        return sum(self.usage.cpu.values()) / self.request

    @property
    def load(self) -> float:
        return self.in_pods / self.ready

    @cached_property
    def ceilings(self) -> list[Ceiling]:
        """The load at which the first container reaches its limit, and the request if the busiest has no limit."""
        requests, limits = self.pod
        used, total = self.usage.cpu, sum(self.usage.cpu.values())
        if WHOLE_POD in used or not total:  # each container is then taken to be equally busy, for its request
            main = max((name for name in requests if name != WHOLE_POD), key=requests.__getitem__, default=WHOLE_POD)
            used, total = {main: requests[main] or self.request}, self.request
        limited = {name: limits[name] * total / cpu for name, cpu in used.items() if cpu and limits.get(name)}
        limited |= {WHOLE_POD: limits[WHOLE_POD]} if limits[WHOLE_POD] else {}
        has_several = len(requests.keys() - {WHOLE_POD}) > 1
        first = sorted(limited, key=limited.__getitem__)[:1]
        found = [Ceiling(limited[name] / self.request, "limit", name if has_several else "") for name in first]
        is_limited = limits[WHOLE_POD] or limits.get(max(used, key=used.__getitem__))
        return found if is_limited and found else [*found, Ceiling(1, "request")]

    @cached_property
    def assumptions(self) -> list[str]:
        found = []
        if any(one.may_throttle(self.load) for one in self.ceilings):
            found.append("The workload is near its CPU limit already, so it may need more CPU than was measured.")
        if len(containers := self.pod.requests.keys() - {WHOLE_POD}) > 1 and not containers <= self.usage.cpu.keys():
            found.append("The CPU use of each container is unknown, so its ceiling is an estimate.")
        return found


class Demands:
    """The demand of every workload that is behind a Service, from the best source that the input has."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.hpas = {hpa.target: hpa for hpa in cluster.objects.all(HorizontalPodAutoscaler)}
        self._measured = {usage.workload: usage for usage in cluster.objects.usage if usage.cpu}

    @cached_property
    def services(self) -> dict[Ref, set[frozenset[Ref]]]:
        """Returns the workloads that are behind a Service. Each has the workloads behind each of its Services."""
        cluster, found = self._cluster, defaultdict(set)
        for service in (service for service in cluster.objects.all(Service) if service.spec.selector):
            cohorts = cluster.labels.match([service.namespace], Selector(service.spec.selector)).cohorts
            behind = frozenset(cohort.owner for cohort in cohorts if cluster.groups[cohort.owner].reported)
            for ref in behind:
                found[ref].add(behind)
        return dict(found)

    @cached_property
    def known(self) -> dict[Ref, Demand]:
        return {ref: demand for ref in self.services if (demand := self._demand_of(ref))}

    def _demand_of(self, ref: Ref) -> Demand | None:
        if ref not in self._measured and ref not in self.hpas:
            return None
        group = self._cluster.groups[ref]
        if not (ready := self._cluster.ready_by_zone[group].total()):
            return None
        pod = pod_cpu(next(member.cohort.spec for member in reversed(group.members) if member.ready))
        usage = self._measured.get(ref) or _from_hpa(self.hpas[ref], pod, ready)
        return demand if usage and (demand := Demand(usage, pod, ready)).request else None


def pod_cpu(spec: PodSpec) -> PodCpu:
    running: list[Container] = [*spec.containers, *(c for c in spec.init_containers if c.restart_policy == "Always")]
    limits = {container.name: _limit(container.resources) for container in running}
    requests = {container.name: _request(container.resources) for container in running}
    own_request = milli(spec.resources.requests.get("cpu", 0)) if spec.resources else 0
    requests[WHOLE_POD] = own_request or sum(requests.values()) or _limit(spec.resources)
    return PodCpu(requests, limits | {WHOLE_POD: _limit(spec.resources)})


def _request(resources: Resources | None) -> int:
    return milli((resources.limits | resources.requests).get("cpu", 0)) if resources else 0


def _limit(resources: Resources | None) -> int:
    return milli(resources.limits.get("cpu", 0)) if resources else 0


def _from_hpa(hpa: HorizontalPodAutoscaler, pod: PodCpu, ready: int) -> Usage | None:
    """Returns the HPA's reading. A manifest has none, so it gives the target, which is where the HPA keeps the load.

    A live HPA with no reading cannot get its metrics, so it keeps the load nowhere.
    """
    levels = hpa.cpu_readings or ([] if hpa.metadata.uid else hpa.cpu_targets)
    for level in levels:
        if request := pod.requests.get(level.container):
            cpu = {level.container: level.of(request) * ready}
            return Usage(hpa.target, cpu, "hpa" if hpa.cpu_readings else "hpa-target")
    return None
