"""The node groups that will exist after an upgrade, and the nodes that each would make."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from shiftbook.errors import BadInput
from shiftbook.forecast.pools import known_zones
from shiftbook.model.aws import Zone
from shiftbook.model.eksctl import ClusterConfig, Group
from shiftbook.model.groups import NodeGroup
from shiftbook.model.kube import Meta, Node, NodeSpec, NodeStatus
from shiftbook.model.labels import HOST, IMPAIRED, NODE_POOL, ZONE, ZONE_ID, ZONE_KEYS
from shiftbook.model.objects import Objects
from shiftbook.model.podspec import Taint
from shiftbook.model.pools import EC2NodeClass
from shiftbook.model.snapshot import Snapshot
from shiftbook.text import listing

MANAGED, EKSCTL = "eks.amazonaws.com/nodegroup", "alpha.eksctl.io/nodegroup-name"
_PASSING = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "karpenter.sh/", "ToBeDeleted", IMPAIRED)


@dataclass
class GroupNodes:
    """A group, and the nodes that it has today."""

    group: NodeGroup
    members: list[Node]

    def node_in(self, zone: Zone, others: list[Node]) -> Node:
        """A new node has what all of today's have in common. With none, `others` show which zone keys to use."""
        common = common_labels(self.members)
        keys = [key for key in ZONE_KEYS if key == ZONE or all(key in node.labels for node in self.members or others)]
        labels = common | self.group.labels | {key: zone.id if key == ZONE_ID else zone.name for key in keys}
        taints = self.group.taints
        if taints is None:
            seen = self.members[0].spec.taints if self.members else []
            shared = (taint for taint in seen if all(taint in node.spec.taints for node in self.members))
            taints = [taint for taint in shared if not taint.key.startswith(_PASSING)]
        status = NodeStatus(allocatable=self.members[0].status.allocatable if self.members else {})
        return Node(Meta(f"(new in {self.group.name})", labels=labels), NodeSpec(taints=taints), status)


def common_labels(nodes: list[Node]) -> dict[str, str]:
    first = nodes[0].labels if nodes else {}
    shared = {key: value for key, value in first.items() if all(node.labels.get(key) == value for node in nodes)}
    return {key: value for key, value in shared.items() if key not in (HOST, *ZONE_KEYS)}


def subnets_by_zone(objects: Objects) -> dict[str, str]:
    found = {s.zone: s.id for node_class in objects.all(EC2NodeClass) for s in node_class.status.subnets}
    if isinstance(objects, Snapshot):
        found |= {subnet.zone: subnet.id for subnet in objects.surroundings.subnets if subnet.holds_nodes}
        found |= {zone: s for group in objects.surroundings.node_groups or () for zone, s in group.subnets.items()}
    return found


def groups_today(objects: Objects) -> dict[str, GroupNodes]:
    """Where AWS was not read, or does not know a node, its labels have to do."""
    known = (objects.surroundings.node_groups if isinstance(objects, Snapshot) else None) or []
    node_groups = {group.name: GroupNodes(group, []) for group in known}
    by_instance = {instance: group.name for group in known for instance in group.instances}
    rest: dict[str, list[Node]] = defaultdict(list)
    for node in (node for node in objects.nodes if NODE_POOL not in node.labels and not node.fargate):
        named = (
            node.labels[key] for key in (MANAGED, EKSCTL, *sorted(node.labels)) if "group" in key and key in node.labels
        )
        name = by_instance.get(node.spec.provider_id.rpartition("/")[2]) or next(named, node.name)
        (node_groups[name].members if name in node_groups else rest[name]).append(node)
    for name, nodes in rest.items():
        zones = sorted({node.zone for node in nodes})
        node_groups[name] = GroupNodes(NodeGroup(name=name, kind="assumed", zones=zones, size=len(nodes)), nodes)
    return node_groups


