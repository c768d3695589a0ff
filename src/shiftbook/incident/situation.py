"""Finding an incident: its shifts in ARC, its journals, and the health of its zone."""

from functools import partial

from shiftbook import clock
from shiftbook.changes.comments import is_incident_of
from shiftbook.changes.incident import incident_shifts
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.clients.conditions import read_alarms
from shiftbook.errors import ApiError, TimedOut
from shiftbook.model.health import health_by_zone
from shiftbook.model.kube import Node, Pod
from shiftbook.observe.evidence import Look
from shiftbook.plans.incident import Situation
from shiftbook.runtime.run import Run, step
from shiftbook.waiting import retrying


@step("Find the incident")
def find_shifts(run: Run) -> Situation:
    """Needs only ARC."""
    clients = run.clients
    ours = incident_shifts(clients)
    others = [shift for shift in clients.arc.active_shifts(clients.arn) if not is_incident_of(clients.name, shift)]
    zones = {zone_id: clients.zone_as_known(zone_id) for zone_id in {shift.zone_id for shift in ours}}
    return Situation(cluster=clients.arn, zones=zones, ours=ours, others=others)


@step("Look at the zone")
def add_zone_health(run: Run, found: Situation) -> Situation:
    """What cannot be read becomes a concern, and is no error."""
    clients, read = run.clients, partial(retrying, first_delay=run.settings.timing.retry, retries=2)
    look = Look(clients)
    try:
        clients.reach_kubernetes()
        found.journals = read(lambda: read_journals_and_marks(clients)).that_are("held")
        nodes, pods = read(lambda: clients.kube.all(Node)), read(lambda: clients.kube.all(Pod))
        found.zones |= {journal.hold.zone.id: journal.hold.zone for journal in found.journals if journal.hold}
        found.health = health_by_zone(nodes, pods, clock.now())
    except (ApiError, TimedOut) as error:
        found.concerns.append(f"The cluster cannot be seen. {error}")
    try:
        if found.zone and found.zone.id in read(clients.arc.region_autoshifts):
            found.concerns.append(f"AWS still has an autoshift away from {found.zone} in this Region.")
        alarms = read(lambda: read_alarms(clients, run.settings, clients.arc.resource(clients.arn)))
        found.concerns += [f"Alarm {a.name} is firing." for a in alarms if a.state == "ALARM" and a.role == "outcome"]
    except ApiError as error:
        found.concerns.append(f"Alarms and autoshifts cannot be seen. {error}")
    found.verdict = look.verdict(found.health, also=found.zone.name if found.zone else "")
    return found
