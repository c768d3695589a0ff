"""Which pods to evict so that Deployments are as evenly spread over zones as they ask to be."""

from collections.abc import Mapping

from msgspec import Struct

from shiftbook.changes.workloads import EvictPod
from shiftbook.model.kube import Deployment, Pod, PodDisruptionBudget, Ref, Workload
from shiftbook.model.labels import ZONE
from shiftbook.model.snapshot import Snapshot, pods_by_workload
from shiftbook.plans.plan import Plan, Step, active_shifts
from shiftbook.settings import Settings

_SYSTEM_CRITICAL = 2_000_000_000


class Skewed(Struct):
    workload: Ref
    counts: dict[str, int]  # Ready pods in each zone that can take one
    evictions: list[EvictPod]
    step: Step


class Rebalance(Plan, kw_only=True):
    skewed: list[Skewed]


def unevenness(counts: Mapping[str, int]) -> int:
    """Falls with every useful move. The skew does not: 0/0/6/6 and 0/1/5/6 both have a skew of 6."""
    return sum(count * count for count in counts.values())


def format_spread(counts: Mapping[str, int]) -> str:
    return "/".join(str(count) for _, count in sorted(counts.items()))


def plan_rebalance(snapshot: Snapshot, settings: Settings) -> Rebalance:
    owned, zone_of = pods_by_workload(snapshot.pods), snapshot.zone_of_node
    budget = settings.rebalance.max_evictions
    skewed = []
    for workload in snapshot.workloads:
        spreads = workload.spec.template.spec.topology_spread_constraints
        max_skew = min((spread.max_skew for spread in spreads if spread.topology_key == ZONE), default=None)
        if not isinstance(workload, Deployment) or max_skew is None:
            continue
        pods = sorted((pod for pod in owned[workload.ref] if pod.ready), key=lambda pod: pod.name)
        by_zone = {
            zone: [pod for pod in pods if zone_of.get(pod.spec.node_name) == zone]
            for zone in _open_zones(snapshot, workload)
        }
        counts = {zone: len(there) for zone, there in by_zone.items()}
        if not (moves := _moves(by_zone, max_skew)):
            continue
        name = f"Rebalance {workload.ref}"
        why_not = _why_not(snapshot, workload, pods) or ("" if budget else "rebalance.max_evictions is used up")
        evictions = [] if why_not else moves[:budget]
        budget -= len(evictions)
        if why_not:
            step = Step(name=name, skipped=f"It stays at {format_spread(counts)}: {why_not}.")
        else:
            note = f"It is at {format_spread(counts)}. One pod at a time, stopping when that no longer helps."
            step = Step(name=name, changes=list(evictions), notes=[note])
        skewed.append(Skewed(workload.ref, counts, evictions, step))

    even = Step(name="Rebalance", skipped="Every Deployment with a zone spread is within its maxSkew.")
    return Rebalance(
        key="rebalance",
        title=f"Rebalance {snapshot.cluster.name} over its zones",
        steps=[one.step for one in skewed] or [even],
        no_go=active_shifts(snapshot),
        skewed=skewed,
    )


def _open_zones(snapshot: Snapshot, workload: Workload) -> list[str]:
    spec = workload.spec.template.spec
    usable = (node for node in snapshot.nodes if node.zone and node.ready and not node.cordoned)
    return sorted(
        {node.zone for node in usable if spec.selects(node.name, node.labels) and spec.tolerates(node.spec.taints)}
    )


def _moves(by_zone: dict[str, list[Pod]], max_skew: int) -> list[EvictPod]:
    counts = {zone: len(pods) for zone, pods in by_zone.items()}
    moves = []
    while counts and max(counts.values()) - min(counts.values()) > max_skew:
        fullest, emptiest = max(counts, key=counts.__getitem__), min(counts, key=counts.__getitem__)
        counts[fullest] -= 1
        counts[emptiest] += 1
        pod = by_zone[fullest][counts[fullest]]
        moves.append(EvictPod(pod.ref, pod.metadata.uid, fullest))
    return moves


def _why_not(snapshot: Snapshot, workload: Workload, pods: list[Pod]) -> str:
    if workload.unsettled:
        return f"only {workload.unsettled}"
    for pod in pods:
        annotations = pod.metadata.annotations
        budgets = [
            budget for budget in snapshot.all(PodDisruptionBudget) if budget.covers(pod.namespace, pod.metadata.labels)
        ]
        reasons = {
            "its pods are bound to volumes": pod.spec.claims,
            "its pods have local storage": any(v.empty_dir or v.host_path or v.ephemeral for v in pod.spec.volumes),
            "its pods are system-critical": (pod.spec.priority or 0) >= _SYSTEM_CRITICAL,
            "its pods are marked do-not-disrupt": annotations.get("karpenter.sh/do-not-disrupt", "false") != "false",
            "its pods are marked prefer-no-eviction": "descheduler.alpha.kubernetes.io/prefer-no-eviction"
            in annotations,
            "more than one PDB covers it, so Kubernetes refuses evictions": len(budgets) > 1,
            "its PDB allows no eviction": any(not budget.status.disruptions_allowed for budget in budgets),
        }
        if found := next((reason for reason, holds in reasons.items() if holds), None):
            return found
    return ""
