"""Reads what `status` shows. Each source may fail without hiding the others."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from copy import deepcopy
from functools import cache, partial
from typing import TypeVar

import boto3

from shiftbook import clock
from shiftbook.changes.incident import incident_shifts
from shiftbook.changes.lock import lock_holder
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.clients.collect import balancer_hostnames, read_cluster
from shiftbook.clients.conditions import read_alarms, read_hold_targets
from shiftbook.clients.connection import Clients
from shiftbook.clients.shiftables import find_shiftables, listed_but_missing
from shiftbook.errors import ApiError, ShiftbookError, TimedOut, Transient
from shiftbook.hold.checks import reverted
from shiftbook.hold.expiry import is_watched, shift_has_ended
from shiftbook.hold.plan import Earlier, plan_hold
from shiftbook.incident.shift_decision import how_to_leave
from shiftbook.model.aws import ManagedResource, Zone, applied
from shiftbook.model.conditions import HoldTargets
from shiftbook.model.health import Health, health_by_zone
from shiftbook.model.kube import Node, Pod, Ref
from shiftbook.model.labels import ZONE_ID
from shiftbook.model.objects import Objects
from shiftbook.model.shiftables import LOAD_BALANCER, SCALING_GROUP
from shiftbook.settings import Settings
from shiftbook.status.mismatches import mismatches
from shiftbook.status.report import OpenJournal, Status, ZoneStatus
from shiftbook.status.zones import add_forecasts, zone_statuses
from shiftbook.suggested_command import suggest
from shiftbook.waiting import outcomes, read_with_timeout, retrying, start_reading
from shiftbook.zone_health.reading import HealthReading
from shiftbook.zone_health.suspect import reason_from
from shiftbook.zone_health.usage_reading import UsageReading

T = TypeVar("T")

_CLUSTER_READ_TIMEOUT = 120  # seconds. A large cluster takes a while to list


def status_of(settings: Settings, wrong_settings: list[str], session: boto3.Session | None = None) -> Status:
    clients = Clients(settings, session)
    status, health_reading = Status(cluster=clients.name, arn=""), HealthReading(clients)

    def start(read: Callable[[], T]) -> Future[T]:
        return start_reading(partial(retrying, read, settings.timing.retry, retries=1))

    def got(future: Future[T], what: str, seconds: float | None = None) -> bool:
        (answer,) = outcomes(health_reading.signals.seconds_left if seconds is None else seconds, what, [future])
        if isinstance(answer, ShiftbookError):
            if str(answer) not in status.unknown:
                status.unknown.append(str(answer))
        elif isinstance(answer, BaseException):
            raise answer
        return not isinstance(answer, ShiftbookError)

    identity, reached = start(clients.check_identity), start(clients.reach_kubernetes)
    arc = start(partial(_from_arc, clients, settings, status))
    others = start(partial(_others, clients, settings, status, reached))
    _refuse_the_wrong_cluster(clients, identity, health_reading.signals.seconds_left)
    if reachable := got(reached, "Kubernetes"):
        objects = start(partial(read_cluster, clients.kube, settings.timing.retry))
    has_arc = got(arc, "ARC")
    if got(others, "ELB or Auto Scaling") and has_arc:
        _compare_others(status, arc.result())
    found, health = None, None
    if reachable:
        journals = start(partial(_journals, clients, settings, status))
        if got(zones := start(partial(_zones, clients, settings, status)), "Kubernetes", _CLUSTER_READ_TIMEOUT):
            found, health = _in_time(status, settings, objects.result), zones.result()
        got(journals, "Kubernetes", _CLUSTER_READ_TIMEOUT)
    usage = _start_reading_usage(clients, status, found) if found else None
    _add_evidence(clients, status, health_reading.finish(found, health=health))
    health_reading.add_usage(usage.usage(health_reading.forecasts) if usage else [])
    status.load_notes = usage.notes if usage else []
    if forecasts := health_reading.forecasts:
        held_replicas = _hold_planner(clients, status, forecasts.objects)
        _in_time(status, settings, partial(add_forecasts, status, forecasts, held_replicas, clock.now()))
    status.arn = vars(clients).get("arn", "")
    has_evidence = any(one.state != "unknown" for found in status.evidence.values() for one in found)
    if not (status.arn or reachable or has_evidence) and identity.done() and (error := identity.exception()):
        raise error  # nothing at all was read, and one cause is clearer than a page of unknowns
    status.registered = status.registered or getattr(vars(clients).get("cluster"), "registered", status.registered)
    status.unknown += wrong_settings
    return deepcopy(status)  # since a read that was abandoned may still end


def _start_reading_usage(clients: Clients, status: Status, objects: Objects) -> UsageReading:
    if not (shift := applied(one for one in status.shifts or () if one.resource == status.arn)):
        return UsageReading(clients, objects)
    zone = next((row.name for row in status.zones or () if row.id == shift.zone_id), "")
    return UsageReading(clients, objects, zone, shift.started)


def _hold_planner(clients: Clients, status: Status, objects: Objects) -> Callable[[str], Mapping[Ref, int] | None]:
    """Returns a function that gives the replicas that a hold would set for a zone. It reads only when it is called."""
    settings = clients.settings

    @cache
    def targets() -> HoldTargets | None:
        with suppress(ShiftbookError):
            read = partial(read_hold_targets, clients, settings, objects)
            return read_with_timeout(settings.incident.forecast_budget, "Kubernetes", read)
        return None

    def replicas(zone: str) -> Mapping[Ref, int] | None:
        if status.replicas_before:  # a hold is in place, and today's replicas include its pods
            return {} if any(row.name == zone and row.state == "shifted away" for row in status.zones or ()) else None
        found = targets()
        return plan_hold(objects, found, settings, zone, "", Earlier(), []).replicas_after if found else None

    return replicas


def _refuse_the_wrong_cluster(clients: Clients, identity: Future[Clients], seconds: float) -> None:
    """Raises if this is the wrong cluster, or if the login lets nothing be read. An outage raises nothing."""
    deadline = clock.monotonic() + seconds
    (answer,) = outcomes(seconds, "AWS", [identity])
    if isinstance(answer, BaseException) and not isinstance(answer, ApiError | TimedOut):
        raise answer
    if isinstance(answer, ApiError):
        with suppress(Transient, TimedOut):
            read_with_timeout(deadline - clock.monotonic(), "ARC", lambda: clients.arn)


def _in_time(status: Status, settings: Settings, work: Callable[[], T]) -> T | None:
    try:
        return read_with_timeout(settings.incident.forecast_budget * 3, "the forecast", work)
    except ShiftbookError as error:  # the forecast is an extra, so this does not change the exit code
        status.no_forecast = str(error)
        return None


def _from_arc(clients: Clients, settings: Settings, status: Status) -> ManagedResource | None:
    status.arn = clients.arn
    arc = clients.arc.resource(clients.arn)
    status.registered = arc is not None
    status.practice, status.autoshift = bool(arc and arc.practice), bool(arc and arc.autoshift)
    status.shifts = arc.shifts if arc else []
    status.shifts += [shift for shift in incident_shifts(clients) if shift.resource != clients.arn]
    status.region_autoshifts = clients.arc.region_autoshifts()
    status.alarms = read_alarms(clients, settings, arc)
    return arc


def _others(clients: Clients, settings: Settings, status: Status, reached: Future[None]) -> None:
    hostnames, is_wanted = set[str](), LOAD_BALANCER in settings.shifted_kinds
    if is_wanted and outcomes(settings.evidence.patience / 2, "Kubernetes", [reached]) == [None]:
        hostnames = balancer_hostnames(clients.kube)
    status.load_balancers = find_shiftables(clients, LOAD_BALANCER, hostnames)
    status.scaling_groups = find_shiftables(clients, SCALING_GROUP, hostnames)
    for kind, found in ((LOAD_BALANCER, status.load_balancers), (SCALING_GROUP, status.scaling_groups)):
        status.unknown += listed_but_missing(clients, kind, found)


def _compare_others(status: Status, cluster: ManagedResource | None) -> None:
    assert status.shifts is not None
    others = [
        other for other in (*(status.load_balancers or ()), *(status.scaling_groups or ())) if not other.why_left_out
    ]
    listed = {(shift.resource, shift.id) for shift in status.shifts}  # an autoshift may have no id
    status.shifts += [s for other in others for s in other.shifts if (s.resource, s.id) not in listed]
    differences = filter(None, (other.difference_from(cluster) for other in others))
    status.mismatches = [f"{difference} Run `{suggest('onboard')}`." for difference in differences]


def _journals(clients: Clients, settings: Settings, status: Status) -> None:
    journals = read_journals_and_marks(clients)
    status.lock, status.watched = lock_holder(clients.kube), is_watched(clients, settings)
    status.reverted = reverted(clients, journals.that_are("held"))
    status.unknown += journals.unreadable
    status.replicas_before = journals.replicas_before
    status.journals = [
        OpenJournal(
            run=journal.run,
            flow=journal.flow,
            state=journal.state,
            owner=journal.owner,
            started=journal.started,
            to_undo=[str(entry) for entry in journal.to_undo],
            dead=journal.state == "running" and status.lock is None,
            changed_the_cluster=journal.changed_the_cluster,
        )
        for journal in journals.readable
    ]
    shifts, incident = status.shifts, journals.incident
    if shifts is None or status.lock:
        return
    # A shift that is too new to be listed is no mismatch.
    if any(shift.resource == clients.arn for shift in shifts) or not incident or shift_has_ended(clients, incident):
        has_watcher = lock_holder(clients.kube, "watch") is not None
        status.mismatches += mismatches(clients.name, clients.arn, shifts, journals, has_watcher)


def _zones(clients: Clients, settings: Settings, status: Status) -> dict[str, Health]:
    nodes = [node for node in clients.kube.all(Node) if not node.fargate]
    ids = {node.zone: node.labels[ZONE_ID] for node in nodes if ZONE_ID in node.labels} | settings.zones
    if not (names := {node.zone for node in nodes if node.zone}) <= ids.keys():
        with suppress(ShiftbookError):
            ids = read_with_timeout(2, "EC2", clients.aws.zone_ids) | ids
    zones = {name: Zone(name, ids.get(name, "")) for name in names}  # a Local Zone may have none
    health = health_by_zone(nodes, clients.kube.all(Pod), clock.now())
    status.zones = zone_statuses(status, zones, nodes, health)
    return health


def _add_evidence(clients: Clients, status: Status, health_reading: HealthReading) -> None:
    verdict, outage, rows = health_reading.verdict, health_reading.current_outage, status.zones
    status.evidence, status.suspect, status.verdict = verdict.evidence, verdict.suspect, verdict.summary
    ids = {row.name: row.id for row in rows or ()} | clients.settings.zones
    away = {shift.zone_id for shift in status.shifts or ()}
    status.health = health_reading.health([name for name, zone_id in ids.items() if zone_id in away])
    if name := verdict.suspect:
        zone, shift = Zone(name, ids.get(name, "")), applied(s for s in status.shifts or () if s.resource == status.arn)
        is_cordoned = any(row.name == name and row.state == "shifted away" for row in rows or ())
        if not (is_cordoned or (shift and shift.zone_id == zone.id and not shift.is_rehearsal)):
            reason = reason_from(verdict.evidence[name])
            status.command, status.caution = how_to_leave(zone, reason, shift, clients.settings)
    if rows is not None:
        emptied = sorted(outage.zones.keys() - {row.name for row in rows})
        rows += [ZoneStatus(name, "", 0, 0, 0, "in service", 0, 0, "no node left") for name in emptied]
    for row in rows or ():
        row.evidence = verdict.evidence.get(row.name, [])
    if forecasts := health_reading.forecasts:
        status.now, status.workloads = outage.headline(clock.now()), outage.workloads
        status.data_stores = forecasts.objects.data_stores
        status.not_judged = [f"{one.subject.key}. {one.why}" for one in forecasts.objects.not_judged]
        troubled = sorted(
            {*health_reading.unhealthy_zones, *(row.name for row in rows or () if row.state == "shifted away")}
        )
        status.cannot_help = [stuck for zone in troubled for stuck in health_reading.cannot_help(zone)]
