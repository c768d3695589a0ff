"""What EKS does about a shift: it cordons the zone, and takes its endpoints out of EndpointSlices."""

import time
from collections import defaultdict

from shiftbook.clients.kube import Json
from shiftbook.sandbox import CLUSTER_ARN
from shiftbook.sandbox.cluster.world import IMPAIRED, ZONE, World, is_ready, labels

_UNSCHEDULABLE = "node.kubernetes.io/unschedulable"
_MANAGED_BY = {"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"}
_SERVICE = "kubernetes.io/service-name"


class Cordons:
    def __init__(self, world: World) -> None:
        self._world = world
        self._wanted: str | None = None
        self._since = 0.0
        self._newest: Json | None = None
        self._cordoned: set[str] = set()

    def __call__(self) -> None:
        world = self._world
        with world.aws.state:
            shift, newest = world.aws.arc.applied(CLUSTER_ARN), world.aws.arc.newest(CLUSTER_ARN)
        if world.switches.cordons_late and newest is not self._newest:  # it may have come and gone since the last tick
            shift = shift or newest
        self._newest = newest
        wanted = next((name for name, id in world.account.zone_ids.items() if shift and id == shift["awayFrom"]), None)
        is_behind = world.switches.cordons_late and self._wanted != world.shifted_zone
        if wanted != self._wanted and not is_behind:
            self._wanted, self._since = wanted, time.time()
        delay = world.switches.cordon_delay if self._wanted else world.switches.uncordon_delay
        if time.time() - self._since >= delay:
            world.shifted_zone = self._wanted
        for node in world.all("nodes"):
            if node["metadata"]["name"] not in world.switches.never_cordoned:
                self._mark(node)

    def _mark(self, node: Json) -> None:
        taints, zone = node["spec"].get("taints", []), labels(node).get(ZONE, "")
        name, shifted = node["metadata"]["name"], zone == self._world.shifted_zone and not _is_fargate(node)
        # The end of a shift uncordons every node that it marked, even one that a person had cordoned.
        was_shifted = name in self._cordoned or any(taint["key"] == IMPAIRED for taint in taints)
        if shifted and not self._world.switches.cordon_taints:
            self._cordoned.add(name)
        elif not node["spec"].get("unschedulable"):
            self._cordoned.discard(name)
        cordoned = shifted or (node["spec"].get("unschedulable", False) and not was_shifted)
        wanted = [taint for taint in taints if taint["key"] not in (IMPAIRED, _UNSCHEDULABLE)]
        if shifted and self._world.switches.cordon_taints:
            wanted.append({"key": IMPAIRED, "value": zone, "effect": "NoSchedule"})
        # The node lifecycle controller, which would add this one, is off.
        wanted += [{"key": _UNSCHEDULABLE, "effect": "NoSchedule"}] if cordoned else []
        if (wanted, cordoned) != (taints, node["spec"].get("unschedulable", False)):
            self._world.patch("nodes", node, {"spec": {"taints": wanted, "unschedulable": cordoned}})


class EndpointSlices:
    def __init__(self, world: World) -> None:
        self._world = world
        self._zone: str | None = None
        self._agreed = 0.0
        self._written: tuple[int, str | None] | None = None

    def __call__(self) -> None:
        world = self._world
        waited = time.time() - self._agreed >= world.switches.endpoints_delay
        if self._zone == world.shifted_zone or waited or self._zone:
            self._zone, self._agreed = world.shifted_zone, time.time()
        if self._written == (world.version, self._zone):
            return
        self._written, zones = (world.version, self._zone), world.zone_of_node()
        pods = defaultdict(list)
        for pod in sorted(world.all("pods"), key=lambda pod: pod["metadata"]["name"]):
            if pod["status"].get("podIP"):
                pods[pod["metadata"]["namespace"]].append(pod)
        slices = {(s["metadata"]["namespace"], s["metadata"]["name"]): s for s in world.all("endpointslices")}
        for service in world.all("services"):
            if selector := service["spec"].get("selector"):
                namespace = service["metadata"]["namespace"]
                chosen = [pod for pod in pods[namespace] if selector.items() <= labels(pod).items()]
                name = f"{service['metadata']['name']}-{service['metadata']['uid'][:5]}"
                self._write(service, name, [_endpoint(pod, zones) for pod in chosen], slices.get((namespace, name)))

    def _write(self, service: Json, name: str, endpoints: list[Json], found: Json | None) -> None:
        zone, about = self._zone, service["metadata"]
        elsewhere = [endpoint for endpoint in endpoints if endpoint["zone"] != zone]
        if any(endpoint["conditions"]["ready"] for endpoint in elsewhere):  # otherwise, the fail-safe
            fargate = {node["metadata"]["name"] for node in self._world.all("nodes") if _is_fargate(node)}
            endpoints = [e for e in endpoints if e["zone"] != zone or e["nodeName"] in fargate]
        if found is None:
            owner = {"apiVersion": "v1", "kind": "Service", "name": about["name"], "uid": about["uid"]}
            own_labels = _MANAGED_BY | {_SERVICE: about["name"]}
            metadata = {"name": name, "namespace": about["namespace"], "labels": own_labels}
            body = {"metadata": metadata | {"ownerReferences": [owner]}, "addressType": "IPv4", "endpoints": endpoints}
            self._world.create("endpointslices", body)
        elif (found.get("endpoints") or [], labels(found).get(IMPAIRED)) != (endpoints, zone):
            patch = {"metadata": {"labels": {IMPAIRED: zone}}, "endpoints": endpoints}
            self._world.patch("endpointslices", found, patch)


def _is_fargate(node: Json) -> bool:
    return labels(node).get("eks.amazonaws.com/compute-type") == "fargate"


def _endpoint(pod: Json, zones: dict[str, str]) -> Json:
    node = pod["spec"]["nodeName"]
    return {
        "addresses": [pod["status"]["podIP"]],
        "conditions": {"ready": is_ready(pod)},
        "nodeName": node,
        "zone": zones.get(node, ""),
        "targetRef": {"kind": "Pod", "namespace": pod["metadata"]["namespace"], "name": pod["metadata"]["name"]},
    }
