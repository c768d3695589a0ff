import signal
from itertools import pairwise

import pytest

from shiftbook.changes.lock import lock_holder
from shiftbook.sandbox import CLUSTER_ARN
from support.bench import ID_A, ID_B, LEASE, ZONE_A, ZONE_B
from support.drills import start_drill
from support.waiting import eventually

SCALED = {"shop/flexible": {"scale_to": 8}}


def long_drill(bench, **settings):
    bench.configure(workloads=SCALED, **settings)
    command = bench.start("drill", "--zone", ZONE_A, "--duration", "5m", "--yes", "--format", "json")
    command.said("Scale shop/flexible from 6 to 8")
    eventually(lambda: bench.deployment("flexible")["spec"]["replicas"] == 8)
    return command


def test_load_balancers_leave_first_and_return_last(bench):
    bench.configure(load_balancers=["k8s-shop-flexible"], karpenter={"enable": False})
    assert bench.do("onboard").code == 0
    bench.switch(uncordon_delay=2)
    ran = bench.do("drill", "--zone", ID_B)
    assert ran.code == 0, ran.text
    assert ran.json["drill"]["zone"] == {"name": ZONE_B, "id": ID_B}

    balancer, cluster = bench.shifts("CANCELED")
    assert cluster["resourceIdentifier"] == CLUSTER_ARN
    assert ran.json["run"] in cluster["comment"]
    first, last = bench.calls("CancelZonalShift")
    assert [call["arguments"]["zonalShiftId"] for call in (first, last)] == [
        cluster["zonalShiftId"],
        balancer["zonalShiftId"],
    ]
    assert last["at"] - first["at"] >= 2  # the cluster was back, whatever ARC said
    assert ran.check("return")["seconds"] >= 2
    assert bench.cordoned() == []


def test_load_balancers_stay_away_while_the_cluster_is_slow_to_return(bench):
    bench.configure(load_balancers=["*"], karpenter={"enable": False})
    assert bench.do("onboard").code == 0
    bench.switch(uncordon_delay=600)
    command = bench.start("drill", "--yes")
    command.said("Cancelled the shift of sandbox")
    for renewals in (1, 2):
        bench.sandbox.control("age", seconds=35)
        eventually(lambda renewals=renewals: len(bench.calls("UpdateZonalShift")) >= renewals)
    assert len(bench.shifts()) == 1
    bench.switch(uncordon_delay=0)
    assert command.finish().code == 0
    assert bench.shifts() == []


def test_a_load_balancer_that_fails_to_shift_aborts_the_drill(bench):
    bench.configure(load_balancers=["*"], karpenter={"enable": False})
    assert bench.do("onboard").code == 0
    bench.fault("arc-zonal-shift:StartZonalShift", "denied")
    assert bench.do("drill").code == 3
    assert bench.shifts() == bench.shifts("CANCELED") == []


def test_spacing_is_kept_across_runs_and_zones_take_turns(registered, tmp_path):
    registered.configure(timing={"shift_spacing": "4s"}, drill={"duration": "4s"})
    zones = [registered.do("drill").json["drill"]["zone"]["name"] for _ in range(2)]
    assert zones == [ZONE_A, ZONE_B]
    times = [call["at"] for call in registered.calls("StartZonalShift", "CancelZonalShift")]
    assert len(times) == 4
    assert all(later - earlier >= 4 for earlier, later in pairwise(times))


def test_an_unexpected_shortfall_fails_the_drill(registered, prefect):
    assert registered.do("onboard").code == 0
    registered.configure(workloads={"shop/strict": {"scale_to": 12}})
    command = start_drill(registered)
    command.said("shop/strict: 8 of 12 Ready")
    ran = command.time_is_up()
    assert ran.code == 1
    strict = ran.workload("strict")
    assert (strict["state"], strict["outside"], strict["floor"], strict["pending"]) == ("short", 6, 8, 4)
    assert registered.deployment("strict")["spec"]["replicas"] == 6
    assert registered.flow_run(ran.json["run"])["state_type"] == "FAILED"


