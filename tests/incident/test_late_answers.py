"""An incident's commands act only on what was approved."""

import pytest

from support.bench import ID_A, ID_B, ZONE_A, ZONE_B, ZONE_C
from support.holds import end, practice_run, start

START = ("incident", "start", "--zone", ZONE_A, "--reason", "packet loss", "--now")


def approved_after(bench, meanwhile, *arguments):
    command = bench.start(*arguments, "--format", "json")
    command.said("Type y or n")
    meanwhile()
    bench.forget_calls()
    command.type("y")
    return command.finish()


def assert_dropped(bench, ran):
    assert ran.code == 3, ran.text
    assert ran.json["outcome"] == "skipped"
    assert bench.calls("StartZonalShift", "UpdateZonalShift", "CancelZonalShift") == []


@pytest.mark.parametrize("command", ["extend", "end"])
@pytest.mark.parametrize("zone", [ZONE_A, ZONE_B])
def test_a_late_answer_does_not_act_on_a_newer_incident(registered, command, zone):
    start(registered)
    ran = approved_after(registered, lambda: (end(registered), start(registered, zone=zone)), "incident", command)
    assert_dropped(registered, ran)


def test_start_replaces_only_the_shift_that_was_shown(registered):
    def another_shift():
        registered.arc.cancel_zonal_shift(zonalShiftId=shown)
        start(registered, zone=ZONE_C)

    shown = registered.shift(ID_B)
    assert_dropped(registered, approved_after(registered, another_shift, *START, "--replace"))


def test_start_does_not_bring_back_an_incident_that_was_ended_while_it_asked(registered):
    start(registered)
    assert_dropped(registered, approved_after(registered, lambda: end(registered), *START))


def test_a_practice_run_that_begins_while_start_asks_does_not_stop_it(registered):
    ran = approved_after(registered, lambda: practice_run(registered, ID_B), *START)
    assert ran.code == 0
    assert [shift["awayFrom"] for shift in registered.shifts()] == [ID_A]


def test_recover_undoes_only_the_runs_that_were_shown(registered):
    def another_dead_drill():
        registered.arc.cancel_zonal_shift(zonalShiftId=shown)
        registered.shift(ID_B, "shiftbook drill 2")

    shown = registered.shift(ID_A, "shiftbook drill 1")
    ran = approved_after(registered, another_dead_drill, "recover")
    assert_dropped(registered, ran)
    assert [(a["approved"], a["via"]) for a in ran.json["approvals"]] == [(True, "in the terminal")]


def test_a_shift_of_the_same_zone_that_begins_while_start_asks_is_joined_and_held(registered):
    ran = approved_after(registered, lambda: registered.shift(ID_A), *START)
    assert ran.code == 0
    assert registered.shifts()[0]["comment"] == "by hand"
    assert registered.journals()[0]["state"] == "held"
