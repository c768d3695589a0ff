"""Where the shifts and the hold do not go together, as after a change in the AWS console."""

from collections.abc import Iterator

from shiftbook.changes.comments import drill_that_started, is_incident_of, is_still_a_drills
from shiftbook.changes.journal import Journals
from shiftbook.durations import format_time
from shiftbook.model.aws import Shift, resource_name
from shiftbook.suggested_command import suggest
from shiftbook.text import sentence


def mismatches(name: str, arn: str, shifts: list[Shift], journals: Journals, has_watcher: bool) -> Iterator[str]:
    """Yields a sentence for each mismatch. Call it only while no run has the lock.

    `shifts` are those of the cluster and its load balancers.
    """
    away = {shift.zone_id for shift in shifts if shift.resource == arn}
    holds = [journal.hold for journal in journals.holds if journal.hold]
    for hold in (journal.hold for journal in journals.holds if journal.hold and journal.owner == "unknown"):
        yield f"Objects are marked as held, but their journal is gone. {_either_way(hold.zone.id)}"
    incident = journals.incident and journals.incident.hold
    if incident and (zone := incident.zone).id not in away:
        still = "is still held" if journals.hold_has_changes else "its incident is still open"
        yield f"The cluster is no longer shifted away from {zone}, and {still}. {_either_way(zone.id)}"
    elif holds and not (incident or away or has_watcher):
        state = "The cluster is held" if journals.hold_has_changes else "A journal of `watch` is still open"
        yield f"{state}, and no `watch` runs to release it. Start one, or run `{suggest('incident end')}`."
    for shift in shifts:
        what, zone_id = sentence(resource_name(shift.resource)), shift.zone_id
        start = f"`{suggest('incident start', '--zone', zone_id)}`"
        if drill_that_started(shift) and not is_still_a_drills(shift):
            until = format_time(shift.expires)
            yield f"{what} has a drill's shift that someone extended until {until}. That is an incident: run {start}."
        elif not is_incident_of(name, shift):
            continue
        elif zone_id not in away:
            yield f"{what} is still shifted away from {zone_id}, and the cluster is not. {_either_way(zone_id)}"
        elif shift.resource == arn and not any(hold.zone.id == zone_id and hold.applied for hold in holds):
            how = "only partly" if holds else "not"
            yield f"The cluster is shifted away from {zone_id}, but {how} held. To hold it, run {start}."


def _either_way(zone: str) -> str:
    end, start = suggest("incident end"), suggest("incident start", "--zone", zone)
    return f"If the zone is healthy, run `{end}`. If not, run `{start}`."
