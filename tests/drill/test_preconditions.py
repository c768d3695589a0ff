"""The no-go reasons that are only a decision. `test_guards.py` has those that depend on reading AWS or the cluster."""

import pytest

from shiftbook.drill.plan import DrillRequest, plan_drill
from shiftbook.model.conditions import Conditions
from support.builders import NOW, app, settings, snapshot


def blockers(picture, via="shift", **values):
    request = DrillRequest("a", 600, via)
    return plan_drill(picture, Conditions(now=NOW), settings(**values), "run", request).blockers


@pytest.mark.parametrize(
    ("practice", "message"),
    [
        (
            {"allowed_windows": ["Fri:09:00-Fri:15:00"]},
            "It would run outside the allowed windows: Fri:09:00-Fri:15:00 (UTC).",
        ),
        (
            {"blocked_windows": ["Tue:10:00-Tue:11:00"]},
            "It would run in the blocked window Tue:10:00-Tue:11:00 (UTC).",
        ),
        ({"blocked_dates": ["2027-01-05"]}, "2027-01-05 is a blocked date."),
    ],
)
def test_the_calendar_says_which_entry_forbids_the_drill(practice, message):
    assert blockers(snapshot(), practice=practice) == [message]


def test_a_listed_workload_with_no_pod_outside_the_zone_is_named():
    (why,) = blockers(snapshot(app("ledger", "a")), workloads={"shop/ledger": {}})
    assert why.startswith("shop/ledger has 0 Ready pods outside a, and its minimum is 1.")


def test_a_practice_run_needs_its_configuration():
    (why,) = blockers(snapshot(), via="practice-run")
    assert "A practice run needs a practice configuration." in why