def groups_planned(
    objects: Objects, replaced: Sequence[str], zones: Sequence[str], config: ClusterConfig | None
) -> tuple[dict[str, GroupNodes], list[Node]]:
    """And the nodes whose groups are gone."""
    node_groups, ids = groups_today(objects), {zone.id: zone.name for zone in known_zones(objects)}
    if missing := [name for name in replaced if name not in node_groups]:
        known = listing(node_groups) or "none"
        raise BadInput(f"--replace: there is no node group {listing(missing)}. There are: {known}.")
    wanted = [ids.get(zone, zone) for text in zones for zone in text.lower().replace(",", " ").split()]
    if (wanted and not replaced) or (replaced and not (wanted or config)):
        raise BadInput("Give --replace GROUP together with --zones A,B, or with the ClusterConfig that replaces it.")
    for name in replaced if wanted else ():
        node_groups[name].group = _planned(node_groups[name], _checked(objects, wanted))
    configured = {group.name for group, _ in _groups_of(config)}
    retired = [node_groups.pop(name) for name in replaced if not wanted and name not in configured]
    for group, key in _groups_of(config):
        assert config
        new = GroupNodes(NodeGroup(name=group.name, kind="planned", zones=[], size=2), [])
        old = node_groups.get(group.name) or (retired[0] if len(retired) == 1 else new)
        planned = _planned(old, _checked(objects, _zones_of(group, config, objects)), group.name)
        labels = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in (group.labels or {}).items()}
        planned.labels = planned.labels | labels | {key: group.name, EKSCTL: group.name}
        planned.taints = planned.taints if group.taints is None else _taints(group.taints)
        planned.size = next((n for n in (group.desired_capacity, group.min_size) if n is not None), planned.size)
        planned.minimum = next((n for n in (group.min_size, group.desired_capacity) if n is not None), planned.minimum)
        node_groups[group.name] = GroupNodes(planned, old.members)
    return node_groups, [node for node_group in retired for node in node_group.members]


def _planned(old: GroupNodes, zones: list[str], name: str = "") -> NodeGroup:
    size, name = len(old.members) or old.group.size, name or old.group.name
    minimum = size if old.group.minimum is None else old.group.minimum
    return replace(old.group, name=name, kind="planned", zones=zones, subnets={}, size=size, minimum=minimum)


def _checked(objects: Objects, zones: list[str]) -> list[str]:
    """A zone may be new to the cluster, but not of another Region."""
    known = [zone.name for zone in known_zones(objects)]
    if odd := [zone for zone in zones if zone not in known and not any(zone[:-1] == name[:-1] != "" for name in known)]:
        raise BadInput(f"{listing(odd)}: no such zone here. The cluster's zones are {listing(known)}.")
    return sorted(set(zones))


def _groups_of(config: ClusterConfig | None) -> Iterator[tuple[Group, str]]:
    yield from ((group, MANAGED) for group in (config and config.managed_node_groups) or ())
    yield from ((group, EKSCTL) for group in (config and config.node_groups) or ())


def _zones_of(group: Group, config: ClusterConfig, objects: Objects) -> list[str]:
    declared = (config.vpc and config.vpc.subnets) or {}
    zone_of = {subnet: zone for zone, subnet in subnets_by_zone(objects).items()}
    zone_of |= {s.id: s.zone for s in objects.surroundings.subnets} if isinstance(objects, Snapshot) else {}
    regions = {zone.name[:-1] for zone in known_zones(objects)}
    for name, subnet in (item for subnets in declared.values() for item in (subnets or {}).items()):
        if zone := (subnet and (subnet.az or zone_of.get(subnet.id))) or (name if name[:-1] in regions else ""):
            zone_of |= {name: zone, subnet.id if subnet else name: zone}
    if group.availability_zones:
        return group.availability_zones
    side = "private" if group.private_networking else "public"
    subnets = group.subnets or list(declared.get(side) or declared.get("private") or ())
    if unknown := [subnet for subnet in subnets if subnet not in zone_of]:
        problem = f"The zone of {unknown[0]}, in node group {group.name}, is not known."
        raise BadInput(f"{problem} Give it an `az` under vpc.subnets.")
    zones = [zone_of[subnet] for subnet in subnets]
    return zones or config.availability_zones or [zone.name for zone in objects.node_zones]


def _taints(given: list[Taint] | dict[str, str]) -> list[Taint]:
    if isinstance(given, list):
        return given
    return [Taint(key, text.rpartition(":")[2], text.rpartition(":")[0]) for key, text in given.items()]
