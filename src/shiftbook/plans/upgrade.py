"""If a pod's node is replaced, will there be a node for it in its volume's zone?"""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import cycle, islice
from typing import Literal

from msgspec import Struct

from shiftbook.errors import Exit, Refused
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import Cohort
from shiftbook.forecast.pools import known_zones
from shiftbook.forecast.volumes import named_zones
from shiftbook.model.aws import Zone
from shiftbook.model.eksctl import ClusterConfig
from shiftbook.model.groups import NodeGroup
from shiftbook.model.kube import Node, Ref
from shiftbook.model.labels import NODE_POOL, ZONE_KEYS
from shiftbook.model.objects import Objects
from shiftbook.model.podspec import NodeSelector
from shiftbook.model.quantities import amounts
from shiftbook.model.storage import PersistentVolume, PersistentVolumeClaim, StorageClass
from shiftbook.plans.groups import GroupNodes, groups_planned, subnets_by_zone
from shiftbook.rules.evidence import Evidence
from shiftbook.rules.recovery import declared_callers, dependents
from shiftbook.settings import Settings
from shiftbook.text import listing, plural

Verdict = Literal["stranded", "at-risk", "unknown", "safe"]
VERDICTS: tuple[Verdict, ...] = ("stranded", "at-risk", "unknown", "safe")
# In the scheduler's words, and the order of its filters.
TAINT, SELECTOR = "had untolerated taint(s)", "didn't match Pod's node affinity/selector"
SIZE, VOLUME = "were too small", "didn't match PersistentVolume's node affinity"


class Volume(Struct):
    name: str
    claim: str
    workload: str
    storage_class: str
    type: str
    age: str
    zones: list[str]  # none if it is regional, or not known
    zonal: bool


class Answer(Struct):
    pod: str
    workload: str
    zone: str
    verdict: Verdict
    why: str
    nodes: int = 0
    reasons: dict[str, int] = {}  # the nodes that the scheduler would turn down
    at_stake: str = ""
    cure: str = ""


class Upgrade(Struct, kw_only=True):
    schema: int = 1
    volumes: list[Volume]
    pods: list[Answer]
    notes: list[str]

    @property
    def exit_code(self) -> Exit:
        verdicts = {answer.verdict for answer in self.pods}
        if verdicts & {"stranded", "at-risk"}:
            return Exit.FAILED
        return Exit.REFUSED if "unknown" in verdicts else Exit.FINE


def check_upgrade(
    objects: Objects,
    settings: Settings,
    replaced: Sequence[str],
    zones: Sequence[str],
    config: ClusterConfig | None,
    now: datetime,
) -> Upgrade:
    for kind in ("Node", "Pod", "PersistentVolume", "PersistentVolumeClaim", "NodePool"):
        if kind in objects.unread:
            raise Refused(f"The check needs every {kind}. {objects.unread[kind]}")
    evidence = Evidence(Cluster(objects), settings)
    judge = _Judge(evidence, *groups_planned(objects, replaced, zones, config))
    users = {cohort: None for cohorts in evidence.cluster.volumes.users.values() for cohort in cohorts}
    answers = {
        (cohort.owner, f"{cohort.namespace}/{member.name}"): judge.answer(cohort, f"{cohort.namespace}/{member.name}")
        for cohort in users
        for member in cohort.members
        if evidence.cluster.groups[cohort.owner].reported
    }
    callers = declared_callers(evidence)
    for (ref, _), answer in answers.items():
        if answer.verdict in ("stranded", "at-risk"):
            lost = sum(other.verdict != "safe" for (owner, _), other in answers.items() if owner == ref)
            answer.at_stake = _at_stake(evidence, ref, lost, dependents(ref, callers))
    pods = sorted(answers.values(), key=lambda answer: (VERDICTS.index(answer.verdict), answer.pod))
    return Upgrade(volumes=_volumes(evidence, now), pods=pods, notes=objects.notes)


