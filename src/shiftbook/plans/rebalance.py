"""Which pods to move so that workloads are as evenly spread over zones as they ask to be."""

from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import Struct

from shiftbook.changes.descheduler import RunDescheduler
from shiftbook.changes.workloads import EvictPod, RestartWorkload
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import Group, Member
from shiftbook.forecast.landing import Mover
from shiftbook.forecast.nodes import bits
from shiftbook.forecast.rollouts import does_not_roll
from shiftbook.model.kube import CronJob, Pod, PodDisruptionBudget, Ref, Workload
from shiftbook.model.snapshot import Snapshot, pods_by_workload
from shiftbook.plans.plan import Plan, Step, active_shifts
from shiftbook.rules.descheduler import unsafe_settings_in
from shiftbook.settings import Settings
from shiftbook.text import listing

Method = Literal["evict", "restart", "descheduler"]

_SYSTEM_CRITICAL = 2_000_000_000
_CAPPED = "the caps in [rebalance] are used up"


class Skewed(Struct):
    workload: Ref
    counts: dict[str, int]  # Ready pods in each zone that it may use
    step: Step


class Rebalance(Plan, kw_only=True):
    method: Method
    skewed: list[Skewed]


def unevenness(counts: Mapping[str, int]) -> int:
    """Falls with every useful move. The skew does not: 0/0/6/6 and 0/1/5/6 both have a skew of 6."""
    return sum(count * count for count in counts.values())


def skew(counts: Mapping[str, int]) -> int:
    return max(counts.values(), default=0) - min(counts.values(), default=0)


def format_change(before: Mapping[str, int], after: Mapping[str, int]) -> str:
    return f"{_spread(before)} → {_spread(after)}, skew {skew(before)} → {skew(after)}"


def _spread(counts: Mapping[str, int]) -> str:
    return "/".join(str(count) for _, count in sorted(counts.items()))


def plan_rebalance(snapshot: Snapshot, settings: Settings, method: Method = "evict", run: str = "") -> Rebalance:
    cluster, owned, wanted = Cluster(snapshot), pods_by_workload(snapshot.pods), settings.rebalance
    mover, budget, skewed, singletons = Mover(cluster), wanted.max_evictions, [], []
    for workload in snapshot.workloads:
        ref, max_skew = workload.ref, workload.spec.template.spec.zone_max_skew
        singletons += [str(ref)] if workload.spec.replicas == 1 else []
        ready = [member for member in cluster.groups[ref].members if member.ready]
        if max_skew is None or not ready:
            continue
        counts = {zone: sum(pod.zone == zone for pod in ready) for zone in _zones_for(cluster, cluster.groups[ref])}
        if skew(counts) <= max_skew:
            continue
        name, stays = f"Rebalance {ref}", f"It stays at {_spread(counts)}"
        cap = budget if wanted.max_per_workload is None else min(budget, wanted.max_per_workload)
        most = cap if method == "evict" else len(ready)
        if why := _why_not(snapshot, workload, owned[ref], settings, method) or ("" if most else _CAPPED):
            skewed.append(Skewed(ref, counts, Step(name=name, skipped=f"{stays}: {why}.")))
            continue
        moves, after, stopped = _moves(cluster, mover, ready, counts, max_skew, most)
        budget -= len(moves)
        if not moves:
            step = Step(name=name, skipped=f"{stays}: {stopped}.")
        elif method == "descheduler":
            step = Step(name=name, skipped=f"It is at {_spread(counts)}, and left to the descheduler.")
        elif method == "restart":
            note = f"It is at {_spread(counts)}. Old pods count for spread during a rollout, so it may not end even."
            step = Step(name=name, changes=[RestartWorkload(ref, run)], notes=[note])
        else:
            uids = {pod.name: pod.metadata.uid for pod in owned[ref]}
            evictions = [EvictPod(Ref("Pod", ref.namespace, pod.name), uids[pod.name], pod.zone) for pod in moves]
            notes = [f"Expected: {format_change(counts, after)}."]
            notes += [f"Karpenter would launch a node in {zone}." for zone in mover.launched_for(ref)]
            notes += [f"Then no more: {stopped}."] if stopped else []
            step = Step(name=name, changes=list(evictions), notes=notes)
        skewed.append(Skewed(ref, counts, step))

    nothing = Step(name="Rebalance", skipped="Every workload with a zone spread is within its maxSkew.")
    steps = [one.step for one in skewed] or [nothing]
    return Rebalance(
        key="rebalance",
        title=f"Rebalance {snapshot.cluster.name} over its zones",
        steps=[_one_pass(snapshot, run), *steps] if method == "descheduler" and skewed else steps,
        notes=[f"Singletons are never moved: {listing(singletons)}."] if singletons and skewed else [],
        no_go=list(_not_yet(snapshot)),
        method=method,
        skewed=skewed,
    )


