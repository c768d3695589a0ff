"""Fargate, a Local Zone, and an EKS that is slow or leaves no taint."""

import signal

import pytest

from support.account import add_node
from support.bench import ID_A, ZONE_A, ZONE_B
from support.drills import deploy, descheduler, seconds_since, start_drill, suspended
from support.holds import configure_practice, cordon
from support.waiting import eventually

APART = {"tolerations": [{"key": "apart", "operator": "Exists"}]}


def test_pods_on_fargate_keep_their_endpoints_and_fail_nothing(registered):
    fargate = {"eks.amazonaws.com/compute-type": "fargate"}
    for zone in (ZONE_A, ZONE_B):
        add_node(registered, f"fargate-{zone}", zone, **fargate)
    spread = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "dns"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [spread]}}
    deploy(registered, "dns", 2, nodeSelector=fargate, affinity=affinity, **APART)
    service = {"metadata": {"name": "dns"}, "spec": {"selector": {"app": "dns"}, "ports": [{"port": 53}]}}
    registered.create("/api/v1/namespaces/shop/services", service)
    command = start_drill(registered)
    command.said(f"{ZONE_A}: endpoints of")
    ran = command.time_is_up()
    assert ran.code == 0, ran.text
    assert "shop/dns" in ran.check("endpoints")["detail"]


def test_a_local_zone_is_not_drilled(registered):
    add_node(registered, "local", "us-west-2-lax-1a")
    ran = registered.do("drill", "--dry-run")
    assert ran.code == 0, ran.text
    assert f"away from {ZONE_A}" in ran.err
    assert "us-west-2-lax-1a" in ran.err
    assert registered.run("status").code == 0


def test_a_drill_is_timed_from_when_the_cluster_shows_the_shift(registered):
    registered.short_drills.close()
    registered.configure(timing={"cordon_lag": "1m"})
    registered.switch(cordon_delay=2.5)
    ran = registered.do("drill", "--zone", ZONE_A)
    assert ran.check("cordon")["result"] == "pass", ran.text
    assert "very brief" in ran.err, ran.text
    assert seconds_since(registered, "StartZonalShift") - seconds_since(registered, "CancelZonalShift") >= 2.5 + 1


def test_a_cordon_that_comes_after_an_early_cancel_is_waited_for(registered):
    node = cordon(registered, ZONE_A)
    descheduler(registered)
    registered.configure(timing={"cordon_lag": "5m"})
    registered.switch(cordons_late=True, cordon_delay=600)
    command = registered.start("drill", "--zone", ZONE_A, "--duration", "5m", "--yes", "--format", "json")
    eventually(registered.shifts)
    registered.switch(uncordon_delay=600)
    command.send(signal.SIGINT)
    command.said("EKS may still cordon")
    registered.switch(cordon_delay=0)
    eventually(lambda: len(registered.cordoned()) == 3)
    assert suspended(registered) == [True, True]
    command.said("has cordoned")
    registered.switch(uncordon_delay=0)
    assert command.finish().json["not_put_back"] == []
    assert registered.cordoned() == [node]


def test_cordons_with_no_taint_are_never_taken_for_an_operators(registered):
    for node in registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_A}")[1:]:
        registered.patch(f"/api/v1/nodes/{node['metadata']['name']}", {"spec": {"unschedulable": True}})
    assert "EKS has not" not in registered.do("drill", "--zone", ZONE_A, "--dry-run").text  # nothing was shifted

    registered.switch(cordon_taints=False, uncordon_delay=600)
    shift = registered.shift(ID_A)
    eventually(lambda: len(registered.cordoned()) == 3)
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    ran = registered.do("drill", "--zone", ZONE_A, "--dry-run")
    assert ran.json["outcome"] == "skipped", ran.text
    assert "EKS has not yet restored" in ran.problems, ran.text


@pytest.mark.parametrize("ending", ["by itself", "by recover"])
def test_a_practice_run_is_known_by_its_id(registered, ending):
    configure_practice(registered)
    registered.switch(practice_keeps_comment=False)
    command = start_drill(registered, "--via", "practice-run")
    if ending == "by recover":
        command.kill()
        registered.expire_lock()
    ran = registered.do("recover") if ending == "by recover" else command.time_is_up()
    assert ran.json["not_put_back"] == [], ran.text
    assert registered.shifts() == [], ran.text
    assert "stood down" not in ran.text, ran.text
