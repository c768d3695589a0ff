"""Reads the workloads' CPU use in the background, for a command that must not wait for it."""

from functools import partial

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.clients.connection import Clients
from shiftbook.clients.kube import Kube
from shiftbook.clients.load import add_usage, prometheus_of
from shiftbook.clients.prometheus import Prometheus
from shiftbook.model.load import Usage
from shiftbook.model.objects import Objects
from shiftbook.waiting import outcomes, start_reading

_SHARE_OF_THE_BUDGET = 0.25


class UsageReading:
    """Asks Prometheus and the metrics API side by side, so that one that hangs does not hide the other's answer."""

    def __init__(self, clients: Clients, objects: Objects) -> None:
        self._deadline = clock.monotonic() + _SHARE_OF_THE_BUDGET * clients.settings.incident.forecast_budget
        read = partial(_read, objects, clients.timing.request_timeout)
        sources = [partial(read, clients.kube, None), partial(read, None, prometheus_of(clients))]
        self._reads = list(map(start_reading, sources))

    def usage(self) -> list[Usage]:
        """Returns what has arrived by the deadline. Where both sources have a workload, Prometheus wins."""
        answers = outcomes(self._deadline - clock.monotonic(), "the load", self._reads)
        return list({one.workload: one for found in answers if isinstance(found, list) for one in found}.values())


def _read(objects: Objects, seconds: float, kube: Kube | None, prometheus: Prometheus | None) -> list[Usage]:
    add_usage(own := replace(objects, notes=[]), kube, prometheus, seconds)  # a copy, since the read may be abandoned
    return own.usage
