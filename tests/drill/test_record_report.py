import msgspec
import pytest
from msgspec.structs import replace

from shiftbook.drill.migration import migrate
from shiftbook.drill.record_report import describe_record, drill_junit, title_of, what_got_better, what_got_worse
from shiftbook.drill.reporter import DrillReporter
from shiftbook.errors import Exit
from shiftbook.model.drill_report import DownPeriod
from shiftbook.render.html import to_html
from shiftbook.render.terminal import as_text
from shiftbook.runtime.result import Result, state_name
from support.browser import NEEDS_CHROMIUM, look_at
from support.clusters import deployment, dump, nodes
from support.commands import run_here
from support.records import STORED, days_ago, keep, stored_drill


def record():
    return msgspec.json.decode(STORED, type=Result)


def test_what_got_worse():
    before, now = record().drill, record().drill
    assert list(what_got_worse(before, now)) == []
    checks = {check.name: check for check in now.checks}
    checks["cordon"].seconds += 1.9  # noise
    checks["return"].seconds, checks["launches"].result = 60, "fail"
    now.workloads[-1].state, now.probes[0].availability = "short", 0.9
    assert [line.split()[0] for line in what_got_worse(before, now)] == [
        "launches",
        "return",
        now.workloads[-1].label,
        "Probe",
    ]


def test_what_got_better_is_told_too():
    result = record()
    result.drill.workloads[0].state, result.drill.workloads[0].lowest = "fine", 1
    assert what_got_better(record().drill, result.drill) == ["shop/ledger went from down to fine."]


def test_a_new_workload_with_a_gap_is_worse():
    earlier = record().drill
    del earlier.workloads[0]
    assert what_got_worse(earlier, record().drill) == ["shop/ledger is new, and was down."]


GAPS = "1 workload has no pod outside us-west-2a: shop/ledger; 1 workload fell short: shop/strict."


def test_every_report_gives_the_same_verdict_and_says_what_was_not_tested():
    result = migrate(record())
    assert result.headline == f"Lifecycle on sandbox passed with gaps: {GAPS}"
    assert result.outcome == "passed"
    assert result.exit_code == 0
    assert result.drill.verdict == "pass"
    assert result.verdict == "passed with gaps"
    assert state_name(result) == "PassedWithGaps"
    reports = [
        as_text(DrillReporter().describe(result)),
        to_html("", describe_record(result)),
        drill_junit(result),
        result.message,
    ]
    for text in (" ".join(report.split()) for report in reports):
        assert result.headline in text
        assert "no load balancer was" in text
        assert "a shift evicts nothing. The forecast of one is worse" in text


def test_a_failed_drill_names_all_that_was_down():
    (result := record()).note_problem(Exit.FAILED, "Services were slow.")
    assert migrate(result).headline == f"Lifecycle on sandbox failed. {GAPS}"


def test_an_old_records_placeholders_are_no_outage():
    result = record()
    result.drill.workloads[:2] = [
        replace(result.drill.workloads[0], namespace="shiftbook", name="warm-seats-us-west-2a")
    ]
    watched = replace(result, summary="The hold is released.")
    assert migrate(result).headline == "Lifecycle on sandbox passed."
    assert "0 down" in as_text(DrillReporter().describe(result))
    assert migrate(watched).headline == "The hold is released. Judged as a drill, the shift passed."


@NEEDS_CHROMIUM
@pytest.mark.sandbox
def test_the_first_screen_of_each_page_in_a_browser_wide_and_narrow(capfd, monkeypatch):
    result = record()
    down, drill = result.drill.workloads[0], result.drill
    drill.workloads[1:1] = [replace(down, name=f"service-{number}") for number in range(30)]
    drill.no_pod_outside = [one.label for one in drill.workloads if not one.outside]
    drill.workloads[-1].name = "<img src=x>" + "a-very-long-name-" * 4
    drill.chart.ready["<script>"] = drill.chart.ready.pop("us-west-2c")
    drill.chart.down, drill.uneven = [DownPeriod(down.label, 0, 20)], ["shop/strict (0/3/3)"]
    result.worse = ["shop/ledger went from fine to down."] * 9
    migrate(result)
    monkeypatch.setenv("SHIFTBOOK_RECORDS", "kept")
    keep(*stored_drill("prod", "us-west-2a", days_ago(3)))
    audit = run_here(capfd, "audit", "--format", "html", "--from", dump(nodes(), deployment("web", "a a")))
    history = run_here(capfd, "history", "--format", "html")

    drills, audits, histories = pages = look_at(
        to_html(title_of(result), describe_record(result)), audit.out, history.out
    )
    assert {(seen["overflows"], seen["injected"]) for page in pages for seen in page} == {(False, 0)}
    for seen in drills:
        for text in (
            "passed with gaps: 31 workloads",
            "DOWN shop/ledger",
            "Worse than last time",
            "shiftbook rebalance",
        ):
            assert text in seen["first_screen"]
        assert seen["lines"] == 3
        assert {"the shift", "DOWN shop/ledger"} <= set(seen["labels"])
    for seen in audits:
        for text in (
            "Failed. 1 finding: 1 high. 1 workload judged, 0 not judged.",
            f"{days_ago(0):%Y-%m}",
            "cluster.json",
        ):
            assert text in seen["first_screen"]
        assert seen["fixes"] == ["0px"]  # no line parts a fix from its finding
    for seen in histories:
        assert "2 are overdue" in seen["first_screen"]
        assert "NEVER DRILLED" in seen["first_screen"]
