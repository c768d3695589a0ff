"""The change of a managed node group's repair configuration."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

from shiftbook.changes.base import ValueChange
from shiftbook.errors import ApiError, NotFound
from shiftbook.model.groups import Repair
from shiftbook.model.needs import Iam, Needs
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

_TO_SHOW = 60  # seconds, once the update has succeeded


class ConfigureRepair(ValueChange, tag="configure-repair", kw_only=True):
    needs: ClassVar[Needs] = (Iam("eks", "UpdateNodegroupConfig ListUpdates DescribeUpdate", "node groups"),)

    group: str
    before: Repair
    after: Repair

    def describe(self) -> str:
        return f"Set node repair of {self.group} to: {self.after}"

    def describe_undo(self) -> str:
        return f"Set node repair of {self.group} back to: {self.before}"

    def read(self, clients: Clients) -> Repair:
        return clients.eks.repair(self.group)

    def write(self, clients: Clients, value: Repair) -> None:
        try:
            update = clients.eks.start_repair_update(self.group, value)
        except ApiError as error:
            # After a lost reply, the first update can land between our read and this call.
            if error.reason == "InvalidParameterException" and self.read(clients) == value:
                return
            raise
        clients.eks.wait_for_update(update, clients.timing, self.group)

    def settle(self, clients: Clients, value: Repair) -> None:
        wait_until(
            f"EKS to show the configuration of {self.group} as sent",
            lambda: None if (found := self.read(clients)) == value else f"it has: {found}",
            min(clients.timing.aws_timeout, _TO_SHOW),
            clients.timing.poll,
        )

    def undo(self, clients: Clients) -> None:
        # A run that died may have left an update that is yet to land.
        with suppress(NotFound):
            for update in clients.eks.updates_in_progress("ConfigUpdate", self.group):
                clients.eks.wait_for_update(update, clients.timing, self.group)
        super().undo(clients)
