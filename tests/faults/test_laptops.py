"""A laptop that sleeps between a check and a write, has a wrong clock, or loses its terminal."""

import json
import signal

import pytest

from support.bench import ID_A, RECORDS, ZONE_A
from support.drills import start_drill, suspended
from support.holds import FLOOR, STARTING, end, everything, hours_left, replicas, start
from support.waiting import eventually

pytestmark = pytest.mark.fault

DRILL = ("drill", "--zone", ZONE_A, "--duration")
THE_FLOOR = "PATCH .*/plain"


@pytest.mark.parametrize("write", ["POST .*leases", THE_FLOOR])
def test_a_start_that_wakes_after_the_end_leaves_nothing_and_says_so(held, write):
    before = everything(held)
    starting = held.start_and_sleep(*STARTING, before=write)
    assert end(held).code == 0
    ran = starting.wake()
    assert ran.code == 3, ran.text
    assert ran.json["incident"]["shifted"] is False
    assert "no longer shifted" in ran.json["summary"]
    assert everything(held) == before


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_journal_that_is_created_late_does_not_undo_what_another_run_made(bench, is_killed):
    bench.configure(karpenter={"enable": False})
    first = bench.start("onboard", "--yes", SLEEP_BEFORE="POST .*configmaps")
    eventually(lambda: first.is_asleep)
    bench.expire_lock()
    assert bench.do("onboard").code == 0
    if is_killed:
        (kept,) = bench.journals()
        late = kept | {"run": "late", "state": "running", "entries": [kept["entries"][0] | {"state": "begun"}]}
        metadata = {"name": "onboard-late", "labels": {"shiftbook/record": "journal"}}
        bench.kube.send("POST", RECORDS, {"metadata": metadata, "data": {"journal.json": json.dumps(late)}})
        assert bench.do("recover").code == 0
    else:
        assert first.wake().code == 3
    assert bench.state()["registered"] is True
    assert [journal["state"] for journal in bench.journals()] == ["kept"]


def test_an_undo_that_wakes_after_an_incident_has_kept_its_change_makes_it_again(bench):
    bench.configure(karpenter={"enable": False}, load_balancers=["*"])
    assert bench.do("onboard").code == 0
    offboarding = bench.start_and_sleep("offboard", before="ModifyLoadBalancerAttributes")
    assert start(bench).code == 0
    assert offboarding.wake().code == 3
    assert len(bench.arc.list_managed_resources()["items"]) == 2
    assert end(bench).code == 0
    assert bench.shifts() == []


def test_of_two_ends_at_once_both_say_that_it_is_over(held):
    before = everything(held)
    start(held)
    loser = held.start_and_sleep("incident", "end", "--now", before="CancelZonalShift")
    assert end(held).code == 0
    ran = loser.wake()
    assert ran.code == 0, ran.text
    assert "is over" in ran.json["summary"]
    assert ran.json["problems"] == []
    assert everything(held) == before


def test_an_end_that_wakes_in_the_next_incident_does_not_release_its_hold(held):
    start(held)
    ending = held.start_and_sleep("incident", "end", "--now", before=THE_FLOOR)
    assert start(held).code == 0
    assert ending.wake().code == 4
    assert replicas(held) > 1
    assert suspended(held) == [True, True]
    assert hours_left(held) == [72]


@pytest.mark.parametrize("write", [THE_FLOOR, "PATCH .*/jobs/"])
def test_a_drill_that_was_recovered_while_it_slept_leaves_and_lists_nothing(held, write):
    before = everything(held)
    drill = held.start_and_sleep(*DRILL, "5m", "--hold", before=write)
    held.expire_lock()
    assert held.do("recover").code == 0
    ran = drill.wake()
    assert ran.code == 3, ran.text
    assert ran.json["not_put_back"] == []
    assert everything(held) == before


def test_a_drills_late_cancel_does_not_end_the_incident_that_took_its_shift(held):
    drill = held.start_and_sleep(*DRILL, "1s", before="CancelZonalShift")
    assert start(held).code == 0
    ran = drill.wake()
    assert ran.code == 3, ran.text
    assert hours_left(held) == [72]
    assert replicas(held) > 1
    assert end(held).code == 0
    assert held.shifts() == []
    assert replicas(held) == 1


def test_a_drills_late_renewal_does_not_cut_the_incidents_shift(held):
    drill = held.start(*DRILL, "5m", "--yes", SLEEP_BEFORE="UpdateZonalShift")
    drill.said("nodes cordoned")
    held.sandbox.control("age", seconds=25)
    eventually(lambda: drill.is_asleep)
    assert start(held).code == 0
    assert "renewed it by mistake" in drill.wake().text
    assert hours_left(held) == [72]


def test_a_fast_clock_does_not_take_a_live_run_for_dead(held):
    held.configure(hold=FLOOR, timing={"lease": "20s"})
    drill = start_drill(held)
    recovering = held.start("recover", "--yes", CLOCK_AHEAD="600").finish()
    assert recovering.code == 3
    assert "which is alive" in recovering.text
    assert len(held.shifts()) == 1
    assert drill.time_is_up().code == 0

    assert start(held, "--expires", "5m").code == 0
    again = held.start(*STARTING, "--yes", CLOCK_AHEAD="600").finish()
    assert again.code == 0, again.text
    assert len(held.calls("StartZonalShift")) == 2


def test_a_drill_with_a_slow_clock_renews_its_shift_and_keeps_its_lock(registered):
    drill = registered.start("drill", "--zone", ZONE_A, "--duration", "5m", "--yes", CLOCK_AHEAD="-600")
    drill.said("nodes cordoned")
    registered.sandbox.control("age", seconds=25)
    eventually(lambda: registered.calls("UpdateZonalShift"))
    assert registered.run("status", "--format", "json").json["lock"]
    assert drill.time_is_up().code == 0


def test_a_start_whose_terminal_closes_still_holds(held):
    starting = held.start_and_sleep(*STARTING, before="POST .*leases")
    starting.send(signal.SIGHUP)
    assert starting.wake().code == 0
    assert replicas(held) == 2
    assert suspended(held) == [True, True]


def test_status_tells_of_a_shift_whose_start_died_before_the_hold(held):
    held.start_and_sleep(*STARTING, before="POST .*leases").kill()
    ran = held.run("status")
    assert ran.code == 1
    assert "but not held" in ran.out


def test_a_watcher_that_was_killed_in_mid_release_finishes_when_restarted(held):
    before = everything(held)
    first, shift = held.start("watch", SLEEP_BEFORE=THE_FLOOR, SLEEP_AFTER="1"), held.shift(ID_A)
    first.said("Observing a shift")
    held.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: first.is_asleep)
    first.kill()
    held.expire_lock(), held.expire_lock("watch")
    assert "still held" not in held.start("watch").printed("is released")
    assert everything(held) == before
