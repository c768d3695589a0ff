"""Small snapshots for the pure functions."""

from datetime import UTC, datetime

import msgspec

from shiftbook.model.aws import EksCluster, ManagedResource, Shift, Zone
from shiftbook.model.karpenter import Karpenter
from shiftbook.model.kube import Deployment, Node, Pod, Ref
from shiftbook.model.labels import ZONE
from shiftbook.model.objects import by_kind
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings

ARN = "arn:aws:eks:eu-west-1:123456789012:cluster/prod"
NOW = datetime(2027, 1, 5, 10, tzinfo=UTC)
ZONES = [Zone("a", "id-3"), Zone("b", "id-1"), Zone("c", "id-2")]
SOFT_SPREAD = {"topologySpreadConstraints": [{"topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}]}


def settings(**values):
    return Settings.model_validate(values)


def node(zone, **spec):
    status = {"conditions": [{"type": "Ready", "status": "True"}], "allocatable": {"pods": 58}}
    return msgspec.convert({"metadata": {"name": zone, "labels": {ZONE: zone}}, "spec": spec, "status": status}, Node)


def app(name, zones, annotations=None, **pod_spec):
    """A Deployment with a Ready pod for each letter of `zones`."""
    size = len(zones)
    status = {"replicas": size, "updatedReplicas": size, "readyReplicas": size}
    spec = {"replicas": size, "template": {"spec": pod_spec}}
    deployment = {"metadata": {"name": name, "namespace": "shop"}, "spec": spec, "status": status}
    pods = [
        {
            "metadata": {
                "name": f"{name}-{index:02}",
                "namespace": "shop",
                "labels": {"app": name, "pod-template-hash": "h"},
                "annotations": annotations or {},
                "ownerReferences": [{"kind": "ReplicaSet", "name": f"{name}-h", "controller": True}],
            },
            "spec": pod_spec | {"nodeName": zone},
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        }
        for index, zone in enumerate(zones)
    ]
    return msgspec.convert(deployment, Deployment), msgspec.convert(pods, list[Pod])


def snapshot(*apps, nodes=None, more=(), **fields):
    nodes = nodes or [node(zone.name) for zone in ZONES]
    defaults = {
        "cluster": EksCluster("prod", ARN, "ACTIVE", "1.34", "https://prod", "", registered=True, auto_mode=False),
        "zones": ZONES,
        "by_kind": by_kind([*nodes, *(item for deployment, pods in apps for item in (deployment, *pods)), *more]),
        "arc": ManagedResource([], None, autoshift=False),
    }
    return Snapshot(**defaults | fields)


def karpenter(**fields):
    defaults = {
        "deployment": Ref("Deployment", "karpenter", "karpenter"),
        "container": "controller",
        "version": "1.14.1",
        "setting": "off",
        "variable": None,
        "patchable": True,
        "unsettled": None,
        "manager": None,
        "role": "arn:aws:iam::123456789012:role/karpenter",
        "missing_actions": [],
    }
    return Karpenter(**defaults | fields)


def shift(zone_id, started=NOW, expires=None, status="ACTIVE"):
    return Shift("id", ARN, zone_id, "ZONAL_SHIFT", "", started, expires, status)
