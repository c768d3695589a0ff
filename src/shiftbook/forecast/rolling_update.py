"""A Deployment's rolling update on today's cluster, where its old pods stand in the way of its new ones."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from shiftbook.forecast.cohorts import NO_NODE, Group, Member
from shiftbook.forecast.launches import Launcher
from shiftbook.forecast.manifest_placement import cluster_of
from shiftbook.forecast.simulation import Simulation
from shiftbook.model.kube import Deployment, Ref, RollingUpdate, Workload
from shiftbook.model.objects import Objects


def harmful_updates(objects: Objects, wanted: Mapping[Ref, Workload]) -> dict[Ref, str]:
    """Returns the updates that would get stuck, or end with every pod in one zone, each with the reason."""
    # Each new revision stands beside its old one, as a Deployment with no pod yet.
    new = {ref: replace(w, metadata=replace(w.metadata, name=f"{w.name} (new)")) for ref, w in wanted.items()}
    both = replace(objects, by_kind=objects.by_kind | {"Deployment": [*objects.all(Deployment), *new.values()]})
    updates = _Updates(cluster := cluster_of(both), None, "shift")
    updates.launch = Launcher(updates.scheduler) if cluster.pools else None
    harm = {ref: updates.roll(cluster.groups[ref], cluster.groups[w.ref], *_limits(w)) for ref, w in new.items()}
    return {ref: why for ref, why in harm.items() if why}


class _Updates(Simulation):
    def roll(self, old: Group, new: Group, surge: int, unavailable: int) -> str:
        placed = (pod for pod in old.members if pod.node != NO_NODE and pod not in self.scheduler.gone)
        leaving = [pod for pod in placed if not pod.terminating]
        was_spread, arrived, stopping = len({pod.zone for pod in leaving}) > 1, list[Member](), list[Member]()
        while leaving or len(arrived) < new.desired:
            before = len(leaving), len(arrived)
            while leaving and len(leaving) + len(arrived) > new.desired - unavailable:
                self.scheduler.terminate(leaving[-1])
                stopping.append(leaving.pop())
            # A new pod does not wait for an old one to stop, unless it has to.
            for _ in range(2):
                while len(arrived) < min(new.desired, new.desired + surge - len(leaving)) and (pod := self._start(new)):
                    arrived.append(pod)
                while stopping:
                    self._delete(stopping.pop())
            if before == (len(leaving), len(arrived)):
                return "its rollout would never finish, since no new pod can start beside the old ones"
        is_gathered = was_spread and len({pod.zone for pod in arrived}) == 1
        return "its rollout could end with every pod in one zone" if is_gathered else ""

    def _start(self, group: Group) -> Member | None:
        pod = Member(cohort := group.successors[0], group, "")
        if (node := self._node_for(pod)) is None or not self._admits(cohort):
            return None
        self.scheduler.add(pod := Member(cohort, group, "", node, self.cluster.nodes.zone_of[node], ready=True))
        return pod


def _limits(workload: Workload) -> tuple[int, int]:
    """Returns the workload's maxSurge and maxUnavailable, in pods."""

    def pods(limit: int | str | None) -> float:
        text = "25%" if limit is None else str(limit)
        number = int(text.rstrip("%")) if text.rstrip("%").isdecimal() else 0
        return number * workload.spec.replicas / 100 if text.endswith("%") else number

    given = (workload.spec.strategy and workload.spec.strategy.rolling_update) or RollingUpdate()
    surge, unavailable = math.ceil(pods(given.max_surge)), int(pods(given.max_unavailable))
    return surge, unavailable or int(not surge)
