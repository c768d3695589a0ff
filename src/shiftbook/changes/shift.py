"""A drill's shift: short, renewed while the run lives, and recognised by its comment."""

from __future__ import annotations

import logging
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, ClassVar

from shiftbook.changes.base import Change
from shiftbook.changes.comments import drill_comment, drill_that_started, is_an_incidents, was_displaced
from shiftbook.changes.last_ended import note_ended
from shiftbook.changes.zone import cordon_again, still_away
from shiftbook.errors import ApiError, Displaced, NoGo, Refused, ShiftEnded
from shiftbook.model.aws import Shift, Zone
from shiftbook.model.needs import PATCH_NODES, Iam, Needs
from shiftbook.text import listing
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

log = logging.getLogger(__name__)


class DrillShift(Change):
    is_practice: ClassVar[bool] = False
    ends_by_itself: ClassVar[bool] = False  # and so is never renewed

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
            clients.arc.start(self.arn, self.zone.id, self.minutes, drill_comment(self.run), self.is_practice)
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
        for other in others:
            taken = not ours and other.zone_id == self.zone.id and other.kind == "ZONAL_SHIFT"
            if taken or (is_an_incidents(other) and self.arn == clients.arn):
                raise Displaced(f"The drill's shift was taken over by {other}. The drill touched nothing more.")
        if others:
            raise Refused(f"The drill stood down for {others[0]}.")
        if not ours and self._is_still_on(clients):
            return
        if not ours and any(was_displaced(shift, self.run) for shift in clients.arc.past_shifts(self.arn)):
            raise Displaced("The drill's shift was ended by an incident. The drill touched nothing more.")
        if not ours:
            raise ShiftEnded(f"The shift of {self.name} ended early: it expired, or someone cancelled it.")
        is_due = ours.expires and ours.expires - datetime.now(UTC) < timedelta(minutes=self.minutes * 2 / 3)
        if renew and is_due and not self.ends_by_itself:
            clients.arc.renew(ours, self.minutes)

    def cancel(self, clients: Clients) -> None:
        """Needs only ARC."""
        try:
            listed = clients.arc.active_shifts(self.arn)
        except ApiError:
            listed = []
        # Never blindly by its id, nor on the word of a list that lags: an incident may have taken it over.
        ours = self._ours(listed) or self._listed_elsewhere(clients)
        if ours and all(shift.comment == ours.comment for shift in listed if shift.id == ours.id):
            clients.arc.cancel(ours)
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

    def _listed_elsewhere(self, clients: Clients) -> Shift | None:
        """ARC's two ways to list a shift fail, and lag, apart."""
        return self._ours([shift for shift in clients.arc.all_active_shifts() if shift.resource == self.arn])

    def _is_still_on(self, clients: Clients) -> bool:
        return self._listed_elsewhere(clients) is not None

    def _ours(self, shifts: list[Shift]) -> Shift | None:
        ours = (s for s in shifts if drill_that_started(s) == self.run and s.zone_id == self.zone.id)
        return next(ours, None)


class ShiftLoadBalancer(DrillShift, tag="shift-load-balancer"):
    needs: ClassVar[Needs] = (Iam("arc-zonal-shift", "CancelZonalShift", "shiftable"),)
    needs_to_make: ClassVar[Needs] = (Iam("arc-zonal-shift", "StartZonalShift UpdateZonalShift", "shiftable"),)

    def describe(self) -> str:
        return f"Shift load balancer {self.name} away from {self.zone}"


class ShiftCluster(DrillShift, tag="shift-cluster"):
    needs: ClassVar[Needs] = (*ShiftLoadBalancer.needs, PATCH_NODES)
    needs_to_make: ClassVar[Needs] = ShiftLoadBalancer.needs_to_make

    cordoned: list[str] = []  # by someone else, beforehand; the end of a shift uncordons them too

    def describe(self) -> str:
        return f"Shift cluster {self.name} away from {self.zone}"

    def describe_undo(self) -> str:
        again = f", then cordon {listing(self.cordoned)} again" if self.cordoned else ""
        return super().describe_undo() + again

    def undo(self, clients: Clients) -> None:
        super().undo(clients)
        note_ended(clients.kube, "shift")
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
