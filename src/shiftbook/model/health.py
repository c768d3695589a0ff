"""Each zone's health, by its nodes and pods."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from msgspec import Struct

from shiftbook.model.kube import CHURN, Node, Pod, moment
from shiftbook.text import plural

_A_FEW_PODS = 3
_STARTING = timedelta(minutes=5)


class Health(Struct):
    nodes: int
    nodes_down: int  # not Ready, and not just booting
    pods: int
    pods_not_ready: int
    symptom: str = ""  # empty if it looks healthy
    since: datetime | None = None  # when its first node went down
    pods_starting: int = 0  # among those that are not Ready

    @property
    def is_down(self) -> bool:
        return self.nodes_down > self.nodes / 2

    @property
    def pods_failing(self) -> int:
        """Returns the pods that are not Ready, without those that are still starting.

        A hold or a scale-up starts many pods at once, and only in the zones that are not shifted.
        """
        return self.pods_not_ready - self.pods_starting

    @property
    def pod_trouble(self) -> float:
        return self.pods_failing / max(self.pods - self.pods_starting, 1)


def cordoned_zones(nodes: Iterable[Node]) -> list[str]:
    """Returns the zones that appear to be shifted away: most nodes are cordoned, or one has EKS's taint."""
    nodes = [node for node in nodes if node.zone and not node.fargate]
    there, cordoned = Counter(n.zone for n in nodes), Counter(n.zone for n in nodes if n.cordoned)
    return sorted({z for z, count in cordoned.items() if count > there[z] / 2} | {n.zone for n in nodes if n.impaired})


def health_by_zone(nodes: Iterable[Node], pods: Iterable[Pod], now: datetime) -> dict[str, Health]:
    nodes = [node for node in nodes if node.zone and not node.fargate]
    zone_of = {node.name: node.zone for node in nodes}
    placed, starting = Counter[tuple[str | None, bool]](), Counter[str | None]()
    for pod in (pod for pod in pods if pod.active):
        where, ready = zone_of.get(pod.spec.node_name), pod.ready
        placed[where, ready] += 1
        if not ready and (created := moment(pod.metadata.creation_timestamp)) and now - created < _STARTING:
            starting[where] += 1
    down = Counter(node.zone for node in nodes if node.is_down(now))
    zones = {
        zone: Health(
            count,
            down[zone],
            placed[zone, True] + placed[zone, False],
            placed[zone, False],
            pods_starting=starting[zone],
        )
        for zone, count in sorted(Counter(zone_of.values()).items())
    }
    # A bad release fails in every zone alike, so pods count only beyond the best zone's share.
    usual = min((health.pod_trouble for health in zones.values() if health.pods), default=0)
    for zone, health in zones.items():
        if health.nodes_down > health.nodes * CHURN:
            health.since = min(filter(None, (n.not_ready_since for n in nodes if n.zone == zone)), default=None)
            health.symptom = f"{health.nodes_down} of {plural(health.nodes, 'node')} not Ready"
        elif health.pods_failing >= _A_FEW_PODS and health.pod_trouble > usual + CHURN:
            health.symptom = f"{health.pods_not_ready} of {plural(health.pods, 'pod')} not Ready"
    return zones
