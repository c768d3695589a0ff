"""A drill: which zone, whether it is safe to start, and what each workload should manage."""

from datetime import UTC, datetime

from msgspec import Struct

from shiftbook.changes.journal import AnyChange
from shiftbook.changes.shift import ShiftCluster, ShiftLoadBalancer
from shiftbook.changes.workloads import DeletePod, RaiseAutoscalerFloor, Scale
from shiftbook.durations import format_duration, parse_duration
from shiftbook.errors import BadInput
from shiftbook.model.aws import Shift, Zone, find_zone
from shiftbook.model.kube import HorizontalPodAutoscaler, Ref, Workload
from shiftbook.model.snapshot import Snapshot, placements, pods_by_workload
from shiftbook.plans.plan import Plan, Step, active_shifts
from shiftbook.settings import Settings, WorkloadSettings
from shiftbook.text import listing, plural


class Goal(Struct):
    """What a workload needs, in Ready pods outside the zone. Only protected ones decide anything."""

    protected: bool
    minimum: int
    floor: int | None  # None: the other zones' share
    zones: int
    expected: bool

    def floor_for(self, replicas: int) -> int:
        return replicas * (self.zones - 1) // self.zones if self.floor is None else self.floor

    @property
    def binding(self) -> bool:
        return self.protected and not self.expected


class Drill(Plan, kw_only=True):
    zone: Zone
    duration: float
    goals: dict[Ref, Goal]
    shift_balancers: Step
    shift_cluster: Step
    exercises: Step


def drill_duration(text: str | None, settings: Settings) -> float:
    try:
        duration = settings.drill.duration if text is None else parse_duration(text)
    except ValueError as error:
        raise BadInput(f"Bad duration: {error}.") from None
    if duration < (spacing := settings.timing.shift_spacing):
        raise BadInput(f"A drill lasts at least {format_duration(spacing)}: EKS can mishandle a quicker cancel.")
    return duration


