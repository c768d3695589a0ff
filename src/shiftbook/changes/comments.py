"""The comments that Shiftbook writes on shifts. A comment identifies a shift even if there is no journal."""

import re
from datetime import timedelta

from shiftbook import clock
from shiftbook.model.aws import Shift, short_name

_DRILL = "shiftbook drill "
_INCIDENT = re.compile(r"shiftbook incident (?P<run>\S+) (?P<cluster>\S+):(?: (?P<reason>.*))?")
_LONGEST = 128
_LONGEST_DRILL_SHIFT = timedelta(minutes=5, seconds=30)  # with room for the clocks


def drill_comment(run: str) -> str:
    return _DRILL + run


def drill_that_started(shift: Shift) -> str | None:
    return shift.comment.removeprefix(_DRILL) if shift.comment.startswith(_DRILL) else None


def is_still_a_drills(shift: Shift) -> bool:
    """Returns whether a drill started the shift, and no person has extended it past a drill's length."""
    extended = shift.is_manual and shift.expires and shift.expires - clock.now() > _LONGEST_DRILL_SHIFT
    return bool(drill_that_started(shift)) and not extended


def displaced_comment(shift: Shift) -> str:
    """Returns the comment that tells a drill, through ARC alone, that an incident is ending its shift."""
    return shift.comment if was_displaced(shift) else f"{shift.comment} displaced"


def was_displaced(shift: Shift, run: str = "") -> bool:
    return shift.comment.startswith(_DRILL + run) and shift.comment.endswith(" displaced")


def incident_comment(run: str, cluster: str, reason: str) -> str:
    """Returns an incident's comment. It names the cluster, since a load balancer may serve several."""
    whole = f"shiftbook incident {run} {short_name(cluster)}: {' '.join(reason.split())}"
    return whole.encode(errors="replace")[:_LONGEST].decode(errors="ignore").rstrip()


def is_incident_of(cluster: str, shift: Shift) -> bool:
    found = _INCIDENT.fullmatch(shift.comment)
    return bool(found and found["cluster"] == short_name(cluster))


def is_an_incidents(shift: Shift) -> bool:
    return bool(_INCIDENT.fullmatch(shift.comment))


def reason_in(shift: Shift) -> str:
    found = _INCIDENT.fullmatch(shift.comment)
    return (found["reason"] or "") if found else shift.comment
