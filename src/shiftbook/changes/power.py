"""Changes that interrupt a zone's power through FIS. FIS restores the power by itself, whatever becomes of the run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from shiftbook.changes.base import Change
from shiftbook.model.aws import Zone
from shiftbook.model.power import PowerResult

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients


class CreatePowerTemplate(Change, tag="create-power-template"):
    run: str


class InterruptPower(Change, tag="interrupt-power"):
    zone: Zone
    run: str
    minutes: int

    def read(self, clients: Clients) -> PowerResult:
        raise NotImplementedError

    def cancel(self, clients: Clients) -> None:
        """Asks FIS to stop the experiment, and does not wait. It needs only FIS."""
        raise NotImplementedError