def plan_drill(
    snapshot: Snapshot,
    settings: Settings,
    run: str,
    zone_wanted: str | None,
    duration: float,
    once_onboarded: bool = False,
) -> Drill:
    """With `once_onboarded`, a preview of the drill that will follow an onboarding."""
    zone_wanted = zone_wanted or settings.drill.zone
    zone = find_zone(snapshot.zones, zone_wanted) if zone_wanted else _least_recently_shifted(snapshot)
    minutes = int(settings.timing.shift_expiry // 60)
    cluster = snapshot.cluster
    cordoned = sorted(node.name for node in snapshot.nodes if node.zone == zone.name and node.cordoned)

    shift_balancers = _shift_balancers(snapshot, zone, run, minutes, once_onboarded)
    shift_cluster = Step(
        name="Shift the cluster",
        changes=[ShiftCluster(cluster.name, cluster.arn, zone, run, minutes, cordoned)],
        notes=[f"If this run dies, the shift lapses within {plural(minutes, 'minute')}."],
    )
    exercises = _exercises(snapshot, settings, zone)
    goals = {w.ref: _goal(w, settings, len(snapshot.zones)) for w in snapshot.workloads if w.spec.replicas}

    outside = {
        ref: placement.outside(zone.name)
        for ref, placement in placements(snapshot.workloads, snapshot.pods, snapshot.zone_of_node).items()
    }
    no_go = _no_go(snapshot, settings, once_onboarded) + [
        f"{ref} has {plural(outside[ref], 'Ready pod')} outside {zone.name}, and its minimum is {goal.minimum}. "
        f'Spread it, or set expected = true under [workloads."{ref}"].'
        for ref, goal in goals.items()
        if goal.binding and outside[ref] < goal.minimum
    ]
    notes = []
    if stranded := sorted(str(ref) for ref in goals if not outside[ref]):
        notes.append(f"No Ready pod outside {zone.name}: {listing(stranded, most=30)}.")
    if snapshot.karpenter and snapshot.karpenter.setting == "off" and not once_onboarded:
        notes.append("Karpenter's zonal shift setting is off, so it may launch nodes in the shifted zone.")
    return Drill(
        key="shift",
        title=f"Shift {cluster.name} away from {zone} for {format_duration(duration)}",
        steps=[shift_balancers, shift_cluster, exercises],
        notes=notes,
        no_go=no_go,
        zone=zone,
        duration=duration,
        goals=goals,
        shift_balancers=shift_balancers,
        shift_cluster=shift_cluster,
        exercises=exercises,
    )


def spacing_left(past: list[Shift], last_cancel: datetime | None, spacing: float, now: datetime) -> float:
    """How long until EKS can be trusted with another shift operation."""
    operations = [shift.started for shift in past]
    operations += [shift.expires for shift in past if shift.status == "EXPIRED" and shift.expires]
    operations += [last_cancel] if last_cancel else []
    if not operations:
        return 0
    return min(spacing, max(0, spacing - (now - max(operations)).total_seconds()))


def _least_recently_shifted(snapshot: Snapshot) -> Zone:
    never = datetime.min.replace(tzinfo=UTC)

    def last_shifted(zone: Zone) -> datetime:
        return max((s.started for s in snapshot.past_shifts if s.zone_id == zone.id), default=never)

    return min(snapshot.zones, key=last_shifted)


def _no_go(snapshot: Snapshot, settings: Settings, once_onboarded: bool) -> list[str]:
    reasons = active_shifts(snapshot)
    reasons += [f"AWS is running an autoshift away from {zone_id}." for zone_id in snapshot.region_autoshifts]
    if snapshot.arc is None and not once_onboarded:
        reasons.append(f"ARC does not know cluster {snapshot.cluster.name}. Run `shiftbook onboard`.")
    if unknown := sorted(settings.workloads.keys() - {str(w.ref) for w in snapshot.workloads}):
        reasons.append(f"The settings name workloads that the cluster does not have: {listing(unknown)}.")
    return reasons


def _goal(workload: Workload, settings: Settings, zones: int) -> Goal:
    listed = settings.workloads.get(str(workload.ref))
    own = listed or WorkloadSettings()
    return Goal(listed is not None or workload.spec.replicas >= 2, own.minimum, own.floor, zones, own.expected)


def _shift_balancers(snapshot: Snapshot, zone: Zone, run: str, minutes: int, once_onboarded: bool) -> Step:
    name = "Shift load balancers"
    there = [balancer for balancer in snapshot.load_balancers if zone.name in balancer.zones]
    if not there:
        return Step(name=name, skipped=f"The settings opt in none that is in {zone.name}.")
    if (unregistered := [b.name for b in there if not b.registered]) and not once_onboarded:
        return Step(name=name, blocked=f"ARC does not know {listing(unregistered)}. Run `shiftbook onboard`.")
    return Step(name=name, changes=[ShiftLoadBalancer(b.name, b.arn, zone, run, minutes) for b in there])


def _exercises(snapshot: Snapshot, settings: Settings, zone: Zone) -> Step:
    name = "Run the exercises"
    planned: list[AnyChange | str] = []  # a change, or why there is none
    for workload in snapshot.workloads:
        own = settings.workloads.get(str(workload.ref), WorkloadSettings())
        if own.scale_to:
            planned.append(_scale_up(snapshot, workload, own.scale_to))
        if own.delete_pod:
            planned.append(_delete_volume_bound_pod(snapshot, workload.ref, zone))
    changes = [item for item in planned if not isinstance(item, str)]
    notes = [item for item in planned if isinstance(item, str)]
    if not changes:
        return Step(name=name, skipped=" ".join(notes) or "The settings name none.")
    return Step(name=name, changes=changes, notes=notes)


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
    return RaiseAutoscalerFloor(autoscaler=autoscaler.ref, before=autoscaler.spec.min_replicas, after=replicas)


def _delete_volume_bound_pod(snapshot: Snapshot, ref: Ref, zone: Zone) -> AnyChange | str:
    zones = snapshot.zone_of_node
    for pod in sorted(pods_by_workload(snapshot.pods)[ref], key=lambda pod: pod.name):
        if pod.spec.claims and zones.get(pod.spec.node_name) == zone.name:
            return DeletePod(pod.ref, pod.metadata.uid)
    return f"No pod of {ref} is deleted: none in {zone.name} has a volume."
