"""Each workload's replicas and CPU at one moment, from Prometheus.

The server adds up the pods, so that neither the queries nor the answers grow with the number of pods.
Every series passes through `max` or `topk` first, since a second exporter or replica would double a sum.
"""

import json
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from functools import partial

from shiftbook.clients.cluster_series import ClusterSeries
from shiftbook.model.kube import Ref
from shiftbook.model.pod_metrics import Reading

_RATE_WINDOW = timedelta(minutes=5)
# How far back a reading of CPU use reaches: the window, and Prometheus's default time between scrapes.
READING_SPAN = _RATE_WINDOW + timedelta(minutes=1)
_WINDOW = f"[{_RATE_WINDOW.seconds // 60}m]"
_WORKLOAD = ("owner_kind", "namespace", "owner_name")
_CONTROLLER = 'owner_is_controller!="false"'


def cpu_of_containers(series: ClusterSeries) -> str:
    # The series with no container is the whole pod's, and POD is the pause container.
    used = series.of("container_cpu_usage_seconds_total", 'container!=""', 'container!="POD"')
    return f"max by (namespace,pod,container) (rate({used}{_WINDOW}))"


def read_cpu(series: ClusterSeries, at: datetime | None = None, not_on: Collection[str] = ()) -> dict[Ref, Reading]:
    """Returns what each workload's pods used in the five minutes before that moment. `not_on` are nodes."""
    serving = f"({cpu_of_containers(series)} unless on (namespace,pod) {_readiness(series)} == 0)"
    if not_on:
        there = series.of("kube_pod_info", f"node=~{json.dumps('|'.join(map(re.escape, not_on)))}")
        # Only the pods whose node is known count, or a missing series would let the idle pods in.
        serving = f"({serving} and on (namespace,pod) ({series.of('kube_pod_info')} unless {there}))"
    joined, labels = f"{serving} * on (namespace,pod) group_left (owner_kind,owner_name)", (*_WORKLOAD, "container")
    # A pod that was replaced in those minutes did a part of the work, so it is in the sum but not in the count.
    used = f"round(1000 * {_by('sum', f'{joined} {_owners(series, lately=True)}', labels)}, 0.01)"
    totals, counts = _ask(series, at, used, _by("count", f"{joined} {_owners(series)}", labels))
    readings: dict[Ref, Reading] = defaultdict(Reading)
    for key in totals.keys() & counts.keys():
        reading = readings[Ref(*key[:3])]
        reading.millicores[key[3]], reading.pods[key[3]] = totals[key], counts[key]
    return dict(readings)


def read_replicas(series: ClusterSeries, at: datetime) -> tuple[dict[Ref, float], dict[Ref, float]]:
    """Returns the pods that each workload wanted, and those that were Ready."""
    # A Rollout has no series of its own. Its largest ReplicaSet counts, since two are at full size during an update.
    of_rollouts = (
        f"max by (namespace,replicaset) ({series.of('kube_replicaset_spec_replicas')})"
        f" * on (namespace,replicaset) group_left (owner_kind,owner_name) {_owners_of_sets(series, 'Rollout')}"
    )
    wanted = [
        _owned(series.of("kube_deployment_spec_replicas"), "Deployment"),
        _owned(series.of("kube_statefulset_replicas"), "StatefulSet"),
        of_rollouts,
    ]
    ready = f"{_owners(series)} and on (namespace,pod) {_readiness(series)} == 1"
    answers = _ask(series, at, _by("max", " or ".join(wanted), _WORKLOAD), _by("count", ready, _WORKLOAD))
    replicas, ready_pods = ({Ref(*key): value for key, value in answer.items()} for answer in answers)
    return replicas, ready_pods


def is_believable(reading: Reading, most_for_a_pod: float) -> bool:
    pods = reading.pods
    return all(
        1 <= pods[name] < math.inf and 0 <= used <= most_for_a_pod * pods[name]
        for name, used in reading.millicores.items()
    )


def _ask(series: ClusterSeries, at: datetime | None, *queries: str) -> list[Mapping[tuple[str, ...], float]]:
    answers = series.read([partial(series.prometheus.query, query, at) for query in queries])
    return [{tuple(one.labels["w"].split("/")): one.value for one in answer} for answer in answers]


def _by(operator: str, query: str, labels: tuple[str, ...]) -> str:
    """Aggregates by the labels, and joins them into one, which makes the answer a third smaller."""
    names = ",".join(f'"{label}"' for label in labels)
    return f'max by (w) (label_join({operator} by ({",".join(labels)}) ({query}), "w", "/", {names}))'


def _readiness(series: ClusterSeries) -> str:
    ready = series.of("kube_pod_status_ready", 'condition="true"')
    return f"max by (namespace,pod) ({ready})"


def _owners(series: ClusterSeries, lately: bool = False) -> str:
    """Returns one series for each pod, whose owner_kind and owner_name are those of its workload."""

    def pods_of(kind: str) -> str:
        owned = series.of("kube_pod_owner", f'owner_kind="{kind}"', _CONTROLLER)
        owned = f"max_over_time({owned}{_WINDOW})" if lately else owned
        return f"max by (namespace,pod,owner_kind,owner_name) ({owned})"

    through_sets = (
        f'label_replace({pods_of("ReplicaSet")}, "replicaset", "$1", "owner_name", "(.*)")'
        " * on (namespace,replicaset) group_left (owner_kind,owner_name)"
        f" {_owners_of_sets(series, 'Deployment|Rollout')}"
    )
    return f"topk by (namespace,pod) (1, {through_sets} or {pods_of('StatefulSet')})"


def _owners_of_sets(series: ClusterSeries, kinds: str) -> str:
    owned = series.of("kube_replicaset_owner", f'owner_kind=~"{kinds}"', _CONTROLLER)
    return f"topk by (namespace,replicaset) (1, {owned})"


def _owned(selector: str, kind: str) -> str:
    named = f'label_replace({selector}, "owner_name", "$1", "{kind.lower()}", "(.*)")'
    return f'label_replace({named}, "owner_kind", "{kind}", "", "")'
