"""One seed, one cluster and its peak. Each has a NodePool of its own, with one instance type."""

import math
from random import Random

from differential.generate import REQUIRED, ZONE, ZONES, manifest
from differential.live import node, service, spread, workload
from shiftbook.sandbox.cluster.node_claims import POOL
from shiftbook.sandbox.cluster.nodes import TYPE, USUAL


class Peak:
    def __init__(self, name, zones, nodes_in_each, more_nodes=None):
        """`more_nodes` is how many the NodePool's limit allows."""
        self.name, self.workloads, self.services, self.at_peak, self.peak = name, [], [], [], {}
        labels = {POOL: name, "karpenter.sh/capacity-type": "on-demand"}
        self.nodes = [node(name, zone, n, USUAL, labels) for zone in zones for n in range(nodes_in_each)]
        node_class = manifest("karpenter.k8s.aws/v1", "EC2NodeClass", name, spec={})
        node_class["status"] = {"subnets": [{"id": f"subnet-{zone[-1]}", "zone": zone} for zone in zones]}
        allowed = {ZONE: zones, TYPE: [USUAL.labels[TYPE]], "karpenter.sh/capacity-type": ["on-demand"]}
        spec = {"requirements": [{"key": key, "operator": "In", "values": values} for key, values in allowed.items()]}
        spec["nodeClassRef"] = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": name}
        template = {"metadata": {"labels": {"case": name}}, "spec": spec}
        limits = {} if more_nodes is None else {"cpu": str(4 * (len(self.nodes) + more_nodes))}
        pool = {"template": template, "limits": limits, "disruption": {"consolidateAfter": "Never"}}
        self.pools = [node_class, manifest("karpenter.sh/v1", "NodePool", name, spec=pool)]
        # Or Karpenter would count the zones of the other cases' NodePools in a spread.
        own_zones = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}
        self._placement = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [own_zones]}}}}
        for one in self.pools:
            one["metadata"]["labels"] = {"case": name}

    def add(self, app, today, peak, cpu, when, load=0.8):
        """The traffic grows with the pods."""
        pod = {"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": f"{cpu}m"}}}]}
        pod |= self._placement | spread(app, when)
        small, grown = (workload(self.name, app, count, pod) for count in (today, peak))
        quiet, busy = (service(self.name, app, {"app": round(cpu * load * count)}) for count in (today, peak))
        self.workloads.append(small)
        self.services.append(quiet)
        self.at_peak += [grown, busy]
        self.peak[f"{self.name}/{app}"] = peak


def checkout():
    """Six pods that become 24, and insist on an even spread."""
    case = Peak("peak-checkout", ZONES, nodes_in_each=1)
    case.add("checkout", today=6, peak=24, cpu=900, when="DoNotSchedule")
    return case


def random_case(seed):
    pick = (chance := Random(seed)).choice
    zones = ZONES[: pick([2, 3, 3, 3])]
    sizes = [(pick([2, 3, 3, 4, 6]), pick([250, 500, 900, 1200])) for _ in range(pick([1, 2, 2, 3]))]
    nodes_in_each = math.ceil(sum(count * cpu for count, cpu in sizes) * pick([1.3, 1.6]) / len(zones) / 3920)
    case = Peak(f"peak-{seed}", zones, nodes_in_each, more_nodes=pick([None, None, None, 1, 3]))
    for number, (today, cpu) in enumerate(sizes):
        when = pick(["DoNotSchedule", "DoNotSchedule", "ScheduleAnyway", None])
        peak = math.ceil(today * pick([1.5, 2, 3, 4] + [1] * number))
        case.add(f"app{number}", today, peak, cpu, when, load=round(chance.uniform(0.4, 0.9), 2))
    return case
