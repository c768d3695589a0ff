import csv
import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from shiftbook.clients.store import Folder
from support.commands import run_here
from support.records import IDS, STORED, days_ago, keep, stored_drill

A, B, C = IDS
QUARTER = ("--since", "2026-07-01", "--until", "2026-09-30")


@pytest.fixture
def history(capfd, monkeypatch):
    monkeypatch.setenv("SHIFTBOOK_RECORDS", "kept")
    return lambda *flags, format="json": run_here(capfd, "history", "--format", format, *flags)


def grid(ran):
    return {f"{row['cluster']} {row['zone'][-1:]}": (row["status"], row["verdict"]) for row in ran.json["zones"]}


def test_a_fleets_grid_shows_what_is_overdue_and_what_was_never_drilled(history):
    Path("shiftbook.toml").write_text(
        f'[clusters.one]\n[clusters.new]\nzones = {{{A} = "usw2-az2"}}\n[clusters.bare]\n'
    )
    keep(*stored_drill("one", A, days_ago(3)))
    keep(*stored_drill("one", B, days_ago(40), gaps=False))
    keep(*stored_drill("one", B, days_ago(2), flow="watch"))
    keep(*stored_drill("one", C, days_ago(1), outcome="aborted", exit_code=1))
    ran = history()
    assert grid(ran) == {
        "one a": ("drilled", "passed with gaps"),
        "one b": ("overdue", "passed"),
        "one c": ("never drilled", ""),
        "new a": ("never drilled", ""),
        "bare ": ("never drilled", ""),
    }
    assert ran.code == 0
    assert history("--check").code == 1
    assert [history("--check", "--cluster", "one", "--zone", zone).code for zone in (A, IDS[A], B, "typo")] == [
        0,
        0,
        1,
        2,
    ]
    text = history(format="text").out
    for said in ("4 are overdue", "OVERDUE", "NEVER DRILLED", "observed shift", "passed with gaps", "shop/ledger"):
        assert said in text


@pytest.mark.parametrize("outcome", ["failed", "aborted"])
def test_the_check_fails_until_a_zone_whose_last_drill_failed_passes_one(history, outcome):
    for days, zone in enumerate(IDS, 7):
        keep(*stored_drill("one", zone, days_ago(days)))
    assert history("--check").code == 0
    keep(*stored_drill("one", B, days_ago(5), outcome=outcome, exit_code=1))
    keep(*stored_drill("one", B, days_ago(4), outcome="stopped", exit_code=3))
    assert [history(*flags).code for flags in (["--check"], ["--check", "--zone", A], [])] == [1, 0, 0]
    assert f"Failed or aborted: one {B}." in " ".join(history(format="text").out.split())
    assert f'last_drill_failed{{cluster="one",zone="{B}"}} 1' in history(format="openmetrics").out
    keep(*stored_drill("one", B, days_ago(3)))
    assert history("--check").code == 0


def test_a_period_includes_both_of_its_days_and_needs_one_drill_of_each_zone(history):
    for zone, at in ((A, "2026-07-01T00:00:00Z"), (B, "2026-09-30T23:59:59Z"), (C, "2026-06-30T23:59:59Z")):
        keep(*stored_drill("one", zone, datetime.fromisoformat(at)))
    keep(*stored_drill("one", C, datetime(2026, 10, 1, tzinfo=UTC)))
    ran = history(*QUARTER, "--check")
    assert ran.code == 1
    assert [status for status, _ in grid(ran).values()] == ["drilled", "drilled", "overdue"]
    assert history("--since", "2026-06-30", "--until", "2026-09-30", "--check").code == 0


@pytest.mark.parametrize(
    "flags",
    [
        ("--since", "last week"),
        ("--since", "01/02/2026"),
        ("--since", "1d", "--until", "2d"),
        ("--since", "2999-01-01"),
    ],
)
def test_a_bad_period_is_refused(history, flags):
    ran = history(*flags)
    assert ran.code == 2
    assert "--since" in ran.err


def test_a_drill_that_was_cut_short_proves_nothing_even_if_it_is_called_failed(history):
    name, text = stored_drill("one", A, days_ago(1), outcome="failed", exit_code=4)
    keep(name, text.replace('"drill": {', '"drill": {"cut_short": true, '))
    assert grid(history())["one a"] == ("never drilled", "")
    keep(*stored_drill("one", A, days_ago(2)))
    assert history("--check", "--zone", A).code == 1  # nor does it leave an earlier pass standing


def test_a_period_before_the_first_drill_does_not_say_never(history):
    keep(*stored_drill("one", A, days_ago(1)))
    assert set(grid(history("--until", "10d")).items()) == {(f"one {zone}", ("overdue", "")) for zone in "abc"}


def test_an_auditor_gets_every_run_and_a_screen_says_that_it_has_only_the_last(history):
    for days in range(1, 36):
        keep(*stored_drill("one", [A, B, C][days % 3], days_ago(days)))
    assert len(list(csv.DictReader(io.StringIO(history(format="csv").out)))) == 35
    assert "Only the last" not in history(format="html").out
    assert "Only the last 30" in history(format="text").out
    assert "within 35 days" in history(format="html").out


