"""`drill --depth evacuate` on the sandbox's control plane."""

import json
import signal
import threading
from contextlib import suppress

import pytest

from shiftbook.clients.kube import Kube
from shiftbook.errors import NotFound
from support.bench import ALARM, ZONE_A, ZONE_B
from support.drills import deploy, put_alarm, stop
from support.waiting import eventually

DRILL = ("drill", "--zone", ZONE_A, "--depth", "evacuate")
BUDGETS = "/apis/policy/v1/namespaces/shop/poddisruptionbudgets"


@pytest.fixture
def bench(bench):
    """Only a test's own workloads are evicted. Those of the demo could not be put back where they were."""
    bench.register()
    keep_the_pods(bench)
    return bench


def keep_the_pods(bench):
    def annotate(path, value):
        with suppress(NotFound):  # an onboarding restarts Karpenter
            bench.patch(path, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": value}}})

    for pod in bench.items("/api/v1/pods"):
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
        annotate(path, "true")
        bench.callback(annotate, path, None)


def deploy_evenly(bench, name, replicas=6, otherwise="DoNotSchedule", **spec):
    spread = {
        "topologyKey": "topology.kubernetes.io/zone",
        "maxSkew": 1,
        "whenUnsatisfiable": otherwise,
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": {"app": name}},
    }
    deploy(bench, name, replicas, topologySpreadConstraints=[spread], **spec)


def close_budget(bench, name):
    spec = {"maxUnavailable": 0, "selector": {"matchLabels": {"app": name}}}
    bench.create(BUDGETS, {"metadata": {"name": name}, "spec": spec})


def evictions(bench):
    return [event for event in bench.kubernetes_writes() if "/eviction" in event["requestURI"]]


def test_pods_leave_as_their_pdbs_allow_and_the_rebalance_brings_them_back(bench):
    for name in ("free", "late", "stuck"):
        deploy_evenly(bench, name)
    close_budget(bench, "late"), close_budget(bench, "stuck")
    command = bench.start(*DRILL, "--duration", "5m", "--yes", "--format", "json")
    command.said("Evicted 2 of 6 pods")
    assert bench.spread("late") == [2, 2, 2, 0]
    bench.patch(f"{BUDGETS}/late", {"spec": {"maxUnavailable": 1}})
    for name in ("free", "late"):
        command.said(f"shop/{name}: 6 of 6 Ready, 6 outside the zone")
    ran = command.time_is_up()

    check = ran.check("evacuation")
    assert (ran.code, check["result"], check["gap"], check["workloads"]) == (0, "pass", True, ["shop/stuck"]), ran.text
    assert "Evicted 4 pods of 2 workloads" in check["detail"]
    left = {one["workload"]: one["why"] for one in ran.json["drill"]["left_in_zone"]}
    assert "its PDB, stuck" in left["shop/stuck"]
    assert "ask not" in left["shop/flexible"]
    assert [bench.spread(name) for name in ("free", "late", "stuck")] == [[2, 2, 2, 0]] * 3
    assert (ran.json["problems"], bench.journals()) == ([], [])


def test_a_no_to_the_rebalance_leaves_the_verdict_which_is_stored_before_the_question(bench):
    deploy_evenly(bench, "free")
    command = bench.start(*DRILL, "--duration", "5m", "--format", "json")
    command.type("y")
    command.said("shop/free: 6 of 6 Ready, 6 outside the zone")
    command.send(signal.SIGUSR1)  # as `time_is_up` does
    command.said("Rebalance sandbox over its zones?")
    (record,) = (bench.folder / "records").rglob("*.json")
    assert json.loads(record.read_text())["verdict"] == "passed with gaps"
    command.type("n")
    ran = command.finish()

    assert (ran.code, ran.json["verdict"], ran.check("evacuation")["gap"]) == (0, "passed with gaps", False), ran.text
    assert ran.steps["Rebalance"]["status"] == "rejected"
    assert f"{ZONE_A} now has no pod of 1 workload that it had before the drill: shop/free." in ran.problems
    assert bench.spread("free") == [0, 3, 3, 0]


def test_karpenter_launches_for_replacements_that_fit_on_no_node(bench):
    assert bench.do("onboard").code == 0  # or Karpenter would launch in the shifted zone
    keep_the_pods(bench)
    containers = [{"name": "app", "image": "app", "resources": {"requests": {"cpu": "2500m"}}}]  # one for each node
    on_karpenters_nodes = {"karpenter.sh/nodepool": "default"}
    deploy_evenly(bench, "heavy", otherwise="ScheduleAnyway", containers=containers, nodeSelector=on_karpenters_nodes)
    bench.configure(rebalance={"max_evictions": 0})
    command = bench.start(*DRILL, "--duration", "5m", "--yes", "--format", "json")
    command.said("shop/heavy: 6 of 6 Ready, 6 outside the zone")
    ran = command.time_is_up()

    assert (ran.code, ran.check("recovery")["result"], ran.check("launches")["result"]) == (0, "pass", "pass"), ran.text
    assert (sum(ran.json["drill"]["new_nodes"].values()), ran.json["drill"]["has_karpenter"]) == (2, True)
    assert not any("Karpenter" in line for line in ran.json["not_tested"])


def test_a_workload_with_local_data_moves_back_or_the_drill_warns(bench):
    two_zones = [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": [ZONE_A, ZONE_B]}]
    required = {"nodeSelectorTerms": [{"matchExpressions": two_zones}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    for name in ("cache", "capped"):
        deploy_evenly(bench, name, 2, affinity=affinity, volumes=[{"name": "scratch", "emptyDir": {}}])
    bench.configure(rebalance={"max_evictions": 1})
    command = bench.start(*DRILL, "--duration", "5m", "--yes", "--format", "json")
    command.said("Every evicted pod has a Ready replacement")
    ran = command.time_is_up()

    assert [bench.spread(name) for name in ("cache", "capped")] == [[1, 1, 0, 0], [0, 2, 0, 0]], ran.text
    assert (ran.code, ran.json["outcome"], ran.json["drill"]["verdict"]) == (3, "passed", "pass")
    assert f"WARNING: the drill left 1 workload in only one zone: shop/capped (in {ZONE_B})." in ran.problems
    (left,) = ran.json["drill"]["in_one_zone"]
    bench.kubectl(*left["command"].split()[1:])
    eventually(lambda: bench.spread("capped") == [1, 1, 0, 0])


def test_after_ctrl_c_the_pods_that_are_left_are_not_blamed_on_their_pdb(bench):
    deploy_evenly(bench, "free"), deploy_evenly(bench, "stuck"), close_budget(bench, "stuck")
    command = bench.start(*DRILL, "--duration", "5m", "--yes", "--format", "json")
    command.said("Evicted 1 of 4 pods")
    left = {one["workload"]: one["why"] for one in stop(command).json["drill"]["left_in_zone"]}
    assert left["shop/stuck"] == "the drill was stopped early"


def test_a_replacement_that_a_quota_refuses_is_named_and_no_more_pods_are_evicted(bench):
    deploy_evenly(bench, "free")
    bench.configure(timing={"rollout_timeout": "1s"}, drill={"also_evict": ["shop/free"]})
    quotas = "/api/v1/namespaces/shop/resourcequotas"
    bench.create(quotas, {"metadata": {"name": "full"}, "spec": {"hard": {"pods": "1"}}})
    eventually(lambda: bench.kube.find(f"{quotas}/full")["status"].get("used"))
    command = bench.start(*DRILL, "--duration", "5m", "--yes", "--format", "json")
    command.said("The replacements of shop/free are refused")
    detail = command.time_is_up().check("evacuation")["detail"]
    assert "exceeded quota: full" in detail
    assert "1 pod of shop/free stayed, because the replacements" in detail
    assert len(evictions(bench)) == 1


def test_no_eviction_is_sent_once_a_stop_condition_is_broken(bench, monkeypatch):
    deploy_evenly(bench, "one"), deploy_evenly(bench, "two")
    put_alarm(bench, ALARM["name"])
    bench.configure(alarms=[{"name": ALARM["name"]}])
    evict, one_at_a_time, tried = Kube.evict_pod, threading.Lock(), []

    def evict_after_the_alarm(kube, pod, uid):
        with one_at_a_time:
            tried.append(pod)
            put_alarm(bench, ALARM["name"], "ALARM")
            eventually(lambda: not bench.shifts())
        evict(kube, pod, uid)

    monkeypatch.setattr(Kube, "evict_pod", evict_after_the_alarm)
    ran = bench.do(*DRILL, "--duration", "5m")
    assert (ran.code, ran.json["outcome"]) == (1, "aborted"), ran.text
    assert tried
    assert evictions(bench) == []
    assert [step["status"] for step in ran.json["steps"] if step["step"] == "Evict the zone's pods"] == ["failed"]
    assert {change["state"] for change in ran.json["changes"]} == {"undone"}
