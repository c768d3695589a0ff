"""Each measurement passes once, and truly fails once. A Karpenter that ignores the shift is in test_drill.py."""

import pytest

from shiftbook.model.labels import ZONE
from support.bench import ID_A, ZONE_A, ZONE_B, ZONE_C
from support.drills import APPS, CRON_JOBS, deploy, descheduler, evict, start_drill, suspended
from support.servers import Site

SEVEN = ["endpoints", "floor", "launches", "platform", "state", "capacity", "descheduler"]


def test_all_seven_pass_and_the_times_are_those_injected(bench):
    assert bench.do("onboard").code == 0
    descheduler(bench)
    site = bench.enter_context(Site())
    probes = [{"name": "home", "url": f"http://{site.address}/", "every": "0.1s"}]
    bench.configure(workloads={"shop/flexible": {"scale_to": 12}}, probes=probes, drill={"baseline": "1s"})
    bench.switch(cordon_delay=2, endpoints_delay=2, uncordon_delay=3)
    command = start_drill(bench, duration="10s")
    assert (suspended(bench), bench.spread("descheduler", "kube-system")) == ([True, True], [0, 0, 0, 0])
    command.said("Cancelled the shift")
    assert suspended(bench) == [True, True]  # the zone is not back yet
    ran = command.finish()
    assert ran.code == 0, ran.text
    assert {name: ran.check(name)["result"] for name in SEVEN} == dict.fromkeys(SEVEN, "pass")
    assert [ran.check(name)["seconds"] for name in ("cordon", "endpoints", "return")] == pytest.approx([2, 4, 3], abs=1)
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
    registered.configure(workloads={"shop/slow": {"scale_to": 9}}, objectives=objectives, drill={"duration": "6s"})
    ran = registered.do("drill", "--zone", ZONE_A)
    assert (ran.code, ran.check("endpoints")["result"], ran.check("floor")["result"]) == (1, "fail", "fail")
    assert ran.check("endpoints")["seconds"] == pytest.approx(3.2, abs=1)
    assert ran.workload("slow")["seconds_to_floor"] == pytest.approx(3, abs=1)


def test_insufficient_capacity(registered):
    registered.switch(no_capacity=True)
    registered.configure(workloads={"shop/flexible": {"scale_to": 14}}, drill={"duration": "5s"})
    check = registered.do("drill", "--zone", ZONE_A).check("capacity")
    assert (check["result"], "no capacity in" in check["evidence"][0]) == ("fail", True)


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
    registered.configure(
        workloads={"shop/big": {"scale_to": 1}}, objectives={"unreserved_nodes": 0}, drill={"duration": "6s"}
    )
    check = registered.do("drill", "--zone", ZONE_A).check("capacity")
    assert (check["result"], check["detail"]) == ("pass", "The surge took 1 placeholder, with no capacity error.")


def test_coredns_that_loses_a_pod_a_lost_quorum_and_a_karpenter_drain(registered):
    deploy(registered, "voters", 3)
    registered.patch(f"{APPS}/shop/deployments/voters", {"metadata": {"annotations": {"shiftbook/quorum": "2"}}})
    command = start_drill(registered, duration="6s")
    registered.switch(start_delay=1)
    for namespace, selector in (("kube-system", "k8s-app=kube-dns"), ("shop", "app=voters")):
        registered.kube.send("DELETE", f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)
    node = registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_C}")[0]["metadata"][
        "name"
    ]
    registered.callback(registered.patch, f"/api/v1/nodes/{node}", {"spec": {"taints": None}})
    registered.patch(
        f"/api/v1/nodes/{node}", {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "PreferNoSchedule"}]}}
    )
    ran = command.finish()
    assert (ran.check("platform")["result"], ran.check("platform")["detail"]) == (
        "fail",
        "Lost Ready pods: kube-system/coredns.",
    )
    assert (ran.check("state")["result"], "its quorum is 2" in ran.check("state")["detail"]) == ("fail", True)
    assert ran.check("launches")["evidence"] == [f"Karpenter began to drain {node}, in {ZONE_C}."]


def test_a_pod_pending_on_its_volume(registered):
    assert registered.do("onboard").code == 0  # or Karpenter would launch a node for it in the zone
    registered.configure(workloads={"shop/ledger": {"delete_pod": True, "minimum": 0}})
    check = registered.do("drill", "--zone", ZONE_A).check("state")
    assert (check["result"], check["detail"]) == ("fail", "shop/ledger had 1 pod Pending on a volume.")


@pytest.mark.parametrize("how", ["resumed", "evicts a volume's pod", "leaves a skew"])
def test_a_descheduler_that_does_wrong(registered, how):
    descheduler(registered)
    soft = {
        "topologyKey": ZONE,
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "soft"}},
    }
    deploy(registered, "soft", 3, topologySpreadConstraints=[soft])
    registered.configure(objectives={"skew": "1s"})
    command = start_drill(registered, duration="4s")
    if how == "resumed":
        registered.patch(f"{CRON_JOBS}/descheduler", {"spec": {"suspend": False}})
    elif how == "evicts a volume's pod":
        evict(registered, "ledger-0")
    else:  # replacements cannot go to the shifted zone, and nothing moves them back
        for pod in registered.items("/api/v1/namespaces/shop/pods", labelSelector="app=soft"):
            evict(registered, pod["metadata"]["name"])
    check = command.finish().check("descheduler")
    words = {"resumed": "not paused", "evicts a volume's pod": "shop/ledger-0", "leaves a skew": "has not restored"}
    assert (check["result"], words[how] in check["detail"]) == ("fail", True)


def test_a_descheduler_deployment_stays_paused_until_the_zone_is_really_back(registered):
    deploy(registered, "descheduler", 1, "kube-system")
    command = start_drill(registered)
    assert registered.deployment("descheduler", "kube-system")["spec"]["replicas"] == 0
    registered.sandbox.control("autoshift", zone_id=ID_A)
    assert (command.finish().code, registered.deployment("descheduler", "kube-system")["spec"]["replicas"]) == (4, 0)
    registered.sandbox.control("autoshift", zone_id=None)
    assert (registered.do("recover").code, registered.deployment("descheduler", "kube-system")["spec"]["replicas"]) == (
        0,
        1,
    )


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
    registered.configure(
        drill={"drain_node": True, "duration": "12s" if allowed else "4s"},
        workloads={"shop/strict": {"expected": True}},
    )
    ran = registered.do("drill", "--zone", ZONE_A)
    assert (ran.check("drain")["result"], registered.cordoned(), registered.journals()) == (result, [], [])
    assert "Then evict its" in ran.err
    assert ("A PDB does not allow" in ran.check("drain")["detail"]) == (not allowed)
