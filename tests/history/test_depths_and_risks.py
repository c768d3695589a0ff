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
from support.records import IDS, STORED, days_ago, keep, stored_drill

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
            "2 have unknown risks",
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
    assert "Of 1 zone of 1 cluster, 1 failed," in shown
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
    assert reads.call_count == 25  # the three listed, the one that ends the list, 20 evacuations and the power drill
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


def lost(workloads):
    """The `workloads` of a drill's report, from each name's recovery. None is for a workload that lost no pod."""
    fine = next(one for one in json.loads(STORED)["drill"]["workloads"] if one["state"] == "fine")
    fine["namespace"] = "shop"
    times = dict.fromkeys(["objective", "seconds", "down", "short", "overloaded", "wanted", "forecast_seconds"], 0)
    return [
        fine | {"name": name, "recovery": result and times | {"result": result, "detail": "", "recovered": False}}
        for name, result in workloads.items()
    ]


@pytest.mark.parametrize(
    ("depth", "workloads", "is_closed"),
    [
        ("evacuate", {"web": None, "api": "pass"}, False),
        ("power", {"web": None, "api": "pass"}, False),
        ("shift", {"web": None}, False),
        ("evacuate", {"web": "pass", "api": None}, True),
        ("power", {"web": "pass"}, True),
        ("evacuate", {"api": "pass"}, True),
    ],
)
def test_a_failure_and_its_gap_stay_until_the_workload_is_tested_again_or_is_gone(history, depth, workloads, is_closed):
    drilled(A, 30, "evacuate", result=FAILED, workloads=lost({"web": "fail", "api": "pass"}))
    drilled(A, 20, "evacuate", workloads=lost({"web": None, "api": "pass"}))
    for zone in IDS:
        drilled(zone, 2, workloads=lost({"web": None}))
    drilled(A, 1, depth, workloads=lost(workloads))
    found = gauges(history("--last", "1", format="openmetrics"), A)  # so the failure is behind a pass, and not listed
    assert [found[name] for name in ("open_gaps", "standing_failure_depth", "last_drill_failed")] == (
        [0, 0, 0] if is_closed else [1, 2, 1]
    )
    shown = history("--zone", A, "--check", format="text")
    assert (shown.code, "Not tested again: shop/web" in words(shown)) == (not is_closed, not is_closed)


def test_a_drill_that_took_no_pod_from_a_workload_does_not_restart_the_age_of_its_gap(history):
    for days, result in ((40, "pass"), (30, "gap"), (20, None), (10, "gap"), (1, None)):
        drilled(A, days, "evacuate", workloads=lost({"web": result}))
    assert [(gap["subject"], gap["days"]) for gap in history().json["zones"][0]["open_gaps"]] == [("shop/web", 30)]


def audit_of(days, *findings, outage=(), **counts):
    listed = [{"rule": "overloaded", "severity": "high", "subject": s, "message": "", "zones": z} for s, z in findings]
    counted = {zone: sum(zone in zones or not zones for _, zones in findings) for zone in IDS} | counts
    return {"audit": {"at": days_ago(days).isoformat(), "counts": counted, "findings": listed, "outage": outage}}


def outage(workload, state, settled):
    return {"workload": workload, "state": state, "ready": 6, "surviving": 4, "settled": settled, "why": ""}


def risks_of(ran):
    return {zone["zone"]: [one["subject"] for one in zone["risks"]["found"]] for zone in ran.json["zones"]}


def test_every_zone_has_the_risks_of_the_newest_stored_audit_even_after_a_clean_evacuation(history):
    drilled(B, 9, result=audit_of(9, ("shop/fixed", [])), outage=[])
    newest = audit_of(3, ("shop/busy", [A, C]), ("arc", []), **{C: 250})
    drilled(A, 3, "evacuate", result=newest, outage=[], looked_again=True)
    assert risks_of(history()) == {A: ["shop/busy", "arc"], B: ["arc"], C: ["shop/busy", "arc"]}
    assert [gauges(history(format="openmetrics"), zone)["open_risks"] for zone in IDS] == [2, 1, 250]
    shown = words(history(format="text"))
    for said in ("Passed, with open risks", f"(audit of {day(3)})", "counts 248 more risks", "history --audit"):
        assert said in shown


def test_a_workload_that_is_worse_than_at_the_audit_is_a_risk_and_an_accepted_one_is_not(history):
    before = [outage(name, "short", 5) for name in ("shop/accepted", "shop/shorter", "shop/down")]
    after = [
        before[0],
        outage("shop/shorter", "short", 4),
        outage("shop/down", "down", 5),
        outage("shop/new", "short", 5),
    ]
    drilled(A, 3, "evacuate", result=audit_of(3, outage=before), outage=after, looked_again=True)
    drilled(B, 2, result={"flow": "watch"}, outage=[outage("shop/later", "down", 0)], looked_again=True)
    assert risks_of(history()) == {A: ["shop/shorter", "shop/down", "shop/new"], B: ["shop/later"], C: []}


def test_a_screen_has_a_headline_of_one_sentence_and_short_notes_and_the_page_has_the_whole_notes(history, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    problem = "shop/web was still short after 1m. " * 10 + "The last words."
    drilled(A, 3, "evacuate", gaps=True, result=FAILED | {"problems": [problem], "worse": ["a", "b"]}, probes=[])
    headline, *blocks = history(format="text").out.strip().split("\n\n")
    assert " ".join(headline.split()) == (
        "Of 3 zones of 1 cluster, 2 are overdue, 1 failed, 1 has gaps or risks, 2 have unknown risks "
        "and 1 did not measure users."
    )
    (table,) = (block for block in blocks if "When (UTC)" in block)
    assert len(table.splitlines()) <= 2 + 3
    assert "2 worse." in " ".join(table.split())
    assert "The last words." in history(format="html").out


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


def test_a_real_pass_shows_what_the_audit_shows_in_every_zone(registered, monkeypatch):
    def risks(*flags):
        zones = registered.run("history", "--format", "json", *flags).json["zones"]
        return {zone["zone"]: {(one["subject"], one["rule"]) for one in zone["risks"]["found"]} for zone in zones}

    of_ledger = [rule for subject, rule in risks("--audit")[A] if subject == "shop/ledger"]
    assert of_ledger
    registered.configure(audit={"accept": [{"rule": one, "name": "shop/ledger", "reason": "ok"} for one in of_ledger]})
    assert registered.do("drill", "--zone", ZONE_B).json["verdict"] == "passed"
    registered.forget_calls()
    stored = risks()
    assert registered.calls("DescribeCluster") == []
    assert stored == risks("--audit")
    assert [("shop/strict" in dict(stored[z]), "shop/ledger" in dict(stored[z])) for z in IDS] == [(True, False)] * 3

    monkeypatch.setattr("shiftbook.drill.runbook._MOST_FINDINGS", 1)
    kept = registered.do("drill", "--zone", ZONE_B, "--dry-run").json["audit"]
    assert (len(kept["findings"]), kept["counts"]) == (1, {zone: len(found) for zone, found in stored.items()})