def test_a_karpenter_that_ignores_the_shift_fails_the_drill(registered):
    """Its setting is off, so it launches into the cordoned zone to satisfy the strict spread."""
    registered.configure(
        workloads={"shop/strict": {"scale_to": 12, "expected": True}},
        timing={"karpenter_lag": "0.1s"},
    )
    command = start_drill(registered)
    command.said(f"joined in {ZONE_A}")
    ran = command.time_is_up()
    assert ran.code == 1
    assert ran.check("launches")["result"] == "fail"
    assert "setting is off" in ran.err


def test_a_shift_that_the_cluster_never_shows_is_not_a_pass(registered):
    registered.configure(workloads={"shop/ledger": {"delete_pod": True, "expected": True}})
    registered.switch(cordon_delay=600)
    registered.short_drills.close()
    ran = registered.do("drill", "--zone", ZONE_A)
    assert ran.code != 0
    assert ran.check("cordon")["result"] == "unknown"
    assert ran.steps["Run the exercises"]["status"] == "skipped"


@pytest.mark.parametrize(
    ("arrange", "message"),
    [
        (lambda bench: bench.shift(), "by hand"),
        (lambda bench: bench.sandbox.control("autoshift", zone_id=ID_B), "autoshift away from usw2-az1"),
    ],
)
def test_no_go(registered, arrange, message):
    arrange(registered)
    registered.forget_calls()
    ran = registered.do("drill", "--zone", ZONE_A)
    assert ran.code == 3
    assert registered.writes() == []
    assert message in ran.problems


def test_an_unregistered_cluster_and_an_unknown_zone_get_one_clear_message(bench):
    assert "Run `shiftbook onboard`" in bench.do("drill").problems
    ran = bench.do("lifecycle", "--zone", "us-west-2z")
    assert ran.code == 2
    assert bench.writes() == []
    assert "us-west-2a (usw2-az2)" in ran.problems


def test_a_lost_reply_adopts_the_shift_even_before_arc_lists_it(registered):
    registered.switch(listing_delay=1, faults=[{"call": "arc-zonal-shift:StartZonalShift", "error": "lost-reply"}])
    assert registered.do("drill").code == 0
    assert len(registered.shifts("CANCELED")) == 1
    assert registered.shifts() == []


def test_a_shift_whose_reply_was_lost_is_cancelled_once_arc_lists_it(registered):
    registered.switch(listing_delay=600, faults=[{"call": "arc-zonal-shift:StartZonalShift", "error": "lost-reply"}])
    command = registered.start("drill", "--yes")
    eventually(lambda: len(registered.calls("StartZonalShift")) == 2)
    command.send(signal.SIGINT)
    registered.forget_calls()
    eventually(lambda: len(registered.calls("GetManagedResource")) > 8)  # it keeps looking
    registered.switch(listing_delay=0)
    assert command.finish().code == 3
    assert len(registered.shifts("CANCELED")) == 1
    assert registered.shifts() == []


def test_a_shift_that_arc_is_slow_to_list_is_still_cancelled(registered):
    registered.switch(listing_delay=600)
    assert registered.do("drill").code == 0
    registered.switch(listing_delay=0)
    assert len(registered.shifts("CANCELED")) == 1
    assert registered.shifts() == []


def test_an_operators_cordon_survives_the_drill(registered):
    node = registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_B}")[0]["metadata"][
        "name"
    ]
    registered.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    assert registered.do("drill", "--zone", ZONE_B).code == 0
    assert registered.cordoned() == [node]


