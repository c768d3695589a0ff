"""Finds the cluster's busiest moment in Prometheus. Workloads peak at different times, so their peaks are not added."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from shiftbook import clock
from shiftbook.clients.cluster_series import ClusterSeries, answer_in
from shiftbook.clients.workload_series import cpu_of_containers
from shiftbook.errors import ApiError
from shiftbook.model.observations import Stretch
from shiftbook.text import plural

HISTORY = timedelta(days=14)
_LEAST_DAYS = 7  # so that the busiest day of the week is among them
_STEP = timedelta(minutes=5)
_LONGEST_PEAK = timedelta(days=1)
_SAME_SIZE = 0.98  # of the largest size. The extra pods of a rollout must not make a quiet night the peak

History = dict[datetime, float]


def busiest_moment(series: ClusterSeries, left_out: Sequence[Stretch]) -> datetime:
    """Returns the moment at which the cluster was largest. Among moments of the same size, the most CPU in use wins."""
    until = datetime.fromtimestamp(clock.now().timestamp() // _STEP.seconds * _STEP.seconds, UTC)
    reads = [partial(series.prometheus.history, query, until - HISTORY, until, _STEP) for query in _queries(series)]
    answers = series.attempt(reads)
    # The queries over pods can be too much for a Prometheus that still answers the one over workloads.
    cpu, memory, replicas, used = (_numbers(one) if isinstance(one, dict) else {} for one in answers)
    sizes = [size for size in (cpu, memory) if _is_enough(size, left_out)] or [replicas]
    if not _is_enough(sizes[0], left_out):
        answer_in(answers[2])
        raise ApiError(_too_little(max(cpu, memory, replicas, key=len), left_out))
    size = max(sizes, key=lambda size: max(_ordinary(size, left_out).values()) / size[max(size)])
    size = _ordinary(size, left_out)
    largest = max(size.values())
    tied = [at for at, value in size.items() if value >= _SAME_SIZE * largest]
    if len(tied) * _STEP > _LONGEST_PEAK:  # the size does not show the peak, so the CPU in use must have been read
        answer_in(answers[3])
    return max(tied, key=lambda at: (used.get(at, 0), size[at], at))


def _queries(series: ClusterSeries) -> list[str]:
    """Returns the queries for the requested CPU, the requested memory, the replicas, and the CPU in use."""
    # A forecast cannot bring back a job, so a night of batch work must not be the peak.
    jobs = series.of("kube_pod_owner", 'owner_kind=~"Job|Workflow"')
    phases = series.of("kube_pod_status_phase", 'phase=~"Pending|Running"')

    def requested(resource: str) -> str:
        requests = series.of("kube_pod_container_resource_requests", f'resource="{resource}"')
        return f"max by (namespace,pod,container) ({requests}) and on (namespace,pod) {phases} == 1"

    replicas = (
        f"max by (namespace,deployment) ({series.of('kube_deployment_spec_replicas')})"
        f" or max by (namespace,statefulset) ({series.of('kube_statefulset_replicas')})"
    )
    # A pod that is gone keeps a rate for minutes. It must not make the peak a moment whose pods have no reading yet.
    in_use = f"{cpu_of_containers(series)} and on (namespace,pod) {series.of('kube_pod_owner')}"
    of_pods = (requested("cpu"), requested("memory"), in_use)
    cpu, memory, used = (f"sum(({query}) unless on (namespace,pod) {jobs})" for query in of_pods)
    return [cpu, memory, f"sum({replicas})", used]


def _numbers(history: History) -> History:
    return {at: value for at, value in history.items() if 0 < value < math.inf}


def _ordinary(history: History, left_out: Sequence[Stretch]) -> History:
    return {at: value for at, value in history.items() if not any(since <= at <= until for since, until in left_out)}


def _days(history: History) -> int:
    return round(len(history) * _STEP / timedelta(days=1))


def _is_enough(history: History, left_out: Sequence[Stretch]) -> bool:
    return _days(_ordinary(history, left_out)) >= _LEAST_DAYS


def _too_little(history: History, left_out: Sequence[Stretch]) -> str:
    days = _days(_ordinary(history, left_out))
    amount = plural(days, "day") if days else "less than a day"
    apart = " outside drills and incidents" if days < _days(history) else ""
    return f"Prometheus has {amount} of this cluster's history{apart}, and a peak needs {_LEAST_DAYS} days."
