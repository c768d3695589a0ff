"""One seed, one cluster with load. Even seeds are shifted, and odd seeds have an outage."""

from random import Random

from differential.generate import ZONE, ZONES, manifest
from differential.live import node, service, spread, workload
from shiftbook.sandbox.cluster.nodes import USUAL, Shape

ROOMY = Shape(USUAL.labels, *[{"cpu": "64", "memory": "64Gi", "pods": "110"}] * 2)


def autoscaler(target, least, most, metrics, **more):
    about = target["metadata"]
    ref = {"apiVersion": "apps/v1", "kind": target["kind"], "name": about["name"]}
    spec = {"scaleTargetRef": ref, "minReplicas": least, "maxReplicas": most, "metrics": metrics, **more}
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", about["name"], about["namespace"], spec=spec)


class Case:
    def __init__(self, seed):
        self.name, self.chance, self.scenario = f"load-{seed}", Random(seed), ("shift", "outage")[seed % 2]
        pick = self.chance.choice
        self.zones = ZONES[: pick([2, 3, 3, 3])]
        # Pods with no spread follow the nodes, so zones with more nodes get more pods.
        self.nodes = [node(self.name, zone, n, ROOMY) for zone in self.zones for n in range(pick([1, 1, 1, 2, 3]))]
        self.workloads, self.services, self.autoscalers = [], [], []
        self.containers = {}  # by workload: the request, the limit and the Service's demand of each container
        for number in range(pick([1, 2, 2, 3])):
            self._add_service(f"app{number}")

    def _add_service(self, name):
        pick, uniform = self.chance.choice, self.chance.uniform
        requests = {"app": pick([100, 250, 500, 1000])} | pick([{}, {}, {"proxy": pick([50, 100])}])
        limits = {key: int(cpu * pick([0, 0, 1, 1, 1.2, 1.5, 2])) for key, cpu in requests.items()}
        target, place = pick([50, 60, 70, 75, 80, 90]), pick(["between", "between", "between", "maximum", "minimum"])
        against_target = {"between": uniform(0.8, 1.15), "maximum": uniform(1, 1.4), "minimum": uniform(0.4, 1)}[place]
        loads = {key: target / 100 * against_target * (1 if key == "app" else uniform(0.4, 1.2)) for key in requests}
        pod = self._pod(requests, limits)
        if self.chance.random() < 0.15:  # a Deployment for each zone, behind one Service
            pods = {f"{name}-{zone[-1]}": pod | {"nodeSelector": {ZONE: zone}} for zone in self.zones}
            made = [workload(self.name, own, pick([1, 2, 3]), spec, service=name) for own, spec in pods.items()]
        else:
            pod |= spread(name, pick(["DoNotSchedule", "ScheduleAnyway", None, None]))
            kind = pick(["Deployment"] * 5 + ["StatefulSet"])
            made = [workload(self.name, name, pick([2, 3, 4, 5, 6, 6, 7, 9, 12]), pod, kind)]
        total = sum(one["spec"]["replicas"] for one in made)
        demand = {key: round(cpu * loads[key] * total) for key, cpu in requests.items()}
        self.workloads += made
        self.services.append(service(self.name, name, demand))
        for one in made:
            sizes = {key: {"request": requests[key], "limit": limits[key], "demand": demand[key]} for key in requests}
            self.containers[f"{self.name}/{one['metadata']['name']}"] = sizes
            if self.chance.random() < 0.85:
                self.autoscalers.append(self._autoscaler(one, requests, target, place))

    def _pod(self, requests, limits):
        def container(name):
            limit = {"limits": {"cpu": f"{limits[name]}m"}} if limits[name] else {}
            return {"name": name, "image": name, "resources": {"requests": {"cpu": f"{requests[name]}m"}, **limit}}

        app, *sidecars = map(container, requests)
        if self.chance.random() < 0.5:
            return {"containers": [app, *sidecars]}
        return {"containers": [app], "initContainers": [one | {"restartPolicy": "Always"} for one in sidecars]}

    def _autoscaler(self, target, requests, percent, place):
        pick, replicas = self.chance.choice, target["spec"]["replicas"]
        utilization = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}
        value = {"type": "AverageValue", "averageValue": f"{sum(requests.values()) * percent // 100}m"}
        of_pod = {"type": "Resource", "resource": utilization}
        by_value = {"type": "Resource", "resource": {"name": "cpu", "target": value}}
        of_app = {"type": "ContainerResource", "containerResource": utilization | {"container": "app"}}
        metrics = pick([[of_pod], [of_pod], [of_pod], [by_value], [of_app], [of_pod, of_app]])
        least = replicas if place == "minimum" else min(replicas, pick([1, 2, 3]))
        most = replicas if place == "maximum" else replicas + pick([1, 3, 10])
        more = pick([{}] * 9 + [{"behavior": {"scaleDown": {"selectPolicy": "Disabled"}}}])
        return autoscaler(target, least, most, metrics, **more)
