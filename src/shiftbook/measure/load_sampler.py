"""Reads the CPU use of the pods that serve during a shift. A source that fails never stops a drill."""

import math
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial

from shiftbook import clock
from shiftbook.clients.kube import Kube
from shiftbook.clients.load import read_timed_metrics, usage_outside
from shiftbook.clients.prometheus import Prometheus
from shiftbook.clients.workload_series import READING_SPAN
from shiftbook.errors import NotFound, ShiftbookError
from shiftbook.forecast.load import Load
from shiftbook.measure.load_results import record_load
from shiftbook.measure.timeline import Timeline, should_leave
from shiftbook.model.kube import Node, Pod, Ref
from shiftbook.model.load import Usage
from shiftbook.model.objects import Objects, by_kind
from shiftbook.model.pod_metrics import ready_pods, usage_from_metrics


class LoadSampler:
    """Records a reading only if all of it is from after the traffic moved, and after the workload's last change."""

    def __init__(
        self,
        timeline: Timeline,
        zone: str,
        loads: Mapping[Ref, Load],
        cluster: Callable[[], tuple[list[Node], list[Pod]]],
    ) -> None:
        self._timeline, self._zone = timeline, zone
        self._loads, self._cluster = loads, cluster
        self._in_metrics_api: set[Ref] = set()

    def read_metrics_api(self, kube: Kube) -> None:
        if not self._steady_since():
            return
        try:
            metrics, self._timeline.load_unread = read_timed_metrics(kube), ""
        except ShiftbookError as error:
            self._timeline.load_unread = (
                "The cluster has no metrics API." if isinstance(error, NotFound) else str(error)
            )
            return
        (nodes, pods), steady = self._cluster(), self._steady_since()
        outside = {node.name for node in nodes if node.zone != self._zone}
        serving = [pod for pod in pods if pod.spec.node_name in outside]
        owners = {(pod.namespace, pod.name): ref for pod, ref in ready_pods(serving) if ref in steady}
        ours = [(one, ref) for one in metrics if (ref := owners.get((one.metadata.namespace, one.metadata.name)))]
        self._in_metrics_api = {ref for _, ref in ours}
        fresh = (one for one, ref in ours if one.began and one.began >= steady[ref])
        self._record(usage_from_metrics(fresh, serving, nodes))

    def read_prometheus(self, prometheus: Prometheus) -> None:
        """Reads the workloads that the metrics API lacks. A rate in Prometheus covers several minutes."""
        began = clock.now() - READING_SPAN

        def due() -> set[Ref]:
            return {ref for ref, since in self._steady_since().items() if since <= began} - self._in_metrics_api

        if due():
            nodes, pods = self._cluster()
            found = usage_outside(self._zone, Objects(by_kind=by_kind([*nodes, *pods])), prometheus)
            still_due = due()
            self._record([usage for usage in found if usage.workload in still_due])

    def _steady_since(self) -> dict[Ref, datetime]:
        """Returns since when each workload's traffic has gone to the pods that it has now. Empty outside the shift."""
        timeline = self._timeline
        if timeline.began is None or timeline.cancelled is not None or timeline.power_restored:
            return {}
        has_to_leave = partial(should_leave, self._zone)
        left, still_there = timeline.endpoints.cleared(has_to_leave, timeline.began, math.inf)
        if left is None or still_there:
            return {}
        moments = dict.fromkeys(self._loads.keys() & timeline.workloads.latest.keys(), left)
        moments |= {ref: at for at, ref, _ in timeline.workloads.between(left, math.inf) if ref in moments}
        return {ref: timeline.time_of(at) for ref, at in moments.items()}

    def _record(self, found: list[Usage]) -> None:
        timeline, now = self._timeline, clock.monotonic()
        for usage in found:
            placement = timeline.workloads.latest.get(usage.workload)
            if placement and (pods := placement.outside(self._zone)):
                record_load(timeline, self._zone, self._loads[usage.workload], usage, now, pods)