def _not_yet(snapshot: Snapshot) -> Iterator[str]:
    yield from (shifts := active_shifts(snapshot))
    yield from (f"AWS has an autoshift away from {zone_id} in this Region." for zone_id in snapshot.region_autoshifts)
    for zone in snapshot.zones if not shifts else ():
        nodes = [node for node in snapshot.nodes if node.zone == zone.name and not node.fargate]
        if nodes and all(node.cordoned or not node.ready for node in nodes):
            yield f"{zone.name} is not schedulable yet: all its nodes are cordoned or not Ready."


def _zones_for(cluster: Cluster, group: Group) -> list[str]:
    """Those with a node that it may use, or in which a NodePool could give it one."""
    spec, nodes = group.members[0].cohort.spec, cluster.nodes
    allowed = nodes.selected_by(spec) & nodes.tolerated_by(spec)
    usable = {nodes.zone_of[number] for number in bits(allowed) if nodes.nodes[number].ready}
    return sorted(usable.union(zone for pool in cluster.pools for zone in pool.zones if pool.takes(spec, zone)) - {""})


def _moves(
    cluster: Cluster, mover: Mover, ready: list[Member], before: dict[str, int], max_skew: int, most: int
) -> tuple[list[Member], dict[str, int], str]:
    """The pods to evict, the spread that is then expected, and why that is not even, if it is not."""
    counts, moves = dict(before), list[Member]()
    while skew(counts) > max_skew:
        if len(moves) == most:
            return moves, counts, _CAPPED
        unmoved = (pod for pod in ready if pod not in moves)
        candidates = sorted(unmoved, key=lambda pod: (-counts.get(pod.zone, 0), pod.name))
        for pod in {pod.node: pod for pod in candidates if counts.get(pod.zone, 0) > min(counts.values()) + 1}.values():
            if counts.get((to := mover.landing(pod, counts)).zone, counts[pod.zone]) < counts[pod.zone] - 1:
                break
        else:
            return moves, counts, _why_no_better(cluster, ready[0], counts)
        mover.move(pod, to)
        moves.append(pod)
        counts[pod.zone] -= 1
        counts[to.zone] += 1
    return moves, counts, ""


def _why_no_better(cluster: Cluster, pod: Member, counts: dict[str, int]) -> str:
    emptiest, nodes, spec = min(sorted(counts), key=counts.__getitem__), cluster.nodes, pod.cohort.spec
    if nodes.in_zone[emptiest] & nodes.selected_by(spec) & nodes.tolerated_by(spec):
        why = f"no node in {emptiest} has room, or its other constraints forbid it"
    else:
        why = f"{emptiest} has no node for it"
    if any(emptiest in pool.zones and pool.takes(spec, emptiest) for pool in cluster.pools):
        return f"{why}. Karpenter would not launch one there, since a replacement would not be left Pending for it"
    return f"{why}, and no NodePool could launch one"


def _why_not(snapshot: Snapshot, workload: Workload, pods: list[Pod], settings: Settings, method: Method) -> str:
    if workload.unsettled:
        return f"only {workload.unsettled}"
    if method == "restart" and (why := does_not_roll(workload)):
        return f"{why[0].lower()}{why[1:-1]}"
    for pod in pods:
        annotations, priority = pod.metadata.annotations, pod.spec.priority or 0
        budgets = [budget for budget in snapshot.all(PodDisruptionBudget) if budget.covers(pod.namespace, pod.labels)]
        reasons = {
            "its pods are bound to volumes": pod.spec.claims,
            "its pods have local storage": any(v.empty_dir or v.host_path or v.ephemeral for v in pod.spec.volumes),
            "its pods are system-critical": priority >= _SYSTEM_CRITICAL,
            f"its pods' priority, {priority}, reaches rebalance.priority_threshold": priority
            >= settings.rebalance.priority_threshold,
            "its pods are marked do-not-disrupt": annotations.get("karpenter.sh/do-not-disrupt", "false") != "false",
            "its pods are marked prefer-no-eviction": "descheduler.alpha.kubernetes.io/prefer-no-eviction"
            in annotations,
            "more than one PDB covers it, so Kubernetes refuses evictions": len(budgets) > 1,
            "its PDB allows no eviction": any(not budget.status.disruptions_allowed for budget in budgets),
        }
        if found := next((reason for reason, holds in reasons.items() if holds), None):
            return found
    return ""


def _one_pass(snapshot: Snapshot, run: str) -> Step:
    name = "Run the descheduler"
    if not (cron_job := next((found for found in snapshot.deschedulers if isinstance(found, CronJob)), None)):
        return Step(name=name, blocked="The cluster has no descheduler CronJob. `--method evict` needs none.")
    policies = snapshot.descheduler_policies
    traps = dict.fromkeys(trap for policy in policies for trap in unsafe_settings_in(policy, snapshot))
    notes = ["It follows its own policy, and not Shiftbook's caps and exceptions.", *(text for _, text in traps)]
    return Step(name=name, changes=[RunDescheduler(cron_job.ref, run)], notes=notes)
