"""What a shift is measured against, whoever started it."""

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.changes.journal import AnyChange
from shiftbook.changes.workloads import DeletePod, EvictPod
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.load import Load
from shiftbook.forecast.outlook import Forecast, forecast
from shiftbook.hold.plan import replicas_after
from shiftbook.measure.day_size import day_size
from shiftbook.measure.goals import Goal, goals_for
from shiftbook.model.aws import Zone
from shiftbook.model.conditions import Conditions
from shiftbook.model.drill_report import DaySize, Depth
from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings
from shiftbook.settings.schema import Via as Via


class Expectations(Struct):
    """What a shift is measured against, whoever started it."""

    zone: Zone
    goals: dict[Ref, Goal]
    forecast: Forecast  # of the drill itself, at its depth and with its exercises
    outage: Forecast
    conditions: Conditions
    has_pods: bool  # whether the zone has any that a shift would take traffic from
    unmeasured: list[Ref]  # with pods in the zone, and of a kind whose events a drill does not follow
    loads: dict[Ref, Load]  # of the workloads whose other pods get more traffic
    unknown_loads: list[Ref]  # the workloads of that kind whose load is not known
    size: DaySize
    not_shifted: dict[str, str] = {}  # the load balancers and groups that stay in the zone, and why
    depth: Depth = "shift"
    stop_alarms: list[str] = []  # of a power interruption
    kept_power: list[str] = []  # as in the report
    has_karpenter: bool = False


def expect(
    snapshot: Snapshot,
    conditions: Conditions,
    settings: Settings,
    zone: Zone,
    exercises: list[AnyChange],
    depth: Depth = "shift",
    today: ClusterForecasts | None = None,
) -> Expectations:
    today = today or ClusterForecasts(Cluster(snapshot), settings)
    goals = goals_for(today, zone.name, len(snapshot.zones))
    for descheduler in conditions.deschedulers:
        goals.pop(descheduler.ref, None)
    drilled, outage = (
        _forecast_drill(today, snapshot, zone, exercises, depth),
        forecast(today.cluster, zone.name, "outage"),
    )
    there = _with_pods_in(snapshot, zone, goals)
    unmeasured = sorted(ref for ref in there if ref.kind not in ("Deployment", "StatefulSet", "Job", "Pod"))
    known = ((ref, load) for ref in sorted(goals) if (load := drilled.workloads[ref].load))
    loads = {ref: load for ref, load in known if load.after and load.shared.surviving < load.shared.ready}
    unknown = [ref for ref in today.load.unknown if ref in there and ref in goals and drilled.workloads[ref].surviving]
    size = day_size(snapshot, today.load.demands.services, bool(settings.prometheus.url))
    expected = Expectations(zone, goals, drilled, outage, conditions, bool(there), unmeasured, loads, unknown, size)
    return replace(expected, depth=depth, has_karpenter=bool(snapshot.karpenter or today.cluster.pools))


def _forecast_drill(
    today: ClusterForecasts, snapshot: Snapshot, zone: Zone, changes: list[AnyChange], depth: Depth
) -> Forecast:
    exercises: list[AnyChange] = [change for change in changes if not isinstance(change, EvictPod)]
    exercised = ClusterForecasts(_exercised(snapshot, exercises), today.settings) if exercises else today
    if len(exercises) == len(changes):
        return exercised.forecast(zone.name, "outage" if depth == "power" else "shift")
    evacuated = forecast(_exercised(snapshot, changes), zone.name, "shift")
    for ref, outlook in evacuated.workloads.items():  # the evicted pods carry their share of today's load
        outlook.ready = exercised.cluster.ready_by_zone[exercised.cluster.groups[ref]].total()
    exercised.load.add_to(evacuated)
    return evacuated


def _with_pods_in(snapshot: Snapshot, zone: Zone, goals: dict[Ref, Goal]) -> set[Ref]:
    """Leaves out placeholders, and the pods that every node has. Terminating pods count: an outage leaves those."""
    nodes = {node.name for node in snapshot.nodes if node.zone == zone.name and not node.fargate}
    there = (pod for pod in snapshot.pods if pod.spec.node_name in nodes)
    owners = {pod.workload or pod.ref for pod in there if pod.status.phase not in ("Succeeded", "Failed")}
    placeholders = {ref for ref, goal in goals.items() if goal.placeholder}
    return {ref for ref in owners - placeholders if ref.kind not in ("DaemonSet", "Node")}


def _exercised(snapshot: Snapshot, exercises: list[AnyChange]) -> Cluster:
    deleted = {change.pod for change in exercises if isinstance(change, DeletePod | EvictPod)}
    pods = [pod for pod in snapshot.pods if not deleted or pod.ref not in deleted]
    return Cluster(replace(snapshot, by_kind=snapshot.by_kind | {"Pod": [*pods]}), replicas_after(snapshot, exercises))
