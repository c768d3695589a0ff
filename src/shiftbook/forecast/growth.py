"""Resizes workloads while every zone is healthy, and returns the cluster that results, with Karpenter's new nodes."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import cycle

from msgspec.structs import replace

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import NO_NODE, Cohort, Member
from shiftbook.forecast.launches import USUAL_DISK, Launcher, launch
from shiftbook.forecast.machines import MACHINE_KEYS
from shiftbook.forecast.manifest_placement import READY, as_pod, with_kinds, with_pods_placed, with_volumes
from shiftbook.forecast.new_nodes import NewNode
from shiftbook.forecast.nodes import bits
from shiftbook.forecast.simulation import Simulation
from shiftbook.model.admission import QuotaStatus, ResourceQuota
from shiftbook.model.kube import Meta, Node, NodeSpec, NodeStatus, Pod, Ref, Workload
from shiftbook.model.labels import CAPACITY_TYPE, HOST, NODE_POOL
from shiftbook.model.load import Usage
from shiftbook.model.objects import Objects
from shiftbook.model.quantities import Quantity
from shiftbook.model.snapshot import Snapshot
from shiftbook.text import listing, plural


def resized(objects: Objects, replicas: Mapping[Ref, int], usage: list[Usage]) -> Objects:
    """Returns the cluster once these workloads have these replicas, and use this much CPU.

    `objects.size` gains the workloads that changed and the nodes that were launched.
    """
    changed = {w.ref: n for w in objects.pod_makers if (n := replicas.get(w.ref, w.spec.replicas)) != w.spec.replicas}
    size = replace(objects.size, resized=sorted({*objects.size.resized, *changed}))
    objects = replace(objects, usage=usage, size=size)
    if not changed:
        return objects
    if objects.made_up_nodes:
        return with_pods_placed(_with_replicas(objects, changed), changed)

    cluster = Cluster(objects, changed)
    run = Simulation(cluster, None, "shift", only=[cluster.groups[ref] for ref in changed]).run()
    launcher = launch(run) if cluster.pools and run.waiting else None
    groups = list(dict.fromkeys([*(cluster.groups[ref] for ref in changed), *run.slots]))
    before = {pod for group in groups for pod in group.members if not pod.terminating}
    after = [pod for group in groups for pod in run.pods_of(group) if pod]
    gone = {(pod.cohort.namespace, pod.name) for pod in before.difference(after)}
    added = [pod for pod in after if pod not in before and not pod.terminating]

    nodes = _NewNodes(cluster, launcher)
    new_pods = _as_pods(cluster, added, nodes)
    grown = with_kinds(
        _with_replicas(objects, changed),
        Node=objects.nodes + nodes.made,
        Pod=[pod for pod in objects.pods if (pod.namespace, pod.name) not in gone] + new_pods,
        # A quota's stated usage is today's. Without one, the forecast counts the pods.
        ResourceQuota=[replace(quota, status=QuotaStatus()) for quota in objects.all(ResourceQuota)],
    )
    grown.size = replace(size, new_nodes=size.new_nodes + [node.name for node in nodes.made])
    grown.notes = grown.notes + _without_room(run, [*changed, *(group.ref for group in run.preempted)])
    if launcher and isinstance(grown, Snapshot):
        _take_reservations(grown, launcher.reservations_taken)
    claims = [(pod.cohort.namespace, claim, pod.zone) for pod in added for claim in pod.cohort.spec.claims]
    return with_volumes(grown, cluster, claims) if claims else grown


def _with_replicas(objects: Objects, replicas: Mapping[Ref, int]) -> Objects:
    def scaled(found: object) -> object:
        if isinstance(found, Workload) and found.ref in replicas:
            return replace(found, spec=replace(found.spec, replicas=replicas[found.ref]))
        return found

    kinds = {type(workload).__name__ for workload in objects.pod_makers}
    return with_kinds(objects, **{kind: list(map(scaled, objects.by_kind[kind])) for kind in kinds})


def _as_pods(cluster: Cluster, members: list[Member], nodes: "_NewNodes") -> list[Pod]:
    """Returns the pods for these members. Each has a sibling's owner, or it would look like part of a rollout."""
    siblings: dict[Ref | None, Meta] = {}
    labels = {member.group.ref: member.cohort.labels for member in members}
    for pod in cluster.objects.pods:
        if (ref := pod.workload) in labels and (ref not in siblings or pod.labels == labels[ref]):
            siblings[ref] = pod.metadata
    pods = []
    for number, member in enumerate(members):
        pod = as_pod(member, nodes.name_for(member))
        pod.metadata.name = member.name or f"{member.group.ref.name}-new-{len(cluster.objects.pods) + number}"
        if sibling := siblings.get(member.group.ref):
            pod.metadata.owner_references, pod.metadata.annotations = sibling.owner_references, sibling.annotations
        pods.append(pod)
    return pods


