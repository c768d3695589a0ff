"""The verdict, as a table. Each drill here is a stored one, with other checks and workloads."""

import msgspec
import pytest
from msgspec.structs import replace

from shiftbook.drill.conclusion import conclude_drill, next_step
from shiftbook.drill.verdict import gaps_of, verdict_of
from shiftbook.errors import Exit
from shiftbook.model.drill_report import DrillCheck
from shiftbook.runtime.result import GAPS, Result
from support.records import STORED

CHECKS = {
    "pass": DrillCheck("cordon", "pass", "Cordoned.", kind="cordon"),
    "n/a": DrillCheck("state", "not-applicable", "No volume.", kind="state"),
    "gap": DrillCheck("descheduler", "pass", "Skewed.", gap=True, kind="descheduler"),
    "idle": DrillCheck("error rate", "pass", "No traffic.", gap=True, kind="error-rate"),
    "unknown": DrillCheck("watches", "unknown", "Unseen.", kind="watches"),
    "fail": DrillCheck("endpoints", "fail", "Slow.", kind="endpoints"),
}
ON_GAPS = "It had gaps, and drill.fail_on_gaps is set."


def stored():
    return msgspec.json.decode(STORED, type=Result)


def drill(checks, **fields):
    return replace(stored().drill, **{"workloads": [], "checks": [CHECKS[name] for name in checks.split()]} | fields)


@pytest.mark.parametrize(
    ("checks", "outcome", "facts", "word", "result", "exit_code", "problems"),
    [
        ("pass n/a", "passed", "", "passed", "pass", 0, []),
        ("pass gap", "passed", "", GAPS, "pass", 0, []),
        ("gap unknown", "passed", "", "stopped", "unknown", 3, ["Unseen."]),
        ("gap fail", "passed", "", "failed", "fail", 1, ["Slow."]),
        ("unknown fail", "passed", "", "failed", "fail", 1, ["Unseen.", "Slow."]),
        # drill.fail_on_gaps
        ("pass", "passed", "fail_on_gaps", "passed", "pass", 0, []),
        ("gap", "passed", "fail_on_gaps", "failed", "fail", 1, [ON_GAPS]),
        ("idle", "passed", "fail_on_gaps", GAPS, "pass", 0, []),
        ("gap unknown", "passed", "fail_on_gaps", "stopped", "unknown", 3, ["Unseen."]),
        ("gap fail", "passed", "fail_on_gaps", "failed", "fail", 1, ["Slow."]),
        ("gap", "stopped", "fail_on_gaps cut_short", "stopped", "pass", 0, []),
        # A drill that ended early
        ("pass", "aborted", "cut_short", "aborted", "fail", 0, []),
        ("unknown", "aborted", "cut_short", "aborted", "fail", 0, []),
        ("unknown", "stopped", "cut_short", "stopped", "unknown", 0, []),
        ("fail", "stopped", "cut_short", "stopped", "fail", 0, []),
        # The run had a problem of its own, such as an exercise or an undo that failed
        ("pass", "stopped", "", "stopped", "pass", 0, []),
        ("pass", "failed", "", "failed", "pass", 0, []),
        ("unknown", "failed", "", "failed", "unknown", 3, ["Unseen."]),
        ("fail", "stopped", "", "failed", "fail", 1, ["Slow."]),
        # A step after the drill was not approved
        ("pass", "stopped", "declined", "passed", "pass", 0, []),
        ("gap", "stopped", "declined", GAPS, "pass", 0, []),
        ("gap", "stopped", "declined fail_on_gaps", "failed", "fail", 1, [ON_GAPS]),
        ("unknown", "stopped", "declined", "stopped", "unknown", 3, ["Unseen."]),
        ("fail", "stopped", "declined", "failed", "fail", 1, ["Slow."]),
    ],
)
def test_the_verdict(checks, outcome, facts, word, result, exit_code, problems):
    report = drill(checks, cut_short="cut_short" in facts)
    before = msgspec.json.encode(report)
    verdict = verdict_of(report, outcome, was_declined="declined" in facts, fail_on_gaps="fail_on_gaps" in facts)
    assert (verdict.word, verdict.result, verdict.exit_code, verdict.problems) == (word, result, exit_code, problems)
    assert msgspec.json.encode(report) == before


@pytest.mark.parametrize(("about", "listed"), [(["shop/strict"], []), (["shop/web"], ["floor"]), ([], ["floor"])])
def test_a_checks_gap_is_explained_by_its_workloads_and_not_by_its_text(about, listed):
    check = DrillCheck("floor", "pass", "Not shop/ledger.", gap=True, kind="target", workloads=about)
    gaps = gaps_of(replace(stored().drill, checks=[check]))
    assert [gap.subject for gap in gaps] == ["shop/ledger", "shop/strict", *listed]


@pytest.mark.parametrize(
    ("kind", "command"),
    [("capacity", "capacity"), ("launches", "onboard"), ("target", "audit"), ("probe", "drill --zone us-west-2a")],
)
def test_the_next_step_goes_by_the_kind_of_the_failed_check(kind, command):
    report = replace(drill(""), checks=[DrillCheck("capacity", "fail", "", kind=kind)])
    assert next_step(report, "failed")[1] == f"shiftbook {command}"


@pytest.mark.parametrize(
    ("checks", "own_problem", "exit_code", "headline"),
    [
        ("pass", None, 0, "Drill on prod passed."),
        ("gap", None, 0, "Drill on prod passed with gaps: descheduler: Skewed."),
        ("unknown", None, 3, "Drill on prod did not finish."),
        ("fail gap", Exit.REFUSED, 1, "Drill on prod failed. descheduler: Skewed."),
        ("fail", Exit.NOT_RESTORED, 4, "Drill on prod has not restored everything."),
    ],
)
def test_the_result_takes_the_verdict_and_keeps_the_worse_exit_code(checks, own_problem, exit_code, headline):
    result = Result(flow="drill", run="1", cluster="prod", drill=drill(checks))
    if own_problem:
        result.note_problem(own_problem, "Its own.")
    conclude_drill(result, fail_on_gaps=False)
    assert (result.exit_code, result.headline) == (exit_code, headline)
    assert result.verdict.startswith(result.outcome)
    if own_problem:
        assert result.problems == ["Slow.", "Its own."]


def test_a_problem_with_the_bookkeeping_changes_only_the_exit_code():
    result = Result(flow="drill", run="1", drill=drill("pass"))
    result.note_side_problem("A copy is left.")
    conclude_drill(result, fail_on_gaps=False)
    assert (result.verdict, result.outcome, result.exit_code) == ("passed", "passed", 3)


def test_a_failure_is_the_first_problem_although_a_check_is_unknown():
    result = Result(flow="drill", run="1", drill=drill("unknown"))
    result.note_problem(Exit.FAILED, "The hold was reverted.")
    conclude_drill(result, fail_on_gaps=False)
    assert result.problems == ["The hold was reverted.", "Unseen."]
