"""`drill --depth evacuate` on the sandbox's control plane."""

import json
import signal
import threading

import pytest

from shiftbook.clients.kube import Kube
from support.bench import ALARM, ZONE_A
from support.drills import deploy, put_alarm
from support.waiting import eventually

DRILL = ("drill", "--zone", ZONE_A, "--depth", "evacuate")
BUDGETS = "/apis/policy/v1/namespaces/shop/poddisruptionbudgets"


@pytest.fixture
def bench(bench):
    """Only a test's own workloads are evicted. Those of the demo could not be put back where they were."""
    bench.register()
    for pod in bench.items("/api/v1/pods"):
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
        bench.patch(path, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
        bench.callback(bench.patch, path, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": None}}})
    return bench


def deploy_evenly(bench, name):
    spread = {
        "topologyKey": "topology.kubernetes.io/zone",
        "maxSkew": 1,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeTaintsPolicy": "Honor",
        "labelSelector": {"matchLabels": {"app": name}},
    }
    deploy(bench, name, 6, topologySpreadConstraints=[spread])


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


def test_a_replacement_that_a_quota_refuses_is_named_and_no_more_pods_are_evicted(bench):
    deploy_evenly(bench, "free")
    bench.configure(timing={"rollout_timeout": "1s"})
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
    assert {change["state"] for change in ran.json["changes"]} == {"undone"}
