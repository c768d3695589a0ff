"""What an outage does to the way to the cluster, and an autoshift as ARC may show it."""

import shlex

import pytest

from shiftbook.clients.connection import Clients
from shiftbook.errors import Transient
from shiftbook.sandbox import CLUSTER_ARN
from shiftbook.settings import load_settings
from support.account import registered_group
from support.bench import ID_A, ID_B, ZONE_A
from support.holds import (
    FLOOR,
    STARTING,
    configure_practice,
    cordon,
    end,
    pinned,
    register_all,
    replicas,
    start,
    through_a_proxy,
    with_a_dead_address,
)
from support.servers import DEAD
from support.waiting import eventually


def test_the_hold_is_applied_although_the_endpoint_resolves_to_the_dead_zone(registered):
    pinned(registered, "plain")
    tried = with_a_dead_address(registered, hold=FLOOR)
    ran = start(registered)
    assert ran.code == 0, ran.text
    assert replicas(registered) == 2
    assert [address for address, _ in tried].count(DEAD) == 1


def test_the_hold_is_tried_until_kubernetes_answers(registered):
    pinned(registered, "plain")
    proxy = through_a_proxy(registered, hold=FLOOR, timing={"retry": "1s", "request_timeout": "3s"})
    proxy.frozen = True
    command = registered.start(*STARTING, "--yes")
    command.said("The shift is in place")
    proxy.frozen = False
    assert command.finish().code == 0, command.so_far
    assert replicas(registered) == 2


def autoshift(bench, zone_id):
    configure_practice(bench)
    bench.arc.update_zonal_autoshift_configuration(resourceIdentifier=CLUSTER_ARN, zonalAutoshiftStatus="ENABLED")
    bench.sandbox.control("autoshift", zone_id=zone_id)


def throttle(bench, *calls):
    bench.switch(faults=[{"call": f"arc-zonal-shift:{call}", "error": "throttled", "times": 999} for call in calls])


@pytest.mark.parametrize("has_id", [False, True])
def test_an_autoshift_is_not_overridden_while_arc_is_throttled(registered, has_id):
    registered.configure(cluster_arn=CLUSTER_ARN)
    registered.switch(autoshift_has_id=has_id)
    autoshift(registered, ID_B)
    throttle(registered, "GetManagedResource")
    ran = start(registered)
    assert ran.code == 3, ran.text
    assert registered.calls("StartZonalShift") == []

    registered.switch(faults=[])
    _, _, operation, *flags = shlex.split(ran.problems.rpartition("run: ")[2])
    names = {"--zonal-shift-id": "zonalShiftId", "--resource-identifier": "resourceIdentifier"}
    names["--zonal-autoshift-status"] = "zonalAutoshiftStatus"
    given = {names[flag]: value for flag, value in zip(flags[::2], flags[1::2], strict=True) if flag != "--region"}
    getattr(registered.arc, operation.replace("-", "_"))(**given)
    assert registered.arc.get_managed_resource(resourceIdentifier=CLUSTER_ARN)["autoshifts"] == []


def test_an_autoshift_that_may_not_be_the_clusters_takes_replace(registered):
    registered.configure(cluster_arn=CLUSTER_ARN)
    registered.sandbox.control("autoshift", zone_id=ID_B)
    throttle(registered, "GetManagedResource", "ListManagedResources")
    refused = start(registered)
    assert refused.code == 3, refused.text
    assert "--replace" in refused.problems
    assert registered.shifts() == []
    assert start(registered, "--replace").json["incident"]["shifted"]


def test_an_operators_cordon_is_restored_after_an_autoshift(registered):
    node = cordon(registered, ZONE_A)
    autoshift(registered, ID_A)
    assert start(registered).code == 0
    eventually(lambda: len(registered.cordoned()) == 3)
    registered.sandbox.control("autoshift", zone_id=None)
    assert end(registered).code == 0
    assert registered.cordoned() == [node]


def test_load_balancers_leave_first_although_auto_scaling_hangs(bench, monkeypatch):
    register_all(bench)
    registered_group(bench, "workers")
    bench.configure(load_balancers=["*"], auto_scaling_groups=["*"])
    for name in ("shift._BALANCERS_HEAD_START", "other_resources._DISCOVERY_TIMEOUT"):
        monkeypatch.setattr(f"shiftbook.incident.{name}", 2)
    bench.fault("autoscaling:*", "hangs", times=99)
    ran = start(bench)
    shifted = [call["arguments"]["resourceIdentifier"].split(":")[2] for call in bench.calls("StartZonalShift")]
    assert ran.code == 3, ran.text
    assert shifted == ["elasticloadbalancing", "eks"]
    assert "The Auto Scaling groups could not be listed, so some may NOT be shifted" in ran.problems
    bench.switch(faults=[])


def test_load_balancers_leave_first_although_arc_stops_listing_after_the_question(bench):
    register_all(bench)
    bench.configure(load_balancers=["*"])
    command = bench.start(*STARTING)
    command.said("Type y or n")
    bench.fault("arc-zonal-shift:ListManagedResources", "unavailable", times=99)
    command.type("y")
    command.finish()
    shifted = [call["arguments"]["resourceIdentifier"].split(":")[2] for call in bench.calls("StartZonalShift")]
    assert shifted == ["elasticloadbalancing", "eks"]


def test_a_lost_reply_stays_in_doubt_while_arc_lists_another_shift(registered):
    arc = Clients(load_settings()).arc
    registered.shift(ID_B)
    registered.fault("arc-zonal-shift:StartZonalShift", "unavailable", times=99)
    with pytest.raises(Transient):
        arc.start(CLUSTER_ARN, ID_A, 5, "ours")
    assert [shift.zone_id for shift in arc.active_shifts(CLUSTER_ARN)] == [ID_B]
    assert arc.unanswered_starts == {CLUSTER_ARN}