def test_a_workload_under_an_hpa_is_scaled_through_it(registered):
    path = "/apis/autoscaling/v2/namespaces/shop/horizontalpodautoscalers"
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "flexible"}
    registered.create(
        path, {"metadata": {"name": "web"}, "spec": {"scaleTargetRef": target, "minReplicas": 6, "maxReplicas": 9}}
    )
    registered.configure(workloads=SCALED)
    command = start_drill(registered)
    command.said("Raise minReplicas")
    ran = command.time_is_up()
    assert ran.steps["Run the exercises"]["details"] == ["Raise minReplicas of HPA shop/web from 6 to 8."]
    assert registered.items(path)[0]["spec"]["minReplicas"] == 6
    assert not [write for write in registered.writes() if "/deployments/" in write]


@pytest.mark.fault
def test_the_shift_is_renewed_and_tokens_are_too(registered):
    registered.switch(token_lifetime=3)
    command = long_drill(registered, timing={"lease": "6s"})  # so that it renews the lock often
    for renewals in (1, 2):
        registered.sandbox.control("age", seconds=35)  # twice is more than the shift's minute
        eventually(lambda renewals=renewals: len(registered.calls("UpdateZonalShift")) >= renewals)
    assert len(registered.shifts()) == 1
    renewed = len(registered.kubernetes_writes())
    eventually(lambda: len(registered.kubernetes_writes()) >= renewed + 3)  # the lock, for longer than a token lasts
    assert {event["responseStatus"]["code"] for event in registered.kubernetes_writes()[renewed:]} == {200}
    command.send(signal.SIGINT)
    assert command.finish().json["not_put_back"] == []


@pytest.mark.fault
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGHUP", "SIGINT twice", "cancel in Prefect"])
def test_a_stopped_drill_puts_everything_back(registered, prefect, stop):
    before = registered.state()
    command = long_drill(registered)
    if stop == "cancel in Prefect":
        run = registered.journals()[0]["run"]
        registered.prefect.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
    else:
        command.send(getattr(signal, stop.split()[0]))
    if "twice" in stop:
        command.said("Cancelled the shift")
        command.send(signal.SIGINT)
    ran = command.finish()
    assert ran.code == 3, ran.text
    assert "Traceback" not in ran.text
    assert registered.state() == before
    assert registered.flow_run(ran.json["run"])["state_type"] == "CANCELLED"


def test_a_drill_stands_down_for_a_real_autoshift(registered):
    before = registered.state()
    command = long_drill(registered)
    registered.sandbox.control("autoshift", zone_id=ID_B)
    ran = command.finish()
    assert ran.code == 3
    assert "stood down" in ran.problems
    assert registered.state() == before


def test_a_lifecycle_stays_onboarded_through_a_real_autoshift(bench):
    bench.configure(load_balancers=["*"])
    before = bench.state()
    command = bench.start("lifecycle", "--duration", "5m", "--yes")
    eventually(bench.cordoned)
    bench.sandbox.control("autoshift", zone_id=ID_B)
    assert command.finish().code == 4
    assert len(bench.state()["arc"]) == 2
    assert bench.karpenter_setting() == "true"
    bench.sandbox.control("autoshift", zone_id=None)
    assert bench.do("recover").code == 0
    assert bench.state() == before


def test_a_drill_aborts_when_a_protected_workload_falls_below_its_minimum(registered):
    command = long_drill(registered, drill={"grace": "1s"})
    nowhere = {"nodeSelector": {"topology.kubernetes.io/zone": ZONE_A}}
    path = "/apis/apps/v1/namespaces/shop/deployments/strict"
    registered.callback(registered.patch, path, {"spec": {"template": {"spec": {"nodeSelector": None}}}})
    registered.callback(
        registered.patch, path, {"spec": {"strategy": registered.deployment("strict")["spec"]["strategy"]}}
    )
    registered.patch(
        path, {"spec": {"strategy": {"type": "Recreate", "rollingUpdate": None}, "template": {"spec": nowhere}}}
    )
    ran = command.finish()
    assert ran.code == 1
    assert "shop/strict had 0 Ready pods outside us-west-2a" in ran.problems
    assert registered.shifts() == []
    assert registered.journals() == []