def test_a_gaps_age_is_from_the_first_drill_in_a_row(history):
    for days, gaps in ((100, True), (70, False), (50, True), (20, True)):
        keep(*stored_drill("one", A, days_ago(days), gaps))
    for flags, age in {(): (50, False), ("--since", "30d"): (20, True)}.items():
        gap = history(*flags).json["zones"][0]["open_gaps"][0]
        assert gap["subject"] == "shop/ledger"
        assert (gap["days"], gap["at_least"]) == age
    page = history(format="html").out
    for part in (
        "Trends",
        "Open gaps",
        "50 days",
        "Who approved what",
        "Approved by arn:aws:sts::123456789012:user/moto",
    ):
        assert part in page


def five_years(clusters):
    for cluster in clusters:
        for week in range(260):
            started = datetime(2026, 12, 22, 10, tzinfo=UTC) - timedelta(weeks=week)
            yield (
                (name := f"{cluster}/{started:%Y%m%dT%H%M%SZ}-run.json"),
                (stored_drill(cluster, [A, B, C][week % 3], started)[1] if week < 32 else f"{name} is never opened"),
            )


def test_only_what_is_shown_is_read(history):
    for record in five_years(["one", "two"]):
        keep(*record)
    with patch.object(Folder, "get", autospec=True, side_effect=Folder.get) as reads:
        ran = history(*QUARTER, "--check")
    assert ran.code == 0
    assert len(ran.json["drills"]) == 26
    assert reads.call_count == 26
    assert history().code == 0
    assert len(history().json["drills"]) == 30


def test_the_same_in_s3(bench):
    s3 = bench.client("s3")
    s3.create_bucket(Bucket="years", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    for name, text in list(five_years(["sandbox"]))[:40]:
        s3.put_object(Bucket="years", Key=f"team/{name}", Body=text)
    bench.configure(records="s3://years/team")
    ran = bench.run("history", *QUARTER, "--check", "--format", "json")
    assert ran.code == 0
    assert len(ran.json["drills"]) == 13


def test_a_record_that_cannot_be_read_is_named_and_the_rest_are_shown(history):
    naive = json.dumps(json.loads(STORED) | {"started": "2026-12-25T15:13:57"})
    for name, text in {"1.json": STORED, "2.json": '{"schema": 2}', "3.json": "{", "4.json": naive}.items():
        keep(f"sandbox/{name}", text)
    Path("kept/sandbox/5.json").mkdir()
    Path("kept/sandbox/6.json").write_bytes(b"\xff\xd8 a picture")
    keep("sandbox/7.json", '{"schema": 1, "deep": ' + "[" * 99_999)
    with Path("kept/sandbox/8.json").open("wb") as huge:
        huge.truncate(2**31)
    ran = history()
    assert ran.code == 3
    assert len(ran.json["drills"]) == 1
    assert len(ran.json["unreadable"]) == 7
    assert "larger than the limit" in ran.json["unreadable"][0]
    assert "newer Shiftbook" in ran.json["unreadable"][-1]
    assert "7 records could not be read" in history(format="html").out
    assert history("--zone", B).json["drills"] == []


def test_a_store_that_cannot_be_listed_hides_no_other_cluster(history, monkeypatch):
    monkeypatch.delenv("SHIFTBOOK_RECORDS")
    Path("shiftbook.toml").write_text(
        '[clusters.one]\nrecords = "kept"\n[clusters.far]\nrecords = "s3://far"\nregion = "us-west-2"\n'
    )
    keep(*stored_drill("one", A, days_ago(3)))
    ran = history()
    assert ran.code == 3
    assert grid(ran)["one a"][0] == "drilled"
    assert grid(ran)["far "][0] == "overdue"


@pytest.mark.parametrize("reason", ["=1+1", "+x", "-2", "@SUM(A1)", "\t=1", " =1", "a;=1", 'a;"=1', "a\n=1"])
def test_a_cell_is_never_a_formula(history, reason):
    keep(*stored_drill("one", A, days_ago(3), reason=reason))
    text = history(format="csv").out
    drill, *missing = csv.DictReader(io.StringIO(text))
    assert drill["reason"].replace("'", "").split() == reason.split()
    assert [row["verdict"] for row in missing] == ["never drilled"] * 2
    for delimiter in ",;":
        cells = (cell.strip() for row in csv.reader(io.StringIO(text), delimiter=delimiter) for cell in row)
        assert [cell for cell in cells if cell.startswith(tuple("=+-@"))] == []


@pytest.mark.parametrize(("format", "expected"), [("csv", "2026-07-01T04:30:00Z"), ("text", "04:30")])
def test_a_time_with_an_offset_is_shown_in_utc(history, format, expected):
    keep(*stored_drill("one", A, datetime.fromisoformat("2026-07-01T10:00:00+05:30")))
    assert expected in history(*QUARTER, format=format).out


def test_openmetrics_by_prometheuss_own_parser(history):
    odd = 'a "b" \\c'
    keep(*stored_drill(odd, A, started := days_ago(3)))
    families = text_string_to_metric_families(history(format="openmetrics").out)
    found = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert [found["shiftbook_drill_overdue", odd, zone] for zone in IDS] == [0, 1, 1]
    assert found["shiftbook_last_drill_timestamp_seconds", odd, A] == started.timestamp()
    assert (found["shiftbook_open_gaps", odd, A], found["shiftbook_unreadable_records",]) == (2, 0)
