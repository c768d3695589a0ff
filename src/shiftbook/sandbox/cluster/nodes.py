"""Made-up nodes, and the kubelet's two duties: starting pods and finishing their deletion."""

import itertools
import time
from typing import NamedTuple

from shiftbook.clients.kube import Json
from shiftbook.sandbox.cluster.controller import would_crash
from shiftbook.sandbox.cluster.world import ZONE, World, labels, timestamp

UNREADY = "sandbox.shiftbook/unready"  # a pod with this annotation never becomes Ready
TYPE = "node.kubernetes.io/instance-type"
_OF_A_TYPE = (
    TYPE,
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "karpenter.k8s.aws/instance-",
    "eks.amazonaws.com/instance-",
)
_EBS_ZONE = "topology.ebs.csi.aws.com/zone"
_numbers = itertools.count(10)


class Shape(NamedTuple):
    """An instance type."""

    labels: dict[str, str]
    capacity: dict[str, str]
    allocatable: dict[str, str]

    @classmethod
    def of(cls, node: Json) -> "Shape":
        own = {key: value for key, value in labels(node).items() if key.startswith(_OF_A_TYPE)}
        return cls(own, node["status"].get("capacity", {}), node["status"].get("allocatable", {}))


USUAL = Shape(
    {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", TYPE: "m6i.xlarge"},
    {"cpu": "4", "memory": "16Gi", "pods": "58", "ephemeral-storage": "80Gi"},
    {"cpu": "3920m", "memory": "14Gi", "pods": "58", "ephemeral-storage": "72Gi"},
)


def zone_labels(zone: str, zone_id: str) -> dict[str, str]:
    return {
        "topology.kubernetes.io/region": zone[:-1],
        ZONE: zone,
        _EBS_ZONE: zone,
        "topology.k8s.aws/zone-id": zone_id,
    }


def new_node(shape: Shape, own: dict[str, str], taints: list[Json]) -> Json:
    name = f"ip-10-0-{(ord(own[ZONE][-1]) - ord('a')) % 8 * 32}-{(number := next(_numbers))}"
    return {
        "metadata": {"name": name, "labels": shape.labels | own | {"kubernetes.io/hostname": name}},
        "spec": {"taints": taints, "providerID": f"aws:///{own[ZONE]}/i-{number:017x}"},
        "status": {
            "capacity": shape.capacity,
            "allocatable": shape.allocatable,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        },
    }


def joined(node: Json) -> Json:
    """What the kubelet and the EBS driver add to a bare Node."""
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {"metadata": {"labels": {_EBS_ZONE: labels(node)[ZONE]}}, "status": {"conditions": [ready]}}


def first_nodes(zone_ids: dict[str, str]) -> list[Json]:
    """In each zone, one of a managed node group and two of Karpenter's."""
    karpenter = {"karpenter.sh/nodepool": "default", "karpenter.sh/capacity-type": "on-demand"}
    groups = [{"eks.amazonaws.com/nodegroup": "system"}, karpenter, karpenter]
    return [new_node(USUAL, zone_labels(*zone) | group, []) for zone in zone_ids.items() for group in groups]


class Kubelet:
    def __init__(self, world: World) -> None:
        self._world = world
        self._placed: dict[str, float] = {}
        self._addresses = (f"10.1.{n // 250}.{n % 250 + 1}" for n in itertools.cycle(range(250 * 250)))

    def __call__(self) -> None:
        world, nodes = self._world, self._world.zone_of_node()
        ids = ((node["spec"].get("providerID", ""), labels(node).get(ZONE, "")) for node in world.all("nodes"))
        world.aws.ec2.instances = {provider.rpartition("/")[2]: zone for provider, zone in ids if provider}
        for node in (
            node for node in world.all("nodes") if not node["status"].get("conditions") and ZONE in labels(node)
        ):
            if node["metadata"]["name"].startswith("kwok-"):  # of a real Karpenter, which leaves the rest to a kubelet
                world.patch("nodes", node, joined(node), "/status")
        for pod in world.all("pods"):
            if nodes.get(pod["spec"].get("nodeName", "")) in (None, world.switches.failed_zone):
                continue
            if "deletionTimestamp" in pod["metadata"]:
                world.delete("pods", pod)
            elif pod["status"]["phase"] == "Pending":
                placed = self._placed.setdefault(pod["metadata"]["uid"], time.time())
                if time.time() - placed < world.switches.start_delay:
                    continue
                healthy = UNREADY not in pod["metadata"].get("annotations", {}) and not would_crash(world, pod)
                world.patch("pods", pod, {"status": self._started(pod, healthy)}, "/status")

    def _started(self, pod: Json, healthy: bool) -> Json:
        now = timestamp()
        conditions = {"PodScheduled": True, "Initialized": True, "ContainersReady": healthy, "Ready": healthy}
        state = {"running": {"startedAt": now}} if healthy else {"waiting": {"reason": "CrashLoopBackOff"}}
        status = {"imageID": "", "ready": healthy, "restartCount": 0, "state": state}
        return {
            "phase": "Running",
            "podIP": next(self._addresses),
            "startTime": now,
            "conditions": [{"type": k, "status": str(v), "lastTransitionTime": now} for k, v in conditions.items()],
            "containerStatuses": [
                {"name": c["name"], "image": c["image"], **status} for c in pod["spec"]["containers"]
            ],
        }
