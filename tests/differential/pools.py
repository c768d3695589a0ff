"""Random clusters with NodePools. Many share one Karpenter, so each one's nodes, pools and pods have its label."""

import math

from differential.generate import HOST, ZONE, ZONES, Case, manifest

ZONE_IDS = dict(zip(ZONES, ("usw2-az2", "usw2-az1", "usw2-az3"), strict=True))
POOL, TYPE, BOUGHT = "karpenter.sh/nodepool", "node.kubernetes.io/instance-type", "karpenter.sh/capacity-type"
AWS = "karpenter.k8s.aws/instance-"
# CPUs and MiB; what is left of each for pods; and how many pods. As Karpenter's own nodes have them.
SIZES = {
    "m5.large": (2, 7577, 1930, 6903, 29),
    "m5.xlarge": (4, 15155, 3920, 14162, 58),
    "c5.xlarge": (4, 7577, 3920, 6584, 58),
    "t3.medium": (2, 3788, 1930, 3246, 17),
}
DEDICATED = {"key": "dedicated", "effect": "NoSchedule"}
STILL = {"consolidateAfter": "Never", "budgets": [{"nodes": "0"}]}


def among(key, *values, operator="In"):
    return {"key": key, "operator": operator, "values": list(values)}


def node_class(name, subnets="sandbox", **more):
    spec = {
        "role": "sandbox-node",
        "amiSelectorTerms": [{"alias": "al2023@latest"}],
        "subnetSelectorTerms": [{"tags": {"karpenter.sh/discovery": subnets}}],
        "securityGroupSelectorTerms": [{"tags": {"karpenter.sh/discovery": "sandbox"}}],
    }
    return manifest("karpenter.k8s.aws/v1", "EC2NodeClass", name, spec=spec | more)


CLASSES = [node_class("shared"), node_class("broken", subnets="none")]


def witness_pool():
    """In the one zone that every case's pools have."""
    spec = {
        "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "shared"},
        "requirements": [among(ZONE, ZONES[1]), among(BOUGHT, "on-demand")],
    }
    template = {"metadata": {"labels": {"case": "default"}}, "spec": spec}
    return manifest("karpenter.sh/v1", "NodePool", "witness", spec={"template": template, "disruption": STILL})


