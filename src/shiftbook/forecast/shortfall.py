"""The static N-1 sum: what each zone must take when another is lost, and how much of that has no room today."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import Cohort, Group
from shiftbook.forecast.nodes import Mask, bits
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

    def shares(self, size: Mapping[Ref, int], last: Collection[Ref] = ()) -> list[Share]:
        """Returns each zone's share of each loss, at the replicas in `size`, and otherwise at today's.

        The workloads in `last` get only the room that the rest leave.
        """
        shares: list[Share] = []
        for lost in self.zones:
            by_zone = {zone: Share(lost, zone) for zone in self.zones if zone != lost}
            for ref, group in self.groups.items():
                self._share_out(group, size.get(ref, group.desired), lost, by_zone)
            for share in by_zone.values():
                self._find_room(share, last)
            shares += by_zone.values()
        return shares

    def type_of(self, ref: Ref) -> str:
        """Returns the most common instance type among the workload's nodes."""
        in_use = (self._types[member.node] for member in self.groups[ref].members if member.zone)
        types = Counter(name for name in in_use if name in self.shapes)
        return max(sorted(types or self.shapes), key=types.__getitem__)

    def zones_for(self, pod: Cohort) -> list[str]:
        by_volumes, selected, _ = self._cluster.reach(pod)
        launchable = {zone for pool in self._cluster.pools for zone in pool.zones if pool.takes(pod.spec, zone)}
        return [z for z in self._nodes.zones_in(by_volumes) if selected & self._nodes.in_zone[z] or z in launchable]

    def _share_out(self, group: Group, wanted: int, lost: str, shares: dict[str, Share]) -> None:
        placed = (m for m in group.members if m.zone not in ("", lost) and not m.terminating)
        staying = Counter(
            m.zone for m in placed if not self._buffer >> m.node & 1
        )  # a pod on a spare node does not count
        pinned = [m for m in group.members if m.zone == lost and not shares.keys() & self.zones_for(m.cohort)]
        self.stranded |= {group.ref} if pinned else set()
        pod = next((m.cohort for m in group.members if m.zone == lost and m not in pinned), group.successors[-1])
        zones = [zone for zone in self.zones_for(pod) if zone in shares]
        for _ in range(wanted - staying.total() - len(pinned) if zones else 0):
            zone = min(zones, key=lambda zone: (staying[zone], len(shares[zone].pods)))
            staying[zone] += 1
            shares[zone].pods.append(pod)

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
