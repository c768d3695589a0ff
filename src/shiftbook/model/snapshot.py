"""One read-only picture of a cluster and its AWS surroundings."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec import Struct, field

from shiftbook.model.aws import (
    Alarm,
    EksCluster,
    LoadBalancer,
    ManagedResource,
    Ownership,
    ScalingGroup,
    Shift,
    Shiftable,
    Surroundings,
    Zone,
)
from shiftbook.model.kube import EndpointSlice, Pod, Ref, Service, Workload
from shiftbook.model.labels import has_all
from shiftbook.model.objects import Objects


class Snapshot(Objects, kw_only=True):
    cluster: EksCluster
    zones: list[Zone]  # the zones that have a node
    arc: ManagedResource | None = None
    past_shifts: list[Shift] = []
    region_autoshifts: list[str] = []  # zone ids
    not_restored: list[str] = []  # names of zones that still have EKS's cordons
    load_balancers: list[LoadBalancer] = []  # the cluster's, unless the settings opt them out
    scaling_groups: list[ScalingGroup] = []  # likewise
    alarms: list[Alarm] = []  # those that the settings name
    events: dict[str, Ownership] = {}  # the rule and the queue, if the settings want them
    surroundings: Surroundings = field(default_factory=Surroundings)

    @property
    def shifts(self) -> list[Shift]:
        on_cluster = self.arc.shifts if self.arc else []
        return on_cluster + [shift for other in self.shiftables for shift in other.shifts]

    @property
    def other_resources(self) -> list[Shiftable]:
        """The load balancers and groups that the settings do not exclude, in the order in which they leave a zone."""
        return [*self.load_balancers, *self.scaling_groups]

    @property
    def shiftables(self) -> list[Shiftable]:
        """The other resources that move with the cluster."""
        return [other for other in self.other_resources if not other.why_left_out]


class Placement(Struct):
    """Where a workload's pods are. Pending pods are those with no node."""

    desired: int
    ready: dict[str, int]  # by zone
    pending: int
    why_pending: str = ""

    @property
    def total(self) -> int:
        return sum(self.ready.values())

    def outside(self, zone: str) -> int:
        return self.total - self.ready.get(zone, 0)


def pods_by_workload(pods: Iterable[Pod]) -> dict[Ref, list[Pod]]:
    owned: dict[Ref, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.active and (workload := pod.workload):
            owned[workload].append(pod)
    return owned


def placements(
    workloads: Iterable[Workload], pods: Iterable[Pod], zone_of_node: Mapping[str, str]
) -> dict[Ref, Placement]:
    owned = pods_by_workload(pods)
    return {w.ref: _placement(w.spec.replicas, owned[w.ref], zone_of_node) for w in workloads}


def _placement(desired: int, pods: list[Pod], zone_of_node: Mapping[str, str]) -> Placement:
    ready = Counter(zone_of_node.get(pod.spec.node_name, "") for pod in pods if pod.ready)
    pending = [pod for pod in pods if not pod.spec.node_name]
    reasons = (c.message for pod in pending for c in pod.status.conditions if c.type == "PodScheduled")
    # The first sentence of the scheduler's message counts the nodes by reason; the rest is on preemption.
    why = next(reasons, "").split(". ")[0]
    return Placement(desired=desired, ready=dict(sorted(ready.items())), pending=len(pending), why_pending=why)


def endpoints_by_zone(
    slices: Iterable[EndpointSlice], on: Callable[[str], bool] = lambda node: True
) -> dict[Ref, Counter[str]]:
    endpoints: dict[Ref, Counter[str]] = defaultdict(Counter)
    for one in slices:
        endpoints[one.service].update(e.zone for e in one.endpoints or () if e.conditions.ready and on(e.node_name))
    return endpoints


def services_avoiding(
    zone: str, pods_there: Iterable[Pod], services: Iterable[Service], slices: Iterable[EndpointSlice]
) -> list[Ref]:
    """Returns the Services that have a Ready pod in the zone, yet no endpoint in it."""
    endpoints = endpoints_by_zone(slices)
    ready: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods_there:
        if pod.ready:
            ready[pod.namespace].append(pod)
    return [
        service.ref
        for service in services
        if service.spec.selector
        and endpoints[service.ref].total()
        and not endpoints[service.ref][zone]
        and any(has_all(pod.metadata.labels, service.spec.selector) for pod in ready[service.namespace])
    ]