class _Judge:
    def __init__(self, evidence: Evidence, node_groups: dict[str, GroupNodes], retired: list[Node]) -> None:
        objects = evidence.objects
        self._cluster, self._nodes, self._node_groups = evidence.cluster, objects.nodes, list(node_groups.values())
        self._retired = {node.name for node in retired}
        self._zones, self._subnets = {zone.name: zone for zone in known_zones(objects)}, subnets_by_zone(objects)
        volumes = {volume.name: volume for volume in objects.all(PersistentVolume)}
        claims = objects.all(PersistentVolumeClaim)
        self._bound = {(claim.namespace, claim.name): volumes.get(claim.spec.volume_name) for claim in claims}
        self._made: dict[tuple[str, str], Node] = {}

    def answer(self, cohort: Cohort, pod: str) -> Answer:
        pins = [pin for pin in self._cluster.volumes.pins(cohort) if pin.claim in cohort.spec.claims]
        zonal = [set(pin.zones) for pin in pins if pin.zones]
        zones = sorted(set.intersection(*zonal)) if zonal else []
        answer = Answer(pod, str(cohort.owner), listing(zones), "unknown", "")
        if not zonal:
            assumptions = [pin.assumption or pin.problem for pin in pins if pin.assumption or pin.problem]
            answer.verdict = "unknown" if assumptions else "safe"
            answer.why = assumptions[0] if assumptions else "Its volumes are in no one zone."
            return answer

        def fits(node_group: GroupNodes) -> bool:
            new = (self._new(node_group, zone) for zone in zones if zone in node_group.group.zones)
            return any(not self._refusal(cohort, zones, node) for node in new)

        able = [node_group for node_group in self._node_groups if fits(node_group)]
        sure = [f.group for f in able if set(f.group.zones) <= set(zones) and (f.group.minimum or 0) >= 1]
        assumed = [f.group for f in able if f.group.kind == "assumed" and set(f.group.zones) <= set(zones)]
        if pool := self._pool_for(cohort, zones):
            answer.verdict, answer.why = "safe", f"NodePool {pool} can launch a node there."
        elif sure:
            kept = plural(sure[0].minimum or 0, "node")
            answer.verdict, answer.why = "safe", f"{_named(sure[0])} is only in that zone, and keeps {kept} or more."
        elif assumed:
            name = assumed[0].name
            if any(node.name == name for node in self._nodes):
                answer.why = f"Node {name} is there today, but the input does not say what would replace it."
            else:
                answer.why = f"The nodes of {name} are all there today, but its subnets are not in the input."
            answer.cure = f"Run this against the live cluster, or say what is planned: --replace {name} --zones …"
        else:
            no_node = f"No node that it is allowed on will be in {answer.zone or 'the zones of all its volumes'}."
            answer.verdict, answer.why = ("at-risk", _by_luck(able[0].group, zones)) if able else ("stranded", no_node)
            nodes = self._nodes_after(unlucky=able, zones=zones)
            answer.nodes = len(nodes)
            answer.reasons = dict(Counter(self._refusal(cohort, zones, node) or "fit" for node in nodes).most_common())
            answer.cure = self._cure(cohort, zones)
        return answer

    def _pool_for(self, cohort: Cohort, zones: list[str]) -> Ref | None:
        for pool in self._cluster.pools:
            members = [node for node in self._nodes if node.labels.get(NODE_POOL) == pool.ref.name]
            node_group = GroupNodes(NodeGroup(name=f"pool {pool.ref}", kind="planned", zones=pool.zones), members)
            usable = pool.smallest_node_for(cohort.requests) and 0 not in pool.limits.values()
            for zone in (zone for zone in zones if usable and zone in pool.zones and pool.takes(cohort.spec, zone)):
                if self._volumes_fit(cohort, zones, self._new(node_group, zone)):
                    return pool.ref
        return None

    def _new(self, node_group: GroupNodes, zone: str) -> Node:
        if (key := (node_group.group.name, zone)) not in self._made:
            self._made[key] = node_group.node_in(self._zones.get(zone, Zone(zone, "")), self._nodes)
        return self._made[key]

    def _nodes_after(self, unlucky: list[GroupNodes], zones: list[str]) -> list[Node]:
        """Planned groups are new. Those that merely span the zone are taken to miss it."""
        nodes, gone = [], set(self._retired)
        for node_group in self._node_groups:
            group, is_unlucky = node_group.group, any(node_group is other for other in unlucky)
            has_strays = any(node.zone not in group.zones for node in node_group.members)
            if is_unlucky or group.kind == "planned" or has_strays:
                where = [zone for zone in group.zones if not is_unlucky or zone not in zones]
                nodes += [self._new(node_group, zone) for zone in islice(cycle(where), group.size or 0)]
                gone |= {node.name for node in node_group.members}
        return nodes + [node for node in self._nodes if node.name not in gone]

    def _refusal(self, cohort: Cohort, zones: list[str], node: Node) -> str:
        room = amounts(node.status.allocatable)
        if node.spec.unschedulable:
            return "were unschedulable"
        if not cohort.spec.tolerates(node.spec.taints):
            return TAINT
        if not cohort.spec.selects(node.name, node.labels):
            return SELECTOR
        if any(cohort.requests[name] > room[name] for name in ("cpu", "memory") if name in room):
            return SIZE
        return "" if self._volumes_fit(cohort, zones, node) else VOLUME

    def _volumes_fit(self, cohort: Cohort, zones: list[str], node: Node) -> bool:
        """An affinity's keys are matched literally: an old key does not fit a node that has only the new one."""
        return node.zone in zones and all(one.matches(node.name, node.labels) for one in self._affinities(cohort))

    def _affinities(self, cohort: Cohort) -> list[NodeSelector]:
        volumes = (self._bound.get((cohort.namespace, claim)) for claim in cohort.spec.claims)
        return [volume.required_nodes for volume in volumes if volume and volume.required_nodes]

    def _cure(self, cohort: Cohort, zones: list[str]) -> str:
        if not zones:
            return "Restore its volumes into one zone."
        terms = [term for affinity in self._affinities(cohort) for term in affinity.node_selector_terms]
        keys = {requirement.key for term in terms for requirement in term.match_expressions}
        if keys - set(ZONE_KEYS):
            return f"Its volume is tied to {listing(sorted(keys - set(ZONE_KEYS)))}, so move its data first."
        rare = [key for key in sorted(keys) if not all(key in node.labels for node in self._nodes if not node.fargate)]
        zone = zones[0]
        subnet = self._subnets.get(zone, "a subnet there (the input has no ids)")
        labels = [f"{key}={value}" for key, value in cohort.spec.node_selector.items()]
        labels += [f"{key}={zone}" for key in rare]
        cure = f"Add a node group only in {zone}, on {subnet}, with a minimum of 1"
        return f"{cure} and the labels {listing(labels)}." if labels else f"{cure}."


