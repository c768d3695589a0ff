"""Builds cases on the real control plane, loses a zone in each, and counts. It uses nothing of the forecast."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from differential.generate import HOST, SHARED, ZONE
from shiftbook.clients.kube import MERGE
from shiftbook.clients.mirror import Mirror
from shiftbook.errors import ApiError
from shiftbook.sandbox.control_plane import ControlPlane
from shiftbook.sandbox.programs import find_programs
from support.waiting import eventually

QUIET = 12  # the scheduler may wait 10 s before it tries a pod again
PATIENCE = 60  # a few clusters never settle: the scheduler preempts in a loop
UNREACHABLE = "node.kubernetes.io/unreachable"
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
DUMPED = {
    "v1": ["Namespace", "Node", "Pod", "PersistentVolume", "PersistentVolumeClaim", "ResourceQuota"],
    "apps/v1": ["Deployment", "ReplicaSet", "StatefulSet"],
    "storage.k8s.io/v1": ["CSINode"],
    "scheduling.k8s.io/v1": ["PriorityClass"],
    "node.k8s.io/v1": ["RuntimeClass"],
}


def path_of(api, kind, namespace=None):
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return (
        f"/{'api' if api == 'v1' else 'apis'}/{api}" + (f"/namespaces/{namespace}" if namespace else "") + f"/{plural}"
    )


def pod_path(pod):
    return f"{path_of('v1', 'Pod', pod['metadata']['namespace'])}/{pod['metadata']['name']}"


def is_ready(pod):
    ready = any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
    return ready and "deletionTimestamp" not in pod["metadata"]


def judge(cases, folder):
    """For each case: the dump from before the loss, and what was counted after it."""
    stop = threading.Event()
    with ControlPlane(folder, find_programs(None)) as plane, ThreadPoolExecutor(4) as workers:
        plane.callback(stop.set)
        plane.start(token_webhook="http://127.0.0.1:9")
        kube = plane.finish_starting()
        plane.start_controllers()
        court = Court(kube, stop)
        for shared in SHARED:
            court.create(shared)
        list(workers.map(court.build, cases))
        eventually(court.has_begun, timeout=300)
        court.wait_until_quiet(3)
        list(workers.map(court.add_late_nodes, cases))
        court.wait_until_quiet(QUIET)
        dumps, before = court.dump(cases), court.pods.items()
        list(workers.map(court.lose_zone, cases))
        court.wait_until_quiet(QUIET)
        return [(dump, court.count(case, before)) for case, dump in zip(cases, dumps, strict=True)]


class Court:
    dumped, patience = DUMPED, PATIENCE

    def __init__(self, kube, stop):
        self.kube, self.dead, self.restless = kube, set(), set()
        self.moved, self.looked = {}, 0  # by namespace, when a pod last changed; and how far that is known
        self.pods = Mirror(kube, "/api/v1/pods", dict, lambda: None, stop)
        threading.Thread(target=self._kubelet, args=(stop,), daemon=True).start()

    def create(self, body):
        path = path_of(body["apiVersion"], body["kind"], body["metadata"].get("namespace"))
        self.kube.send("POST", path, {key: value for key, value in body.items() if key != "cpu"})
        if body["kind"] == "ResourceQuota":  # or it would not count the first pods
            eventually(lambda: self.kube.send("GET", f"{path}/{body['metadata']['name']}")["status"])

    def has_begun(self):
        """Controllers that are still starting are quiet too."""
        lists = (self.kube.listing(path_of("apps/v1", kind), dict)[0] for kind in ("Deployment", "StatefulSet"))
        return all("observedGeneration" in workload["status"] for found in lists for workload in found)

    def build(self, case):
        for body in (*case.others, *(n for n in case.nodes if n["metadata"]["name"] not in case.late), *case.workloads):
            self.create(body)

    def add_late_nodes(self, case):
        for node in case.nodes:
            if node["metadata"]["name"] in case.late:
                self.create(node)
            if node["metadata"]["name"] in case.cordoned:
                self._taint(node, [CORDON], cordon=True)

    def dump(self, cases):
        everything = [
            {"apiVersion": api, "kind": kind} | item
            for api, kinds in self.dumped.items()
            for kind in kinds
            for item in self.kube.listing(path_of(api, kind), dict)[0]
        ]
        for item in everything:
            item["metadata"].pop("managedFields", None)
        return [self._part_of(case, everything) for case in cases]

    def nodes_of(self, case):
        return case.nodes

    def lose_zone(self, case):
        nodes = [node for node in self.nodes_of(case) if node["metadata"]["labels"][ZONE] == case.zone]
        names = {node["metadata"]["name"] for node in nodes}
        there = [pod for pod in self.pods.items() if pod["spec"].get("nodeName") in names]
        if case.scenario != "shift":
            self.dead |= names
            for pod in there:
                self._report(pod, ready=False)
        for node in nodes:
            if case.scenario == "shift":
                self._taint(node, [CORDON], cordon=True)
            elif case.scenario == "outage":
                self._taint(node, [{"key": UNREACHABLE, "effect": e} for e in ("NoSchedule", "NoExecute")])
            else:
                self.kube.send("DELETE", f"/api/v1/nodes/{node['metadata']['name']}")
        self.wait_for_the_scheduler_to_see(case)
        case.chance.shuffle(there)
        for pod in there:
            if case.scenario == "removed":
                self._delete(pod, gracePeriodSeconds=0)
            elif case.scenario == "outage" and _tolerance_runs_out(pod):
                self._delete(pod)
        for workload in getattr(case, "scaled", case.workloads):
            if (name := workload["metadata"]["name"]) in case.scale:
                path = f"{path_of('apps/v1', workload['kind'], case.name)}/{name}"
                self.kube.send("PATCH", path, {"spec": {"replicas": case.scale[name]}}, MERGE)

    def wait_for_the_scheduler_to_see(self, case):
        """A node that joins after the change, and gets a pod, shows that its watch on nodes has caught up."""
        name = f"witness-{case.name}"
        node = {"metadata": {"name": name, "labels": {"witness": name}}, "status": {"capacity": {"pods": 1}}}
        self.kube.send("POST", "/api/v1/nodes", node)
        spec = {"nodeSelector": {"witness": name}, "containers": [{"name": "a", "image": "a"}]}
        pod = self.kube.send("POST", "/api/v1/namespaces/default/pods", {"metadata": {"name": name}, "spec": spec})
        while "nodeName" not in self.kube.send("GET", pod_path(pod))["spec"]:
            time.sleep(0.05)

    def count(self, case, before):
        healthy = {n["metadata"]["name"] for n in self.nodes_of(case) if n["metadata"]["labels"][ZONE] != case.zone}
        workloads = {}
        for app in case.apps:
            old, new = ([pod for pod in pods if _belongs(pod, case, app)] for pods in (before, self.pods.items()))
            workloads[f"{case.name}/{app}"] = {
                "surviving": sum(is_ready(pod) and pod["spec"]["nodeName"] in healthy for pod in old),
                "settled": sum(is_ready(pod) and pod["spec"]["nodeName"] in healthy for pod in new),
                "pending": sum("nodeName" not in pod["spec"] for pod in new),
            }
        workloads = {} if case.name in self.restless else workloads
        scale = {f"{case.name}/{name}": replicas for name, replicas in case.scale.items()}
        return {"scenario": case.scenario, "zone": case.zone, "scale": scale, "workloads": workloads}

    def wait_until_quiet(self, seconds):
        started = time.monotonic()
        while True:
            time.sleep(0.2)
            now = self.looked  # on a busy machine, one round of the kubelet can outlast the wait
            busy = {name for name, at in list(self.moved.items()) if now - at < seconds} - self.restless
            if now - started > self.patience:
                self.restless |= busy
            if not busy and now - started > seconds:
                return

    def _part_of(self, case, everything):
        def is_its(item):
            about = item["metadata"]
            home = about.get("namespace") or about.get("labels", {}).get("case") or about["name"]
            return f"{home}-".startswith(f"{case.name}-") or (item["kind"].endswith("Class") and "case-" not in home)

        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(filter(is_its, everything))})
        return json.loads(text.replace(case.zone_key, ZONE).replace(case.host_key, HOST))

    def _taint(self, node, taints, cordon=False):
        path = f"/api/v1/nodes/{node['metadata']['name']}"
        had = self.kube.send("GET", path)["spec"].get("taints", [])
        spec = {"taints": had + [taint for taint in taints if taint not in had]} | (
            {"unschedulable": True} if cordon else {}
        )
        self.kube.send("PATCH", path, {"spec": spec}, MERGE)

    def _report(self, pod, ready):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        with suppress(ApiError):
            self.kube.send(
                "PATCH",
                f"{pod_path(pod)}/status",
                {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status},
                MERGE,
            )

    def _delete(self, pod, **options):
        with suppress(ApiError):
            self.kube.send("DELETE", pod_path(pod), {"preconditions": {"uid": pod["metadata"]["uid"]}, **options})

    def _kubelet(self, stop):
        seen = set()
        while not stop.wait(0.1):
            pods = self.pods.items()
            state = {
                (p["metadata"]["namespace"], p["metadata"]["uid"], p["spec"].get("nodeName"), is_ready(p)) for p in pods
            }
            self.moved |= {namespace: time.monotonic() for namespace, *_ in state ^ seen}
            seen, self.looked = state, time.monotonic()
            for pod in pods:
                if (node := pod["spec"].get("nodeName")) and node not in self.dead:
                    if "deletionTimestamp" in pod["metadata"]:
                        self._delete(pod, gracePeriodSeconds=0)
                    elif pod["status"]["phase"] == "Pending":
                        self._report(pod, ready=True)


def _belongs(pod, case, app):
    return pod["metadata"]["namespace"] == case.name and pod["metadata"]["labels"]["app"] == app


def _tolerance_runs_out(pod):
    first = next(t for t in pod["spec"]["tolerations"] if t.get("key", UNREACHABLE) == UNREACHABLE)
    return "tolerationSeconds" in first
