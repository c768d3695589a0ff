"""An index of the running pods, and of what each controller would create. Every zone's forecast shares it."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from msgspec.structs import replace

from shiftbook.errors import BadInput
from shiftbook.forecast.admission import Admission, evicted_after
from shiftbook.forecast.cohorts import NO_NODE, Cohort, Group, Member
from shiftbook.forecast.nodes import EVERY_NODE, NodeIndex
from shiftbook.forecast.resources import requests_of
from shiftbook.model.kube import Pod, Ref, ReplicaSet, StatefulSet, Workload
from shiftbook.model.objects import Objects
from shiftbook.model.podspec import ClaimSource, PodSpec, Volume
from shiftbook.model.quantities import amounts
from shiftbook.text import listing

MOST_NEW_PODS = 200_000
_REVISION = "controller-revision-hash"
_UNCONTROLLED = ("Pod", "Node", "DaemonSet")
_MODELLED = (*_UNCONTROLLED, "Deployment", "StatefulSet", "ReplicaSet", "ReplicationController", "Rollout", "Job")
_RESIZED = "Its pods do not request what its template does. New ones are taken to be alike."
_ON_MISSING_NODES = "Some of its pods are on nodes that the input lacks. They are taken to be gone."
_OUT_OF_DATE = "Some of its pods are of an older revision, and are taken to return as the newest."


def parse_scales(given: list[str], objects: Objects, flag: str) -> dict[Ref, int]:
    scales: dict[Ref, int] = {}
    for text in given:
        name, _, count = (part.strip() for part in text.partition("="))
        if not count.isdecimal() or len(count) > 9:
            raise BadInput(f"{flag} {text!r} should look like shop/web=12.")
        refs = [w.ref for w in objects.pod_makers if str(w.ref) == (name if "/" in name else f"default/{name}")]
        if not refs:
            known = listing(sorted(str(workload.ref) for workload in objects.pod_makers))
            raise BadInput(f"{flag}: the input has no Deployment or StatefulSet {name}. It has {known or 'none'}.")
        scales |= dict.fromkeys(refs, int(count))
    return scales


class PodIndex:
    def __init__(self, objects: Objects, nodes: NodeIndex, scale: Mapping[Ref, int]) -> None:
        self.groups: dict[Ref, Group] = {}
        self.cohorts: list[Cohort] = []
        self._nodes, self._admission = nodes, Admission(objects)
        self._alike: dict[object, list[Cohort]] = defaultdict(list)
        self._requests: dict[Ref, Cohort] = {}
        self._successors: dict[Cohort, Cohort] = {}
        self._revision: dict[Cohort, str] = {}
        self._replica_sets = {(found.namespace, found.name): found for found in objects.all(ReplicaSet)}

        workloads = {workload.ref: workload for workload in objects.pod_makers}
        wanted = {ref: scale.get(ref, workload.spec.replicas) for ref, workload in workloads.items()}
        if sum(wanted.values()) - len(objects.pods) > MOST_NEW_PODS:
            most = max(wanted, key=wanted.__getitem__)
            raise BadInput(f"{most} wants {wanted[most]:,} pods. The limit is {MOST_NEW_PODS:,} new ones in all.")
        for ref in workloads:
            self.groups[ref] = Group(ref, "replaces")
        self._count(objects.pods)
        for ref, group in self.groups.items():
            if isinstance(workload := workloads.get(ref), StatefulSet):
                self._fill_ordinals(group, workload, wanted[ref])
            else:
                self._fill(group, workload, scale.get(ref, wanted.get(ref)))
            if workload and group.members and _was_resized(group.members[0].cohort.spec, workload.spec.template.spec):
                group.assumptions.append(_RESIZED)
            for number, member in enumerate(group.slots):
                if member:
                    member.slot = number

    def _count(self, pods: list[Pod]) -> None:
        owners: dict[tuple[str, str, str], Group] = {}
        nodes = enumerate(self._nodes.nodes)
        dead = {n for n, node in nodes if not node.ready and any(t.effect == "NoExecute" for t in node.spec.taints)}
        for pod in pods:
            meta, spec = pod.metadata, pod.spec
            if pod.status.phase in ("Succeeded", "Failed"):
                continue
            owner = meta.controller
            identity = (meta.namespace, owner.kind, owner.name) if owner else (meta.namespace, "Pod", meta.name)
            if not (group := owners.get(identity)):
                ref = self._workload_of(pod)
                group = owners[identity] = self.groups.setdefault(ref, Group(ref, "replaces"))
            node = self._nodes.number.get(spec.node_name, NO_NODE)
            evicted = node in dead and not pod.ready and evicted_after(spec) is not None
            terminating = bool(meta.deletion_timestamp) or evicted
            if spec.node_name and node == NO_NODE:
                group.assumptions.append(_ON_MISSING_NODES)
            elif not terminating or (node != NO_NODE and not self._nodes.nodes[node].ready):
                cohort = self._cohort_of(pod, group.ref, identity)
                zone = self._nodes.zone_of[node] if node != NO_NODE else ""
                starting = node != NO_NODE and pod.status.phase == "Pending" and not terminating
                member = Member(cohort, group, meta.name, node, zone, pod.ready, starting, terminating)
                cohort.members.append(member)
                group.members.append(member)

    def _workload_of(self, pod: Pod) -> Ref:
        ref = pod.workload or pod.ref
        replica_set = self._replica_sets.get((ref.namespace, ref.name)) if ref.kind == "ReplicaSet" else None
        owner = replica_set.metadata.controller if replica_set else None
        return Ref(owner.kind, ref.namespace, owner.name) if owner else ref

    def _cohort_of(self, pod: Pod, owner: Ref, identity: tuple[str, str, str]) -> Cohort:
        spec, alike = pod.spec, self._alike[identity, *pod.metadata.labels.items()]
        for cohort in alike:
            # A DaemonSet's pods differ in their affinity, which does not matter, since they never move.
            if _same_size(cohort.spec, spec) and cohort.spec.claims == spec.claims:
                return cohort
        alike.append(cohort := self._new_cohort(owner, pod.metadata.labels, spec))
        self._revision[cohort] = identity[2]
        return cohort

    def _new_cohort(self, owner: Ref, labels: dict[str, str], spec: PodSpec) -> Cohort:
        last = self._requests.get(owner)
        requests = last.requests if last and _same_size(last.spec, spec) else requests_of(spec)
        self.cohorts.append(cohort := Cohort(owner, labels, spec, requests))
        self._requests[owner] = cohort
        return cohort

    def _successor(self, cohort: Cohort) -> Cohort:
        """Returns the cohort of a pod's replacement.

        A live pod is the model, since a template lacks what webhooks add.
        """
        if cohort not in self._successors:
            spec = self._admission.with_defaults(cohort.namespace, cohort.spec)
            same = spec is cohort.spec
            self._successors[cohort] = cohort if same else self._new_cohort(cohort.owner, cohort.labels, spec)
        return self._successors[cohort]

    def _fill(self, group: Group, workload: Workload | None, desired: int | None) -> None:
        kind = group.ref.kind
        stateful = kind in ("StatefulSet", "StrimziPodSet") or any(m.cohort.spec.claims for m in group.members)
        if kind in _UNCONTROLLED:
            group.controller = "none"
        elif kind == "StatefulSet" or kind not in _MODELLED:
            group.controller = "awaits" if stateful else "replaces"
            group.assumptions.append(f"How its {kind} replaces pods is assumed, from the pods alone.")
        members = [member for member in group.members if not member.terminating or group.controller == "awaits"]
        group.desired = wanted = len(members) if desired is None else desired

        sizes = Counter(self._revision[member.cohort] for member in members)
        if len(sizes) > 1 and workload:
            group.assumptions.append("A rollout is under way. Each revision is kept at its present size.")
            wanted = max(wanted, len(members)) if wanted >= workload.spec.replicas else wanted
        if len(members) > wanted:
            if sum(member.node != NO_NODE for member in members) > wanted:  # Pending ones always go first
                group.assumptions.append("Which pods a scale-down removes is not modelled in full.")
            members = _kept_by_scale_down(members, wanted)
        group.slots = [*members, *[None] * (wanted - len(members))]
        group.successors = [self._successor(member.cohort) for member in members]
        if wanted > len(members) and (fresh := self._fresh(group, workload)):
            group.successors += [fresh] * (wanted - len(members))
        group.slots = group.slots[: len(group.successors)]
        if workload and workload.spec.template.spec.node_name:
            group.assumptions.append("Its template names a node, and so bypasses the scheduler.")
            pinned = self._from_template(workload, {"pod-template-hash": "new"})
            group.successors = [pinned] * len(group.slots)

    def _fresh(self, group: Group, workload: Workload | None) -> Cohort | None:
        cohorts = list(dict.fromkeys(member.cohort for member in group.members))
        if workload:
            template = workload.spec.template
            current = [c for c in cohorts if _same_images(c.spec, template.spec)] if len(cohorts) > 1 else cohorts
            if not current:
                return self._from_template(workload, {"pod-template-hash": "new"})
            cohorts = current
        return self._successor(cohorts[-1]) if cohorts else None

    def _fill_ordinals(self, group: Group, workload: StatefulSet, desired: int) -> None:
        spec = workload.spec
        group.controller, group.desired = "awaits" if spec.pod_management_policy == "Parallel" else "ordered", desired
        by_name = {member.name: member for member in group.members}
        revision = workload.status.update_revision
        current = [m for m in group.members if m.cohort.labels.get(_REVISION, revision) == revision or not revision]
        if len(current) < len(group.members):
            group.assumptions.append(_OUT_OF_DATE)
        up_to_date, first = set(current), spec.ordinals.start if spec.ordinals else 0
        for ordinal in range(first, first + desired):
            name = f"{workload.name}-{ordinal}"
            member = by_name.pop(name, None)
            identity = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
            volumes = _volumes_of(workload, name)
            if member in up_to_date:
                successor = self._successor(member.cohort)
            elif current:
                sibling = self._successor(current[0].cohort)
                labels = sibling.labels | identity
                successor = self._new_cohort(group.ref, labels, replace(sibling.spec, volumes=volumes))
            else:
                successor = self._from_template(workload, identity | {_REVISION: revision or "new"}, volumes)
            group.slots.append(member)
            group.successors.append(successor)
            group.names.append(name)
        if by_name and group.controller == "ordered":
            group.assumptions.append("It scales down only while its other pods are Ready.")

    def _from_template(self, workload: Workload, labels: dict[str, str], volumes: list[Volume] | None = None) -> Cohort:
        template = workload.spec.template
        spec = self._admission.admit(workload.namespace, template.spec)
        spec.volumes = volumes or spec.volumes
        if spec.node_name:
            spec.node_selector = spec.node_selector | {EVERY_NODE: spec.node_name}
        return self._new_cohort(workload.ref, template.metadata.labels | labels, spec)


def _volumes_of(workload: StatefulSet, pod: str) -> list[Volume]:
    """Returns the volumes of a StatefulSet's pod. A claim template replaces a volume of the same name."""
    names = [template.metadata.name for template in workload.spec.volume_claim_templates]
    kept = [volume for volume in workload.spec.template.spec.volumes if volume.name not in names]
    return kept + [Volume(name, ClaimSource(f"{name}-{pod}")) for name in names]


def _same_size(one: PodSpec, other: PodSpec) -> bool:
    return (
        one.containers == other.containers
        and one.init_containers == other.init_containers
        and one.resources == other.resources
        and one.overhead == other.overhead
    )


def _was_resized(pod: PodSpec, template: PodSpec) -> bool:
    live = {c.name: amounts(c.resources.requests) for c in pod.containers if c.resources}
    wanted = {c.name: amounts(c.resources.requests) for c in template.containers if c.resources}
    return any(not wanted[name].items() <= live[name].items() for name in wanted.keys() & live.keys())


def _same_images(pod: PodSpec, template: PodSpec) -> bool:
    return {container.image for container in template.containers} <= {container.image for container in pod.containers}


def _kept_by_scale_down(members: list[Member], keep: int) -> list[Member]:
    """Returns the pods that a scale-down keeps.

    A ReplicaSet drops pods with no node, then those not Ready, then those that share a node.
    """
    sharing = Counter(member.node for member in members)
    return sorted(members, key=lambda m: (m.node == NO_NODE, not m.ready, sharing[m.node]))[:keep]