class _NewNodes:
    """Makes a Node of each launch that gets a pod. A simulation has only one stand-in node for each zone."""

    def __init__(self, cluster: Cluster, launcher: Launcher | None) -> None:
        self._cluster, self.made = cluster, list[Node]()
        self._names: dict[NewNode, str] = {}
        self._fargate = cycle(cluster.nodes.nodes[number] for number in bits(cluster.nodes.fargate))
        self._planned: dict[tuple[Cohort, str], list[NewNode]] = defaultdict(list)
        for node in launcher.launched if launcher else ():
            for cohort in node.pods:
                self._planned[cohort, node.zone].append(node)

    def name_for(self, pod: Member) -> str:
        nodes = self._cluster.nodes.nodes
        if pod.node < len(nodes):
            return "" if pod.node == NO_NODE else nodes[pod.node].name
        if pod.group in self._cluster.on_fargate:
            like = next(self._fargate)
            room: dict[str, Quantity] = {name: f"{amount}m" for name, amount in pod.cohort.requests.items()}
            return self._add(like.labels, NodeSpec(taints=like.spec.taints), NodeStatus(READY, room, room))
        if (node := self._planned[pod.cohort, pod.zone].pop()) not in self._names:
            self._names[node] = self._add(
                self._labels(node), NodeSpec(taints=node.pool.spec.template.spec.taints), self._status(node)
            )
        return self._names[node]

    def _add(self, labels: dict[str, str], spec: NodeSpec, status: NodeStatus) -> str:
        name = f"new-node-{len(self._cluster.objects.size.new_nodes) + len(self.made) + 1}"
        self.made.append(Node(Meta(name, labels=labels | {HOST: name}), spec, status))
        return name

    def _sibling(self, node: NewNode) -> Node:
        return next((self._cluster.nodes.nodes[number] for number in bits(node.pool.members)), Node())

    def _labels(self, node: NewNode) -> dict[str, str]:
        pool, nodes = node.pool, self._cluster.nodes
        labels = {"kubernetes.io/os": "linux"} | self._sibling(node).labels
        labels = {key: value for key, value in labels.items() if key not in MACHINE_KEYS}
        for wanted in (*pool.spec.template.spec.requirements, *node.choices.labels):
            values = [value for value in wanted.values if pool.allows(wanted.key, value)]
            if wanted.operator == "In" and values and not wanted.matches(labels):
                labels[wanted.key] = values[0]
        labels |= pool.spec.template.metadata.labels | nodes.labels[nodes.launched[node.zone]]
        labels |= {key: value for key, known in MACHINE_KEYS.items() if (value := node.machine.labels.get(known))}
        return labels | {NODE_POOL: pool.ref.name, CAPACITY_TYPE: min(node.choices.capacity_types)}

    def _status(self, node: NewNode) -> NodeStatus:
        """The node gets no DaemonSet's pods, so their room is taken off."""

        def quantities(amounts: Counter[str]) -> dict[str, Quantity]:
            disk = self._sibling(node).status.allocatable.get("ephemeral-storage", f"{USUAL_DISK}m")
            return {"ephemeral-storage": disk} | {name: f"{n}m" for name, n in amounts.items() if name != "nodes"}

        return NodeStatus(READY, quantities(node.machine.room - node.pool.daemons), quantities(node.machine.capacity))


def _take_reservations(snapshot: Snapshot, taken: Counter[str]) -> None:
    if taken and (reservations := snapshot.surroundings.reservations):
        left = [replace(one, available=one.available and one.available - taken[one.id]) for one in reservations]
        snapshot.surroundings = replace(snapshot.surroundings, reservations=left)


def _without_room(run: Simulation, refs: Iterable[Ref]) -> list[str]:
    groups = (group for ref in refs if (group := run.cluster.groups[ref]).reported and not group.is_a_placeholder)
    lacking = {str(group.ref): count for group in groups if (count := group.desired - run.counts(group)[0]) > 0}
    pods = plural(sum(lacking.values()), "pod")
    return [f"At this size, {pods} of {listing(lacking)} cannot run even with every zone."] if lacking else []
