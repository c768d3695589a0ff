"""The reads that a power interruption needs beyond a snapshot."""

from shiftbook.clients.connection import Clients
from shiftbook.model.power_targets import PowerTargets
from shiftbook.model.snapshot import Snapshot


def read_power_targets(clients: Clients, snapshot: Snapshot) -> PowerTargets:
    raise NotImplementedError
