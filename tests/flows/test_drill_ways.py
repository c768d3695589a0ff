"""A practice run, an FIS experiment, and someone else's shift."""

import pytest

from shiftbook.sandbox import CLUSTER_ARN
from support.bench import ALARM, ID_B, ZONE_A, eventually
from support.drills import start_drill, stop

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
    ran = practising.do("drill", "--via", via, "--zone", ZONE_A)
    assert (ran.code, ran.json["drill"]["via"]) == (0, via), ran.text
    assert ran.check("cordon")["seconds"] == pytest.approx(1.5, abs=1)
    assert [shift["shiftType"] for shift in practising.shifts("CANCELED")] == [kind]
    assert (practising.calls("StartZonalShift", "UpdateZonalShift"), templates(practising), practising.state()) == (
        [],
        [],
        before,
    )


@pytest.mark.parametrize("via", ["practice-run", "fis"])
def test_recover_ends_it_after_kill_9(practising, via):
    before = practising.state()
    start_drill(practising, "--via", via).kill()
    assert [len(template["tags"]) for template in templates(practising)] == [1] * (via == "fis")
    assert practising.do("recover").code == 0
    assert (templates(practising), practising.state()) == ([], before)


def test_a_practice_run_needs_its_configuration(registered):
    ran = registered.do("drill", "--via", "practice-run")
    assert (ran.json["outcome"], "practice configuration" in ran.problems) == ("skipped", True)


def test_observing_measures_a_practice_run_and_changes_nothing(practising):
    assert "no shift to observe" in practising.do("drill", "--observe").problems
    practising.switch(cordon_delay=4, uncordon_delay=2)
    practising.forget_calls()
    command = practising.start("drill", "--observe", "--duration", "2m", "--format", "json")
    eventually(lambda: len(practising.calls("GetManagedResource")) > 3)  # it is waiting for one
    shift = practising.arc.start_practice_run(resourceIdentifier=CLUSTER_ARN, awayFrom=ID_B, comment="weekly")
    command.said("nodes cordoned")
    practising.arc.cancel_practice_run(zonalShiftId=shift["zonalShiftId"])
    ran = command.finish()
    assert (ran.code, ran.json["drill"]["via"], ran.json["drill"]["zone"]["id"]) == (0, "practice-run", ID_B), ran.text
    assert [ran.check(name)["seconds"] for name in ("cordon", "return")] == pytest.approx([4, 2], abs=1)
    assert practising.writes() == ["arc-zonal-shift:StartPracticeRun", "arc-zonal-shift:CancelPracticeRun"]


def test_an_observer_that_is_stopped_leaves_the_shift_alone(registered):
    registered.shift()
    eventually(registered.cordoned)
    command = registered.start("drill", "--observe", "--format", "json")
    command.said("Watching until")
    ran = stop(command)
    assert (ran.check("cordon")["seconds"], ran.check("return")["result"], len(registered.shifts())) == (
        None,
        "not-applicable",
        1,
    )
