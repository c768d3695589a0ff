"""Reads the workloads' CPU use in the background, for a command that must not wait for it."""

from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.clients.cluster_series import why_unread
from shiftbook.clients.connection import Clients
from shiftbook.clients.load import add_usage, prometheus_of, read_timed_metrics, usage_outside
from shiftbook.clients.workload_series import READING_SPAN
from shiftbook.errors import NotFound, TimedOut, describe_error
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.health import cordoned_zones
from shiftbook.model.kube import Ref
from shiftbook.model.load import Usage
from shiftbook.model.objects import Objects
from shiftbook.model.pod_metrics import TimedPodMetrics, usage_from_metrics
from shiftbook.waiting import outcomes, read_with_timeout, start_reading

_SHARE_OF_THE_BUDGET = 0.25
_SECONDS_TO_MOVE = 30  # a round guess, since Kubernetes does not record when a shift moved the traffic


class Moved(NamedTuple):
    """Since when a zone has had no traffic."""

    zone: str
    since: datetime


class Answer(NamedTuple):
    """What one source has of the workloads."""

    of_all_pods: list[Usage] = []
    outside_the_zone: list[Usage] = []  # only readings from after the traffic moved
    notes: list[str] = []


class UsageReading:
    """Asks Prometheus and the metrics API side by side, so that one that hangs does not hide the other's answer."""

    def __init__(self, clients: Clients, objects: Objects, zone: str = "", shifted_at: datetime | None = None) -> None:
        """`zone` and `shifted_at` describe the cluster's shift, if it has one."""
        self._deadline = clock.monotonic() + _SHARE_OF_THE_BUDGET * clients.settings.incident.forecast_budget
        self._zone = zone
        moved = traffic_moved(objects, zone, shifted_at, clients.timing.cordon_lag)
        sources = {"the metrics API": _read_metrics_api, "Prometheus": _read_prometheus}
        self._reads = {name: start_reading(partial(read, clients, objects, moved)) for name, read in sources.items()}
        self.notes: list[str] = []  # why a source was left out. `usage` sets them

    def usage(self, forecasts: ClusterForecasts | None = None) -> list[Usage]:
        """Returns what has arrived by the deadline. In a shift, `forecasts` tells which workloads share traffic."""
        found = outcomes(self._deadline - clock.monotonic(), "the load", list(self._reads.values()))
        answers = [
            one if isinstance(one, Answer) else _unread(source, one)
            for source, one in zip(self._reads, found, strict=True)
        ]
        self.notes = [note for answer in answers for note in answer.notes]
        if forecasts:
            own = partial(own_share, forecasts, self._zone)
            answers = [one._replace(outside_the_zone=list(map(own, one.outside_the_zone))) for one in answers]
        return best_readings(answers)


def traffic_moved(objects: Objects, zone: str, shifted_at: datetime | None, cordon_lag: float) -> Moved | None:
    """The cordon shows that EKS has acted on the shift."""
    if not shifted_at or zone not in cordoned_zones(objects.nodes):
        return None
    return Moved(zone, shifted_at + timedelta(seconds=min(cordon_lag, _SECONDS_TO_MOVE)))


def best_readings(answers: list[Answer]) -> list[Usage]:
    """Returns each workload's higher reading, since Prometheus's rate over five minutes hides a sudden rise.

    In a shift, a reading of only the pods that serve comes first, and then the first answer wins, as the fresher.
    """
    rising = sorted((one for answer in answers for one in answer.of_all_pods), key=lambda one: sum(one.cpu.values()))
    serving = (one for answer in reversed(answers) for one in answer.outside_the_zone)
    best: dict[Ref, Usage] = {one.workload: one for one in (*rising, *serving)}
    return list(best.values())


def own_share(forecasts: ClusterForecasts, zone: str, usage: Usage) -> Usage:
    """Returns a reading from a shift without the traffic that moved to it from others in its workload group.

    The forecast adds that traffic, as with one Deployment for each zone, so it would count twice.
    """
    ref = usage.workload
    shared = [behind for behind in forecasts.load.demands.services.get(ref, ()) if len(behind) > 1]
    if not (shared and ref in forecasts.workload_groups and forecasts.outside(zone, [ref])):
        return usage

    def share_left(refs: Collection[Ref]) -> float:
        ready = sum(forecasts.cluster.ready_by_zone[forecasts.cluster.groups[one]].total() for one in refs)
        return forecasts.outside(zone, refs) / ready

    factor = min(share_left(behind & forecasts.workload_groups[ref]) for behind in shared) / share_left([ref])
    return replace(usage, cpu={name: used * factor for name, used in usage.cpu.items()})


def from_metrics(metrics: list[TimedPodMetrics], objects: Objects, moved: Moved | None) -> Answer:
    of_all_pods = usage_from_metrics(metrics, objects.pods, objects.nodes)
    if not moved:
        return Answer(of_all_pods)
    zone_of = objects.zone_of_node
    serving = [pod for pod in objects.pods if zone_of.get(pod.spec.node_name) != moved.zone]
    fresh = (one for one in metrics if (began := one.began) and began >= moved.since)
    return Answer(of_all_pods, usage_from_metrics(fresh, serving, objects.nodes))


def _read_metrics_api(clients: Clients, objects: Objects, moved: Moved | None) -> Answer:
    read = partial(read_timed_metrics, clients.kube)
    try:
        return from_metrics(read_with_timeout(clients.timing.request_timeout, "the metrics API", read), objects, moved)
    except NotFound:  # many clusters have no metrics API
        return Answer()


def _read_prometheus(clients: Clients, objects: Objects, moved: Moved | None) -> Answer:
    if not (prometheus := prometheus_of(clients)):
        return Answer()
    if moved and moved.since <= clock.now() - READING_SPAN:
        return Answer(outside_the_zone=usage_outside(moved.zone, objects, prometheus))
    own = replace(objects, notes=[])  # a copy, since the read may be abandoned
    add_usage(own, None, prometheus, clients.timing.request_timeout)
    return Answer(own.usage, notes=own.notes)


def _unread(source: str, error: BaseException) -> Answer:
    if isinstance(error, TimedOut):
        return Answer(notes=[f"The load was not read from {source}, because it did not answer in time."])
    why = why_unread(error) if source == "Prometheus" and isinstance(error, Exception) else describe_error(error)
    return Answer(notes=[f"The load was not read from {source}. {why}"])
