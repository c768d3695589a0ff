"""Our version of the walk-through in Karpenter's zonal shift blueprint, with the kubectl commands that it gives."""

import json

import pytest

from differential.generate import ZONE, manifest
from shiftbook.model.karpenter import NEEDED_ACTIONS, policy_for
from shiftbook.sandbox import CLUSTER_ARN, KARPENTER_ROLE
from support.waiting import eventually

pytestmark = pytest.mark.sandbox

POOL = "arc-zonal-shift"


def app(name, replicas, spread=None, **more):
    labels = {"app": name}
    pod = {
        "nodeSelector": {"karpenter.sh/nodepool": POOL},
        "containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}],
        **more,
    }
    if spread:
        rule = {"maxSkew": 1, "topologyKey": ZONE, "minDomains": 3 if spread == "DoNotSchedule" else None}
        pod["topologySpreadConstraints"] = [
            rule | {"whenUnsatisfiable": spread, "labelSelector": {"matchLabels": labels}}
        ]
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "Deployment", name, "default", spec=spec)


def everything():
    node_class = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    items = [
        manifest("karpenter.sh/v1", "NodePool", POOL, spec={"template": {"spec": {"nodeClassRef": node_class}}}),
        manifest("v1", "PersistentVolumeClaim", "data", "default", spec=claim),
        app("web-app-zonal", 3, "ScheduleAnyway"),
        app("web-app-strict", 3, "DoNotSchedule"),
        app("web-app-stateful", 1, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    ]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items})


def test_the_flexible_workload_scales_and_the_strict_and_stateful_ones_wait(registered):
    def kubectl(line, given=None):
        return registered.kubectl(*line.split(), given=given)

    def pods(name, phase):
        return len(kubectl(f"get pods -l app=web-app-{name} --field-selector=status.phase={phase} -o name").split())

    def zones_of(kind):
        rows = kubectl(f"get {kind} -L {ZONE} -l karpenter.sh/nodepool={POOL} --no-headers").splitlines()
        return sorted(row.split()[-1] for row in rows)

    policy = json.dumps(policy_for(list(NEEDED_ACTIONS), CLUSTER_ARN))
    registered.iam.put_role_policy(RoleName=KARPENTER_ROLE, PolicyName="zonal-shift", PolicyDocument=policy)
    kubectl("-n karpenter set env deployment/karpenter ENABLE_ZONAL_SHIFT=true")
    env = kubectl("-n karpenter get deployment karpenter -o jsonpath={.spec.template.spec.containers[0].env}")
    assert {"name": "ENABLE_ZONAL_SHIFT", "value": "true"} in json.loads(env)
    kubectl("-n karpenter rollout status deployment/karpenter --timeout=60s")
    kubectl("apply -f -", everything())
    registered.callback(kubectl, "delete --ignore-not-found -f -", everything())
    eventually(lambda: [pods(name, "Running") for name in ("zonal", "strict", "stateful")] == [3, 3, 1])
    eventually(lambda: zones_of("nodeclaims") == zones_of("nodes"))

    node = kubectl("get pod -l app=web-app-stateful -o jsonpath={.items[0].spec.nodeName}")
    labels = json.loads(kubectl(f"get node {node} -o jsonpath={{.metadata.labels}}"))
    zone, before = labels[ZONE], zones_of("nodes")
    away = labels["topology.k8s.aws/zone-id"]
    registered.arc.start_zonal_shift(resourceIdentifier=CLUSTER_ARN, awayFrom=away, expiresIn="30m", comment="a test")
    eventually(lambda: node in registered.cordoned())

    kubectl("scale deployment web-app-strict --replicas=12")
    kubectl("delete pod -l app=web-app-stateful")
    kubectl("scale deployment web-app-zonal --replicas=12")
    eventually(lambda: [pods("zonal", "Running"), pods("strict", "Running")] == [12, 5])
    assert pods("strict", "Pending") == 7
    assert pods("stateful", "Pending") == 1
    assert zones_of("nodes").count(zone) == before.count(zone)

    kubectl("delete -f -", everything())
    eventually(lambda: zones_of("nodes") == zones_of("nodeclaims") == [])
