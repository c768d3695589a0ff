"""Reads what `status` shows. Each source may fail without hiding the others."""

from shiftbook.changes.journal import read_journals
from shiftbook.changes.lock import lock_holder
from shiftbook.clients.collect import load_balancers, zones_of
from shiftbook.clients.connection import Clients
from shiftbook.errors import ShiftbookError
from shiftbook.model.aws import Zone
from shiftbook.model.kube import Node
from shiftbook.report.status import OpenJournal, Status, ZoneStatus
from shiftbook.settings import Settings
from shiftbook.waiting import retrying


def read_status(clients: Clients, settings: Settings) -> Status:
    cluster = clients.cluster
    status = Status(cluster=cluster.name, arn=cluster.arn, registered=cluster.registered)

    def from_arc() -> None:
        arc = clients.arc.resource(cluster.arn)
        status.practice, status.autoshift = bool(arc and arc.practice), bool(arc and arc.autoshift)
        status.shifts = arc.shifts if arc else []
        status.region_autoshifts = clients.arc.region_autoshifts()

    def from_kubernetes() -> None:
        nodes = clients.kube.all(Node)
        zones = zones_of(nodes, clients.aws.zone_ids())
        status.zones = [_zone(zone, [node for node in nodes if node.zone == zone.name], status) for zone in zones]
        journals = read_journals(clients)
        status.lock = lock_holder(clients.kube)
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
        if status.shifts is not None:
            balancers = load_balancers(clients, settings.load_balancers)
            status.shifts += [shift for balancer in balancers for shift in balancer.shifts]

    for read in (from_arc, from_kubernetes):
        try:
            retrying(read, settings.timing.retry, retries=1)
        except ShiftbookError as error:
            status.unknown.append(str(error))
    return status


def _zone(zone: Zone, nodes: list[Node], status: Status) -> ZoneStatus:
    if any(shift.zone_id == zone.id for shift in status.shifts or ()):
        state = "shifted away" if all(node.cordoned for node in nodes) else "shift starting"
    elif any(node.impaired for node in nodes):
        state = "shifted away" if status.shifts is None else "not yet restored"
    else:
        state = "in service"
    ready, cordoned = sum(node.ready for node in nodes), sum(node.cordoned for node in nodes)
    return ZoneStatus(zone.name, zone.id, len(nodes), ready, cordoned, state)
