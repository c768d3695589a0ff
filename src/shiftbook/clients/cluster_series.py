"""Finds one cluster's series in a Prometheus that may have those of several, and asks about only those."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec import Struct

from shiftbook.clients.prometheus import REFUSED, SLOW, TOO_LARGE, Prometheus
from shiftbook.errors import ApiError, ShiftbookError, TimedOut
from shiftbook.model.admission import Namespace
from shiftbook.model.kube import CHURN, moment
from shiftbook.model.objects import Objects
from shiftbook.model.snapshot import Snapshot
from shiftbook.waiting import read_side_by_side

T = TypeVar("T")

_USUAL_LABELS = ("cluster", "cluster_name", "cluster_id", "k8s_cluster", "k8s_cluster_name", "kubernetes_cluster")
_SET_LABELS = "Set prometheus.labels to the labels of this cluster's series."
_IN_OUR_WORDS = {
    REFUSED: "Prometheus refused the query.",
    SLOW: "Prometheus did not answer within prometheus.timeout.",
    TOO_LARGE: "The answer from Prometheus is over 8 MiB.",
}


class ClusterSeries(Struct):
    prometheus: Prometheus
    labels: dict[str, str]

    def of(self, metric: str, *matchers: str) -> str:
        """Returns the selector of this cluster's series of a metric."""
        # PromQL reads JSON's escapes, apart from surrogate pairs.
        ours = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.labels.items())
        return f"{metric}{{{','.join([*matchers, *ours])}}}"

    def attempt(self, reads: Sequence[Callable[[], T]]) -> list[T | BaseException]:
        """Returns what each read gave or raised. The limit also covers an answer that arrives a byte at a time."""
        return read_side_by_side(2 * self.prometheus.settings.timeout, "Prometheus", reads)

    def read(self, reads: Sequence[Callable[[], T]]) -> list[T]:
        return [answer_in(outcome) for outcome in self.attempt(reads)]


def answer_in(outcome: T | BaseException) -> T:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def why_unread(error: Exception) -> str:
    """Returns a sentence for a report. It has none of the server's words, which can name an address."""
    if not isinstance(error, ShiftbookError):
        return "The answer from Prometheus cannot be understood."
    reason = error.reason if isinstance(error, ApiError) else SLOW if isinstance(error, TimedOut) else ""
    return _IN_OUR_WORDS.get(reason, str(error))


class _Signs(Struct):
    """What tells clusters apart."""

    nodes: set[str] = set()
    created: set[float] = set()  # when the namespace kube-system was, which is once for each cluster

    def agree_with(self, ours: "_Signs") -> bool:
        shared = len(self.nodes & ours.nodes)
        return bool(self.created & ours.created) or 2 * shared > min(len(self.nodes), len(ours.nodes))

    def can_be_compared_with(self, ours: "_Signs") -> bool:
        return bool((self.created and ours.created) or (self.nodes and ours.nodes))

    def are_of_several(self, ours: "_Signs") -> bool:
        if self.created or not ours.nodes:
            return len(self.created) > 1
        return len(self.nodes - ours.nodes) > max(1, CHURN * len(ours.nodes))


def find_series(prometheus: Prometheus, objects: Objects) -> ClusterSeries:
    """Returns the series of the cluster that has these objects. Raises if they may be another cluster's."""
    given, ours = prometheus.settings.labels, _signs_of(objects)
    seen = _clusters_in(ClusterSeries(prometheus, given))
    if not seen:
        which = " with the labels in prometheus.labels" if given else ""
        raise ApiError(f"Prometheus has no series from kube-state-metrics{which}.")
    found = [values for values, signs in seen.items() if signs.agree_with(ours)]
    if not found:
        found = [values for values, signs in seen.items() if not signs.can_be_compared_with(ours)]
        name = objects.cluster.name if isinstance(objects, Snapshot) else None
        if not found:
            raise ApiError("The series in Prometheus are of another cluster. Check prometheus.url and its labels.")
        found = found if len(seen) == 1 else [values for values in found if name in values]
    if len(found) != 1 or seen[found[0]].are_of_several(ours):
        raise ApiError(f"Prometheus has the series of several clusters. {_SET_LABELS}")
    # An empty value counts too: it leaves out a cluster that had the label, and is gone now.
    return ClusterSeries(prometheus, dict(zip(_USUAL_LABELS, found[0], strict=True)) | given)


def _signs_of(objects: Objects) -> _Signs:
    system = (moment(one.metadata.creation_timestamp) for one in objects.all(Namespace) if one.name == "kube-system")
    nodes = set() if objects.made_up_nodes else {node.name for node in objects.nodes}
    return _Signs(nodes, {created.timestamp() for created in system if created})


def _clusters_in(series: ClusterSeries) -> dict[tuple[str, ...], _Signs]:
    """Returns the signs of each cluster, by its values of the usual labels."""
    labels, system = ",".join(_USUAL_LABELS), series.of("kube_namespace_created", 'namespace="kube-system"')
    query = (
        f"count by ({labels},node) ({series.of('kube_node_info')})"
        f' or count_values by ({labels}) ("created", {system})'
        f" or count by ({labels}) ({series.of('kube_deployment_spec_replicas')} or {series.of('kube_pod_owner')})"
    )
    seen: dict[tuple[str, ...], _Signs] = defaultdict(_Signs)
    for one in series.read([partial(series.prometheus.query, query)])[0]:
        signs = seen[tuple(one.labels.get(label, "") for label in _USUAL_LABELS)]
        if node := one.labels.get("node"):
            signs.nodes.add(node)
        if created := one.labels.get("created"):
            signs.created.add(float(created))
    return seen
