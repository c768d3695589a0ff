"""Plans the exercises: what a drill does on purpose while the zone is away. The settings turn each one on."""

from collections import defaultdict
from collections.abc import Mapping

from shiftbook.changes.journal import AnyChange
from shiftbook.changes.workloads import CordonNode, DeletePod, RaiseHpaMinimum, Scale
from shiftbook.measure.goals import Goal
from shiftbook.model.aws import Zone
from shiftbook.model.kube import HorizontalPodAutoscaler, Pod, PodDisruptionBudget, Ref, Workload
from shiftbook.model.snapshot import Snapshot, placements, pods_by_workload
from shiftbook.runtime.plan import Step, step_of
from shiftbook.settings import Settings, WorkloadSettings
from shiftbook.text import plural


def leaves_in_a_drain(pod: Pod) -> bool:
    return pod.active and not (pod.workload and pod.workload.kind in ("DaemonSet", "Node"))


def plan_drain(snapshot: Snapshot, settings: Settings, zone: Zone, goals: Mapping[Ref, Goal], node: str | None) -> Step:
    """Plans the drain of a healthy node whose pods can all move without harm.

    It picks `node` if that is still such a node, and otherwise the one with the most pods under a PDB.
    """
    name = "Drain a node"
    if not settings.drill.drain_node:
        return Step(name=name, skipped="drill.drain_node is false.")
    placed = placements(snapshot.workloads, snapshot.pods, snapshot.zone_of_node)
    pods_on: dict[str, list[Pod]] = defaultdict(list)
    for pod in filter(leaves_in_a_drain, snapshot.pods):
        pods_on[pod.spec.node_name].append(pod)

    def can_move(pod: Pod) -> bool:
        goal = goals.get(ref := pod.workload or pod.ref)
        if goal is None or pod.should_stay:
            return False
        return goal.placeholder or (goal.protected and placed[ref].outside(zone.name) > goal.minimum)

    def under_a_budget(node: str) -> int:
        return sum(
            any(b.covers(p.namespace, p.labels) for b in snapshot.all(PodDisruptionBudget)) for p in pods_on[node]
        )

    healthy = [n.name for n in snapshot.nodes if n.zone != zone.name and n.ready and not n.cordoned and not n.fargate]
    safe = sorted(found for found in healthy if pods_on[found] and all(map(can_move, pods_on[found])))
    if not safe:
        why = "Every healthy node is empty, or has a Job, a volume, or a pod that cannot be spared or asks to stay."
        return Step(name=name, skipped=why)
    chosen = node if node in safe else max(safe[:200], key=under_a_budget)
    note = f"Then evict its {plural(len(pods_on[chosen]), 'pod')}, within their PDBs. Evictions cannot be undone."
    return Step(name=name, changes=[CordonNode(node=chosen)], notes=[note])


def plan_exercises(snapshot: Snapshot, settings: Settings, zone: Zone) -> Step:
    name = "Run the exercises"
    planned: list[AnyChange | str] = []  # a change, or why there is none
    for workload in snapshot.workloads:
        own = settings.workloads.get(str(workload.ref), WorkloadSettings())
        if own.scale_to:
            planned.append(_scale_up(snapshot, workload, own.scale_to))
        if own.delete_pod:
            planned.append(_delete_volume_bound_pod(snapshot, workload.ref, zone))
    return step_of(name, planned, "The settings name none.")


def _scale_up(snapshot: Snapshot, workload: Workload, replicas: int) -> AnyChange | str:
    ref = workload.ref
    autoscaler = next((found for found in snapshot.all(HorizontalPodAutoscaler) if found.target == ref), None)
    if autoscaler is None:
        if workload.spec.replicas >= replicas:
            return f"{ref} is not scaled: it already has {workload.spec.replicas} replicas."
        return Scale(workload=ref, before=workload.spec.replicas, after=replicas)
    if owner := autoscaler.metadata.controller:
        return f"{ref} is not scaled: {owner.kind} {owner.name} would rewrite its HPA."
    if not autoscaler.spec.min_replicas < replicas <= autoscaler.spec.max_replicas:
        limits = f"{autoscaler.spec.min_replicas} to {autoscaler.spec.max_replicas}"
        return f"{ref} is not scaled: its HPA keeps it at {limits} replicas."
    return RaiseHpaMinimum(autoscaler=autoscaler.ref, before=autoscaler.spec.min_replicas, after=replicas)


def _delete_volume_bound_pod(snapshot: Snapshot, ref: Ref, zone: Zone) -> AnyChange | str:
    zones = snapshot.zone_of_node
    for pod in sorted(pods_by_workload(snapshot.pods)[ref], key=lambda pod: pod.name):
        if pod.spec.claims and zones.get(pod.spec.node_name) == zone.name:
            return DeletePod(pod.ref, pod.metadata.uid)
    return f"No pod of {ref} is deleted: none in {zone.name} has a volume."
