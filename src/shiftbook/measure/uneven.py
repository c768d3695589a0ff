"""The workloads whose placement over the zones is worse than they ask for, or than a drill would accept."""

from collections import Counter
from collections.abc import Iterator, Mapping

from msgspec import Struct

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.cohorts import Group
from shiftbook.forecast.nodes import bits
from shiftbook.measure.goals import goals_for
from shiftbook.model.kube import Ref


class Uneven(Struct):
    workload: Ref
    counts: dict[str, int]  # Ready pods in each zone that it may use
    max_skew: int | None
    needs: dict[str, int]  # Ready pods outside each zone

    def breaks_its_spread(self, counts: Mapping[str, int]) -> bool:
        return self.max_skew is not None and skew(counts) > self.max_skew

    def exposure(self, counts: Mapping[str, int]) -> str:
        """Returns a sentence if the loss of one zone would leave too few pods, and otherwise nothing."""
        left = {zone: sum(counts.values()) - count for zone, count in sorted(counts.items())}
        lost = min((zone for zone in left if left[zone] < self.needs.get(zone, 0)), key=left.__getitem__, default="")
        return lost and f"Without {lost} it would have {left[lost]}, and it needs {self.needs[lost]}."

    def would_still_be(self, counts: Mapping[str, int]) -> bool:
        return self.breaks_its_spread(counts) or bool(self.exposure(counts))

    def __str__(self) -> str:
        return f"{self.workload} ({format_counts(self.counts)})"


def skew(counts: Mapping[str, int]) -> int:
    return max(counts.values(), default=0) - min(counts.values(), default=0)


def format_counts(counts: Mapping[str, int]) -> str:
    return "/".join(str(count) for _, count in sorted(counts.items()))


def uneven_workloads(forecasts: ClusterForecasts) -> Iterator[Uneven]:
    cluster, zones = forecasts.cluster, forecasts.zones
    goals = {zone: goals_for(forecasts, zone, len(zones)) for zone in zones}
    for ref, workload in forecasts.workloads.items():
        group = cluster.groups[ref]
        if not (ready := Counter(member.zone for member in group.members if member.ready)):
            continue
        needs = {
            zone: max(min(goal.minimum, ready.total() - 1), goal.quorum, goal.target_for(ready.total()))
            for zone in zones
            if (goal := goals[zone].get(ref)) and goal.can_fail_drill and forecasts.minimum(ref, zone)
        }
        could_be_better = skew({zone: ready[zone] for zone in zones}) > 1 and group not in cluster.on_fargate
        counts = {zone: ready[zone] for zone in _zones_for(cluster, group)}
        found = Uneven(ref, counts, workload.spec.template.spec.zone_max_skew, needs if could_be_better else {})
        if found.would_still_be(counts):
            yield found


def _zones_for(cluster: Cluster, group: Group) -> list[str]:
    """Returns the zones that have a node that the workload may use, or in which a NodePool could launch one."""
    spec, nodes = group.members[0].cohort.spec, cluster.nodes
    allowed = nodes.selected_by(spec) & nodes.tolerated_by(spec)
    usable = {nodes.zone_of[number] for number in bits(allowed) if nodes.nodes[number].ready}
    usable |= {member.zone for member in group.members if member.ready}
    return sorted(usable.union(zone for pool in cluster.pools for zone in pool.zones if pool.takes(spec, zone)) - {""})
