"""Cases that share one whole sandbox, with its stand-ins. It uses nothing of the forecast."""

import json
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from differential.generate import HOST, ZONE, ZONES, manifest
from differential.judge import is_ready, path_of
from shiftbook.clients.kube import MERGE
from shiftbook.clients.mirror import Mirror
from shiftbook.sandbox.cluster.usage import DEMAND
from support.bench import KARPENTER, start_sandbox
from support.waiting import eventually

LOST = ZONES[0]
_PLATFORM = ("kube-system", "karpenter")
DUMPED = {
    "v1": ["Node", "Pod", "Service"],
    "apps/v1": ["Deployment", "ReplicaSet", "StatefulSet"],
    "autoscaling/v2": ["HorizontalPodAutoscaler"],
    "karpenter.sh/v1": ["NodePool"],
    "karpenter.k8s.aws/v1": ["EC2NodeClass"],
}


def node(case, zone, number, shape, labels=None):
    name = f"{case}-{zone[-1]}{number}"
    status = {"capacity": shape.capacity, "allocatable": shape.allocatable}
    made = manifest("v1", "Node", name, status=status | {"conditions": [{"type": "Ready", "status": "True"}]})
    made["metadata"]["labels"] = shape.labels | {"case": case, ZONE: zone, HOST: name} | (labels or {})
    return made


def workload(case, name, replicas, pod, kind="Deployment", service=None):
    template = {"metadata": {"labels": {"app": name, "service": service or name}}}
    template["spec"] = pod | {"nodeSelector": {"case": case} | pod.get("nodeSelector", {})}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    spec |= {"serviceName": name, "podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    return manifest("apps/v1", kind, name, case, spec=spec)


def service(case, name, millicores):
    """`millicores` is the demand, by container."""
    made = manifest("v1", "Service", name, case, spec={"selector": {"service": name}, "ports": [{"port": 80}]})
    made["metadata"]["annotations"] = {DEMAND: ",".join(f"{key}={cpu}m" for key, cpu in millicores.items())}
    return made


def spread(app, when):
    own = {"matchLabels": {"app": app}}
    one = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": when, "labelSelector": own}
    return {"topologySpreadConstraints": [one] if when else []}


@contextmanager
def live_sandbox(folder, **more):
    """It has no workloads of the demo, and no Karpenter until the switch `auto_mode` is on."""
    folder.mkdir(parents=True, exist_ok=True)
    (empty := folder / "empty.json").write_text(json.dumps(manifest("v1", "Namespace", "empty")))
    stop = threading.Event()
    with start_sandbox(folder, [empty], **more) as sandbox:
        try:
            yield Live(sandbox, stop)
        finally:
            stop.set()


class Live:
    def __init__(self, sandbox, stop):
        self.sandbox, self.kube, self._stop = sandbox, sandbox.admin(), stop
        self.kube.send("PATCH", KARPENTER, {"spec": {"replicas": 0}}, MERGE)
        self.switch(eviction_delay=86400)
        self.pods, self.nodes = self.mirror("v1", "Pod"), self.mirror("v1", "Node")
        self._workloads = [self.mirror("apps/v1", kind) for kind in ("Deployment", "StatefulSet")]

    def mirror(self, api, kind, seen=lambda _: None):
        return Mirror(self.kube, path_of(api, kind), dict, lambda: None, self._stop, seen)

    def switch(self, **switches):
        self.sandbox.control("switches", **switches)

    def create(self, bodies):
        self._each(lambda body: self.kube.send("POST", _collection(body), body), bodies)

    def update(self, bodies):
        self._each(lambda body: self.kube.send("PATCH", _path(body), body, MERGE), bodies)

    def delete(self, bodies):
        self._each(lambda body: self.kube.send("DELETE", _path(body)), bodies)

    def replicas(self):
        return {name_of(found): found["spec"]["replicas"] for kind in self._workloads for found in kind.items()}

    def zones(self):
        return {found["metadata"]["name"]: found["metadata"]["labels"].get(ZONE) for found in self.nodes.items()}

    def wait_for_pods(self):
        """Until each workload has all its pods, and each pod is Ready, on a dead node or refused by the scheduler."""

        def done():
            failed, zones = self.sandbox.control("switches")["failed_zone"], self.zones()
            pods = [pod for pod in self.pods.items() if "app" in pod["metadata"].get("labels", {})]
            dead = {name for name, zone in zones.items() if failed and zone == failed}
            staying = Counter(app_of(pod) for pod in pods if "deletionTimestamp" not in pod["metadata"])
            every = Counter(map(app_of, pods))

            def has_its_pods(found):
                name, wanted = name_of(found), found["spec"]["replicas"]
                # A StatefulSet does not replace a pod that is Terminating on a dead node.
                most = every[name] if "serviceName" in found["spec"] else staying[name]
                return staying[name] <= wanted <= most or found["metadata"]["namespace"] in _PLATFORM

            workloads = (found for kind in self._workloads for found in kind.items())
            is_done = all(is_ready(pod) or _is_refused(pod) or pod["spec"].get("nodeName") in dead for pod in pods)
            return is_done and all(map(has_its_pods, workloads))

        eventually(done, timeout=600)

    def fail_zone(self):
        self.switch(failed_zone=LOST)
        eventually(lambda: not any(map(is_ready, self._pods_in_the_lost_zone())), timeout=600)

    def evict(self):
        """What Kubernetes does five minutes into an outage."""
        self.switch(eviction_delay=0)
        eventually(lambda: all("deletionTimestamp" in p["metadata"] for p in self._pods_in_the_lost_zone()), 600)

    def dumps(self, cases):
        """By case, what `kubectl get -o json` would give if the case were alone."""
        found = {case.name: [] for case in cases}
        for api, kinds in DUMPED.items():
            for kind in kinds:
                for item in self.kube.listing(path_of(api, kind), dict)[0]:
                    item["metadata"].pop("managedFields", None)
                    home = item["metadata"].get("namespace") or item["metadata"].get("labels", {}).get("case")
                    found.get(home, []).append({"apiVersion": api, "kind": kind} | item)
        return {name: {"apiVersion": "v1", "kind": "List", "items": items} for name, items in found.items()}

    def metrics(self, case):
        return self.kube.send("GET", path_of("metrics.k8s.io/v1beta1", "Pod", case.name))["items"]

    def _pods_in_the_lost_zone(self):
        zones = self.zones()
        return [pod for pod in self.pods.items() if zones.get(pod["spec"].get("nodeName")) == LOST]

    def _each(self, act, bodies):
        with ThreadPoolExecutor(4) as workers:
            list(workers.map(act, bodies))


def name_of(found):
    return "{namespace}/{name}".format_map(found["metadata"])


def app_of(pod):
    return f"{pod['metadata']['namespace']}/{pod['metadata'].get('labels', {}).get('app')}"


def _is_refused(pod):
    return any(found.get("reason") == "Unschedulable" for found in pod["status"].get("conditions", []))


def _collection(body):
    return path_of(body["apiVersion"], body["kind"], body["metadata"].get("namespace"))


def _path(body):
    return f"{_collection(body)}/{body['metadata']['name']}"
