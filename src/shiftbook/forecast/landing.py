"""Where the replacement of an evicted pod would land, with every zone in service."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import Cohort, Member
from shiftbook.forecast.launches import Launcher
from shiftbook.forecast.nodes import bits
from shiftbook.forecast.scheduler_state import SchedulerState
from shiftbook.forecast.scoring import shares_left
from shiftbook.model.kube import Ref

_ROUNDING = 2  # points of the scheduler's score


class Landing(NamedTuple):
    zone: str = ""  # empty if it would stay Pending
    node: int = 0
    launched: bool = False


def zones_drawn_to(cluster: Cluster, cohort: Cohort) -> list[str]:
    """Returns the zones that the cohort's preferred affinities favour, unless they favour every usable zone."""
    if not (cohort.spec.node_preferences or cohort.spec.pod_affinity.preferred):
        return []
    scheduler, zones_in = SchedulerState(cluster, None, "shift"), cluster.nodes.zones_in
    usable = scheduler.filters(cohort)[0]
    drawn = zones_in(scheduler.favoured(cohort, usable))
    return drawn if drawn != zones_in(usable) else []


class Mover:
    """A simulator of evictions. Each move is remembered, so that two workloads do not count on the same room."""

    def __init__(self, cluster: Cluster) -> None:
        self._scheduler, self._zone_of = SchedulerState(cluster, None, "shift"), cluster.nodes.zone_of
        self._launch = Launcher(self._scheduler)
        self._launches: set[tuple[Ref, str]] = set()

    def landing(self, pod: Member, counts: Mapping[str, int]) -> Landing:
        """Returns where the pod's replacement would land. `counts` are its workload's pods by zone, itself included."""
        scheduler, cohort = self._scheduler, pod.cohort
        scheduler.remove(pod)
        allowed = scheduler.favoured(cohort, scheduler.allowed(cohort))
        # Not through `with_room`, whose memory of full nodes is not for a pod that is put back.
        fitting = [node for node in bits(allowed) if scheduler.fits(cohort, node)]
        launched = None if fitting else self._launch(cohort)
        likely = self._likeliest(pod, fitting, counts) if fitting else []
        scheduler.gone.remove(pod)
        scheduler.put_back(pod)
        if not fitting:
            return Landing() if launched is None else Landing(self._zone_of[launched], launched, True)
        node = max(likely, key=lambda node: counts.get(self._zone_of[node], 0) - (self._zone_of[node] == pod.zone))
        return Landing(self._zone_of[node], node)

    def _likeliest(self, pod: Member, fitting: list[int], counts: Mapping[str, int]) -> list[int]:
        """Returns the nodes that the scheduler may choose. The caller assumes the worst of them."""
        in_zone = {node: counts.get(zone := self._zone_of[node], 0) - (zone == pod.zone) for node in fitting}
        if any(self._scheduler.cluster.constraints.zone_preferences(pod.cohort)):
            least = min(in_zone.values())
            return [node for node in fitting if in_zone[node] == least]
        if pod.cohort.spec.topology_spread_constraints:  # a hard one only rules zones out
            return fitting
        # A pod with no spread of its own gets the scheduler's: by zone with a maxSkew of 5, and by host with 3.
        on_host = Counter(
            sibling.node for cohort in set(pod.group.successors) for sibling in self._scheduler.members(cohort)
        )
        by_zone, by_host = (math.log(size + 2) for size in (len({self._zone_of[n] for n in fitting}), len(fitting)))
        crowding = {node: round(in_zone[node] * by_zone + 4 + on_host[node] * by_host + 2) for node in fitting}
        most, least = max(crowding.values()), min(crowding.values())
        scores = {n: 200 * (most + least - crowding[n]) // most + self._score_of_room(pod.cohort, n) for n in fitting}
        best = max(scores.values())
        return [node for node in fitting if scores[node] > best - _ROUNDING]

    def _score_of_room(self, cohort: Cohort, node: int) -> float:
        """Returns the scheduler's score, which favours an empty node, and one whose CPU and memory are equally used."""
        cpu, memory = shares_left(self._scheduler, cohort, node)
        return 50 * (cpu + memory) + 100 - 50 * abs(cpu - memory)

    def has_room(self, cohort: Cohort, zone: str) -> bool:
        there = self._scheduler.allowed(cohort) & self._scheduler.cluster.nodes.in_zone[zone]
        return any(self._scheduler.fits(cohort, node) for node in bits(there))

    def move(self, pod: Member, to: Landing) -> None:
        if to.launched:
            self._launches.add((pod.group.ref, to.zone))
        self._scheduler.remove(pod)
        self._scheduler.add(Member(pod.cohort, pod.group, "", to.node, to.zone, ready=True))

    def launched_for(self, workload: Ref) -> list[str]:
        return sorted(zone for ref, zone in self._launches if ref == workload)
