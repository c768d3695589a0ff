"""Records that older releases stored open whole, with the verdict and the gaps that they had."""

import json

import msgspec
import pytest

from shiftbook.drill.conclusion import next_step
from shiftbook.drill.migration import migrate
from shiftbook.runtime.result import Result
from support.bench import includes
from support.records import STORED

DECLINED = [json.loads(STORED)["approvals"][-1] | {"approved": False}]


def opened(*checks, **keys):
    stored = json.loads(STORED) | keys
    if stored["drill"]:
        stored["drill"]["checks"] += checks
    return migrate(msgspec.convert(stored, Result))


def test_a_version_1_record_opens_whole():
    record = opened()
    assert includes(msgspec.json.decode(msgspec.json.encode(record)), json.loads(STORED))
    assert record.verdict == "passed with gaps"
    assert [(gap.subject, gap.state) for gap in record.gaps] == [("shop/ledger", "down"), ("shop/strict", "short")]
    assert (record.zone, record.started_by) == ("us-west-2a", "arn:aws:sts::123456789012:user/moto")


def test_a_record_in_the_present_format_is_left_as_it_is():
    record = opened()
    record.drill.checks[0].name, record.gaps = "renamed", []
    stored = msgspec.json.encode(record)
    assert msgspec.json.encode(migrate(msgspec.json.decode(stored, type=Result))) == stored


@pytest.mark.parametrize(
    ("keys", "verdict"),
    [
        ({"outcome": "failed", "exit_code": 1}, "failed"),
        ({"outcome": "aborted", "exit_code": 1}, "aborted"),
        ({"outcome": "stopped", "exit_code": 3, "approvals": DECLINED}, "passed with gaps"),
        ({"outcome": "skipped", "exit_code": 3, "drill": None}, "skipped"),
    ],
)
def test_the_stored_outcome_gives_the_verdict(keys, verdict):
    assert opened(**keys).verdict == verdict


def test_a_drill_that_was_interrupted_is_not_failed_by_a_check_that_had_no_time():
    record = opened({"name": "drain", "result": "fail", "detail": "Not drained."}, outcome="stopped", exit_code=3)
    assert (record.verdict, record.exit_code, record.problems) == ("stopped", 3, [])


@pytest.mark.parametrize(("name", "is_listed"), [("shop/strict", False), ("shop/strict-admin", True)])
def test_a_checks_gap_is_listed_unless_its_text_names_a_listed_workload(name, is_listed):
    record = opened({"name": "descheduler", "result": "pass", "detail": f"Left skewed: {name}.", "gap": True})
    assert ("descheduler" in [gap.subject for gap in record.gaps]) == is_listed


@pytest.mark.parametrize("was_shifted", [True, False])
def test_only_a_load_balancer_that_was_shifted_has_tested_traffic_from_outside(was_shifted):
    record = opened({"name": "load balancer web", "result": "pass", "detail": "", "gap": not was_shifted})
    assert any("Traffic from outside" in line for line in record.not_tested) != was_shifted


def test_a_failed_check_still_gives_its_next_step():
    record = opened({"name": "capacity", "result": "fail", "detail": "No room."}, outcome="failed", exit_code=1)
    assert next_step(record.drill, record.outcome)[1] == "shiftbook capacity"
