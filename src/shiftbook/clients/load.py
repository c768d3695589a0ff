"""Adds the workloads' load to a snapshot. A source that fails leaves it unknown: no `add_` raises or retries."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from shiftbook.clients.cluster_series import find_series, why_unread
from shiftbook.clients.connection import Clients
from shiftbook.clients.kube import Kube
from shiftbook.clients.peak import busiest_moment
from shiftbook.clients.prometheus import Prometheus
from shiftbook.clients.workload_series import is_believable, read_cpu, read_replicas
from shiftbook.errors import ApiError
from shiftbook.model.kube import HorizontalPodAutoscaler, Ref
from shiftbook.model.load import ObservedPeak, Usage
from shiftbook.model.objects import Objects
from shiftbook.model.observations import Stretch
from shiftbook.model.pod_metrics import (
    METRICS_GROUP,
    PodMetrics,
    Reading,
    TimedPodMetrics,
    most_for_a_pod,
    ready_pods,
    scaled_up,
    usage_from_metrics,
)
from shiftbook.waiting import read_with_timeout

_POD_METRICS = f"/apis/{METRICS_GROUP}/v1beta1/pods"
_NOTE = "The load was not read from Prometheus."
_MOST_REPLICAS = 150_000  # Kubernetes supports no more pods in a cluster


def prometheus_of(clients: Clients) -> Prometheus | None:
    return clients.prometheus if clients.settings.prometheus.url else None


def add_cluster_usage(objects: Objects, clients: Clients) -> None:
    """Calls `add_usage` with the sources and the timeout that the settings give."""
    add_usage(objects, clients.kube, prometheus_of(clients), clients.timing.request_timeout)


def add_usage(objects: Objects, kube: Kube | None, prometheus: Prometheus | None, seconds: float) -> None:
    """Sets `objects.usage` from Prometheus. For the workloads that it lacks, the metrics API has so many seconds."""
    ready, usage = Counter(workload for _, workload in ready_pods(objects.pods)), list[Usage]()
    if prometheus:
        objects.notes[:] = [note for note in objects.notes if not note.startswith(_NOTE)]
        try:
            usage = _from_prometheus(objects, prometheus, ready)
        except Exception as error:
            objects.notes.append(f"{_NOTE} {why_unread(error)}")
    if kube and (missing := ready.keys() - {one.workload for one in usage}):
        with suppress(Exception):  # many clusters have no metrics API
            usage += [one for one in _from_metrics_api(objects, kube, seconds) if one.workload in missing]
    objects.usage = usage


def add_peak(objects: Objects, prometheus: Prometheus | None, left_out: Sequence[Stretch]) -> None:
    """Sets `objects.peak`, or else `why_no_peak`. `left_out` has the times of drills and incidents."""
    if prometheus:
        try:
            objects.peak, objects.why_no_peak = _peak(objects, prometheus, left_out), ""
        except Exception as error:
            objects.peak, objects.why_no_peak = None, why_unread(error)


def read_timed_metrics(kube: Kube) -> list[TimedPodMetrics]:
    return kube.listing_as(_POD_METRICS, TimedPodMetrics, lambda one: one, {})[0]


def usage_outside(zone: str, objects: Objects, prometheus: Prometheus) -> list[Usage]:
    """Returns what Prometheus has of the pods outside the zone."""
    there = {node.name for node in objects.nodes if node.zone == zone}
    ready = Counter(workload for pod, workload in ready_pods(objects.pods) if pod.spec.node_name not in there)
    return _usage(objects, read_cpu(find_series(prometheus, objects), not_on=sorted(there)), ready)


def _from_metrics_api(objects: Objects, kube: Kube, seconds: float) -> list[Usage]:
    def read() -> list[PodMetrics]:
        return kube.listing_as(_POD_METRICS, PodMetrics, lambda one: one, {})[0]

    return usage_from_metrics(read_with_timeout(seconds, "the metrics API", read), objects.pods, objects.nodes)


def _from_prometheus(objects: Objects, prometheus: Prometheus, ready: Mapping[Ref, int]) -> list[Usage]:
    readings = read_cpu(find_series(prometheus, objects))
    ours = {workload.ref for workload in objects.pod_makers} | ready.keys()
    if ours and not ours & readings.keys():
        raise ApiError("Prometheus has no CPU usage for any of these workloads.")
    # A manifest with an HPA is forecast at its minimum, which is not the number of pods that share today's load.
    ours -= {hpa.target for hpa in objects.all(HorizontalPodAutoscaler)} - ready.keys()
    readings = {ref: readings[ref] for ref in ours & readings.keys()}
    if not (usage := _usage(objects, readings, ready)) and readings:
        raise ApiError("The CPU usage in Prometheus is not a number, or is more than the nodes have.")
    return usage


def _peak(objects: Objects, prometheus: Prometheus, left_out: Sequence[Stretch]) -> ObservedPeak:
    series = find_series(prometheus, objects)
    at = busiest_moment(series, left_out)
    wanted, ready = read_replicas(series, at)
    replicas = {workload.ref: wanted[workload.ref] for workload in objects.pod_makers if workload.ref in wanted}
    if not replicas:
        raise ApiError("Prometheus has none of these workloads at the cluster's busiest moment.")
    if not all(0 <= count <= _MOST_REPLICAS for count in (*replicas.values(), *ready.values())):
        raise ApiError("Prometheus gives a number of replicas that no cluster can have.")
    readings = {ref: reading for ref, reading in read_cpu(series, at).items() if ref in replicas}
    usage = _usage(objects, readings, replicas | ready)
    return ObservedPeak(at, [(ref, round(count)) for ref, count in sorted(replicas.items())], usage)


def _usage(objects: Objects, readings: Mapping[Ref, Reading], ready: Mapping[Ref, float]) -> list[Usage]:
    most = most_for_a_pod(objects.nodes)
    return [
        scaled_up(ref, reading, ready.get(ref) or max(reading.pods.values()), "prometheus")
        for ref, reading in sorted(readings.items())
        if is_believable(reading, most)
    ]
