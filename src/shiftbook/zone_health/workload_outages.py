"""Works out from the pods' own times when workloads were down or short, even if no poll saw it."""

from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property

from shiftbook.clients.connection import Clients
from shiftbook.clients.kube import path_to
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.kube import Pod, Ref
from shiftbook.model.observations import Observations, Time, TroublePeriod
from shiftbook.model.readiness import ReadinessLog, ReadyCount, Shortage, TimedPod
from shiftbook.text import listing
from shiftbook.zone_health.current_outage import minimum_now

_POLL_DURATION = timedelta(minutes=2)  # a poll is dated when it is recorded, which is a while after it read the pods


class WorkloadOutages:
    def __init__(self, clients: Clients, forecasts: ClusterForecasts, log: ReadinessLog | None) -> None:
        """Takes the log of a stream of events. With no log, the pods are listed once, and only if that is needed."""
        self._clients, self._forecasts, self._log = clients, forecasts, log
        down = (node for node in forecasts.objects.nodes if not node.ready)
        self._down_since = {node.name: since for node in down if (since := node.not_ready_since)}

    def missed_by(self, record: Observations) -> list[TroublePeriod]:
        """Returns the outages that began since the record's last poll, and are over."""
        if not (self._log or self._down_since):
            return []
        limits = [record.written_up, record.watched[-1][1] - _POLL_DURATION if record.watched else None]
        troubles = (trouble for ref, count in self._counts.items() for trouble in self._troubles(ref, count))
        return [trouble for trouble in troubles if all(trouble.since >= limit for limit in limits if limit)]

    def end_of(self, trouble: TroublePeriod) -> Time | None:
        """Returns when the workload had enough Ready pods again, if its pods show that."""
        groups = self._forecasts.cluster.groups
        ref = next((ref for ref in self._counts if str(ref) == trouble.name and ref in groups), None)
        if not ref:
            return None
        count = self._counts[ref]
        needed = max(minimum_now(self._forecasts, ref), 1) if trouble.state == "down" else groups[ref].desired
        return count.reached(min(needed, count.now), max(trouble.since, trouble.last_seen - _POLL_DURATION))

    @cached_property
    def _counts(self) -> dict[Ref, ReadyCount]:
        if not (log := self._log):
            log = ReadinessLog()
            self._clients.kube.listing_as(path_to(Pod), TimedPod, log.note, {})
        return log.by_workload(self._down_since)

    def _troubles(self, ref: Ref, count: ReadyCount) -> Iterator[TroublePeriod]:
        group = self._forecasts.cluster.groups.get(ref)
        if not (group and group.reported and group.desired and not group.is_a_placeholder):
            return
        if not (shortages := count.shortages(min(group.desired, count.now))):
            return
        down = count.shortages(min(minimum_now(self._forecasts, ref), group.desired))
        yield from (self._trouble(ref, "down", one, group.desired) for one in down)
        for one in shortages:
            if not any(one.since <= worse.since < one.until for worse in down):
                yield self._trouble(ref, "short", one, group.desired)

    def _trouble(self, ref: Ref, state: str, shortage: Shortage, desired: int) -> TroublePeriod:
        zone_of = self._forecasts.objects.zone_of_node
        zones = sorted({zone_of[node] for node in shortage.lost.values() if node in zone_of})
        where = f", in {listing(zones)}" if zones else ""
        lost = listing(sorted(shortage.lost), most=3)
        detail = f"{shortage.fewest} of {desired} Ready. The workload lost {lost}{where}."
        return TroublePeriod("workload", str(ref), state, detail, shortage.since, shortage.until, shortage.until, zones)