@pytest.mark.fault
@pytest.mark.parametrize("taken", ["shift", "lock", "a shift that is about to be ended"])
def test_a_displaced_drill_touches_nothing(registered, taken):
    command = long_drill(registered)
    if taken == "shift":
        registered.arc.update_zonal_shift(
            zonalShiftId=registered.shifts()[0]["zonalShiftId"], comment="INC-1", expiresIn="4h"
        )
    elif taken == "lock":
        registered.patch(LEASE, {"spec": {"holderIdentity": "an-incident"}})
    else:  # an incident in another zone says so in the comment, and then cancels it
        (shift,) = registered.shifts()
        registered.arc.update_zonal_shift(zonalShiftId=shift["zonalShiftId"], comment=f"{shift['comment']} displaced")
    assert command.finish().code == (4 if taken == "lock" else 3)  # in the other cases, an incident has the changes
    assert [shift["awayFrom"] for shift in registered.shifts()] == [ID_A]
    assert registered.deployment("flexible")["spec"]["replicas"] == 8


@pytest.mark.fault
def test_a_drill_whose_lease_is_deleted_creates_it_again_and_finishes(registered):
    before = registered.state()
    command = long_drill(registered, timing={"lease": "12s"})
    registered.kube.send("DELETE", LEASE)
    eventually(lambda: registered.kube.find(LEASE) or list((registered.folder / "records").rglob("*.json")))
    assert "locked by" in registered.do("rebalance").problems
    ran = command.time_is_up()
    assert ran.code == 0, ran.text
    assert registered.state() == before


@pytest.mark.fault
@pytest.mark.parametrize("then", ["its time runs out", "another run creates it"])
def test_a_drill_that_cannot_get_its_deleted_lease_back_still_cancels_its_shift(registered, then):
    before = registered.state()
    command = long_drill(registered, timing={"lease": "4s"})
    command.send(signal.SIGSTOP)
    eventually(lambda: not lock_holder(registered.kube))
    registered.kube.send("DELETE", LEASE)
    if then == "another run creates it":
        registered.create(LEASE.rpartition("/")[0], {"metadata": {"name": "lock"}, "spec": {"holderIdentity": "it"}})
    command.send(signal.SIGCONT)
    ran = command.finish()
    assert ran.code == 4, ran.text
    assert registered.shifts() == []
    assert "was deleted" in ran.problems
    assert registered.do("recover").code == 0
    assert registered.state() == before


@pytest.mark.fault
def test_a_second_run_and_recover_leave_a_live_drill_alone(registered):
    command = long_drill(registered)
    assert "locked by" in registered.do("rebalance").problems
    assert registered.do("recover").code == 3
    status = registered.run("status", "--format", "json")
    assert status.code == 0
    assert status.json["lock"]["run"] == status.json["journals"][0]["run"]
    assert [zone["state"] for zone in status.json["zones"]] == ["shifted away", "in service", "in service"]

    registered.scale("flexible", 7)  # a person's edit, which the undo must not overwrite
    command.send(signal.SIGINT)
    ran = command.finish()
    assert ran.code == 4
    assert registered.shifts() == []
    assert registered.deployment("flexible")["spec"]["replicas"] == 7


def test_someone_elses_cordon_does_not_keep_the_zone_away(registered):
    registered.configure(timing={"lease": "5m"})
    registered.switch(uncordon_delay=600)
    command = registered.start("drill", "--zone", ZONE_A, "--yes")
    command.said("Cancelled the shift")
    command.send(signal.SIGSTOP)  # so that it first sees the zone back with this cordon in place
    node = registered.cordoned()[0]
    registered.switch(uncordon_delay=0)
    eventually(lambda: not registered.cordoned())
    registered.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    command.send(signal.SIGCONT)
    assert command.finish().code == 0
    assert registered.cordoned() == [node]
