"""Finds the zones, workloads and data stores that are down now. Every command that reports them uses this."""

from collections import defaultdict
from datetime import datetime
from typing import Literal

from msgspec import Struct

from shiftbook.durations import format_time, rough_duration
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.health import health_by_zone
from shiftbook.model.kube import Pod, Ref
from shiftbook.text import listing

_NAMED = 5


class UnhealthyWorkload(Struct):
    kind: str
    namespace: str
    name: str
    state: Literal["down", "short"]
    ready: int
    desired: int
    why: str
    since: datetime | None = None
    zone: str = ""  # whose loss is the cause

    @property
    def ref(self) -> Ref:
        return Ref(self.kind, self.namespace, self.name)


class CurrentOutage(Struct):
    zones: dict[str, str] = {}  # the zones that are lost, and how that shows
    data_stores: list[str] = []  # the stores that are lost with those zones
    workloads: list[UnhealthyWorkload] = []  # the worst first

    def headline(self, now: datetime | None) -> str:
        """Returns what is down or short, in one line. `now` is None for a cluster that was read from a file.

        Short workloads are named only while a zone is lost, since any rollout leaves some short.
        """

        def count(one: UnhealthyWorkload) -> str:
            if not one.since:
                return f"{one.ref}, {one.ready} of {one.desired}"
            age = f"for {rough_duration(max((now - one.since).total_seconds(), 0))}" if now else ""
            return f"{one.ref}, {one.ready} of {one.desired}, {age or f'since {format_time(one.since)}'}"

        down = [*(count(one) for one in self.workloads if one.state == "down"), *self.data_stores]
        short = [count(one) for one in self.workloads if one.state == "short" and self.zones]
        parts = [f"{zone} {how}." for zone, how in self.zones.items()]
        for word, names in (("DOWN", down), ("SHORT", short)):
            more = [f"{len(names) - _NAMED} more"] if len(names) > _NAMED else []
            parts += [f"{word}: {'; '.join(names[:_NAMED] + more)}."] if names else []
        return " ".join(parts)


def find_current_outage(forecasts: ClusterForecasts, now: datetime) -> CurrentOutage:
    objects = forecasts.objects
    if objects.made_up_nodes or not forecasts.zones:
        return CurrentOutage()
    health = health_by_zone(objects.nodes, (), now)
    lost = {zone: "is down" for zone, found in health.items() if found.is_down}
    groups = forecasts.cluster.groups.values()
    wanted = [g for g in groups if g.reported and g.desired and g.ref.kind != "Pod" and not g.is_a_placeholder]
    ready = {group.ref: sum(member.ready for member in group.members) for group in wanted}
    lacking = {group.ref for group in wanted if ready[group.ref] < group.desired} - set(objects.redefined)
    for ref in lacking:
        lost |= {
            zone: "has no node left" for zone in forecasts.pinned_claims.get(ref, ()) if zone not in forecasts.zones
        }

    pods, zone_of = defaultdict(list), objects.zone_of_node
    for pod in objects.pods if lacking else ():
        if not pod.ready and pod.workload in lacking and pod.status.phase not in ("Succeeded", "Failed"):
            pods[pod.workload].append(pod)
    cut_off = {ref: (zone, why) for zone in lost if zone in health for ref, why in forecasts.cut_off(zone).items()}
    found = []
    for group in (group for group in wanted if group.ref in lacking or group.ref in cut_off):
        ref, count = group.ref, ready[group.ref]
        minimum = min(minimum_now(forecasts, ref), group.desired)
        zone, why = _cause(forecasts, ref, pods[ref], lost, zone_of)
        # A workload is short from its first pod that is not Ready.
        # A workload is down from the pod that took it below its minimum.
        times = sorted(filter(None, (pod.not_ready_since for pod in pods[ref])))
        since = times[min(group.desired - minimum, len(times) - 1) if count < minimum else 0] if times else None
        if count >= minimum and ref in cut_off:
            (zone, why), since = cut_off[ref], health[cut_off[ref][0]].since
        is_down = count < minimum or ref in cut_off
        why = f"Its minimum is {minimum}. {why}" if 0 < count < minimum else why
        found.append(UnhealthyWorkload(*ref, "down" if is_down else "short", count, group.desired, why, since, zone))
    stores = [str(s) for s in objects.data_stores or () for zone in lost if zone in health and s.stops_without(zone)]
    return CurrentOutage(lost, stores, sorted(found, key=lambda one: (one.state, not one.zone, one.ref[1:])))


def minimum_now(forecasts: ClusterForecasts, ref: Ref) -> int:
    own = forecasts.settings.workloads.get(str(ref))
    return 0 if own and not own.minimum else forecasts.minimum(ref, zone="")


def _cause(
    forecasts: ClusterForecasts, ref: Ref, pods: list[Pod], lost: dict[str, str], zone_of: dict[str, str]
) -> tuple[str, str]:
    for zone, claims in forecasts.pinned_claims.get(ref, {}).items():
        if zone in lost:
            return zone, f"Its data is in {zone}: {listing(sorted(set(claims)), most=3)}."
    for zone in (zone for zone in lost if any(zone_of.get(pod.spec.node_name) == zone for pod in pods)):
        there = [pod.name for pod in pods if zone_of.get(pod.spec.node_name) == zone]
        return zone, f"It lost {listing(there, most=3)} with {zone}."
    waiting = (c.message for pod in pods for c in pod.status.conditions if c.type == "PodScheduled" and c.message)
    if why := next(waiting, "").split(". ")[0].rstrip("."):
        return "", f"A pod is Pending: {why}."
    return (
        "",
        f"Not Ready: {listing((pod.name for pod in pods), most=3)}." if pods else "Some of its pods do not exist.",
    )
