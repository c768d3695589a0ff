"""Finds an incident: its shifts in ARC, its journals, and the health of its zone."""

from contextlib import suppress
from functools import partial

from shiftbook import clock
from shiftbook.changes.comments import is_incident_of
from shiftbook.changes.incident import incident_shifts
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.clients.collect import read_cluster
from shiftbook.errors import ApiError, ShiftbookError, TimedOut
from shiftbook.incident.plan import Situation
from shiftbook.runtime.run import Run, step
from shiftbook.waiting import retrying
from shiftbook.zone_health.reading import HealthReading


@step("Find the incident")
def find_shifts(run: Run) -> Situation:
    """Reads the incident's shifts, and any others on the cluster. It needs only ARC."""
    clients = run.clients
    ours = incident_shifts(clients)
    others = [shift for shift in clients.arc.active_shifts(clients.arn) if not is_incident_of(clients.name, shift)]
    zones = {zone_id: clients.zone_as_known(zone_id) for zone_id in {shift.zone_id for shift in ours}}
    return Situation(cluster=clients.arn, zones=zones, ours=ours, others=others, read_at=clock.now())


@step("Look at the zone")
def add_zone_health(run: Run, found: Situation) -> Situation:
    """Adds the journals and each zone's health. What cannot be read becomes a concern, and raises nothing."""
    clients, health_reading, objects = run.clients, HealthReading(run.clients), None
    try:
        clients.reach_kubernetes()
        journals = retrying(partial(read_journals_and_marks, clients), clients.timing.retry, retries=2)
        found.journals = journals.that_are("held")
        found.zones |= {journal.hold.zone.id: journal.hold.zone for journal in found.journals if journal.hold}
        objects = read_cluster(clients.kube, clients.timing.retry)
    except (ApiError, TimedOut) as error:
        found.concerns.append(f"The cluster cannot be seen. {error}")
    names = [zone.name for zone in found.zones.values() if zone.name]
    found.health = health_reading.finish(objects, names).health(shifted=names)
    found.concerns += health_reading.alarm_concerns
    if objects and names and not run.dry_run:
        with suppress(ShiftbookError):  # so that a source that refuses this end must also allow the next
            health_reading.record(shifted=names)
    return found
