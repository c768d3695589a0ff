"""The reads that a drill or a hold needs beyond a snapshot."""

from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Literal

from shiftbook import clock
from shiftbook.clients.connection import Clients
from shiftbook.clients.managers import Managers
from shiftbook.clients.probes import fetch
from shiftbook.errors import Denied, LoggedOut, NotFound
from shiftbook.model.aws import ManagedResource, Proof, alarm_name, resource_name
from shiftbook.model.conditions import AlarmState, Conditions, Descheduler, HoldTargets
from shiftbook.model.kube import CronJob, Deployment, HorizontalPodAutoscaler, Resource, ScaledObject
from shiftbook.model.objects import Objects
from shiftbook.model.signals import GuardState
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings
from shiftbook.settings.schema import Probe
from shiftbook.waiting import read_side_by_side, retrying

_TRIES = 3
_TARGET_HEALTH_TIMEOUT = 10  # seconds


def read_conditions(clients: Clients, settings: Settings, snapshot: Snapshot, for_a_hold: bool = False) -> Conditions:
    cluster = snapshot.cluster
    changing = {f"Cluster {cluster.name}": cluster.status} if cluster.status != "ACTIVE" else {}
    changing |= {f"Node group {name}": status for name, status in clients.eks.node_groups_changing().items()}
    alarms, named = read_alarms(clients, settings, snapshot.arc), {alarm.name: alarm for alarm in snapshot.alarms}
    outcomes = [named.get(a.name) or clients.alarms.by_arn(a.arn) for a in alarms if a.role == "outcome" and a.arn]
    return Conditions(
        now=clock.now(),
        alarms=alarms,
        dead_alarms=[alarm.name for alarm in outcomes if not alarm.has_data],
        sparse_alarms=[alarm.name for alarm in outcomes if alarm.sparse],
        updates=[f"{what} is {status}" for what, status in changing.items()],
        deschedulers=list(map(_described, _deschedulers(snapshot))),
        guards=read_guards(clients, settings),
        failing_probes=[why for probe in settings.probes if (why := _why_failing(probe))],
        hold_targets=read_hold_targets(clients, settings, snapshot) if for_a_hold else None,
    )


def credentials_end(clients: Clients, seconds: float) -> datetime | None:
    """Returns when the credentials end, or None if they renew or that is unknown.

    If they would not last for `seconds`, it first tries to get new ones.
    """
    if (ends := clients.aws.lifetime().ends) and (ends - clock.now()).total_seconds() < seconds:
        with suppress(LoggedOut):
            clients.aws.renew_login()
    lifetime = clients.aws.lifetime()
    return None if lifetime.renews else lifetime.ends


def read_hold_targets(clients: Clients, settings: Settings, objects: Objects) -> HoldTargets:
    hold, deschedulers = settings.hold, _deschedulers(objects)
    autoscalers, scaled = objects.all(HorizontalPodAutoscaler) if hold.adds_pods else [], list[ScaledObject]()
    if hold.adds_pods:  # one that is paused has no HPA
        with suppress(NotFound, Denied):  # the plan then says that it cannot raise these
            scaled = clients.kube.all(ScaledObject)
    chosen = [workload for workload in objects.pod_makers if hold.adds_pods or hold.moves(workload.ref)]
    managers = Managers(clients.kube)
    targets: list[Resource] = [*deschedulers, *autoscalers, *scaled, *chosen]
    return HoldTargets(
        deschedulers=list(map(_described, deschedulers)),
        scaled_objects=scaled,
        managers={target.ref: manager for target in targets if (manager := managers.of(target))},
    )


def proofs_of_shift(clients: Clients, balancers: list[str], zone: str) -> list[Proof]:
    def read(arn: str) -> Proof:
        return retrying(partial(clients.balancers.proof_of_shift, arn, zone), clients.timing.retry, retries=1)

    patience = min(clients.timing.request_timeout, _TARGET_HEALTH_TIMEOUT)
    answers = read_side_by_side(patience, "ELB", [partial(read, arn) for arn in balancers])
    return [
        answer if isinstance(answer, Proof) else Proof("unknown", f"The target health of {name} was not read. {answer}")
        for name, answer in zip(map(resource_name, balancers), answers, strict=True)
    ]


def read_guards(clients: Clients, settings: Settings) -> list[GuardState]:
    reads = [partial(clients.prometheus.read_guard, guard) for guard in settings.guards]
    answers = read_side_by_side(2 * settings.prometheus.timeout, "Prometheus", reads)
    return [
        answer
        if isinstance(answer, GuardState)
        else GuardState(guard.name, "unknown", f"Guard {guard.name} cannot be read. {answer}")
        for guard, answer in zip(settings.guards, answers, strict=True)
    ]


def read_alarms(clients: Clients, settings: Settings, arc: ManagedResource | None) -> list[AlarmState]:
    """Returns the states of the alarms in the settings, and of those in the practice configuration."""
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
    if isinstance(found, Deployment):
        return Descheduler(found.ref, found.spec.replicas)
    return Descheduler(found.ref, int(not found.spec.suspend), found.spec.schedule, found.spec.time_zone)


def _why_failing(probe: Probe) -> str:
    for _ in range(_TRIES):
        seconds, problem = fetch(probe)
        if not problem and seconds <= probe.latency_budget:
            return ""
    return f"Probe {probe.name} is failing: {problem or f'it took {seconds:.1f}s'}."
