"""Each measurement passes once, and truly fails once. A Karpenter that ignores the shift is in test_drill.py."""

import re
import signal

import pytest

from shiftbook.drill.exercises import run_exercises
from shiftbook.model.labels import ZONE
from support.bench import ID_A, ZONE_A, ZONE_B, ZONE_C
from support.drills import (
    APPS,
    CRON_JOBS,
    deploy,
    descheduler,
    evict,
    is_between,
    put_alarm,
    seconds_since,
    start_drill,
    suspended,
)
from support.servers import Site
from support.waiting import eventually

SEVEN = ["endpoints", "floor", "launches", "platform", "state", "capacity", "descheduler"]


def test_all_seven_pass_and_the_times_are_those_injected(bench):
    assert bench.do("onboard").code == 0
    descheduler(bench)
    site = bench.enter_context(Site())
    probes = [{"name": "home", "url": f"http://{site.address}/", "every": "0.1s"}]
    bench.configure(workloads={"shop/flexible": {"scale_to": 12}}, probes=probes, drill={"baseline": "1s"})
    bench.switch(cordon_delay=2, endpoints_delay=2, uncordon_delay=600)
    command = start_drill(bench)
    most = {"cordon": seconds_since(bench, "StartZonalShift")}
    assert suspended(bench) == [True, True]
    assert bench.spread("descheduler", "kube-system") == [0, 0, 0, 0]
    command.said(f"{ZONE_A}: endpoints of 1 Service.")  # the ledger's, which has no other
    most["endpoints"] = seconds_since(bench, "StartZonalShift")
    command.said("shop/flexible: 12 of 12 Ready")
    command.send(signal.SIGUSR1)
    command.said("Cancelled the shift")
    assert suspended(bench) == [True, True]  # the zone is not back yet
    bench.switch(uncordon_delay=3)
    command.said("Resume the descheduler")
    most["return"] = seconds_since(bench, "CancelZonalShift")
    ran = command.finish()
    assert ran.code == 0, ran.text
    assert {name: ran.check(name)["result"] for name in SEVEN} == dict.fromkeys(SEVEN, "pass")
    for name, injected in {"cordon": 2, "endpoints": 4, "return": 3}.items():
        assert is_between(ran.check(name)["seconds"], injected, most[name]), name
    assert all(ran.check(name)["objective"] for name in SEVEN)
    assert suspended(bench) == [False, False]
    assert [(p["phase"], p["availability"]) for p in ran.json["drill"]["probes"]] == [
        ("before", 1),
        ("during", 1),
        ("after", 1),
    ]
    flexible = ran.workload("flexible")
    assert flexible["forecast"]["outside"] == flexible["outside"] == 10
    in_an_outage = {found["workload"]: found["state"] for found in ran.json["drill"]["outage"]}
    assert in_an_outage.items() >= {"shop/ledger": "down", "shop/strict": "short"}.items()


def test_slow_endpoints_and_slow_pods_miss_their_objectives(registered):
    deploy(registered, "slow", 3)
    registered.switch(endpoints_delay=3, start_delay=3)
    objectives = {"endpoints": "2s", "floor": "2s"}
    registered.configure(workloads={"shop/slow": {"scale_to": 9}}, objectives=objectives)
    command = start_drill(registered)
    command.said(f"{ZONE_A}: endpoints of 1 Service.")
    command.said("shop/slow: 9 of 9 Ready")
    most, ran = seconds_since(registered, "StartZonalShift"), command.time_is_up()
    assert ran.code == 1
    assert ran.check("endpoints")["result"] == "fail"
    assert ran.check("floor")["result"] == "fail"
    assert is_between(ran.check("endpoints")["seconds"], 3.2, most)
    assert is_between(ran.workload("slow")["seconds_to_floor"], 3, most)


def test_insufficient_capacity_is_found_although_another_source_is_down_at_the_end(registered):
    registered.switch(no_capacity=True)
    put_alarm(registered, "errors")
    surge = {"shop/flexible": {"scale_to": 14, "expected": True}}
    registered.configure(workloads=surge, alarms=[{"name": "errors"}], drill={"grace": "1h"})
    earlier = len(registered.items("/api/v1/events", fieldSelector="reason=InsufficientCapacityError"))
    command = start_drill(registered)
    eventually(
        lambda: len(registered.items("/api/v1/events", fieldSelector="reason=InsufficientCapacityError")) > earlier
    )
    registered.cloudwatch.delete_alarms(AlarmNames=["errors"])
    command.said("Lost sight of errors")
    check = command.time_is_up().check("capacity")
    assert check["result"] == "fail"
    assert "no capacity in" in "".join(check["evidence"])