class PoolCase(Case):
    """The first zone is the one that is lost, since a Karpenter follows one shift."""

    def __init__(self, seed):
        self.reservations, self.slack = [], {}
        super().__init__(seed)
        self.zone, self.late = ZONES[0], []
        self.follows_shifts = self.scenario != "shift" or self.sometimes(0.85)
        if self.sometimes(0.4):
            self.others.append(self._daemon_set())
        self.others += self.pools

    @property
    def company(self):
        """Karpenter takes the zones for a spread from all of its pools, so cases that share it must agree on them."""
        return self.follows_shifts, self.pool_zones

    def place(self, kube):
        """Its pods are left to the scheduler."""

    def _choose_zones(self):
        self.zone_key, self.host_key = ZONE, HOST
        return ZONES

    def _spread(self, key, selector):
        return super()._spread(key, selector) | {"nodeAffinityPolicy": "Honor"}  # or other cases' nodes would count

    def _placement(self, name, labels):
        pod, pick = super()._placement(name, labels), self.chance.choice
        if self.sometimes(0.2):
            wanted = [{BOUGHT: pick(["spot", "on-demand", "reserved"])}, {TYPE: pick(list(SIZES))}, {"team": "a"}]
            pod["nodeSelector"] |= pick([*wanted, {"kubernetes.io/arch": "arm64"}, {f"{AWS}category": "r"}])
        return pod

    def _workload(self, name):
        """Larger, so that more of them outgrow the nodes that are left."""
        workload = super()._workload(name)
        if workload["kind"] == "Deployment" and "volumes" not in workload["spec"]["template"]["spec"]:
            workload["spec"]["replicas"] *= self.chance.choice([1, 2, 3])
        return workload

    def _size(self):
        pod, cpu = super()._size()
        if self.sometimes(0.04):
            pod["containers"][0]["resources"].setdefault("limits", {})["nvidia.com/gpu"] = 1
        return pod, cpu

    def _nodes(self):
        pick = self.chance.choice
        self.type = pick(list(SIZES))
        self.pools = self._pools()
        cpus, memory, spare_cpu, spare_memory, slots = SIZES[self.type]
        count = min(max(3, math.ceil(self._cpu_wanted() * pick([0.9, 1.1, 1.3, 1.6]) / spare_cpu)), 9)
        nodes = []
        for number in range(count):
            zone, name = ZONES[number % 3], f"{self.name}-{'abc'[number % 3]}{number // 3}"
            labels = {"case": self.name, "disk": pick(["ssd", "ssd", "hdd"]), HOST: name, TYPE: self.type}
            labels |= dict.fromkeys([ZONE, "topology.ebs.csi.aws.com/zone"], zone)
            labels |= {
                "topology.k8s.aws/zone-id": ZONE_IDS[zone],
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
            }
            homes = [pool for pool, zones in self._homes if zone in zones]
            if homes and self.sometimes(0.8):
                labels |= homes[0]["spec"]["template"]["metadata"]["labels"]
                labels |= {POOL: homes[0]["metadata"]["name"], BOUGHT: "on-demand"}
            plugins = {"pods": slots, "example.com/gpu": pick([0, 2, 4])}
            status = {
                "capacity": {"cpu": cpus, "memory": f"{memory}Mi", **plugins},
                "allocatable": {"cpu": f"{spare_cpu}m", "memory": f"{spare_memory}Mi", **plugins},
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            nodes.append(node := manifest("v1", "Node", name, spec={"providerID": f"given:///{name}"}, status=status))
            node["metadata"]["labels"] = labels
        return nodes

    def _pools(self):
        pick = self.chance.choice
        self.pool_zones = pick(["abc"] * 10 + ["bc", "ab"])
        zones = [zone for zone in ZONES if zone[-1] in self.pool_zones]
        there = [among(ZONE, *zones)] if zones != ZONES or self.sometimes(0.5) else []
        if self.sometimes(0.2):
            self._homes = [(self._pool(zone[-1], among(ZONE, zone)), [zone]) for zone in zones]
        else:
            self._homes = [(self._pool("main", *there, node_class=pick(["shared"] * 12 + ["broken"])), zones)]
        pools = [pool for pool, _ in self._homes]
        weight = pick([{}, {"weight": 10}])
        match pick(["none"] * 3 + ["spot", "tainted", "reserved", "broken", "team"]):
            case "spot":
                pools.append(self._pool("spot", *there, bought=["spot"], **weight))
            case "tainted":
                pools.append(
                    self._pool("tainted", among(ZONE, *zones[: pick([1, 2, 3])]), taints=[DEDICATED], **weight)
                )
            case "broken":
                pools.append(self._pool("broken", *there, node_class="broken", **weight))
            case "team":
                pools.append(self._pool("team", *there, among("team", "a", "b"), **weight))
            case "reserved":
                tags = {"case": self.name}
                self.reservations = [(zone, self.type, pick([1, 2])) for zone in zones if self.sometimes(0.6)]
                self.others.append(node_class(self.name, capacityReservationSelectorTerms=[{"tags": tags}]))
                bought = pick([["reserved"], ["reserved", "on-demand"]])
                pools.append(self._pool("reserved", *there, bought=bought, node_class=self.name, **weight))
        return pools

    def _pool(self, name, *requirements, bought=None, node_class="shared", taints=(), **more):
        pick, name = self.chance.choice, f"{self.name}-{name}"
        kinds = [
            [among(TYPE, self.type)],
            [among(TYPE, self.type, pick(list(SIZES)))],
            [among(f"{AWS}category", "c", "m", "r", "t")],
            [among(f"{AWS}family", self.type.partition(".")[0]), among(f"{AWS}cpu", "9", operator="Lt")],
            [among("kubernetes.io/arch", "amd64")],
        ]
        bought = among(BOUGHT, *bought or pick([["on-demand"], ["on-demand"], ["spot", "on-demand"]]))
        spec = {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": node_class},
            "requirements": [*requirements, bought, *pick(kinds)],
            "taints": list(taints),
        }
        if self.sometimes(0.3):  # what its limit will be, beyond what it has once the cluster is built
            self.slack[name] = pick([("cpu", 0), ("cpu", 2), ("cpu", 4), ("cpu", 8), ("cpu", 40), ("nodes", 1)])
        labels = {"case": self.name} | ({"disk": "ssd"} if self.sometimes(0.3) else {})
        template = {"metadata": {"labels": labels}, "spec": spec}
        return manifest("karpenter.sh/v1", "NodePool", name, spec={"template": template, "disruption": STILL, **more})

    def _daemon_set(self):
        labels, cpu = {"app": "agent"}, self.chance.choice(["100m", "300m", "900m"])
        pod = {
            "containers": [{"name": "agent", "image": "agent", "resources": {"requests": {"cpu": cpu}}}],
            "nodeSelector": {"case": self.name},
            "tolerations": [{"operator": "Exists"}],
            "priorityClassName": "system-node-critical",
        }
        spec = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
        return manifest("apps/v1", "DaemonSet", "agent", self.name, spec=spec)
