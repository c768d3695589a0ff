"""Made-up nodes."""

import itertools
import uuid
from typing import NamedTuple

from shiftbook.clients.kube import Json
from shiftbook.sandbox.cluster.world import ZONE, labels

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
    name = f"ip-10-0-{(ord(own[ZONE][-1]) - ord('a')) % 8 * 32}-{next(_numbers)}"
    instance = f"i-{uuid.uuid4().hex[:17]}"  # a copy or a test may bring nodes that were counted from 10 too
    return {
        "metadata": {"name": name, "labels": shape.labels | own | {"kubernetes.io/hostname": name}},
        "spec": {"taints": taints, "providerID": f"aws:///{own[ZONE]}/{instance}"},
        "status": {
            "capacity": shape.capacity,
            "allocatable": shape.allocatable,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
            "nodeInfo": {"kubeletVersion": "v1.34.3"},
        },
    }


def joined(node: Json) -> Json:
    """Returns what the kubelet and the EBS driver add to a bare Node."""
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    return {"metadata": {"labels": {_EBS_ZONE: labels(node)[ZONE]}}, "status": {"conditions": [ready]}}


def first_nodes(zone_ids: dict[str, str]) -> list[Json]:
    """Makes three nodes in each zone: one of a managed node group, and two of Karpenter's."""
    karpenter = {"karpenter.sh/nodepool": "default", "karpenter.sh/capacity-type": "on-demand"}
    groups = [{"eks.amazonaws.com/nodegroup": "system"}, karpenter, karpenter]
    return [new_node(USUAL, zone_labels(*zone) | group, []) for zone in zone_ids.items() for group in groups]
