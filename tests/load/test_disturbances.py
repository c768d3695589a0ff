from datetime import timedelta

import pytest

from shiftbook.changes.journal import Journal
from shiftbook.load.disturbances import disturbances
from shiftbook.runtime.result import ChangeRecord, Result
from support.builders import NOW, ZONES, shift
from support.records import write_up


def ago(hours):
    return NOW - timedelta(hours=hours)


def left_out(drills=(), incidents=(), shifts=(), journals=()):
    """In hours before now."""
    found = disturbances(drills, list(incidents), shifts, journals, NOW)
    return [tuple((NOW - at) / timedelta(hours=1) for at in stretch) for stretch in found]


@pytest.mark.parametrize(
    ("status", "expires", "until"), [("ACTIVE", None, -1), ("EXPIRED", ago(46), 45), ("CANCELED", ago(10), 9)]
)
def test_a_shift_counts_until_the_latest_time_at_which_it_can_have_ended(status, expires, until):
    assert left_out(shifts=[shift("id-3", ago(50), expires, status)]) == [(50.25, until)]


@pytest.mark.parametrize(("zone_id", "until"), [("id-3", 39), ("id-1", 9)])
def test_an_incidents_write_up_says_when_its_cancelled_shift_was_over(zone_id, until):
    incident = write_up(ZONES[0], ago(50), ago(40))
    found = left_out(incidents=[incident], shifts=[shift(zone_id, ago(50), ago(10), "CANCELED")])
    assert found == [(50.25, 39), (50.25, until)]


@pytest.mark.parametrize(("flow", "state", "expected"), [("incident", "held", [(30.25, -1)]), ("capacity", "kept", [])])
def test_a_hold_counts_until_it_is_released(flow, state, expected):
    journal = Journal(run="1", flow=flow, cluster="prod", owner="", started=ago(30), state=state)
    assert left_out(journals=[journal]) == expected


def test_a_drill_counts_only_if_it_changed_something():
    skipped = Result(flow="drill", run="1", started=ago(20), outcome="skipped")
    died = Result(flow="drill", run="2", started=ago(10), changes=[ChangeRecord("Scale", "", "made")])
    assert left_out(drills=[skipped, died]) == [(10.25, 9)]
