"""An incident's shift. It is long, no error cancels it, and its comment identifies it."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

from shiftbook.changes.base import Change
from shiftbook.changes.comments import incident_comment, is_incident_of
from shiftbook.durations import format_duration
from shiftbook.errors import Denied
from shiftbook.model.aws import Shift, Zone, resource_name
from shiftbook.model.needs import PATCH_NODES, Iam, Needs
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients


def incident_shifts(clients: Clients) -> list[Shift]:
    """Returns the shifts of this cluster's incident, the cluster's own first. It reads both of ARC's lists."""
    found = clients.arc.with_account_list(clients.arc.active_shifts(clients.arn))
    ours = (shift for shift in found if is_incident_of(clients.name, shift))
    return sorted(ours, key=lambda shift: shift.resource != clients.arn)


class IncidentShift(Change, tag="incident-shift"):
    """An incident's shift, which is the one change that may be made before it is journalled."""

    needs: ClassVar[Needs] = (Iam("arc-zonal-shift", "CancelZonalShift", "shiftable"), PATCH_NODES)
    needs_to_make: ClassVar[Needs] = (
        Iam("arc-zonal-shift", "StartZonalShift UpdateZonalShift CancelPracticeRun", "shiftable"),
    )

    arn: str
    zone: Zone
    run: str
    reason: str
    minutes: int
    id: str = ""  # once it has one

    def describe(self) -> str:
        return f"Shift {resource_name(self.arn)} away from {self.zone} for {format_duration(self.minutes * 60)}"

    def describe_undo(self) -> str:
        return f"Cancel the shift of {resource_name(self.arn)} away from {self.zone}"

    def comment(self, cluster: str) -> str:
        return incident_comment(self.run, cluster, self.reason)

    def is_applied(self, clients: Clients) -> bool:
        return bool(self._ours(clients, clients.arc.active_shifts(self.arn)))

    def undo(self, clients: Clients) -> None:
        # A resource that is no longer registered is only in the account's list.
        listed = clients.arc.with_account_list(clients.arc.active_shifts(self.arn))
        # Cancel by id only if ARC does not list the shift yet. A listed shift may have become someone else's.
        if self.id and self.id not in {shift.id for shift in listed}:
            with suppress(Denied):  # ARC's answer for an id that it has forgotten
                clients.arc.cancel_by_id(self.id)
        for shift in self._ours(clients, listed):
            clients.arc.cancel(shift)
        wait_until(
            "ARC to show the shift as ended",
            lambda: "it is still listed" if self.is_applied(clients) else None,
            clients.timing.aws_timeout,
            clients.timing.poll,
        )

    def _ours(self, clients: Clients, shifts: list[Shift]) -> list[Shift]:
        return [shift for shift in shifts if shift.id == self.id and is_incident_of(clients.name, shift)]
