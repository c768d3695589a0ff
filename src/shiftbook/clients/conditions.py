"""Reads what a drill or a hold needs beyond a snapshot."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from shiftbook.clients.connection import Clients
from shiftbook.clients.managers import Managers
from shiftbook.clients.probes import fetch
from shiftbook.errors import Denied, NotFound
from shiftbook.model.aws import ManagedResource, alarm_name
from shiftbook.model.conditions import AlarmState, Conditions, Descheduler, HoldTargets
from shiftbook.model.kube import CronJob, Deployment, HorizontalPodAutoscaler, Resource, ScaledObject
from shiftbook.model.objects import Objects
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings
from shiftbook.settings.schema import Probe

_TRIES = 3


def read_conditions(clients: Clients, settings: Settings, snapshot: Snapshot, for_a_hold: bool = False) -> Conditions:
    cluster = snapshot.cluster
    changing = {f"Cluster {cluster.name}": cluster.status} if cluster.status != "ACTIVE" else {}
    changing |= {f"Node group {name}": status for name, status in clients.eks.node_groups_changing().items()}
    return Conditions(
        now=datetime.now(UTC),
        alarms=(alarms := read_alarms(clients, settings, snapshot.arc)),
        dead_alarms=[
            a.name for a in alarms if a.role == "outcome" and a.arn and not clients.alarms.by_arn(a.arn).has_data
        ],
        updates=[f"{what} is {status}" for what, status in changing.items()],
        deschedulers=list(map(_described, _deschedulers(snapshot))),
        failing_probes=[why for probe in settings.probes if (why := _why_failing(probe))],
        hold_targets=read_hold_targets(clients, settings, snapshot) if for_a_hold else None,
    )


def read_hold_targets(clients: Clients, settings: Settings, objects: Objects) -> HoldTargets:
    hold, deschedulers = settings.hold, _deschedulers(objects)
    autoscalers = [hpa for hpa in objects.all(HorizontalPodAutoscaler) if hold.raises(hpa.target)]
    scaled: list[ScaledObject] = []
    if any(hpa.metadata.controller for hpa in autoscalers):
        with suppress(NotFound, Denied):  # the plan then says that it cannot raise these
            scaled = clients.kube.all(ScaledObject)
    chosen = [workload for workload in objects.workloads if hold.raises(workload.ref) or hold.moves(workload.ref)]
    managers = Managers(clients.kube)
    targets: list[Resource] = [*deschedulers, *autoscalers, *scaled, *chosen]
    return HoldTargets(
        deschedulers=list(map(_described, deschedulers)),
        keda_floors={found.ref: found.spec.min_replica_count for found in scaled},
        managers={target.ref: manager for target in targets if (manager := managers.of(target))},
    )


def read_alarms(clients: Clients, settings: Settings, arc: ManagedResource | None) -> list[AlarmState]:
    """Those of the practice configuration count too, whoever made it."""
    roles: dict[str, Literal["outcome", "blocking"]] = {}
    if practice := arc and arc.practice:
        roles |= {alarm_name(arn): "blocking" for arn in practice.blocking_alarms}
        roles |= {alarm_name(arn): "outcome" for arn in practice.outcome_alarms}
    return clients.alarms.states(roles | {alarm.name: alarm.role for alarm in settings.alarms})


def _deschedulers(objects: Objects) -> list[Deployment | CronJob]:
    if denied := objects.unread.get("CronJob"):
        raise Denied(denied)
    return objects.deschedulers


def _described(found: Deployment | CronJob) -> Descheduler:
    return Descheduler(found.ref, found.spec.replicas if isinstance(found, Deployment) else int(not found.spec.suspend))


def _why_failing(probe: Probe) -> str:
    for _ in range(_TRIES):
        seconds, problem = fetch(probe)
        if not problem and seconds <= probe.latency_budget:
            return ""
    return f"Probe {probe.name} is failing: {problem or f'it took {seconds:.1f}s'}."
