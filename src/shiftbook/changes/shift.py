"""A drill's shift. It is brief, it is renewed while the run lives, and its comment identifies it."""

from __future__ import annotations

import logging
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, ClassVar

from shiftbook import clock
from shiftbook.changes.base import Change
from shiftbook.changes.comments import (
    drill_comment,
    drill_that_started,
    is_an_incidents,
    is_incident_of,
    is_still_a_drills,
    was_displaced,
)
from shiftbook.changes.last_ended import note_ended
from shiftbook.changes.zone import cordon_again, still_away, wait_for_late_cordon
from shiftbook.durations import format_time
from shiftbook.errors import ApiError, Displaced, NoGo, Refused, ShiftEnded
from shiftbook.model.aws import Shift, Zone, resource_name
from shiftbook.model.needs import PATCH_NODES, Iam, Needs
from shiftbook.model.shiftables import LOAD_BALANCER, SCALING_GROUP, ShiftableKind, kind_of_arn
from shiftbook.suggested_command import suggest
from shiftbook.text import listing
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

log = logging.getLogger(__name__)


class TakenOver(Refused):
    """The discovery that a person has turned the drill's shift into an incident's."""

    def __init__(self, shift: Shift) -> None:
        how = "Someone has extended the drill's shift" if drill_that_started(shift) else f"There is now {shift}"
        super().__init__(f"{how} on {resource_name(shift.resource)}, until {format_time(shift.expires)}.")
        self.shift = shift


class DrillShift(Change):
    ends_by_itself: ClassVar[bool] = False  # such a shift is never renewed

    name: str
    arn: str
    zone: Zone
    run: str
    minutes: int

    def describe_undo(self) -> str:
        return f"Cancel the shift of {self.name} away from {self.zone}"

    def is_applied(self, clients: Clients) -> bool:
        return self._ours(clients.arc.active_shifts(self.arn)) is not None

    def apply(self, clients: Clients) -> None:
        shifts = clients.arc.active_shifts(self.arn)
        if self._ours(shifts):
            return
        if shifts:  # ARC would let ours override it, and so send traffic back into a failing zone
            raise NoGo(f"{self.name} now has {shifts[0]}.")
        try:
            self._start(clients)
        except ApiError as error:
            if not error.is_about_another_shift:
                raise
            # The call has no client token. If a reply was lost, the conflict is with our own shift.
            wait_until(
                "ARC to show the shift that it says exists",
                lambda: None if clients.arc.active_shifts(self.arn) else "it lists none",
                self.minutes * 60,
                clients.timing.poll,
            )
            if not self.is_applied(clients):
                raise

    def keep_alive(self, clients: Clients, renew: bool = True) -> None:
        """Raises if the shift is no longer this drill's. Otherwise renews it, once a third of it has run."""
        shifts = clients.arc.active_shifts(self.arn)
        ours = self._ours(shifts)
        others = [shift for shift in shifts if shift is not ours]
        for other in filter(is_an_incidents, others):
            if self.arn == clients.arn or (other.zone_id == self.zone.id and is_incident_of(clients.name, other)):
                raise Displaced(f"The drill's shift was taken over by {other}. The drill touched nothing more.")
        self._refuse_if_taken_over(shifts)
        self._refuse_if_displaced(others)
        if others:
            raise Refused(f"The drill stood down for {others[0]}.")
        if not ours and self._is_still_on(clients, shifts):
            return
        if not ours:
            self._refuse_if_displaced(clients.arc.past_shifts(self.arn))
            raise ShiftEnded(f"The shift of {self.name} ended early: it expired, or someone cancelled it.")
        is_due = ours.expires and ours.expires - clock.now() < timedelta(minutes=self.minutes * 2 / 3)
        # ARC has no conditional write, so only its reply shows that this run slept after it had looked.
        if (
            renew
            and is_due
            and not self.ends_by_itself
            and is_an_incidents(late := clients.arc.renew(ours, self.minutes))
        ):
            again = clients.arc.renew(late, clients.settings.incident.minutes)
            raise Displaced(
                "An incident had taken the drill's shift over, and the drill renewed it by mistake. It now lasts until "
                f"{format_time(again.expires)}. To change that, run `{suggest('incident extend')}`."
            )

    def cancel(self, clients: Clients) -> None:
        """Cancels the shift through ARC alone. Raises TakenOver if the shift has become an incident's."""
        try:
            listed = clients.arc.active_shifts(self.arn)
        except ApiError:
            listed = []
        # An incident may have taken the shift over. So never cancel it by its id alone, or trust a list that lags.
        ours = self._ours(listed) or self._ours(clients.arc.with_account_list(listed))
        self._refuse_if_taken_over([*listed, *filter(None, [ours])])
        if not ours:
            return
        if (late := clients.arc.cancel(ours)) and late.is_manual and not is_still_a_drills(late):
            log.warning("The shift had been taken over since this run looked, so it is started again.")
            minutes = late.minutes_left(clock.now()) or clients.settings.incident.minutes
            raise TakenOver(clients.arc.start(self.arn, late.zone_id, minutes, late.comment))
        log.info("Cancelled the shift of %s away from %s.", self.name, self.zone)

    def undo(self, clients: Clients) -> None:
        wait_until(
            "ARC to list the shift, or for it to expire",
            lambda: "its start got no reply" if clients.arc.may_have_unlisted_shift(self.arn) else None,
            clients.timing.aws_timeout,
            clients.timing.poll,
        )
        self.cancel(clients)
        wait_until(
            "ARC to show the shift as ended",
            lambda: "it is still listed" if self._ours(clients.arc.active_shifts(self.arn)) else None,
            clients.timing.aws_timeout,
            clients.timing.poll,
        )

    def taken_over_by(self, shifts: list[Shift]) -> Shift | None:
        """Returns a person's shift away from the same zone, if any. It may be this shift, extended."""
        return next((s for s in shifts if s.is_manual and s.zone_id == self.zone.id and not is_still_a_drills(s)), None)

    def _start(self, clients: Clients) -> None:
        clients.arc.start(self.arn, self.zone.id, self.minutes, drill_comment(self.run))

    def _refuse_if_taken_over(self, shifts: list[Shift]) -> None:
        if theirs := self.taken_over_by(shifts):
            raise TakenOver(theirs)

    def _refuse_if_displaced(self, shifts: list[Shift]) -> None:
        """Raises Displaced if a comment says that an incident is ending the shift, or has ended it."""
        if any(was_displaced(shift, self.run) for shift in shifts):
            raise Displaced("The drill's shift was ended by an incident. The drill touched nothing more.")

    def _is_still_on(self, clients: Clients, own_list: list[Shift]) -> bool:
        """Asks a second source, since the resource's own list may lag."""
        return self._ours(clients.arc.with_account_list(own_list)) is not None

    def _ours(self, shifts: list[Shift]) -> Shift | None:
        here = (shift for shift in shifts if shift.resource == self.arn and shift.zone_id == self.zone.id)
        return next((shift for shift in here if drill_that_started(shift) == self.run), None)


