"""Nodes that lose their zone or their power, as the node lifecycle controller would show them, but sooner."""

import time

from shiftbook.clients.kube import Json
from shiftbook.sandbox.cluster.world import World, condition, is_live, timestamp

_UNREACHABLE = "node.kubernetes.io/unreachable"


class Outage:
    def __init__(self, world: World) -> None:
        self._world = world
        self._since: dict[str, float] = {}  # of the nodes that are down
        self._silenced: set[str] = set()  # pods

    def __call__(self) -> None:
        world, dead = self._world, self._world.dead_nodes()
        if not (dead or self._since or self._silenced):
            return
        down = {}
        for node in world.all("nodes"):
            fails = (name := node["metadata"]["name"]) in dead
            if (fails or name in self._since) and (self._mark(node, fails) or fails):
                down[name] = self._since.get(name, time.time())
        self._since, silenced = down, set()
        for pod in filter(is_live, world.all("pods")):
            uid, host = pod["metadata"]["uid"], pod["spec"].get("nodeName", "")
            since = down.get(host) if host in dead else None
            if since is not None and condition(pod, "Ready").get("status") == "True":
                self._set_ready(pod, "False")
                silenced.add(uid)
            elif since is None and uid in self._silenced and condition(pod, "Ready").get("status") != "True":
                self._set_ready(pod, "True")
                silenced.add(uid)
            elif since is not None:
                silenced |= {uid} & self._silenced
                if time.time() - since >= world.switches.eviction_delay and _runs_out_of_tolerance(pod):
                    world.delete("pods", pod, gracefully=True)  # and no kubelet will finish that
        self._silenced = silenced

    def _mark(self, node: Json, fails: bool) -> bool:
        """Takes the next step in failing or healing the node. Returns whether there was anything to do."""
        status, taints = "Unknown" if fails else "True", node["spec"].get("taints", [])
        if condition(node, "Ready").get("status") != status:
            ready = {"type": "Ready", "status": status, "reason": "NodeStatusUnknown" if fails else "KubeletReady"}
            ready["lastTransitionTime"] = timestamp()
            self._world.patch("nodes", node, {"status": {"conditions": [ready]}}, "/status")
        elif any(taint["key"] == _UNREACHABLE for taint in taints) != fails:
            ours = [{"key": _UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute")] if fails else []
            others = [taint for taint in taints if taint["key"] != _UNREACHABLE]
            self._world.patch("nodes", node, {"spec": {"taints": ours + others}})
        else:
            return False
        return True

    def _set_ready(self, pod: Json, status: str) -> None:
        changed = {"status": status, "lastTransitionTime": timestamp()}
        conditions = [c | changed if c["type"] == "Ready" else c for c in pod["status"]["conditions"]]
        self._world.patch("pods", pod, {"status": {"conditions": conditions}}, "/status")


def _runs_out_of_tolerance(pod: Json) -> bool:
    by_key = (found for found in pod["spec"].get("tolerations", []) if found.get("key", _UNREACHABLE) == _UNREACHABLE)
    matching = [toleration for toleration in by_key if toleration.get("effect", "NoExecute") == "NoExecute"]
    return not matching or "tolerationSeconds" in matching[0]
