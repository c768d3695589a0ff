"""Reads what a drill's go/no-go needs beyond a snapshot."""

from datetime import UTC, datetime
from typing import Literal

from shiftbook.clients.connection import Clients
from shiftbook.clients.probes import fetch
from shiftbook.model.aws import alarm_name
from shiftbook.model.conditions import Conditions, Descheduler
from shiftbook.model.kube import CronJob, Deployment, Resource
from shiftbook.model.labels import APP_NAME
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings
from shiftbook.settings.schema import Probe

_TRIES = 3


def read_conditions(clients: Clients, settings: Settings, snapshot: Snapshot) -> Conditions:
    cluster = snapshot.cluster
    changing = {f"Cluster {cluster.name}": cluster.status} if cluster.status != "ACTIVE" else {}
    changing |= {f"Node group {name}": status for name, status in clients.eks.node_groups_changing().items()}
    deschedulers = [Descheduler(d.ref, d.spec.replicas) for d in snapshot.all(Deployment) if _is_descheduler(d)]
    deschedulers += [
        Descheduler(c.ref, int(not c.spec.suspend)) for c in clients.kube.all(CronJob) if _is_descheduler(c)
    ]
    return Conditions(
        now=datetime.now(UTC),
        alarms=(alarms := clients.alarms.states(_alarm_roles(snapshot, settings))),
        dead_alarms=[
            a.name for a in alarms if a.role == "outcome" and a.arn and not clients.alarms.by_arn(a.arn).has_data
        ],
        updates=[f"{what} is {status}" for what, status in changing.items()],
        deschedulers=deschedulers,
        failing_probes=[why for probe in settings.probes if (why := _why_failing(probe))],
    )


def _alarm_roles(snapshot: Snapshot, settings: Settings) -> dict[str, Literal["outcome", "blocking"]]:
    """Those of the practice configuration count too, whoever made it."""
    roles: dict[str, Literal["outcome", "blocking"]] = {}
    if practice := snapshot.arc and snapshot.arc.practice:
        roles |= {alarm_name(arn): "blocking" for arn in practice.blocking_alarms}
        roles |= {alarm_name(arn): "outcome" for arn in practice.outcome_alarms}
    return roles | {alarm.name: alarm.role for alarm in settings.alarms}


def _is_descheduler(found: Resource) -> bool:
    return "descheduler" in (found.labels.get(APP_NAME), found.name.removesuffix("-cronjob"))


def _why_failing(probe: Probe) -> str:
    for _ in range(_TRIES):
        seconds, problem = fetch(probe)
        if not problem and seconds <= probe.latency_budget:
            return ""
    return f"Probe {probe.name} is failing: {problem or f'it took {seconds:.1f}s'}."
