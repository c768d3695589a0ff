"""Sets of nodes as bit masks, so that a filter costs the same on 5,000 nodes as on five."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, reduce
from operator import and_, or_
from typing import NamedTuple

import msgspec

from shiftbook.forecast.resources import ONE
from shiftbook.model.aws import Zone
from shiftbook.model.kube import Node
from shiftbook.model.labels import ZONE_ID, ZONE_NAMES, Requirement
from shiftbook.model.podspec import NodeSelector, PodSpec, Taint
from shiftbook.model.quantities import amounts

Mask = int
EVERY_NODE = "(node)"  # topology keys that no label can have: each node alone, and all of them together
WHOLE_CLUSTER = "(cluster)"
CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


def bits(mask: Mask) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class Domains(NamedTuple):
    of_node: list[str | None]
    masks: dict[str, Mask]
    labelled: Mask


class Counted(NamedTuple):
    """The nodes whose pods count for a rule."""

    among: Mask
    flags: bytes  # the same by node, since testing one bit of a large mask copies it
    domains: int


class NodeIndex:
    """The nodes, numbered for bit masks.

    After the real nodes comes a stand-in for each zone, for whatever Karpenter would launch there.
    """

    def __init__(self, nodes: list[Node], zones: list[Zone]) -> None:
        self.nodes = nodes
        self.number = {node.name: number for number, node in enumerate(nodes)}
        self.launched = {zone.name: number for number, zone in enumerate(zones, len(nodes))}
        self.zone_of = [*(node.zone for node in nodes), *self.launched]
        self.real: Mask = (1 << len(nodes)) - 1
        self.everything: Mask = (1 << len(self.zone_of)) - 1
        self.fargate = self.where(lambda node: node.fargate)
        self.labels = [node.labels for node in nodes]
        self.labels += [dict.fromkeys(ZONE_NAMES, z.name) | {ZONE_ID: z.id or z.name} for z in zones]

        self.in_zone: dict[str, Mask] = defaultdict(int)
        for number, zone in enumerate(self.zone_of):
            self.in_zone[zone] |= 1 << number
        self._tainted: dict[tuple[str, str, str], Mask] = defaultdict(int)
        for number, node in enumerate(nodes):
            for taint in node.spec.taints + ([CORDON] if node.spec.unschedulable else []):
                self._tainted[taint.key, taint.effect, taint.value] |= 1 << number
        self._masks: dict[bytes, Mask] = {}
        self.domains = cache(self._domains)
        self.counted = cache(self._counted)

    def where(self, test: Callable[[Node], bool]) -> Mask:
        return sum(1 << number for number, node in enumerate(self.nodes) if test(node))

    def capacity(self, mask: Mask) -> Counter[str]:
        """Returns what these nodes count for against a NodePool's limits."""
        total: Counter[str] = Counter()
        for number in bits(mask):
            status = self.nodes[number].status
            total.update(amounts(status.capacity or status.allocatable), nodes=ONE)
        return total

    def zones_in(self, mask: Mask) -> list[str]:
        return sorted(zone for zone, there in self.in_zone.items() if zone and there & mask)

    def selected_by(self, spec: PodSpec) -> Mask:
        def work_out() -> Mask:
            wanted = (self.domains(key).masks.get(value, 0) for key, value in spec.node_selector.items())
            return reduce(and_, wanted, self.matching(spec.node_affinity)) & self.real

        return self._remembered((spec.node_selector, spec.node_affinity), work_out)

    def tolerated_by(self, spec: PodSpec) -> Mask:
        def work_out() -> Mask:
            barred = (mask for taint, mask in self._tainted.items() if not spec.tolerates([Taint(*taint)]))
            return self.real & ~reduce(or_, barred, 0)

        return self._remembered(spec.tolerations, work_out)

    def matching(self, selector: NodeSelector | None) -> Mask:
        if selector is None:
            return self.everything
        mask = 0
        for term in selector.node_selector_terms:
            needs = [self.meeting(r) for r in term.match_expressions]
            needs += [self.meeting(Requirement(EVERY_NODE, r.operator, r.values)) for r in term.match_fields]
            mask |= reduce(and_, needs) if needs else 0
        return mask

    def meeting(self, requirement: Requirement) -> Mask:
        domains = self.domains(requirement.key)
        values = requirement.values if requirement.operator == "In" else domains.masks
        mask = reduce(or_, (domains.masks.get(value, 0) for value in values if requirement.allows(value)), 0)
        return mask | (self.everything & ~domains.labelled if requirement.allows(None) else 0)

    def _remembered(self, what: object, work_out: Callable[[], Mask]) -> Mask:
        if (key := msgspec.json.encode(what)) not in self._masks:
            self._masks[key] = work_out()
        return self._masks[key]

    def _domains(self, key: str) -> Domains:
        values = [key if key == WHOLE_CLUSTER else labels.get(key) for labels in self.labels]
        if key == EVERY_NODE:
            values[: len(self.nodes)] = [node.name for node in self.nodes]
        masks: dict[str, Mask] = {}
        for number, value in enumerate(values):
            if value is not None:
                masks[value] = masks.get(value, 0) | 1 << number
        return Domains(values, masks, reduce(or_, masks.values(), 0))

    def _counted(self, key: str, among: Mask) -> Counted:
        """Returns the nodes whose pods a rule counts.

        Stand-in nodes are included, but add no domain before a launch.
        """
        domains = sum(1 for mask in self.domains(key).masks.values() if mask & among)
        among |= self.everything ^ self.real
        return Counted(among, bytes(map(int, reversed(f"{among:0{len(self.zone_of)}b}"))), domains)
