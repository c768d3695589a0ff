"""The kubelet's two duties: starting pods and finishing their deletion."""

import itertools
import time

from shiftbook.clients.kube import Json
from shiftbook.sandbox.aws.instances import Instance
from shiftbook.sandbox.cluster.controller import would_crash
from shiftbook.sandbox.cluster.nodes import UNREADY, joined
from shiftbook.sandbox.cluster.world import ZONE, World, instance_of, labels, timestamp


class Kubelet:
    def __init__(self, world: World) -> None:
        self._world = world
        self._placed: dict[str, float] = {}
        self._addresses = (f"10.1.{n // 250}.{n % 250 + 1}" for n in itertools.cycle(range(250 * 250)))

    def __call__(self) -> None:
        world, nodes = self._world, self._world.zone_of_node().keys() - self._world.dead_nodes()
        instances = {instance_of(n): Instance(labels(n).get(ZONE, ""), labels(n)) for n in world.all("nodes")}
        with world.aws.state:
            world.aws.instances.follow({name: instance for name, instance in instances.items() if name})
        for node in (
            node for node in world.all("nodes") if not node["status"].get("conditions") and ZONE in labels(node)
        ):
            if node["metadata"]["name"].startswith("kwok-"):  # of a real Karpenter, which leaves the rest to a kubelet
                world.patch("nodes", node, joined(node), "/status")
        for pod in world.all("pods"):
            if pod["spec"].get("nodeName") not in nodes:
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
