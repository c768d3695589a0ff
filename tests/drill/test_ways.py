"""A practice run, an FIS experiment, and someone else's shift."""

import pytest

from shiftbook.sandbox import CLUSTER_ARN
from support.bench import ALARM, ID_B, ZONE_A
from support.drills import is_between, seconds_since, start_drill, stop
from support.waiting import eventually

FIS = {"fis_role_arn": "arn:aws:iam::123456789012:role/fis"}


@pytest.fixture
def practising(bench):
    bench.configure(alarms=[ALARM], karpenter={"enable": False}, drill=FIS)
    assert bench.do("onboard").code == 0
    bench.forget_calls()
    return bench


def templates(bench):
    return bench.client("fis").list_experiment_templates()["experimentTemplates"]


@pytest.mark.parametrize(("via", "kind"), [("practice-run", "PRACTICE_RUN"), ("fis", "FIS_EXPERIMENT")])
def test_a_drill_by_another_way(practising, via, kind):
    before = practising.state()
    practising.switch(cordon_delay=1.5)
    command = start_drill(practising, "--via", via)
    most = seconds_since(practising, "StartExperiment" if via == "fis" else "StartPracticeRun")
    command.said(f"{ZONE_A}: endpoints of 1 Service.")
    ran = command.time_is_up()
    assert ran.code == 0, ran.text
    assert ran.json["drill"]["via"] == via
    assert is_between(ran.check("cordon")["seconds"], 1.5, most)
    assert [shift["shiftType"] for shift in practising.shifts("CANCELED")] == [kind]
    assert practising.calls("StartZonalShift", "UpdateZonalShift") == []
    assert templates(practising) == []
    assert practising.state() == before


@pytest.mark.parametrize("via", ["practice-run", "fis"])
def test_recover_ends_it_after_kill_9(practising, via):
    before = practising.state()
    start_drill(practising, "--via", via).kill()
    practising.expire_lock()
    assert [len(template["tags"]) for template in templates(practising)] == ([1] if via == "fis" else [])
    assert practising.do("recover").code == 0
    assert templates(practising) == []
    assert practising.state() == before


def test_observing_measures_a_practice_run_and_changes_nothing(practising):
    assert "no shift to observe" in practising.do("drill", "--observe").problems
    practising.switch(cordon_delay=600, uncordon_delay=2)
    practising.forget_calls()
    command = practising.start("drill", "--observe", "--duration", "2m", "--format", "json")
    eventually(lambda: len(practising.calls("GetManagedResource")) > 3)  # it is waiting for one
    shift = practising.arc.start_practice_run(resourceIdentifier=CLUSTER_ARN, awayFrom=ID_B, comment="weekly")
    command.said("Observing until")
    least = seconds_since(practising, "StartPracticeRun")
    practising.switch(cordon_delay=0)
    command.said("3 of 3 nodes cordoned")
    command.said("endpoints of 0 Services")
    most = seconds_since(practising, "StartPracticeRun")
    practising.arc.cancel_practice_run(zonalShiftId=shift["zonalShiftId"])
    ran = command.finish()
    assert ran.code == 0, ran.text
    assert ran.json["drill"]["via"] == "practice-run"
    assert ran.json["drill"]["zone"]["id"] == ID_B
    assert is_between(ran.check("cordon")["seconds"], least, most)
    assert is_between(ran.check("return")["seconds"], 1.5, seconds_since(practising, "CancelPracticeRun"))
    assert practising.writes() == ["arc-zonal-shift:StartPracticeRun", "arc-zonal-shift:CancelPracticeRun"]


def test_an_observer_that_is_stopped_leaves_the_shift_alone(registered):
    registered.shift()
    eventually(registered.cordoned)
    command = registered.start("drill", "--observe", "--format", "json")
    command.said("Observing until")
    ran = stop(command)
    assert ran.check("cordon")["seconds"] is None
    assert ran.check("return")["result"] == "not-applicable"
    assert len(registered.shifts()) == 1


def test_an_experiment_goes_on_while_arc_does_not_list_its_shift(practising):
    practising.switch(listing_delay=600)
    command = start_drill(practising, "--via", "fis")
    practising.forget_calls()
    eventually(lambda: len(practising.calls("GetManagedResource")) >= 3 or command.code is not None)
    practising.switch(listing_delay=0)
    ran = command.time_is_up()
    assert ran.code == 0, ran.text
