"""Where the replacement of an evicted pod would land, with every zone in service."""

from collections.abc import Mapping
from typing import NamedTuple

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import Member
from shiftbook.forecast.launches import Launcher
from shiftbook.forecast.nodes import bits
from shiftbook.forecast.scheduler_state import SchedulerState
from shiftbook.model.kube import Ref
from shiftbook.model.labels import ZONE


class Landing(NamedTuple):
    zone: str = ""  # empty if it would stay Pending
    node: int = 0
    launched: bool = False


class Mover:
    """Remembers the moves that it is told to make, so that workloads do not count on the same room."""

    def __init__(self, cluster: Cluster) -> None:
        self._scheduler, self._zone_of = SchedulerState(cluster, None, "shift"), cluster.nodes.zone_of
        self._launch = Launcher(self._scheduler)
        self._launches: set[tuple[Ref, str]] = set()

    def landing(self, pod: Member, counts: Mapping[str, int]) -> Landing:
        """`counts` are its workload's pods by zone, itself included."""
        scheduler, cohort = self._scheduler, pod.cohort
        scheduler.remove(pod)
        allowed, fitting = scheduler.allowed(cohort), {}
        for zone, nodes in scheduler.cluster.nodes.in_zone.items():
            # Not through `with_room`, whose memory of full nodes is not for a pod that is put back.
            if (node := next((n for n in bits(allowed & nodes) if scheduler.fits(cohort, n)), None)) is not None:
                fitting[zone] = node
        launched = None if fitting else self._launch(cohort)
        scheduler.gone.remove(pod)
        scheduler.put_back(pod)
        if not fitting:
            return Landing() if launched is None else Landing(self._zone_of[launched], launched, True)
        # A soft constraint makes the scheduler prefer the emptiest zone. A hard one only rules zones out.
        soft = any(s.topology_key == ZONE and not s.hard for s in cohort.spec.topology_spread_constraints)
        zone = (min if soft else max)(sorted(fitting), key=lambda zone: counts.get(zone, 0) - (zone == pod.zone))
        return Landing(zone, fitting[zone])

    def move(self, pod: Member, to: Landing) -> None:
        if to.launched:
            self._launches.add((pod.group.ref, to.zone))
        self._scheduler.remove(pod)
        self._scheduler.add(Member(pod.cohort, pod.group, "", to.node, to.zone, ready=True))

    def launched_for(self, workload: Ref) -> list[str]:
        return sorted(zone for ref, zone in self._launches if ref == workload)
