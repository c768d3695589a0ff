"""The numbers are minutes. The hold was opened at 1, and the shift was first seen to be over at 500."""

from datetime import timedelta

import pytest

from shiftbook.incident.shift_periods import shift_periods
from shiftbook.model.aws import Shift
from support.builders import NOW


def at(minutes):
    return NOW + timedelta(minutes=minutes)


def shift(name, started, lasts=4000, zone="a", status="CANCELED"):
    return Shift(name, "arn", zone, "ZONAL_SHIFT", "", at(started), at(started + lasts), status)


@pytest.mark.parametrize(
    ("shifts", "cancelled", "expected"),
    [
        ([shift("own", 0)], {"own": 90}, [(0, 90, True)]),
        (
            [shift("own", 0, 60, status="EXPIRED"), shift("again", 100)],
            {"again": 130},
            [(0, 60, True), (100, 130, True)],
        ),
        ([shift("own", 0), shift("other", 40, zone="b")], {}, [(0, 40, False)]),
        ([shift("own", 0)], {}, [(0, 500, False)]),
        ([shift("last week", -9000), shift("joined", -5, 60, status="EXPIRED")], {}, [(-5, 55, True)]),
        ([shift("earlier incident", -30), shift("own", 0)], {"own": 90}, [(0, 90, True)]),
        ([shift("earlier incident", -30), shift("own", 1.5)], {"own": 90}, [(1.5, 90, True)]),  # a slow clock
        ([], {}, [(1, 500, False)]),
    ],
)
def test_the_time_shifted_ends_with_the_shift(shifts, cancelled, expected):
    found = shift_periods("a", shifts, {"own"}, {name: at(when) for name, when in cancelled.items()}, at(1), at(500))
    assert [(one.since, one.until, one.is_exact) for one in found] == [
        (at(a), at(b), exact) for a, b, exact in expected
    ]
