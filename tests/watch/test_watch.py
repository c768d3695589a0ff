import json
import signal
from functools import partial

import pytest

from shiftbook.sandbox import CLUSTER_ARN
from support.bench import ID_A, ZONE_A, ZONE_B
from support.drills import descheduler, put_alarm, suspended
from support.holds import configure_practice, end, everything, fail_zone, pinned, practice_run, replicas, start
from support.servers import Site
from support.waiting import eventually


@pytest.fixture
def site(registered):
    descheduler(registered)
    pinned(registered, "plain")
    site = registered.enter_context(Site())
    site.settings = {"hold": {"raise_floors": ["shop/plain"]}, "notify": {"urls": [f"json://{site.address}"]}}
    registered.configure(**site.settings)
    return site


def titles(site):
    return [json.loads(post)["title"] for post in site.posts]


def is_held(bench):
    return suspended(bench) == [True, True] and replicas(bench) == 2


def watch(bench, **variables):
    command = bench.start("watch", **variables)
    command.said("Watching sandbox")
    return command


@pytest.mark.smoke("watch")
def test_two_watchers_and_a_restart_act_once_and_wait_for_a_healthy_zone(registered, prefect, site):
    registered.configure(**site.settings, timing={"lease": "5m"})
    before = everything(registered)
    first, second = watch(registered), registered.start("watch")
    second.said("Another watcher is on duty")
    registered.shift(ID_A)
    first.said("Observing a shift")
    assert suspended(registered) == [True, True]
    assert replicas(registered) == 2

    first.kill()
    registered.expire_lock("watch")
    second.said("Observing a shift")
    fail_zone(registered, ZONE_A)
    registered.sandbox.control("age", seconds=3600)  # an expiry, which has no event
    eventually(lambda: not registered.cordoned())
    looks = len(registered.calls("ListAutoshifts"))
    eventually(lambda: len(registered.calls("ListAutoshifts")) > looks + 6)  # longer than the soak
    assert suspended(registered) == [True, True]
    assert replicas(registered) == 2
    fail_zone(registered, None)
    eventually(lambda: len(site.posts) == 3)

    assert everything(registered) == before
    assert titles(site) == [
        'Cluster sandbox has a shift away from usw2-az2 ("by hand").',
        "The shift of cluster sandbox has expired, and traffic is back in us-west-2a (usw2-az2), which is unhealthy.",
        "us-west-2a (usw2-az2) is back in sandbox, and the hold is released. Judged as a drill, the shift failed. "
        "2 workloads have no pod outside us-west-2a: shop/plain and shop/ledger.",
    ]
    # A patch that met the controller's own write is refused, and sent again. The last one gives the field back.
    writes = [event for event in registered.kubernetes_writes() if event["responseStatus"]["code"] != 409]
    assert sum("/deployments/plain" in event["requestURI"] for event in writes) == 3
    (record,) = registered.run("history", "--format", "json").json["drills"]
    assert record["drill"]["via"] == "zonal-shift"
    assert titles(site)[1] in record["problems"]
    runs = {"flows": {"name": {"any_": ["watch"]}}, "flow_runs": {"state": {"type": {"not_any_": ["PENDING"]}}}}
    eventually(lambda: registered.prefect.post("/flow_runs/count", json=runs).json() >= 2)
    second.send(signal.SIGTERM)
    assert second.finish().code == 0


def test_a_practice_run_holds_only_the_descheduler_and_its_failure_is_told(registered, site):
    watch(registered)
    practice_run(registered, ID_A)
    eventually(lambda: [journal["hold"]["complete"] for journal in registered.journals()] == [True])
    assert suspended(registered) == [True, True]
    assert replicas(registered) == 1
    put_alarm(registered, "errors", "ALARM")
    eventually(lambda: "The practice run of sandbox, away from usw2-az2, ended: failed." in titles(site))

    shift = registered.shift(ID_A)
    eventually(lambda: is_held(registered))
    put_alarm(registered, "errors")
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: not registered.journals())
    assert suspended(registered) == [False, False]
    assert replicas(registered) == 1