def test_what_people_change_during_the_shift_is_named(registered):
    deploy(registered, "doomed", 3)
    command = start_drill(registered)
    registered.kube.send("DELETE", f"{APPS}/shop/deployments/doomed")
    deploy(registered, "pinned", 0, nodeSelector={ZONE: ZONE_A, "eks.amazonaws.com/nodegroup": "system"})
    registered.scale("pinned", 2)
    command.said("shop/pinned: 0 of 2 Ready")
    ran = command.time_is_up()
    assert ran.code == 0, ran.text
    assert ran.json["verdict"] == "passed with gaps"
    assert ran.workload("pinned")["state"] == "down"
    assert "shop/doomed" in ran.json["gaps"][-1]["detail"]


def test_a_hold_that_kubernetes_refuses_is_not_in_place(registered):
    """A webhook that does not speak TLS makes the real API server answer 500."""
    site = registered.enter_context(Site())
    rule = {"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"]}
    hook = {"name": "down.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook["rules"] = [rule | {"resources": ["deployments", "deployments/scale"]}]
    hook["clientConfig"] = {"url": f"https://{site.address}/"}
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    registered.create(hooks, {"metadata": {"name": "down"}, "webhooks": [hook]})
    registered.configure(hold={"raise_floors": ["shop/flexible"]}, workloads={"shop/strict": {"scale_to": 7}})
    command = start_drill(registered, "--hold")
    eventually(lambda: any(event["responseStatus"]["code"] == 500 for event in registered.kubernetes_writes()))
    ran = command.time_is_up()
    steps = [ran.steps[name]["status"] for name in ("Raise the floors", "Run the exercises", "Check the hold")]
    assert ran.code == 1, ran.text
    assert steps == ["failed"] * 3
    assert registered.journals() == []
    assert all(words in ran.problems for words in ("down.example.com", "Scale shop/flexible", "Scale shop/strict"))
    assert "never been rehearsed" in registered.run("doctor", "--format", "json").out


def test_a_node_that_joins_the_zone_after_the_cordon_does_not_call_off_the_exercises(registered, monkeypatch):
    def once_it_has_joined(run, drill):
        registered.create("/api/v1/nodes", {"metadata": {"name": "late", "labels": {ZONE: ZONE_A}}})
        eventually(lambda: "late" in drill.timeline.nodes.latest)
        run_exercises(run, drill)
        drill.ends = 0

    monkeypatch.setattr("shiftbook.drill.runbook.run_exercises", once_it_has_joined)
    registered.switch(never_cordoned=["late"])
    registered.configure(workloads={"shop/strict": {"scale_to": 7, "expected": True}}, timing={"karpenter_lag": "1ms"})
    ran = registered.do("drill", "--zone", ZONE_A, "--duration", "5m")
    assert ran.steps["Run the exercises"]["details"] == ["Scale shop/strict from 6 to 7."], ran.text
    assert ran.check("cordon")["detail"].endswith("not cordoned by the end: late.")
    assert ran.code == 1, ran.text
    assert ran.check("cordon")["result"] == "pass"
    assert ran.check("launches")["result"] == "fail"


def test_placeholders_cover_a_surge(registered):
    registered.create("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "seat"}, "value": -10})
    node = registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_B}")[0]["metadata"][
        "name"
    ]
    seat = {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "containers": [{"name": "a", "image": "a", "resources": {"requests": {"memory": "8Gi"}}}],
    }
    deploy(registered, "seats", 1, priorityClassName="seat", **seat)
    deploy(registered, "big", 0, **seat)
    registered.configure(workloads={"shop/big": {"scale_to": 1}}, objectives={"unreserved_nodes": 0})
    command = start_drill(registered)
    command.said("shop/big: 1 of 1 Ready")
    check = command.time_is_up().check("capacity")
    assert (check["result"], check["detail"]) == ("pass", "The surge took 1 placeholder, with no capacity error.")


def test_coredns_that_loses_a_pod_a_lost_quorum_and_a_karpenter_drain(registered):
    deploy(registered, "voters", 3)
    registered.patch(f"{APPS}/shop/deployments/voters", {"metadata": {"annotations": {"shiftbook/quorum": "2"}}})
    command = start_drill(registered)
    registered.switch(start_delay=600)
    for namespace, selector in (("kube-system", "k8s-app=kube-dns"), ("shop", "app=voters")):
        registered.kube.send("DELETE", f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
    node = registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_C}")[0]["metadata"][
        "name"
    ]
    registered.callback(registered.patch, f"/api/v1/nodes/{node}", {"spec": {"taints": None}})
    registered.patch(
        f"/api/v1/nodes/{node}", {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "PreferNoSchedule"}]}}
    )
    for workload in ("kube-system/coredns", "shop/voters"):
        command.said(f"{workload}: 0 of")
    registered.switch(start_delay=0)
    command.said("shop/voters: 3 of 3")
    ran = command.time_is_up()
    assert (ran.check("platform")["result"], ran.check("platform")["detail"]) == (
        "fail",
        "Lost Ready pods: kube-system/coredns. Stayed Ready: karpenter.",
    )
    assert ran.check("state")["result"] == "fail"
    assert "its quorum is 2" in ran.check("state")["detail"]
    assert ran.check("launches")["evidence"] == [f"Karpenter began to drain {node}, in {ZONE_C}."]


