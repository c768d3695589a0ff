"""A cluster with something of everything that a hold touches."""

import json
import os
from pathlib import Path

from shiftbook.changes.capacity import CREATABLE
from shiftbook.clients.kube import path_to
from shiftbook.inputs.manifests import Manifest
from shiftbook.sandbox import CLUSTER, CLUSTER_ARN
from shiftbook.sandbox.cluster.nodes import USUAL, new_node, zone_labels
from shiftbook.sandbox.loading import load
from support.bench import ZONE_A, ZONE_B
from support.drills import APPS, CRON_JOBS, JOBS, deploy, descheduler, put_alarm
from support.servers import Proxy
from support.waiting import eventually

HPAS = "/apis/autoscaling/v2/namespaces/shop/horizontalpodautoscalers"
SCALED = "/apis/keda.sh/v1alpha1/namespaces/shop/scaledobjects"
APPLICATIONS = "/apis/argoproj.io/v1alpha1/namespaces/default/applications"
DEPLOYMENTS = f"{APPS}/shop/deployments"
FLUX = {"labels": {"kustomize.toolkit.fluxcd.io/name": "shop"}}
THEIRS = {"key": "theirs", "operator": "Exists"}
THROUGH_THE_PROXY = {"context": "sandbox", "is_this_cluster": True}
HOLD = {
    "raise_floors": ["shop/plain", "shop/*scaled"],
    "move_to_reserved": ["shop/critical"],
    "pause_gitops": True,
}


def start(bench, *flags, zone=ZONE_A):
    return bench.do("incident", "start", "--zone", zone, "--reason", "packet loss", *flags)


def end(bench, *flags):
    return bench.do("incident", "end", "--now", *flags)


def define(bench, group, kind):
    version = {"name": "v1alpha1", "served": True, "storage": True}
    version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    plural = f"{kind.lower()}s"
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]}
    body = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec}
    load(bench.kube, [Manifest("a test", body | {"metadata": {"name": f"{plural}.{group}"}})])


def pinned(bench, name, zone=ZONE_A):
    """One pod in the zone, so that its floor is always two."""
    deploy(bench, name, 1, nodeSelector={"topology.kubernetes.io/zone": zone})


def autoscaler(bench, name, **metadata):
    spec = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}, "maxReplicas": 2}
    bench.create(HPAS, {"metadata": {"name": name, **metadata}, "spec": spec})


def furnish(bench):
    descheduler(bench)
    define(bench, "keda.sh", "ScaledObject")
    define(bench, "argoproj.io", "Application")
    for name in ("plain", "autoscaled", "event-scaled"):
        pinned(bench, name)
    bench.patch(f"{DEPLOYMENTS}/plain", {"metadata": FLUX})

    spec = {"syncPolicy": {"automated": {"selfHeal": True}}}
    application = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "spec": spec}
    bench.create(APPLICATIONS, application | {"metadata": {"name": "shop"}})
    tracked = {"argocd.argoproj.io/tracking-id": "shop:autoscaling/HorizontalPodAutoscaler:shop/autoscaled"}
    autoscaler(bench, "autoscaled", annotations=tracked)

    keda = {"apiVersion": "keda.sh/v1alpha1", "kind": "ScaledObject"}
    uid = bench.create(SCALED, keda | {"metadata": {"name": "events"}, "spec": {}})["metadata"]["uid"]
    autoscaler(bench, "event-scaled", ownerReferences=[keda | {"name": "events", "uid": uid, "controller": True}])

    set_aside(bench, "reserved", "n1-odcr")
    deploy(bench, "critical", 1, tolerations=[THEIRS], affinity=_outside(ZONE_A))


def set_aside(bench, name, purpose, zone=ZONE_B):
    node = new_node(
        USUAL,
        zone_labels(zone, "") | {"capacity-purpose": purpose},
        [{"key": "capacity-purpose", "value": purpose, "effect": "NoSchedule"}],
    )
    node["metadata"]["name"] = node["metadata"]["labels"]["kubernetes.io/hostname"] = name
    del node["metadata"]["labels"]["topology.k8s.aws/zone-id"]
    bench.create("/api/v1/nodes", node)


def _outside(zone):
    term = {"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "NotIn", "values": [zone]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def everything(bench):
    """`bench.state`, and what only holds and events touch."""
    state = bench.state()
    for found in bench.items(HPAS):  # never restored under an HPA
        del state["specs"]["/apis/apps/v1/deployments", "shop", found["metadata"]["name"]]["replicas"]
    for path in (DEPLOYMENTS, HPAS, SCALED, APPLICATIONS, CRON_JOBS, JOBS):
        for found in (bench.kube.find(path) or {}).get("items", []):
            marks = found["metadata"].get("annotations", {})
            marks.pop("deployment.kubernetes.io/revision", None)
            state[path, found["metadata"]["name"]] = marks, path == DEPLOYMENTS or found["spec"]
    state["capacity"] = [
        found["metadata"]["name"]
        for kind in CREATABLE.values()
        for found in (bench.kube.find(path_to(kind)) or {}).get("items", [])
    ]
    group = bench.eks.describe_nodegroup(clusterName=CLUSTER, nodegroupName="system")["nodegroup"]
    state["repair"] = {key: value for key, value in group.get("nodeRepairConfig", {}).items() if value}
    state["queues"] = bench.client("sqs").list_queues().get("QueueUrls", [])
    state["rules"] = bench.client("events").list_rules()["Rules"]
    state["templates"] = bench.client("fis").list_experiment_templates()["experimentTemplates"]
    return state


def through_a_proxy(bench, **settings):
    """Shiftbook reaches Kubernetes through a proxy, which the test can freeze."""
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    cluster = config["clusters"][0]["cluster"]
    proxy = bench.enter_context(Proxy(int(cluster["server"].rpartition(":")[2])))
    bench.callback(setattr, proxy, "cut", True)
    cluster["server"] = f"https://{proxy.address}"
    (path := bench.folder / "through-the-proxy").write_text(json.dumps(config))
    os.environ["KUBECONFIG"] = str(path)
    bench.configure(kubernetes=THROUGH_THE_PROXY, **settings)
    return proxy


def fail_zone(bench, zone, evict_after=600):
    def not_ready():
        return sum(node["status"]["conditions"][0]["status"] != "True" for node in bench.items("/api/v1/nodes"))

    bench.switch(failed_zone=zone, eviction_delay=evict_after)
    eventually(lambda: not_ready() >= 3 if zone else not not_ready() and bench.all_ready())


def configure_practice(bench):
    put_alarm(bench, "errors")
    (alarm,) = bench.cloudwatch.describe_alarms()["MetricAlarms"]
    alarms = [{"type": "CLOUDWATCH", "alarmIdentifier": alarm["AlarmArn"]}]
    bench.arc.create_practice_run_configuration(resourceIdentifier=CLUSTER_ARN, outcomeAlarms=alarms)


def practice_run(bench, zone_id):
    configure_practice(bench)
    return bench.arc.start_practice_run(resourceIdentifier=CLUSTER_ARN, awayFrom=zone_id, comment="weekly")[
        "zonalShiftId"
    ]


def remove_capacity(bench):
    for kind in CREATABLE.values():
        if bench.kube.find(path := path_to(kind, "shiftbook" * kind.namespaced)):
            bench.kube.send("DELETE", path, labelSelector="shiftbook/purpose=capacity")
    spec = {"tolerations": None, "affinity": None, "nodeSelector": {"karpenter.sh/nodepool": "default"}}
    bench.patch(f"{DEPLOYMENTS}/flexible", {"spec": {"template": {"spec": spec}}})
