"""The dumps in tests/data/launches, as cases for the judge. Every pod starts where the dump has it."""

import json
from collections import Counter
from random import Random
from types import SimpleNamespace

from differential.pools import POOL, node_class
from shiftbook.sandbox.copy.rebuild import rebuild
from support.bench import ROOT

FOLDER = ROOT / "tests/data/launches"


class GivenCase:
    follows_shifts, zone_key, host_key = True, "(none)", "(none)"
    company = True, "abc"
    nodes = late = cordoned = others = ()

    def __init__(self, name):
        self.name, self.chance, self.slack, self.reservations = f"case-{name}", Random(name), {}, []
        expected = json.loads((FOLDER / name / "expected.json").read_text())
        self.zone, self.scenario = expected["zone"], expected["scenario"]
        self.apps = [workload.partition("/")[2] for workload in expected["workloads"]]
        items = json.loads((FOLDER / name / "cluster.json").read_text())["items"]
        self._items = [item for item in items if item["metadata"].get("namespace", "default") == "default"]
        self._items = [item for item in self._items if item["kind"] != "Pod" or item["spec"].get("nodeName")]
        placed = Counter(item["metadata"]["labels"]["app"] for item in self._items if item["kind"] == "Pod")
        self.workloads, self.scale = [], {}
        for item in self._items:
            self._make_its_own(item)
            if item["kind"] == "Deployment" and item["spec"]["replicas"] != placed[app := item["metadata"]["name"]]:
                self.scale[app] = item["spec"]["replicas"]  # once the zone is lost
                item["spec"]["replicas"] = placed[app]
        self.scaled = [item for item in self._items if item["kind"] == "Deployment"]

    def place(self, kube):
        assert rebuild(kube, SimpleNamespace(objects=self._items, follows_shifts=True)) == []

    def _make_its_own(self, item):
        about, spec, mine = item["metadata"], item["spec"], {"case": self.name}
        if "namespace" in about:
            about["namespace"] = self.name
        else:
            about["name"] = f"{self.name}-{about['name']}"
        match item["kind"]:
            case "Node":
                about["labels"] |= mine | {"kubernetes.io/hostname": about["name"]}
                if pool := about["labels"].get(POOL):
                    about["labels"][POOL] = f"{self.name}-{pool}"
                spec["providerID"] = f"given:///{about['name']}"
            case "Pod":
                spec |= {
                    "nodeName": f"{self.name}-{spec['nodeName']}",
                    "nodeSelector": spec.get("nodeSelector", {}) | mine,
                }
            case "Deployment":
                spec["template"]["spec"].setdefault("nodeSelector", {}).update(mine)
            case "NodePool":
                spec["template"]["metadata"]["labels"] |= mine
                spec["template"]["spec"]["nodeClassRef"]["name"] = f"{self.name}-default"
            case "EC2NodeClass":
                status = item.pop("status")
                held = status.get("capacityReservations", [])
                self.reservations = [(one["availabilityZone"], one["instanceType"], 2) for one in held]
                terms = {"capacityReservationSelectorTerms": [{"tags": mine}]} if held else {}
                item |= node_class(
                    about["name"], "sandbox" if status["conditions"][0]["status"] == "True" else "none", **terms
                )