def test_a_pod_pending_on_its_volume(registered):
    assert registered.do("onboard").code == 0  # or Karpenter would launch a node for it in the zone
    registered.configure(workloads={"shop/ledger": {"delete_pod": True, "minimum": 0}})
    command = start_drill(registered)
    command.said("shop/ledger: 0 of 1 Ready, 0 outside the zone, 1 Pending")
    check = command.time_is_up().check("state")
    assert (check["result"], check["detail"]) == ("fail", "shop/ledger had 1 pod Pending on a volume.")


def deploy_with_a_soft_spread(bench):
    soft = {
        "topologyKey": ZONE,
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "soft"}},
    }
    deploy(bench, "soft", 3, topologySpreadConstraints=[soft])


def skew_the_soft_spread(bench):
    """Replacements cannot go to the shifted zone, and nothing moves them back."""
    for pod in bench.items("/api/v1/namespaces/shop/pods", labelSelector="app=soft"):
        evict(bench, pod["metadata"]["name"])


def test_a_descheduler_that_is_not_due_is_a_gap_and_is_not_waited_for(registered):
    descheduler(registered, with_a_job=False)
    deploy_with_a_soft_spread(registered)
    command = start_drill(registered)
    skew_the_soft_spread(registered)
    registered.scale("flexible", 7)  # once it has seen this, it has seen the rest
    command.said("shop/flexible: 7 of 7 Ready")
    ran = command.time_is_up()
    assert ran.code == 0, ran.text
    assert ran.check("descheduler")["gap"] is True
    assert re.search(
        r"has not run since the shift.*scheduled for \d+-02-29.*shop/soft", ran.check("descheduler")["detail"]
    )


@pytest.mark.parametrize("how", ["resumed", "evicts a volume's pod", "leaves a skew"])
def test_a_descheduler_that_does_wrong(registered, how):
    descheduler(registered)
    deploy_with_a_soft_spread(registered)
    registered.configure(objectives={"skew": "1s"})
    command = start_drill(registered)
    if how == "resumed":
        registered.patch(f"{CRON_JOBS}/descheduler", {"spec": {"suspend": False}})
    elif how == "evicts a volume's pod":
        evict(registered, "ledger-0")
    else:
        skew_the_soft_spread(registered)
    registered.scale("flexible", 7)  # once it has seen this, it has seen the rest
    command.said("shop/flexible: 7 of 7 Ready")
    check = command.time_is_up().check("descheduler")
    words = {"resumed": "not paused", "evicts a volume's pod": "shop/ledger-0", "leaves a skew": "has not restored"}
    assert check["result"] == "fail"
    assert words[how] in check["detail"]


def test_a_descheduler_deployment_stays_paused_until_the_zone_is_really_back(registered):
    deploy(registered, "descheduler", 1, "kube-system")
    command = start_drill(registered)
    assert registered.deployment("descheduler", "kube-system")["spec"]["replicas"] == 0
    registered.sandbox.control("autoshift", zone_id=ID_A)
    assert command.finish().code == 4
    assert registered.deployment("descheduler", "kube-system")["spec"]["replicas"] == 0
    registered.sandbox.control("autoshift", zone_id=None)
    assert registered.do("recover").code == 0
    assert registered.deployment("descheduler", "kube-system")["spec"]["replicas"] == 1


@pytest.mark.parametrize(("allowed", "result"), [(1, "pass"), (0, "fail")])
def test_draining_a_healthy_node(registered, allowed, result):
    deploy(
        registered,
        "guarded",
        18,
        topologySpreadConstraints=[
            {
                "topologyKey": "kubernetes.io/hostname",
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": {"app": "guarded"}},
            }
        ],
    )
    spec = {"selector": {"matchLabels": {"app": "guarded"}}, "maxUnavailable": allowed}
    registered.create(
        "/apis/policy/v1/namespaces/shop/poddisruptionbudgets", {"metadata": {"name": "guarded"}, "spec": spec}
    )
    registered.configure(drill={"drain_node": True}, workloads={"shop/strict": {"expected": True}})
    command = start_drill(registered)
    if allowed:
        command.said("Drained node")
    else:
        eventually(lambda: any(event["responseStatus"]["code"] == 429 for event in registered.kubernetes_writes()))
    ran = command.time_is_up()
    assert ran.check("drain")["result"] == result
    assert registered.cordoned() == []
    assert registered.journals() == []
    assert "Then evict its" in ran.err
    assert ("A PDB does not allow" in ran.check("drain")["detail"]) == (not allowed)
