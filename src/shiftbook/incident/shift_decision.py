"""Decides how an incident leaves a zone, given the shifts that exist already."""

from functools import partial
from typing import Literal

from msgspec import Struct

from shiftbook.changes.comments import drill_that_started, is_incident_of, is_still_a_drills
from shiftbook.changes.incident import IncidentShift
from shiftbook.durations import format_time
from shiftbook.model.aws import UNCONFIRMED, Shift, Zone, applied, resource_name
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggest
from shiftbook.text import sentence

Action = Literal["start", "take-over", "replace", "keep", "join", "refuse"]


class ShiftDecision(Struct):
    """What to do about the shift of one resource."""

    shift: IncidentShift
    action: Action
    found: Shift | None = None
    why: str = ""
    shifts_unknown: bool = False  # ARC would not say what shifts there are

    @property
    def effect(self) -> tuple[str, str]:
        """The part of the decision that an approval covers. A rehearsal never stands in an incident's way."""
        if not self.found or self.found.is_rehearsal or is_still_a_drills(self.found):
            return "start", ""
        return self.action, self.found.id


def cancel_command(shift: Shift) -> str:
    region = shift.resource.split(":")[3]
    if shift.id:
        return f"aws arc-zonal-shift cancel-zonal-shift --region {region} --zonal-shift-id {shift.id}"
    flags = f"--region {region} --resource-identifier {shift.resource} --zonal-autoshift-status DISABLED"
    return f"aws arc-zonal-shift update-zonal-autoshift-configuration {flags}"


def decide_shift(shift: IncidentShift, cluster: str, active: list[Shift], may_replace: bool) -> ShiftDecision:
    doubt = next((s for s in active if s.status == UNCONFIRMED and s.zone_id != shift.zone.id), None)
    active = [other for other in active if other.status != UNCONFIRMED]
    name, top = sentence(resource_name(shift.arn)), applied(active)
    if doubt and not may_replace and not (top and top.is_manual):
        why = (
            f"AWS has an autoshift away from {doubt.zone_id}, and ARC will not say whether {resource_name(shift.arn)} "
            "is part of it. A shift of yours may send traffic back into that zone. To go ahead, pass --replace."
        )
        return ShiftDecision(shift, "refuse", doubt, why)
    if top is None:
        return ShiftDecision(shift, "start")
    here = top.zone_id == shift.zone.id
    if here and is_incident_of(cluster, top):
        return ShiftDecision(shift, "keep", top, f"{name} has this incident's shift already{_until(top)}.")
    for other in active:
        if other.is_autoshift and other.zone_id != shift.zone.id:
            why = (
                f"{name} has {other}: AWS finds that zone impaired, and a shift of yours would send traffic back "
                f"into it. To hold the cluster for it, run this with --zone {other.zone_id}. To overrule AWS, first "
                f"run: {cancel_command(other)}"
            )
            return ShiftDecision(shift, "refuse", other, why)
    if top.is_rehearsal and (here or top.kind == "FIS_EXPERIMENT"):  # FIS would renew a shift that was cancelled
        return ShiftDecision(shift, "start", top, f"That interrupts {top}.")
    if here and drill_that_started(top):
        return ShiftDecision(
            shift, "take-over", top, "A drill's shift is there. It becomes the incident's, with no gap."
        )
    if here:
        return ShiftDecision(
            shift, "join", top, f"{name} has {top}{_until(top)}. The incident joins it, and never ends it."
        )
    if top.is_rehearsal or is_still_a_drills(top) or may_replace:
        return ShiftDecision(shift, "replace", top, f"First, {top} is ended.")
    why = (
        f"{name} has {top}{_until(top)}, and ARC applies only one. Ask whoever started it. If {top.zone_id} is "
        f"healthy, run this again with --replace. If it is not, run this with --zone {top.zone_id}."
    )
    return ShiftDecision(shift, "refuse", top, why)


def _until(shift: Shift) -> str:
    return f", until {format_time(shift.expires)}" if shift.expires and not shift.is_autoshift else ""


def how_to_leave(zone: Zone, reason: str, current: Shift | None, settings: Settings) -> tuple[str, str]:
    """Returns a command that ARC's `current` shift of the cluster will not refuse, and what to know before running it.

    There is no command if AWS has an autoshift away from another zone.
    """
    flags = ["--zone", zone.name or zone.id, *(["--reason", reason] if reason else [])]
    if not current:
        return suggest("incident start", *flags), ""
    plan = partial(
        decide_shift, IncidentShift(current.resource, zone, "", reason, 0), settings.cluster or "", [current]
    )
    if plan(may_replace=False).action != "refuse":
        return suggest("incident start", *flags), ""
    if (decision := plan(may_replace=True)).action == "refuse":
        return "", decision.why
    caution = f"The cluster has {current}, and ARC applies only one. --replace sends traffic back to {current.zone_id}."
    return suggest("incident start", *flags, "--replace"), caution
