"""What `history` says of each zone's depth, of what users saw, and of open risks."""

import csv
import io
import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import msgspec
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from shiftbook import tasks
from shiftbook.clients.store import Folder, local_store
from shiftbook.drill.conclusion import conclude_drill
from shiftbook.drill.migration import migrate
from shiftbook.drill.record import _drill_record
from shiftbook.errors import BadInput
from shiftbook.history.depths import users_measured_by
from shiftbook.records.names import depth_in_name, time_in_name, with_depth
from shiftbook.runtime.result import Result
from support.bench import ZONE_B
from support.commands import run_here
from support.records import IDS, days_ago, keep, stored_drill

A, B, C = IDS
FAILED = {"outcome": "failed", "exit_code": 1}
ABORTED = {"outcome": "aborted", "exit_code": 1}


@pytest.fixture
def history(capfd, monkeypatch):
    monkeypatch.setenv("SHIFTBOOK_RECORDS", "kept")
    return lambda *flags, format="json": run_here(capfd, "history", "--format", format, *flags)


def drilled(zone, days, depth=None, gaps=False, result=None, cluster="one", **report):
    """Stores a drill. With no depth, the record is as an older release wrote it."""
    name, text = stored_drill(cluster, zone, days_ago(days), gaps, **result or {})
    record = json.loads(text)
    record["drill"] |= report | ({"depth": depth} if depth else {})
    keep(f"{cluster}/{with_depth(name.partition('/')[2], depth or 'shift')}", json.dumps(record))
    return record


def day(days):
    return f"{days_ago(days):%Y-%m-%d}"


def words(ran):
    return " ".join(ran.out.split())


def gauges(ran, zone):
    samples = (sample for family in text_string_to_metric_families(ran.out) for sample in family.samples)
    return {one.name.removeprefix("shiftbook_"): one.value for one in samples if one.labels.get("zone") == zone}


def test_a_pass_shows_the_risks_that_its_own_forecast_has_in_every_format(history):
    drilled(A, 3, probes=[])
    first, second, _ = history().json["zones"]
    assert (first["verdict"], first["open_gaps"], first["deepest_passed"]["depth"]) == ("passed", [], "shift")
    assert [(one["subject"], one["level"]) for one in first["risks"]["found"]] == [
        ("shop/ledger", "down"),
        ("shop/strict", "short"),
    ]
    assert second["risks"] is None
    for format in ("text", "html"):
        shown = words(history(format=format))
        for said in (
            "Passed, with open risks",
            "What users saw: not measured",
            f"Deepest pass: shift, {day(3)}",
            f"drill forecast of {day(3)}",
            "Open risks: unknown",
            "The risks of 2 zones are unknown",
            "shop/strict",
        ):
            assert said in shown
    drill, missing, _ = csv.DictReader(io.StringIO(history(format="csv").out))
    assert (drill["depth"], drill["users_measured_by"], drill["zone_deepest_passed"]) == ("shift", "nothing", "shift")
    assert drill["zone_open_risks"] == "shop/ledger (down); shop/strict (short)"
    assert (drill["zone_risks_from"], missing["zone_open_risks"]) == (f"drill forecast of {day(3)}", "unknown")
    metrics = history(format="openmetrics")
    assert (gauges(metrics, A)["open_risks"], gauges(metrics, A)["last_drill_users_measured"]) == (2, 0)
    assert "open_risks" not in gauges(metrics, B)


def test_no_risk_is_said_only_by_a_forecast_that_could_have_found_one(history):
    drilled(A, 9)
    drilled(A, 3, outage=[])
    drilled(B, 4, "evacuate", outage=[], looked_again=True)  # of a zone that the drill had emptied
    drilled(C, 5, result={"flow": "watch"}, outage=[])  # of a zone that was shifted already
    assert "Open risks: none found" in words(history("--zone", A, format="text"))
    for zone in (B, C):
        assert "Open risks: unknown" in words(history("--zone", zone, format="text"))
        assert "open_risks" not in gauges(history(format="openmetrics"), zone)


@pytest.mark.parametrize("failure", [FAILED, ABORTED])
def test_an_old_deep_pass_has_its_date_and_a_newer_failure_stands_until_a_drill_as_deep_passes(history, failure):
    drilled(A, 300, "power")
    drilled(A, 40, "power", result=failure)
    drilled(A, 2, "evacuate", probes=[])
    (zone,) = history("--zone", A).json["zones"]
    assert (zone["depth"], zone["users_measured_by"], zone["failed"]) == ("evacuate", [], False)
    assert zone["deepest_passed"]["users_measured_by"] == ["probes"]
    shown = words(history("--zone", A, format="text"))
    assert f"Deepest pass: power, {day(300)}" in shown
    assert f"{failure['outcome'].upper()}: power, {day(40)}" in shown
    assert f"An earlier, deeper drill failed in one {A}." in shown
    assert gauges(history(format="openmetrics"), A)["standing_failure_depth"] == 3

    drilled(A, 1, "power")
    (zone,) = history("--zone", A).json["zones"]
    assert (zone["standing_failure"], zone["deepest_passed"]["started"][:10]) == (None, day(1))


def test_neither_an_observed_shift_nor_a_failure_is_a_pass(history):
    drilled(A, 3, "evacuate", result=FAILED)
    drilled(A, 2, result={"flow": "watch"})
    assert history().json["zones"][0]["deepest_passed"] is None


