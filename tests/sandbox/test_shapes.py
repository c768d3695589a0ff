"""Every test's bench asserts that no stand-in's answer broke botocore's model. This shows that it can tell."""

import pytest

from shiftbook.sandbox.aws.protocol import AwsError, Call

LISTING = Call("arc-zonal-shift", "ListAutoshifts", "rest-json", {})
AUTOSHIFT = {"awayFrom": "usw2-az1", "startTime": 1.5, "status": "ACTIVE"}


@pytest.mark.parametrize(
    ("answer", "breach"),
    [
        ({"items": [AUTOSHIFT]}, None),
        ({"items": [AUTOSHIFT | {"status": "CANCELED"}]}, "status must be one of"),
        ({"items": [AUTOSHIFT | {"startTime": "today"}]}, "startTime is no timestamp"),
        ({"items": [AUTOSHIFT | {"awayFrom": "z" * 21}]}, "awayFrom is out of range"),
        ({"items": [{"awayFrom": "usw2-az1", "startTime": 1}]}, "items lacks status"),
        (AwsError(409, "ConflictException", "no"), "has no error ConflictException"),
        (AwsError(400, "ValidationException", "no", reason="Because"), "reason must be one of"),
    ],
)
def test_an_answer_is_held_against_the_model(answer, breach):
    assert [breach in found for found in LISTING.breaches_in(answer)] == ([True] if breach else [])


def test_what_the_model_lacks_is_not_sent():
    assert LISTING.write({"items": [AUTOSHIFT | {"zonalShiftId": "kept-for-itself"}]}).json == {"items": [AUTOSHIFT]}
