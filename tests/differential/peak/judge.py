"""Grows each cluster to its peak with the stand-in for Karpenter, then fails a zone, and counts."""

import time
from collections import Counter
from itertools import count

from differential.generate import ZONES, manifest
from differential.judge import QUIET, is_ready
from differential.live import LOST, app_of, live_sandbox, name_of
from differential.peak.generate import Peak
from support.waiting import eventually


def judge(cases, folder):
    """Returns a record of each case."""
    with live_sandbox(folder) as live:
        court = Court(live)
        live.create(manifest("v1", "Namespace", case.name) for case in cases)
        for part in ("pools", "nodes", "services", "workloads"):
            live.create(body for case in cases for body in getattr(case, part))
        court.launch()
        small, metrics = live.dumps(cases), {case.name: live.metrics(case) for case in cases}
        live.update(body for case in cases for body in case.at_peak)
        court.launch()
        grown = live.dumps(cases)
        counts = {"ready": court.ready()}
        live.fail_zone()
        counts["surviving"] = court.ready()
        court.wait_for_the_scheduler()
        used = {app_of(pod): _millicores(pod) for case in cases for pod in live.metrics(case)}
        live.evict()
        court.wait_for_the_scheduler()
        counts["settled"] = court.ready()
        court.launch()
        counts["with_launches"] = court.ready()

    def record(case):
        workloads = {name: {key: found[name] for key, found in counts.items()} for name in case.peak}
        about = {"name": case.name, "zone": LOST, "peak": case.peak, "workloads": workloads}
        about["new_nodes"] = len(_node_names(grown[case.name]) - _node_names(small[case.name]))
        about["used"] = {name: used.get(name) for name in case.peak}
        return about | {"cluster": small[case.name], "metrics": metrics[case.name], "grown": grown[case.name]}

    return list(map(record, cases))


class Court:
    """A witness is a pod that comes after all the others, so it is the last that the scheduler or Karpenter takes."""

    def __init__(self, live):
        self._live, self._numbers = live, count()
        live.create([manifest("v1", "Namespace", "witness"), *Peak("witness", ZONES[1:], nodes_in_each=0).pools])

    def launch(self):
        """Karpenter runs until it has launched for a witness, and for nobody else."""
        self._live.wait_for_pods()
        self._live.switch(auto_mode=True)
        seen, moved = self._placed(), time.monotonic()
        while True:
            began = time.monotonic()
            self._run_a_witness({"case": "witness"}, cpu="3")
            self.wait_for_the_scheduler()
            if seen != (seen := self._placed()):
                moved = time.monotonic()
            elif began - moved > QUIET or all(node for _, node in seen):  # it tries a pod again only after so long
                break
        self._live.switch(auto_mode=False)

    def wait_for_the_scheduler(self):
        before = None
        while before != (before := self._placed()):
            self._live.wait_for_pods()
            self._run_a_witness({"eks.amazonaws.com/nodegroup": "system", "topology.kubernetes.io/zone": ZONES[1]}, "0")

    def ready(self):
        return Counter(app_of(pod) for pod in self._live.pods.items() if is_ready(pod))

    def _placed(self):
        pods = (pod for pod in self._live.pods.items() if pod["metadata"]["namespace"] != "witness")
        return {(name_of(pod), pod["spec"].get("nodeName")) for pod in pods}

    def _run_a_witness(self, selector, cpu):
        container = {"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}}
        spec = {"nodeSelector": selector, "containers": [container]}
        self._live.create([pod := manifest("v1", "Pod", f"witness-{next(self._numbers)}", "witness", spec=spec)])
        eventually(lambda: any(name_of(p) == name_of(pod) and is_ready(p) for p in self._live.pods.items()), 900)


def _millicores(pod):
    return sum(int(container["usage"]["cpu"].rstrip("n")) for container in pod["containers"]) / 1e6


def _node_names(dump):
    return {item["metadata"]["name"] for item in dump["items"] if item["kind"] == "Node"}