def test_a_deep_drill_is_found_behind_the_last_runs_and_no_older_shift_is_opened(history):
    for days in range(1, 7):
        drilled([A, B, C][days % 3], days, "evacuate" if days > 3 else "shift")
    for days in range(7, 40):
        drilled([A, B, C][days % 3], days, "evacuate" if days % 2 else "shift")
    drilled(A, 400, "power")
    with patch.object(Folder, "get", autospec=True, side_effect=Folder.get) as reads:
        found = history("--last", "3").json
    assert [zone["deepest_passed"]["depth"] for zone in found["zones"]] == ["power", "evacuate", "evacuate"]
    assert len(found["drills"]) == 3
    assert reads.call_count == 8  # the three listed, the one that ends the list, three evacuations and the power drill
    assert history("--since", "30d").json["zones"][0]["deepest_passed"]["depth"] == "evacuate"


@pytest.mark.parametrize("depth", ["shift", "evacuate", "power"])
def test_a_drill_is_stored_under_a_name_that_has_its_depth(depth):
    result = migrate(msgspec.convert(drilled(A, 1, depth), Result))
    with patch("shiftbook.drill.record.store_of", return_value=local_store()):
        names = _drill_record(SimpleNamespace(), result).files
    assert {(depth_in_name(name), time_in_name(name)) for name in names} == {(depth, result.started)}


def test_a_shallower_drill_closes_no_gap_and_shares_no_trend(history):
    drilled(A, 20, "evacuate", gaps=True)
    drilled(A, 15)
    drilled(A, 10, "evacuate", gaps=True)
    drilled(A, 10.01)
    drilled(A, 5)
    gap = history().json["zones"][0]["open_gaps"][0]
    assert (gap["subject"], gap["depth"], gap["days"]) == ("shop/ledger", "evacuate", 20)
    page = history(format="html").out
    trends = page[page.index("Trends") : page.index("Open gaps")]
    assert (trends.count(">evacuate<") > 0, trends.count(">shift<") > 0) == (True, True)
    drilled(A, 1, "power")
    assert history().json["zones"][0]["open_gaps"] == []


RATE = {"balancer": "web", "type": "ALB", "before": 0, "limit": 0.01, "minutes": 3}


@pytest.mark.parametrize(
    ("report", "error_check", "expected"),
    [
        ({}, None, []),
        ({"alarms": ["errors"]}, None, ["alarms"]),
        ({"error_rates": [RATE | {"during": 0}]}, "pass", ["load balancers' errors"]),
        ({"error_rates": [RATE | {"during": None}]}, "pass", []),
        ({"error_rates": [RATE | {"during": 0}]}, "not-applicable", []),
    ],
)
def test_what_counts_as_measuring_users_is_what_the_drills_report_counts(report, error_check, expected):
    result = migrate(msgspec.convert(drilled(A, 1, probes=[], **report), Result))
    if error_check:
        result.drill.checks[0].kind, result.drill.checks[0].result = "error-rate", error_check
    conclude_drill(result, fail_on_gaps=False)
    assert users_measured_by(result.drill) == expected
    assert any(line.startswith("What users saw") for line in result.not_tested) == (not expected)


def test_a_cluster_that_cannot_be_audited_keeps_the_risks_on_record(history):
    drilled(A, 3)
    assert "Pass --cluster" in history("--audit").err
    Path("shiftbook.toml").write_text('cluster = "one"\nregion = "us-west-2"\n[timing]\nretry = "0.01s"\n')
    ran = history("--audit")  # at the tests' dead endpoint
    assert ran.code == 3
    assert "Cluster one could not be audited" in ran.json["not_audited"][0]
    assert ran.json["zones"][0]["risks"]["source"] == "drill forecast"


def test_the_task_gives_what_the_command_prints_for_a_fleet(history):
    Path("shiftbook.toml").write_text(f'[clusters.one]\n[clusters.new]\nzones = {{{A} = "usw2-az2"}}\n')
    drilled(A, 3, "evacuate")
    found = tasks.history.fn(check=True)
    assert msgspec.to_builtins(found.zones) == history().json["zones"]
    assert (found.exit_code, len(found.zones)) == (1, 4)
    assert tasks.history.fn(check=True, zone=A, settings={"cluster": "one"}).exit_code == 0
    for wrong in ({"last": 0}, {"since": "last week"}, {"zone": "typo", "settings": {"cluster": "one"}}):
        with pytest.raises(BadInput):
            tasks.history.fn(**wrong)


def test_a_real_pass_shows_what_the_audit_shows_and_the_audit_covers_the_other_zones(registered):
    assert registered.do("drill", "--zone", ZONE_B).json["verdict"] == "passed"

    def risks(*flags):
        zones = registered.run("history", "--format", "json", *flags).json["zones"]
        return {zone["zone"]: zone["risks"] and {one["subject"] for one in zone["risks"]["found"]} for zone in zones}

    registered.forget_calls()
    assert risks() == {A: None, B: {"shop/strict"}, C: None}
    assert registered.calls("DescribeCluster") == []
    live = risks("--audit")
    assert [("shop/strict" in live[zone], "shop/ledger" in live[zone]) for zone in IDS] == [
        (True, True),
        (True, False),
        (True, False),
    ]
