"""Small clusters, written as a dump would have them. Zones are a, b and c; a node's name starts with its zone."""

import json
from pathlib import Path

from shiftbook.audit.pipeline import audit
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.manifest_placement import ready_to_forecast
from shiftbook.forecast.outlook import forecast
from shiftbook.inputs.files import read_objects
from shiftbook.model.kube import Ref
from shiftbook.model.labels import HOST, ZONE
from shiftbook.model.objects import KINDS
from support.builders import settings

_ROOT = Path(__file__).parents[2]
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
READY = [{"type": "Ready", "status": "True"}]
EVICTED_IN_TIME = {
    "key": "node.kubernetes.io/unreachable",
    "operator": "Exists",
    "effect": "NoExecute",
    "tolerationSeconds": 300,
}


def thing(kind, name, namespace="shop", labels=None, annotations=None, **fields):
    metadata = {"name": name, "uid": name, "labels": labels or {}, "annotations": annotations or {}}
    metadata |= {"namespace": namespace} if KINDS[kind].namespaced else {}
    return {"apiVersion": KINDS[kind].api.partition("/")[2], "kind": kind, "metadata": metadata, **fields}


def nodes(names="a b c", cpu=4, labels=None, room=None, **spec):
    room = {"cpu": cpu, "memory": "16Gi", "pods": 58} | (room or {})
    status = {"allocatable": room, "capacity": room, "conditions": READY}
    return [
        thing("Node", name, labels={ZONE: name[0], HOST: name} | (labels or {}), spec=spec, status=status)
        for name in names.split()
    ]


def containers(cpu="100m", image="app", **more):
    return [{"name": "app", "image": image, "resources": {"requests": {"cpu": cpu}}, **more}]


def pods(owner, name, on, spec, labels, namespace="shop", claims=False):
    """One on each node named. A dash is Pending, and a name that ends in ! is not Ready."""
    made = []
    for number, node in enumerate(on.split()):
        own = {"nodeName": node.strip("-!"), "tolerations": [*spec.get("tolerations", []), EVICTED_IN_TIME]}
        own |= {"volumes": [mount(f"data-{name}-{number}")]} if claims else {}
        conditions = [] if "!" in node else list(READY)
        status = {"phase": "Pending"} if node == "-" else {"phase": "Running", "conditions": conditions}
        pod = thing(
            "Pod", f"{name}-{number}", namespace, labels, spec={"containers": containers()} | spec | own, status=status
        )
        pod["metadata"]["ownerReferences"] = [{"kind": owner, "name": name, "controller": True}] if owner else []
        made.append(pod)
    return made


def _workload(kind, name, on, namespace, labels, annotations, spec, **more):
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers()} | spec}
    wanted = {"replicas": len(on.split()), "selector": {"matchLabels": {"app": name}}, "template": template, **more}
    return thing(kind, name, namespace, labels, annotations, spec=wanted)


def deployment(name, on, namespace="shop", labels=None, annotations=None, **spec):
    labels = {"app": name} | (labels or {})
    made = pods("ReplicaSet", f"{name}-h", on, spec, labels | {"pod-template-hash": "h"}, namespace)
    return [_workload("Deployment", name, on, namespace, labels, annotations, spec), *made]


def stateful_set(name, on, volumes="", policy="OrderedReady", annotations=None, **spec):
    """`volumes` has a zone for each ordinal."""
    claims = [{"metadata": {"name": "data"}}] if volumes else []
    more = {"podManagementPolicy": policy, "volumeClaimTemplates": claims}
    made = [_workload("StatefulSet", name, on, "shop", {"app": name}, annotations, spec, **more)]
    made += pods("StatefulSet", name, on, spec, {"app": name}, claims=bool(volumes))
    return made + [
        item for number, zone in enumerate(volumes.split()) for item in volume(f"data-{name}-{number}", zone)
    ]


def mount(claim):
    return {"name": "data", "persistentVolumeClaim": {"claimName": claim}}


def volume(claim, zone=None, key=ZONE, labels=None, modes=("ReadWriteOnce",)):
    spec = {"csi": {"driver": "ebs.csi.aws.com"}} | ({"nodeAffinity": {"required": terms(key, zone)}} if zone else {})
    return [
        thing("PersistentVolume", f"pv-{claim}", labels=labels, spec=spec),
        thing("PersistentVolumeClaim", claim, spec={"volumeName": f"pv-{claim}", "accessModes": modes}),
    ]


def terms(key, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]}


def spread(app="web", key=ZONE, **more):
    one = {
        "topologyKey": key,
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": app}},
    }
    return {"topologySpreadConstraints": [one | more]}


def apart(app="web", key=ZONE, kind="podAntiAffinity", **more):
    return {
        "affinity": {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}]}}
    }


def pool(name="default", zones=None, limits=None, requirements=(), **template):
    requirements = [*requirements, *([{"key": ZONE, "operator": "In", "values": zones.split()}] if zones else [])]
    spec = {"requirements": requirements, "nodeClassRef": {"name": "default"}, **template}
    return [thing("NodePool", name, spec={"limits": limits or {}, "template": {"spec": spec}})]


def node_class(zones="a b c"):
    return [
        thing("EC2NodeClass", "default", status={"subnets": [{"id": f"subnet-{z}", "zone": z} for z in zones.split()]})
    ]


def budget(name="web", **spec):
    return [thing("PodDisruptionBudget", name, spec={"selector": {"matchLabels": {"app": name}}} | spec)]


def pod_metrics(pod, **cpu_by_container):
    """As an item of the metrics API's list, which has no kind."""
    used = [{"name": name, "usage": {"cpu": cpu, "memory": "9Mi"}} for name, cpu in cpu_by_container.items()]
    return {"metadata": {"name": pod, "namespace": "shop"}, "window": "15s", "containers": used}


def dump(*parts):
    """Writes a cluster into the current folder, which is the test's own once the test has started."""
    assert not Path.cwd().is_relative_to(_ROOT), "Call this inside a test, or it would write into the repository."
    path = Path("cluster.json")
    path.write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [item for part in parts for item in part]})
    )
    return path


def load(*parts):
    return ready_to_forecast(read_objects([dump(*parts)]))


def outlook(*parts, of="web", zone="c", scenario="outage", scale=None):
    objects = load(*parts)
    scaled = {w.ref: scale for w in objects.workloads if w.name == of and scale is not None}
    found = forecast(Cluster(objects, scaled), zone, scenario).workloads
    return next(one for ref, one in found.items() if ref.name == of)


def counts(*parts, **how):
    found = outlook(*parts, **how)
    return found.surviving, found.settled, found.pending


def audited(*parts, **wanted):
    return audit(load(*parts), settings(**wanted))


def findings(*parts, **wanted):
    """By rule and name."""
    return {(found.rule, found.subject.name): found for found in audited(*parts, **wanted).findings}


def ref(name, kind="Deployment"):
    return Ref(kind, "shop", name)