def taken_over(clients: Clients, changes: Iterable[Change]) -> TakenOver | None:
    """Returns the takeover of one of the shifts, if any, for a plan. Each cancel checks again."""
    with suppress(ApiError):
        for shift in (change for change in changes if isinstance(change, DrillShift)):
            if theirs := shift.taken_over_by(clients.arc.active_shifts(shift.arn)):
                return TakenOver(theirs)
    return None


class ShiftLoadBalancer(DrillShift, tag="shift-load-balancer"):
    needs: ClassVar[Needs] = (Iam("arc-zonal-shift", "CancelZonalShift", "shiftable"),)
    needs_to_make: ClassVar[Needs] = (Iam("arc-zonal-shift", "StartZonalShift UpdateZonalShift", "shiftable"),)

    def describe(self) -> str:
        return f"Shift load balancer {self.name} away from {self.zone}"


class ShiftScalingGroup(ShiftLoadBalancer, tag="shift-scaling-group"):
    def describe(self) -> str:
        return f"Shift Auto Scaling group {self.name} away from {self.zone}"


DRILL_SHIFTS: dict[ShiftableKind, type[ShiftLoadBalancer]] = {
    LOAD_BALANCER: ShiftLoadBalancer,
    SCALING_GROUP: ShiftScalingGroup,
}


def shift_kind(arn: str) -> type[ShiftLoadBalancer]:
    return DRILL_SHIFTS[kind_of_arn(arn) or LOAD_BALANCER]


class ShiftCluster(DrillShift, tag="shift-cluster"):
    needs: ClassVar[Needs] = (*ShiftLoadBalancer.needs, PATCH_NODES)
    needs_to_make: ClassVar[Needs] = ShiftLoadBalancer.needs_to_make
    slow_to_undo: ClassVar[bool] = True

    cordoned: list[str] = []  # by someone else, beforehand; the end of a shift uncordons them too

    def describe(self) -> str:
        return f"Shift cluster {self.name} away from {self.zone}"

    def describe_undo(self) -> str:
        again = f", then cordon {listing(self.cordoned)} again" if self.cordoned else ""
        return super().describe_undo() + again

    def undo(self, clients: Clients) -> None:
        super().undo(clients)
        note_ended(clients.kube, "shift")
        wait_for_late_cordon(clients, self.zone, self.cordoned)
        wait_until(
            f"{self.zone.name} to return",
            lambda: self.still_away(clients),
            clients.timing.zone_timeout,
            clients.timing.poll,
        )
        if not self.cordoned:
            return
        if other := self._someone_elses(clients):
            raise Refused(f"The cordons cannot be restored during {other}.")
        cordon_again(clients, self.zone.id, self.cordoned)

    def _someone_elses(self, clients: Clients) -> Shift | None:
        shifts = clients.arc.active_shifts(self.arn)
        return next((s for s in shifts if s.zone_id == self.zone.id and s is not self._ours(shifts)), None)

    def still_away(self, clients: Clients) -> str | None:
        # If someone else has shifted the zone, it is theirs to bring back.
        return None if self._someone_elses(clients) else still_away(clients.kube, self.zone.name, self.cordoned)