def test_an_event_is_only_a_prompt(registered, site):
    before = everything(registered)
    registered.configure(**site.settings, watch={"events": True, "poll": "1h"}, karpenter={"enable": False})
    assert registered.do("onboard").code == 0
    assert "already there" in registered.do("onboard").steps["Send ARC's events to a queue"]["details"][0]
    sqs = registered.client("sqs")
    (queue,) = sqs.list_queues()["QueueUrls"]
    registered.forget_calls()
    watch(registered)
    eventually(
        lambda: len(registered.calls("ListZonalShifts")) >= 3
    )  # its first look is over, and the next an hour off
    shift = registered.shift(ID_A)
    eventually(lambda: is_held(registered))
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: len(site.posts) == 2)

    registered.forget_calls()
    late = {
        "detail-type": "Manual Shift Started",
        "resources": [CLUSTER_ARN],
        "detail": {"metadata": {"awayFrom": ID_A}},
    }
    for event in (late, late, late | {"resources": ["another"]}, {"detail-type": "Autoshift Completed"}, "{"):
        sqs.send_message(QueueUrl=queue, MessageBody=event if event == "{" else json.dumps(event))
    eventually(lambda: registered.calls("DeleteMessageBatch") and len(registered.calls("ListZonalShifts")) > 9)
    assert suspended(registered) == [False, False]
    assert replicas(registered) == 1
    assert len(site.posts) == 2
    assert registered.journals()[0]["flow"] == "onboard"
    assert registered.do("offboard").code == 0
    assert everything(registered) == before


def test_our_own_drills_and_incidents_are_left_to_their_owners(registered, site):
    fis = {"via": "fis", "fis_role_arn": "arn:aws:iam::123456789012:role/fis"}
    registered.configure(hold=site.settings["hold"], notify=site.settings["notify"] | {"on": ["warning"]}, drill=fis)
    watcher = watch(registered)
    assert registered.do("drill", "--zone", ZONE_A).code == 0
    (warning,) = start(registered).json["incident"]["warnings"]  # and none that the shift is unwatched
    assert warning.startswith(f"Traffic still goes to {ZONE_A}")
    registered.sandbox.control("age", seconds=71.9 * 3600)
    eventually(lambda: site.posts)
    registered.sandbox.control("age", seconds=3600)
    eventually(lambda: len(site.posts) == 2 and not registered.cordoned())
    looks = len(registered.calls("ListZonalShifts"))
    eventually(lambda: len(registered.calls("ListZonalShifts")) > looks + 15)  # longer than the soak

    assert suspended(registered) == [True, True]
    assert replicas(registered) == 2
    assert [journal["flow"] for journal in registered.journals()] == ["incident"]
    assert "Cluster sandbox has" not in watcher.said("expires in")
    assert end(registered).code == 0


def test_a_real_autoshift_is_held_for_while_a_drill_is_still_standing_down(registered, site):
    configure_practice(registered)
    registered.arc.update_zonal_autoshift_configuration(resourceIdentifier=CLUSTER_ARN, zonalAutoshiftStatus="ENABLED")
    before = everything(registered)
    watch(registered)
    drill = registered.start("drill", "--zone", ZONE_B, "--duration", "5m", "--yes")
    drill.said("nodes cordoned")
    registered.switch(cordon_delay=600)  # so the drill's zone does not return
    registered.sandbox.control("autoshift", zone_id=ID_A)
    eventually(lambda: is_held(registered))
    registered.sandbox.control("autoshift", zone_id=None)
    eventually(lambda: everything(registered) == before)


@pytest.mark.parametrize("kind", ["zonal-shift", "practice-run", "zonal-autoshift"])
def test_a_good_shift_whose_end_is_seen_late_is_recorded_as_good(registered, site, kind):
    registered.configure(notify=site.settings["notify"], timing={"karpenter_lag": "1ms"}, workloads={})
    registered.switch(cordon_delay=600)
    watcher = watch(registered)
    if kind == "zonal-autoshift":
        configure_practice(registered)
        registered.arc.update_zonal_autoshift_configuration(
            resourceIdentifier=CLUSTER_ARN, zonalAutoshiftStatus="ENABLED"
        )
        registered.sandbox.control("autoshift", zone_id=ID_A)
    else:
        (registered.shift if kind == "zonal-shift" else partial(practice_run, registered))(ID_A)
    watcher.said("Measuring it")
    registered.switch(cordon_delay=0)
    watcher.said("3 of 3 nodes cordoned")
    watcher.said(f"{ZONE_A}: endpoints of 1 Service.")

    ids = [shift["zonalShiftId"] for shift in registered.shifts() if kind != "zonal-autoshift"]
    calls = [f"arc-zonal-shift:{call}" for call in ("GetManagedResource", "ListZonalShifts")]
    registered.switch(faults=[{"call": call, "error": "denied", "times": 10_000} for call in calls])
    watcher.said("Shifts cannot be seen")  # so the zone is back before it knows why
    if kind == "zonal-autoshift":
        registered.sandbox.control("autoshift", zone_id=None)
    else:
        cancel = registered.arc.cancel_zonal_shift if kind == "zonal-shift" else registered.arc.cancel_practice_run
        cancel(zonalShiftId=ids[0])
    watcher.said("0 of 3 nodes cordoned")
    registered.switch(faults=[])

    (record,) = eventually(lambda: registered.run("history", "--format", "json").json["drills"])
    assert record["outcome"] == "passed"
    assert record["problems"] == []
    assert record["drill"]["via"] == kind
    assert "observed " + kind in registered.run("history").out
