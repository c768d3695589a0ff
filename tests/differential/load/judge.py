"""Loses a zone under load, and records what the pods use and what the real HPA controller wants."""

from collections import Counter, defaultdict
from itertools import count

import botocore.session

from differential.generate import manifest
from differential.judge import is_ready, path_of
from differential.live import LOST, app_of, live_sandbox, name_of, node, service, workload
from differential.load.generate import ROOMY, autoscaler
from shiftbook.sandbox import ACCESS_KEY, CLUSTER, CLUSTER_ARN, REGION
from support.bench import ID_A
from support.waiting import eventually

# An HPA otherwise acts every 15 seconds, and scales down only after five minutes.
FLAGS = ["--horizontal-pod-autoscaler-sync-period=2s", "--horizontal-pod-autoscaler-downscale-stabilization=0s"]
MOST_ROUNDS = 15  # a few HPAs never settle


def judge(cases, folder):
    """Returns a record of each case. The cases must have one scenario."""
    (scenario,) = {case.scenario for case in cases}
    autoscalers = [one for case in cases for one in case.autoscalers]
    with live_sandbox(folder, manager_flags=FLAGS) as live:
        court = Court(live)
        live.create(manifest("v1", "Namespace", case.name) for case in cases)
        for part in ("nodes", "services", "workloads"):
            live.create(body for case in cases for body in getattr(case, part))
        court.wait_for_a_round()
        live.create(autoscalers)
        restless = court.settle()
        dumps, metrics = live.dumps(cases), {case.name: live.metrics(case) for case in cases}
        seen = {"before": court.observe(cases)}

        # The HPAs are away while the zone is lost, or they would change the pods before the load was measured.
        live.delete(autoscalers)
        court.lose_zone(scenario)
        seen["after"] = court.observe(cases)
        court.first_wanted.clear()
        live.create(autoscalers)
        court.settle()
        seen["settled"] = court.observe(cases)
        if scenario == "outage":
            live.evict()
            court.settle()
            seen["evicted"] = court.observe(cases)

    def record(case):
        workloads = {
            name: {"containers": containers, "hpa_replicas": court.first_wanted.get(name)}
            | {moment: found[name] for moment, found in seen.items()}
            for name, containers in case.containers.items()
            if case.name not in restless
        }
        about = {"name": case.name, "scenario": scenario, "zone": LOST}
        return about | {"cluster": dumps[case.name], "metrics": metrics[case.name], "workloads": workloads}

    return list(map(record, cases))


class Court:
    def __init__(self, live):
        self._live, self._demands = live, count(1)
        self.first_wanted = {}  # by HPA, the replicas of its first decision
        self._autoscalers = live.mirror("autoscaling/v2", "HorizontalPodAutoscaler", self._note)
        pod = {"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "1"}}}]}
        witness = workload("witness", "witness", 1, pod)
        live.create([manifest("v1", "Namespace", "witness"), node("witness", "us-west-2b", 0, ROOMY)])
        live.create([witness, service("witness", "witness", {"app": 0}), autoscaler(witness, 1, 1, [])])

    def settle(self):
        """Returns the cases whose HPAs were still scaling after the last round."""
        for _ in range(MOST_ROUNDS):
            before = self._live.replicas()
            self.wait_for_a_round()
            if not (moved := {name.partition("/")[0] for name, _ in self._live.replicas().items() - before.items()}):
                break
        return moved

    def wait_for_a_round(self):
        """The controller takes HPAs in turn. After three turns of the witness, each other HPA has had one."""
        self._live.wait_for_pods()
        for _ in range(3):
            self._live.update([service("witness", "witness", {"app": (demand := next(self._demands))})])
            eventually(lambda wanted=f"{demand}m": self._witness_reading() == wanted)

    def lose_zone(self, scenario):
        if scenario == "outage":
            self._live.fail_zone()
        else:
            eks, arc = map(self._client, ("eks", "arc-zonal-shift"))
            eks.update_cluster_config(name=CLUSTER, zonalShiftConfig={"enabled": True})
            eventually(lambda: arc.list_managed_resources()["items"])
            arc.start_zonal_shift(resourceIdentifier=CLUSTER_ARN, awayFrom=ID_A, expiresIn="2h", comment="a test")
            eventually(
                lambda: all("eks-arc-zonal-shift/impaired-zone" in s["metadata"]["labels"] for s in self._slices())
            )
        self.wait_for_a_round()

    def observe(self, cases):
        """By workload: its replicas, the endpoints of its Service, and the most that each of its containers uses."""
        pods, replicas = {name_of(pod): pod for pod in self._live.pods.items()}, self._live.replicas()
        serving, endpoints, used = Counter(), {}, defaultdict(dict)
        for one in self._slices():
            ready = [e["targetRef"] for e in one["endpoints"] or () if e["conditions"]["ready"]]
            apps = [app_of(pod) for ref in ready if (pod := pods.get(name_of({"metadata": ref})))]
            serving.update(apps)
            endpoints |= dict.fromkeys(apps, len(ready))
        for pod in (pod for case in cases for pod in self._live.metrics(case)):
            for container in pod["containers"]:
                own, millicores = used[app_of(pod)], int(container["usage"]["cpu"].rstrip("n")) / 1e6
                own[container["name"]] = max(own.get(container["name"], 0), millicores)
        ready = Counter(app_of(pod) for pod in pods.values() if is_ready(pod))
        return {
            name: {"replicas": replicas[name], "ready": ready[name], "serving": serving[name]}
            | {"endpoints": endpoints.get(name, 0), "used": used[name]}
            for name in replicas
        }

    def _slices(self):
        found = self._live.kube.listing(path_of("discovery.k8s.io/v1", "EndpointSlice"), dict)[0]
        return [one for one in found if one["metadata"]["namespace"].startswith("load-")]

    def _note(self, hpa):
        if wanted := hpa["status"].get("desiredReplicas"):
            self.first_wanted.setdefault(name_of(hpa), wanted)

    def _witness_reading(self):
        own = (hpa for hpa in self._autoscalers.items() if name_of(hpa) == "witness/witness")
        readings = (metric for hpa in own for metric in hpa["status"].get("currentMetrics") or ())
        return next((one["resource"]["current"]["averageValue"] for one in readings if "resource" in one), None)

    def _client(self, name):
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": ACCESS_KEY}
        return botocore.session.Session().create_client(
            name, REGION, endpoint_url=self._live.sandbox.started.aws, **keys
        )
