"""The static N-1 sum: what each zone must take when another is lost, and how much of that has no room today."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import Cohort, Group
from shiftbook.forecast.nodes import Mask, bits
from shiftbook.forecast.resources import ONE
from shiftbook.model.kube import Ref
from shiftbook.model.labels import HOST, INSTANCE_TYPE
from shiftbook.model.quantities import amounts

SIZED = ("cpu", "memory", "pods")


@dataclass
class Share:
    """The pods that one zone must take when another is lost."""

    lost: str
    zone: str
    pods: list[Cohort] = field(default_factory=list)
    unplaced: list[Cohort] = field(default_factory=list)  # the pods that find no room
    nodes: Counter[str] = field(default_factory=Counter)  # to add for the unplaced pods, by instance type

    def total(self, resource: str) -> int:
        return sum(pod.requests[resource] for pod in self.pods)


def one_to_a_node(pod: Cohort) -> bool:
    by_host = (term.label_selector for term in pod.spec.anti_affinity.required if term.topology_key == HOST)
    apart = any(selector and selector.matches(pod.labels) for selector in by_host)
    return apart or any(port.host_port for container in pod.spec.containers for port in container.ports)


def bins_for(pods: Iterable[Cohort], size: Counter[str], apart: Callable[[Cohort], bool] = one_to_a_node) -> int:
    """Returns how many bins the pods need, by first fit, largest first. A pod that is too large gets its own bin."""
    rooms: list[tuple[Counter[str], set[Ref]]] = []
    first: dict[Ref, int] = {}  # no earlier bin can take another like it
    for pod in sorted(pods, key=lambda pod: (-pod.requests["cpu"], -pod.requests["memory"])):
        fits = (
            n
            for n in range(first.get(pod.owner, 0), len(rooms))
            if all(pod.requests[name] <= rooms[n][0][name] for name in size)
            and not (pod.owner in rooms[n][1] and apart(pod))
        )
        first[pod.owner] = number = next(fits, len(rooms))
        rooms += [(size.copy(), set())] if number == len(rooms) else []
        rooms[number][0].subtract({name: pod.requests[name] for name in size})
        rooms[number][1].add(pod.owner)
    return len(rooms)


class Shortfall:
    """The calculation of the room that each zone lacks.

    Placeholder pods count as free room, and the spare pools' nodes are left out. So the result is the same before and
    after the spare capacity is added.

    In a cluster that has grown to a peak, some new pods may have found no node. They are `waiting`: their nodes are a
    cost of growing, so a loss moves only those that would have been in the lost zone.
    """

    def __init__(self, cluster: Cluster, placeholders: Collection[Ref], buffer: Mask, reserved: Mask) -> None:
        self._cluster, self._nodes, self._buffer = cluster, cluster.nodes, buffer
        self._open = self._nodes.real & ~buffer & ~reserved & ~self._nodes.fargate
        self.zones = self._nodes.zones_in(self._open)
        replaced = (g for g in cluster.groups.values() if g.reported and g.successors and g.controller != "none")
        self.groups = {g.ref: g for g in replaced if g.ref not in placeholders and g not in cluster.on_fargate}
        self._free = cluster.free.copy()
        for member in (member for ref in placeholders for member in cluster.groups[ref].members if member.zone):
            self._free[member.node] += member.cohort.demand
        self.stranded: set[Ref] = set()  # workloads with pods that no other zone may take
        # What a node of each type has left beside its DaemonSets.
        self.shapes: dict[str, Counter[str]] = {}
        self._types = [node.labels.get(INSTANCE_TYPE, "node") for node in self._nodes.nodes]
        for number in bits(self._open):
            if self._types[number] not in self.shapes:
                room = Counter(amounts(self._nodes.nodes[number].status.allocatable))
                for daemon in (m for m in cluster.residents[number] if m.group.ref.kind == "DaemonSet"):
                    room.subtract(daemon.cohort.requests)
                self.shapes[self._types[number]] = Counter({name: room[name] for name in SIZED if name in room})
        own, size = self._nodes.real & ~buffer & ~self._nodes.fargate, cluster.objects.size
        self.own_nodes, self.own_cpus = own.bit_count(), self._nodes.capacity(own)["cpu"] // ONE
        samples = {self._types[number]: number for number in bits(own)}
        self.cpus = {name: self._nodes.capacity(1 << number)["cpu"] // ONE for name, number in samples.items()}
        new_names = set(size.new_nodes)
        self._new = {number for number in bits(own) if self._nodes.nodes[number].name in new_names}
        self.launched = Counter(self._types[number] for number in self._new)  # for the growth, by instance type
        self._waiting_in: dict[Ref, Counter[str]] = {}
        self.waiting = {zone: Share("", zone) for zone in self.zones}
        for group in (self.groups[ref] for ref in size.resized if ref in self.groups):
            self._waiting_in[group.ref] = self._spread(group, group.successors[-1], group.desired, self.waiting)
        grown = [self.groups[ref] for ref in self._waiting_in]
        self.pods_waiting = sum(max(g.desired - sum(bool(m.zone) for m in g.members), 0) for g in grown)
        for share in self.waiting.values():
            self._find_room(share, ())

    def shares(self, last: Collection[Ref] = ()) -> list[Share]:
        """Returns each zone's share of each loss. The workloads in `last` get only the room that the rest leave."""
        shares: list[Share] = []
        for lost in self.zones:
            by_zone = {zone: Share(lost, zone) for zone in self.zones if zone != lost}
            for group in self.groups.values():
                self._share_out(group, lost, by_zone)
            for share in by_zone.values():
                self._find_room(share, last)
            shares += by_zone.values()
        return shares

    def type_of(self, ref: Ref) -> str:
        """Returns the most common instance type among the nodes that the workload has today."""
        in_use = (self._types[m.node] for m in self.groups[ref].members if m.zone and m.node not in self._new)
        types = Counter(name for name in in_use if name in self.shapes)
        return max(sorted(types or self.shapes), key=types.__getitem__)

    def zones_for(self, pod: Cohort) -> list[str]:
        by_volumes, selected, _ = self._cluster.reach(pod)
        launchable = {zone for pool in self._cluster.pools for zone in pool.zones if pool.takes(pod.spec, zone)}
        return [z for z in self._nodes.zones_in(by_volumes) if selected & self._nodes.in_zone[z] or z in launchable]

    def _share_out(self, group: Group, lost: str, shares: dict[str, Share]) -> None:
        pinned = [m for m in group.members if m.zone == lost and not shares.keys() & self.zones_for(m.cohort)]
        self.stranded |= {group.ref} if pinned else set()
        pod = next((m.cohort for m in group.members if m.zone == lost and m not in pinned), group.successors[-1])
        self._spread(group, pod, group.desired - len(pinned), shares, lost)

    def _spread(self, group: Group, pod: Cohort, wanted: int, shares: dict[str, Share], lost: str = "") -> Counter[str]:
        """Adds the pods that the workload lacks to the zones where it has fewest. Returns how many each zone got."""
        placed = (m for m in group.members if m.zone and not m.terminating and not self._buffer >> m.node & 1)
        staying = Counter(m.zone for m in placed) + self._waiting_in.get(group.ref, Counter())
        del staying[lost]
        zones, added = [zone for zone in self.zones_for(pod) if zone in shares], Counter[str]()
        for _ in range(wanted - staying.total() if zones else 0):
            zone = min(zones, key=lambda zone: (staying[zone] + added[zone], len(shares[zone].pods)))
            added[zone] += 1
            shares[zone].pods.append(pod)
        return added

    def _find_room(self, share: Share, last: Collection[Ref]) -> None:
        cluster, free = self._cluster, self._free.copy()
        left: dict[Cohort, Mask] = {}
        for pod in sorted(share.pods, key=lambda p: (p.owner in last, -p.requests["cpu"], -p.requests["memory"])):
            if pod not in left:
                _, selected, tolerated = cluster.reach(pod)
                siblings = cluster.groups[pod.owner].members if one_to_a_node(pod) else []
                taken = sum({1 << m.node for m in siblings if m.zone})
                left[pod] = self._open & self._nodes.in_zone[share.zone] & selected & tolerated & ~taken
            for node in bits(left[pod]):
                if fits := (free[node] - pod.demand) & pod.borrow_bits == pod.borrow_bits:
                    free[node] -= pod.demand
                left[pod] &= ~(1 << node) if not fits or one_to_a_node(pod) else ~0
                if fits:
                    break
            else:
                share.unplaced.append(pod)
        types = {owner: self.type_of(owner) for owner in {pod.owner for pod in share.unplaced}}
        by_type = defaultdict(list)
        for pod in share.unplaced:
            by_type[types[pod.owner]].append(pod)
        share.nodes.update({name: bins_for(pods, self.shapes[name]) for name, pods in by_type.items()})
