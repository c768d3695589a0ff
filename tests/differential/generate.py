"""One seed, one cluster. Many share a control plane, so each has its own namespace, nodes and topology keys."""

import math
from random import Random

ZONES = ["us-west-2a", "us-west-2b", "us-west-2c"]
ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SHARED = [
    *(
        {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, **fields}
        for name, fields in {
            "low": {"value": -10},
            "high": {"value": 1000},
            "polite": {"value": 500, "preemptionPolicy": "Never"},
        }.items()
    ),
    {
        "apiVersion": "node.k8s.io/v1",
        "kind": "RuntimeClass",
        "metadata": {"name": "heavy"},
        "handler": "heavy",
        "overhead": {"podFixed": {"cpu": "250m"}},
    },
]


def manifest(api, kind, name, namespace=None, **fields):
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name, "namespace": namespace}, **fields}


class Case:
    def __init__(self, seed):
        self.name, self.chance = f"case-{seed}", Random(seed)
        self.zone_key, self.host_key = f"{self.name}/zone", f"{self.name}/host"
        pick = self.chance.choice
        self.zones = self._choose_zones()
        self.zone, self.scenario = pick(self.zones), pick(["shift", "outage", "outage", "removed", "removed"])
        self.others = [manifest("v1", "Namespace", self.name)]
        self.apps = [f"app{number}" for number in range(self.chance.randint(2, 5))]
        self.workloads = [self._workload(name) for name in self.apps]
        self.nodes = self._nodes()
        # Nodes that join only once the pods are placed, which leaves the spread uneven.
        self.late = [node["metadata"]["name"] for node in self.nodes if self.sometimes(0.15)]
        self.cordoned = [node["metadata"]["name"] for node in self.nodes if self.sometimes(0.04)]
        self.scale = {
            w["metadata"]["name"]: max(1, w["spec"]["replicas"] + pick([-1, 1, 2, 3, 5]))
            for w in self.workloads
            if self.sometimes(0.6 if self.scenario == "shift" else 0.1)
        }
        if self.sometimes(0.1):
            pods = sum(w["spec"]["replicas"] for w in self.workloads) + pick([0, 1, 3])
            hard = pick([{"pods": pods}, {"requests.cpu": f"{self._cpu_wanted() + pick([0, 500, 1500])}m"}])
            self.others.append(manifest("v1", "ResourceQuota", "quota", self.name, spec={"hard": hard}))

    def _choose_zones(self):
        return ZONES[: self.chance.choice([2, 3, 3, 3])]

    def sometimes(self, share):
        return self.chance.random() < share

    def _cpu_wanted(self):
        return sum(w["spec"]["replicas"] * w["cpu"] for w in self.workloads)

    def _nodes(self):
        pick, each = self.chance.choice, self.chance.choice([1, 2, 2, 3])
        places = [(zone, number) for zone in self.zones for number in range(max(1, each - self.sometimes(0.25)))]
        cpu = max(1000, math.ceil(self._cpu_wanted() * pick([1.15, 1.4, 1.8, 2.5, 4, 6]) / len(places) / 500) * 500)
        slots, attachments = pick([58] * 7 + [6]), pick([None] * 4 + [1, 2])
        nodes = []
        for zone, number in places:
            name = f"{self.name}-{zone[-1]}{number}"
            room = {
                "cpu": f"{cpu * pick([1, 1, 1, 2])}m",
                "memory": "8Gi",
                "pods": slots,
                "example.com/gpu": pick([0, 2, 4]),
            }
            node = manifest("v1", "Node", name, status={"allocatable": room, "capacity": room})
            node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
            node["metadata"]["labels"] = {"case": self.name, "disk": pick(["ssd", "ssd", "hdd"])}
            node["metadata"]["labels"] |= dict.fromkeys([ZONE, self.zone_key, "topology.ebs.csi.aws.com/zone"], zone)
            node["metadata"]["labels"] |= dict.fromkeys([HOST, self.host_key], name)
            node["spec"] = {"taints": [{"key": "dedicated", "effect": "NoSchedule"}] * self.sometimes(0.1)}
            nodes.append(node)
            if attachments:
                driver = {"name": "ebs.csi.aws.com", "nodeID": name, "allocatable": {"count": attachments}}
                self.others.append(manifest("storage.k8s.io/v1", "CSINode", name, spec={"drivers": [driver]}))
        return nodes

    def _workload(self, name):
        pick = self.chance.choice
        kind, replicas = pick(["Deployment"] * 3 + ["StatefulSet"]), pick([1, 2, 3, 3, 4, 5, 6, 7])
        labels = {"app": name, "tier": pick(["front", "back"])}
        pod, cpu = self._size()
        pod |= self._placement(name, labels)
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}}
        spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
        if kind == "StatefulSet":
            spec |= {"serviceName": name, "podManagementPolicy": pick(["OrderedReady", "Parallel"])}
            if self.sometimes(0.5):
                claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
                spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
                for ordinal in range(replicas + 5):
                    self._volume(f"data-{name}-{ordinal}")
        elif replicas == 1 and self.sometimes(0.4):
            pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": self._volume(name)}}]
        return manifest("apps/v1", kind, name, self.name, spec=spec, cpu=cpu)

    def _size(self):
        pick = self.chance.choice
        cpu = pick([100, 250, 500, 500, 1000])
        resources = {pick(["requests"] * 5 + ["limits"]): {"cpu": f"{cpu}m", "memory": pick(["64Mi"] * 5 + ["2Gi"])}}
        if self.sometimes(0.05):
            resources.setdefault("limits", {})["example.com/gpu"] = 1
        container = {"name": "app", "image": "app", "resources": resources}
        container["ports"] = [{"containerPort": 80, "hostPort": pick([80, 81])}] * self.sometimes(0.07)
        pod = {"containers": [container]}
        if self.sometimes(0.15):
            first = {"name": "first", "image": "first", "resources": {"requests": {"cpu": pick(["250m", "750m"])}}}
            pod["initContainers"] = [first | pick([{}, {"restartPolicy": "Always"}])]
            cpu += 250
        elif self.sometimes(0.05):
            pod["resources"] = {"requests": {"cpu": f"{(cpu := cpu + 250)}m"}}
        if self.sometimes(0.05):
            pod["runtimeClassName"] = "heavy"
        if self.sometimes(0.2):
            pod["priorityClassName"] = pick(["low", "high", "high", "polite"])
        return pod, cpu

    def _placement(self, name, labels):
        pick = self.chance.choice
        own, other = {"matchLabels": {"app": name}}, {"matchLabels": {"app": pick(self.apps)}}
        pod = {"nodeSelector": {"case": self.name} | ({"disk": "ssd"} if self.sometimes(0.1) else {}), "affinity": {}}
        if self.sometimes(0.1):
            zones = {"key": ZONE, "operator": pick(["In", "NotIn"]), "values": [pick(self.zones)]}
            pod["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}}
        if self.sometimes(0.2):
            term = {
                "topologyKey": pick([self.zone_key, self.host_key, self.host_key]),
                "labelSelector": pick([own, own, other]),
            }
            pod["affinity"]["podAntiAffinity"] = {REQUIRED: [term]}
        elif self.sometimes(0.08):
            term = {"topologyKey": pick([self.zone_key, self.zone_key, self.host_key]), "labelSelector": other}
            pod["affinity"]["podAffinity"] = {REQUIRED: [term]}
        if self.sometimes(0.25):
            for_ever = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}
            dedicated = {"key": "dedicated", "operator": "Exists"}
            pod["tolerations"] = [pick([dedicated, dedicated, dedicated, for_ever, {"operator": "Exists"}])]
        selectors = [own] * 10 + [{"matchLabels": {"tier": labels["tier"]}}, {"matchLabels": {"app": "none"}}, {}, None]
        keys = [key for key, share in ((self.zone_key, 0.5), (self.host_key, 0.12)) if self.sometimes(share)]
        pod["topologySpreadConstraints"] = [self._spread(key, pick(selectors)) for key in keys]
        return pod

    def _spread(self, key, selector):
        pick = self.chance.choice
        spread = {"topologyKey": key, "maxSkew": pick([1, 1, 1, 2]), "labelSelector": selector}
        spread["whenUnsatisfiable"] = pick(["DoNotSchedule"] * 3 + ["ScheduleAnyway"])
        spread |= {
            "nodeTaintsPolicy": pick(["Honor", "Ignore"]),
            "nodeAffinityPolicy": pick(["Honor"] * 4 + ["Ignore"]),
        }
        if spread["whenUnsatisfiable"] == "DoNotSchedule" and self.sometimes(0.15):
            spread["minDomains"] = pick([2, 3])
        if selector is not None and self.sometimes(0.15):
            spread["matchLabelKeys"] = ["pod-template-hash"]
        return spread

    def _volume(self, claim):
        name, zone = f"{self.name}-{claim}", self.chance.choice(self.zones)
        common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        spec = common | {"capacity": {"storage": "1Gi"}, "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": name}}
        spec["claimRef"] = {"namespace": self.name, "name": claim}
        volume = manifest("v1", "PersistentVolume", name, spec=spec)
        if key := self.chance.choice([ZONE, ZONE, "topology.ebs.csi.aws.com/zone", None]):
            there = {"matchExpressions": [{"key": key, "operator": "In", "values": [zone]}]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [there]}}
        else:
            volume["metadata"]["labels"] = {"failure-domain.beta.kubernetes.io/zone": zone}
        wanted = common | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
        self.others += [volume, manifest("v1", "PersistentVolumeClaim", claim, self.name, spec=wanted)]
        return claim
