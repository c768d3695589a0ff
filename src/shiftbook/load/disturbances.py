"""The times of drills and incidents. Their added pods would look like a peak."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from shiftbook.changes.journal import Journal
from shiftbook.model.aws import Shift
from shiftbook.model.incident import WriteUp
from shiftbook.model.observations import Stretch
from shiftbook.runtime.result import Result

_BEFORE = timedelta(minutes=15)  # pods may be added just before a shift
_AFTER = timedelta(hours=1)  # for the added pods to leave again


def disturbances(
    drills: Iterable[Result],
    incidents: list[WriteUp],
    shifts: Iterable[Shift],
    journals: Iterable[Journal],
    now: datetime,
) -> list[Stretch]:
    found = [
        *_of_drills(drills),
        *((incident.shifted, incident.ended) for incident in incidents),  # it ends when its hold is released
        *((shift.started, _end_of(shift, incidents, now)) for shift in shifts),
        *((journal.started, now) for journal in journals if journal.is_temporary),
    ]
    return sorted((since - _BEFORE, until + _AFTER) for since, until in found)


def _of_drills(drills: Iterable[Result]) -> Iterator[Stretch]:
    # A drill that was skipped changed nothing, and real load may be why it was skipped.
    for run in (run for run in drills if run.drill or run.changes):
        approved = max([run.started, *(approval.at for approval in run.approvals)])
        yield run.started, approved + timedelta(seconds=run.drill.seconds if run.drill else 0)


def _end_of(shift: Shift, incidents: list[WriteUp], now: datetime) -> datetime:
    """Returns the latest time at which the shift can have ended. ARC does not say when a shift was cancelled."""
    if shift.status == "ACTIVE":
        return now
    its_own = (one for one in incidents if one.zone.id == shift.zone_id and one.shifted <= shift.started <= one.ended)
    return min([shift.expires or shift.started, *(incident.ended for incident in its_own)])
