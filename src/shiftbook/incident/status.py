"""Reads what `status` shows. Each source may fail without hiding the others."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from shiftbook.changes.incident import incident_shifts
from shiftbook.changes.journal import read_journals
from shiftbook.changes.lock import lock_holder
from shiftbook.clients.collect import load_balancers, read_cluster
from shiftbook.clients.conditions import read_alarms
from shiftbook.clients.connection import Clients
from shiftbook.errors import ShiftbookError
from shiftbook.incident.reminders import is_watched
from shiftbook.incident.zone_status import add_forecasts, zone_statuses
from shiftbook.model.aws import Zone
from shiftbook.model.kube import Node, Pod
from shiftbook.model.labels import ZONE_ID
from shiftbook.observe.hold_checks import reverted
from shiftbook.report.status import OpenJournal, Status
from shiftbook.settings import Settings
from shiftbook.waiting import read_with_timeout, retrying


def status_of(settings: Settings, wrong_settings: list[str]) -> Status:
    clients = Clients(settings).check_identity_if_possible()
    status = Status(cluster=clients.name, arn=clients.arn)

    def attempt(read: Callable[[], object]) -> bool:
        try:
            retrying(read, settings.timing.retry, retries=1)
        except ShiftbookError as error:
            status.unknown.append(str(error))
            return False
        return True

    def add_forecast() -> None:
        add_forecasts(status, read_cluster(clients.kube, settings.timing.retry), settings, datetime.now(UTC))

    attempt(partial(_from_arc, clients, settings, status))
    reachable = attempt(clients.reach_kubernetes)
    attempt(partial(_balancers, clients, settings, status, reachable))
    if reachable:
        attempt(partial(_journals, clients, settings, status))
        if attempt(partial(_zones, clients, settings, status)):
            try:
                read_with_timeout(settings.incident.forecast_budget * 3, "the forecast", add_forecast)
            except ShiftbookError as error:  # it adds to the answer, and so does not change the exit code
                status.no_forecast = str(error)
    status.unknown += wrong_settings
    return status


def _from_arc(clients: Clients, settings: Settings, status: Status) -> None:
    if cluster := vars(clients).get("cluster"):  # if EKS has answered
        status.registered = cluster.registered
    arc = clients.arc.resource(clients.arn)
    status.registered = status.registered or arc is not None
    status.practice, status.autoshift = bool(arc and arc.practice), bool(arc and arc.autoshift)
    status.shifts = arc.shifts if arc else []
    status.shifts += [shift for shift in incident_shifts(clients) if shift.resource != clients.arn]
    status.region_autoshifts = clients.arc.region_autoshifts()
    status.alarms = read_alarms(clients, settings, arc)


def _balancers(clients: Clients, settings: Settings, status: Status, with_kubernetes: bool) -> None:
    wanted = settings.load_balancers
    if with_kubernetes or not wanted:
        status.load_balancers = load_balancers(clients, wanted)
    else:
        status.load_balancers = clients.balancers.find(wanted, clients.name, hostnames=set())
    if status.shifts is not None:
        listed = {shift.id for shift in status.shifts}
        status.shifts += [s for balancer in status.load_balancers for s in balancer.shifts if s.id not in listed]


def _journals(clients: Clients, settings: Settings, status: Status) -> None:
    journals = read_journals(clients)
    status.lock, status.watched = lock_holder(clients.kube), is_watched(clients, settings)
    status.reverted = reverted(clients, journals.that_are("held"))
    status.unknown += journals.unreadable
    status.journals = [
        OpenJournal(
            run=journal.run,
            flow=journal.flow,
            state=journal.state,
            owner=journal.owner,
            started=journal.started,
            to_undo=[str(entry) for entry in journal.to_undo],
            dead=journal.state == "running" and status.lock is None,
        )
        for journal in journals.readable
    ]


def _zones(clients: Clients, settings: Settings, status: Status) -> None:
    nodes = [node for node in clients.kube.all(Node) if not node.fargate]
    ids = {node.zone: node.labels[ZONE_ID] for node in nodes if ZONE_ID in node.labels} | settings.zones
    zones = {name: Zone(name, ids.get(name) or clients.zone(name).id) for name in {n.zone for n in nodes if n.zone}}
    status.zones = zone_statuses(status, zones, nodes, clients.kube.all(Pod), datetime.now(UTC))