def _named(group: NodeGroup) -> str:
    return f"{'Planned group' if group.kind == 'planned' else 'Group'} {group.name}"


def _by_luck(group: NodeGroup, zones: list[str]) -> str:
    if set(group.zones) <= set(zones):
        return f"{_named(group)} is in that zone, but its minimum is 0."
    return f"{_named(group)} spans {listing(group.zones)}, and nothing makes it keep a node in {listing(zones)}."


def _at_stake(evidence: Evidence, ref: Ref, lost: int, callers: list[Ref]) -> str:
    desired, quorum = evidence.cluster.groups[ref].desired, evidence.quorums.get(ref)
    text = f"At worst, {ref} would have {max(desired - lost, 0)} of {plural(desired, 'pod')}"
    text += f", and its quorum needs {quorum.size}." if quorum else "."
    down = desired - lost < (quorum.size if quorum else 1)
    return text + (f" That takes {listing(map(str, callers), most=20)} down too." if callers and down else "")


def _volumes(evidence: Evidence, now: datetime) -> list[Volume]:
    objects, known = evidence.objects, evidence.cluster.volumes
    claims = {claim.spec.volume_name: claim for claim in objects.all(PersistentVolumeClaim)}
    classes, rows = {found.name: found for found in objects.all(StorageClass)}, []
    for volume in objects.all(PersistentVolume):
        if not (claim := claims.get(volume.name)):
            continue
        users = known.users.get((claim.namespace, claim.name), [])
        pins = [pin for user in users for pin in known.pins(user) if pin.claim == claim.name]
        name = volume.spec.storage_class_name or claim.spec.storage_class_name or ""
        default = "" if not volume.is_ebs else "gp3" if volume.spec.csi else "gp2"
        kind = (classes[name].parameters.type or default) if name in classes else ""
        zones = list(pins[0].zones) if pins else named_zones(volume)
        workloads = listing(sorted({str(user.owner) for user in users}))
        age, zonal = _age(volume, now), bool(zones) or volume.is_ebs
        rows.append(Volume(volume.name, str(claim.ref), workloads, name, kind or volume.driver, age, zones, zonal))
    return sorted(rows, key=lambda row: row.claim)


def _age(volume: PersistentVolume, now: datetime) -> str:
    try:
        years, days = divmod(max((now - datetime.fromisoformat(volume.metadata.creation_timestamp or "")).days, 0), 365)
    except (ValueError, TypeError):
        return ""
    return (f"{years}y" if years else "") + f"{days}d"
