"""What each NodePool could launch. There is no catalogue of instance types, so sizes come from their names."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from shiftbook.forecast.admission import Admission
from shiftbook.forecast.cohorts import Group
from shiftbook.forecast.nodes import EVERY_NODE, NodeIndex
from shiftbook.forecast.resources import ONE, requests_of
from shiftbook.forecast.volumes import named_zones
from shiftbook.model.aws import Zone
from shiftbook.model.kube import DaemonSet, Ref
from shiftbook.model.labels import HOST, INSTANCE_TYPE, NODE_POOL, ZONE_ID, ZONE_NAMES, Requirement
from shiftbook.model.objects import Objects
from shiftbook.model.podspec import PodSpec
from shiftbook.model.pools import EC2NodeClass, NodePool
from shiftbook.model.quantities import amounts
from shiftbook.model.storage import PersistentVolume

_AWS, _AUTO_MODE = "karpenter.k8s.aws/", "eks.amazonaws.com/instance-"
_WELL_KNOWN = (_AWS, _AUTO_MODE, "karpenter.sh/", "kubernetes.io/", "node.kubernetes.io/", "topology.")
_CPUS = {"medium": 1, "large": 2, "xlarge": 4} | {f"{n}xlarge": 4 * n for n in (2, 4, 8, 12, 16, 24, 32, 48)}
_GIB_PER_CPU = {"c": 2, "m": 4, "t": 4}
_RESERVED = Counter(cpu=80, memory=ONE * 2**30)  # roughly what the kubelet keeps


def known_zones(objects: Objects) -> list[Zone]:
    """Also those with no node today."""
    zones = {zone: "" for volume in objects.all(PersistentVolume) for zone in named_zones(volume) if "-az" not in zone}
    zones |= {zone: "" for pool in objects.all(NodePool) for zone in listed_zones(pool)}
    zones |= {subnet.zone: subnet.zone_id for found in objects.all(EC2NodeClass) for subnet in found.status.subnets}
    zones |= {zone.name: zone.id or zones.get(zone.name, "") for zone in objects.node_zones}
    return [Zone(name, zones[name]) for name in sorted(zones) if name]


def listed_zones(pool: NodePool) -> list[str]:
    return [zone for r in pool.requirements if r.key in ZONE_NAMES and r.operator == "In" for zone in r.values]


def node_options(spec: PodSpec) -> list[list[Requirement]]:
    """A node must meet all the requirements of any one option."""
    wanted = [Requirement(key, "In", [value]) for key, value in spec.node_selector.items()]
    terms = spec.node_affinity.node_selector_terms if spec.node_affinity else None
    return [wanted] if terms is None else [wanted + t.match_expressions for t in terms if not t.match_fields]


def size_of(instance_type: str) -> tuple[int, int]:
    """Its CPUs and GiB."""
    family, _, size = instance_type.partition(".")
    multiple = re.search(r"(\d+)xl", size)
    cpus = _CPUS.get(size) or (4 * int(multiple[1]) if multiple else 96 if size == "metal" else 2)
    return cpus, cpus * _GIB_PER_CPU.get(family[:1], 8)


class Pool:
    def __init__(self, pool: NodePool, nodes: NodeIndex, subnets: set[str]) -> None:
        self.ref, self.spec = pool.ref, pool.spec
        self._nodes = nodes
        self._requirements: dict[str, list[Requirement]] = defaultdict(list)
        for requirement in pool.requirements:
            self._requirements[requirement.key].append(requirement)
        self.zones = [zone for zone in nodes.launched if zone in subnets and self._allows_zone(zone, pool.requirements)]
        self.without_subnet = sorted(set(listed_zones(pool)) - subnets)
        self.members = nodes.domains(NODE_POOL).masks.get(pool.name, 0)
        self.limits = amounts(pool.spec.limits)
        self.overhead = _RESERVED.copy()
        self._sizes = sorted(set(self._permitted_sizes()))

    def takes(self, spec: PodSpec, zone: str) -> bool:
        return spec.tolerates(self.spec.template.spec.taints) and any(
            self._allows_zone(zone, option) and all(map(self._can_meet, option)) for option in node_options(spec)
        )

    def allows(self, key: str, value: str) -> bool:
        return self._can_meet(Requirement(key, "In", [value]))

    def lists(self, key: str, value: str) -> bool:
        return self.allows(key, value) and any(value in r.values for r in self._requirements.get(key, ()))

    def selects_zone(self, spec: PodSpec, zone: str) -> bool:
        return any(self._allows_zone(zone, option) for option in node_options(spec))

    def smallest_node_for(self, requests: Counter[str]) -> Counter[str] | None:
        need = requests + self.overhead
        size = next((size for size in self._sizes if need["cpu"] <= size[0] and need["memory"] <= size[1]), None)
        return Counter(cpu=size[0], memory=size[1], nodes=ONE) if size else None

    def _allows_zone(self, zone: str, requirements: list[Requirement]) -> bool:
        labels = self._nodes.labels[self._nodes.launched[zone]]
        unknown_id = labels[ZONE_ID] == zone
        return all(r.matches(labels) for r in requirements if r.key in labels and not (r.key == ZONE_ID and unknown_id))

    def _can_meet(self, wanted: Requirement) -> bool:
        if wanted.key in (*ZONE_NAMES, ZONE_ID):
            return True
        if wanted.key in (HOST, EVERY_NODE):
            return wanted.operator in ("NotIn", "Exists")
        own = self._requirements.get(wanted.key)
        if wanted.key == INSTANCE_TYPE and wanted.operator == "In" and not any(map(self._permits_type, wanted.values)):
            return False
        if not own and self.members and not self.members & ~self._nodes.meeting(wanted):
            return True  # as on EKS Auto Mode, whose nodes have labels that the pool does not state
        if not own:
            return wanted.allows(None) or wanted.key.startswith((*_WELL_KNOWN, "beta.kubernetes.io/"))
        values = {value for requirement in (wanted, *own) for value in requirement.values}
        nearby = {str(int(value) + step) for value in values if value.isdecimal() for step in (-1, 1)}
        candidates = [*values, *nearby, "(other)", *([None] if own[0].operator == "DoesNotExist" else [])]
        return any(all(requirement.allows(value) for requirement in (wanted, *own)) for value in candidates)

    def _permits(self, name: str, value: object) -> bool:
        keys = (f"{_AWS}instance-{name}", f"{_AUTO_MODE}{name}")
        return all(r.allows(str(value)) for key in keys for r in self._requirements.get(key, ()))

    def _permits_type(self, name: str) -> bool:
        parts = re.fullmatch(r"(?P<family>(?P<category>[a-z]+)(?P<generation>\d+).*)\.(?P<size>.+)", name)
        return not parts or all(self._permits(*part) for part in parts.groupdict().items())

    def _permitted_sizes(self) -> Iterator[tuple[int, int]]:
        permits = self._permits

        def listed(key: str) -> list[str]:
            return [value for r in self._requirements.get(key, ()) if r.operator == "In" for value in r.values]

        families = listed(f"{_AWS}instance-family") or [c for c in "cmrtgpi" if permits("category", c)] or ["r"]
        types = listed(INSTANCE_TYPE) or [f"{family}.{size}" for family in families for size in _CPUS]
        for name in types:
            (cpus, gibibytes), size = size_of(name), name.partition(".")[2]
            if permits("cpu", cpus) and permits("size", size) and permits("memory", gibibytes * 1024):
                yield cpus * ONE, gibibytes * 2**30 * ONE


class Pools(list[Pool]):
    """The heaviest first, which is the order in which Karpenter tries them."""

    def __init__(self, objects: Objects, nodes: NodeIndex, groups: Mapping[Ref, Group]) -> None:
        subnets = {found.name: {s.zone for s in found.status.subnets} for found in objects.all(EC2NodeClass)}
        with_nodes = set(nodes.zones_in(nodes.real))
        for found in sorted(objects.all(NodePool), key=lambda pool: (-pool.spec.weight, pool.name)):
            if found.spec.replicas is None:
                known = subnets.get(found.spec.template.spec.node_class_ref.name)
                self.append(Pool(found, nodes, known or with_nodes | set(listed_zones(found))))
        for spec, requests in _daemons(objects, groups) if self else ():
            for pool in self:
                if any(pool.takes(spec, zone) for zone in pool.zones):
                    pool.overhead += requests


def _daemons(objects: Objects, groups: Mapping[Ref, Group]) -> Iterator[tuple[PodSpec, Counter[str]]]:
    """Requests come from a live pod, and the affinity from the template: a live pod's names one node."""
    admission = Admission(objects)
    templates = {one.ref: admission.admit(one.namespace, one.spec.template.spec) for one in objects.all(DaemonSet)}
    live = {ref: g.members[0].cohort for ref, g in groups.items() if ref.kind == "DaemonSet" and g.members}
    for ref, spec in templates.items():
        yield spec, live[ref].requests if ref in live else requests_of(spec)
    for pod in (pod for ref, pod in live.items() if ref not in templates):
        yield PodSpec(node_selector=pod.spec.node_selector, tolerations=pod.spec.tolerations), pod.requests
