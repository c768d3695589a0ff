"""A drill's verdict, and the gaps that it names. Pure."""

from msgspec import Struct

from shiftbook.changes.records import NAMESPACE
from shiftbook.durations import format_duration
from shiftbook.errors import Exit
from shiftbook.model.drill_report import DrillReport, DrillResult, Gap, WorkloadResult
from shiftbook.runtime.result import GAPS, Outcome
from shiftbook.text import plural


class Verdict(Struct, frozen=True):
    word: str  # `verdict` in the JSON
    result: DrillResult  # `drill.verdict` in the JSON: of the shift alone, whatever else the run did
    gaps: list[Gap]
    problems: list[str]  # what the measurements add to the run's own problems
    exit_code: Exit  # the exit code for those problems


def verdict_of(drill: DrillReport, outcome: Outcome, *, was_declined: bool, fail_on_gaps: bool) -> Verdict:
    """Returns the verdict on a measured shift.

    `outcome` is how the run went, apart from the measurements. `was_declined` means that the run stopped because
    a step after the drill was not approved, which does not hide that the drill passed.
    """
    gaps = gaps_of(drill)
    not_passed = [check for check in drill.checks if check.result in ("fail", "unknown")]
    problems = [check.detail for check in not_passed]
    # Nobody asked for the error rate, so a drill must not begin to fail where it cannot be measured.
    unmeasured = {check.name for check in drill.checks if check.kind == "error-rate"}

    result: DrillResult
    if outcome == "aborted" or any(check.result == "fail" for check in not_passed):
        result = "fail"
    elif not_passed:
        result = "unknown"
    elif any(gap.subject not in unmeasured for gap in gaps) and fail_on_gaps and not drill.cut_short:
        result, problems = "fail", ["It had gaps, and drill.fail_on_gaps is set."]
    else:
        result = "pass"

    if drill.cut_short:
        problems = []  # the objectives were not given their time, and the run says why it ended

    word: str
    if outcome in ("aborted", "failed"):
        word = outcome
    elif problems:
        word = "failed" if result == "fail" else "stopped"
    elif outcome == "passed" or (was_declined and result == "pass"):
        word = GAPS if gaps else "passed"
    else:
        word = outcome

    exit_code = Exit.FAILED if result == "fail" else Exit.REFUSED
    return Verdict(word, result, gaps, problems, exit_code if problems else Exit.FINE)


def gaps_of(drill: DrillReport) -> list[Gap]:
    """Returns the gaps, worst first. A check is listed only if no listed workload's pods explain its gap."""
    gaps = [_gap(one) for one in real_workloads(drill) if one.state != "fine" or one.was_down or one.missed_recovery]
    named = {gap.subject for gap in gaps}
    with_gaps = (check for check in drill.checks if check.shown == "gap")
    unexplained = (check for check in with_gaps if check.kind == "load" or named.isdisjoint(check.workloads))
    return gaps + [Gap(check.name, "gap", check.detail) for check in unexplained]


def real_workloads(drill: DrillReport) -> list[WorkloadResult]:
    """Returns the workloads without Shiftbook's own placeholders, which older records list."""
    return [one for one in drill.workloads if not (one.namespace == NAMESPACE and one.name.startswith("warm-seats-"))]


def _gap(one: WorkloadResult) -> Gap:
    if one.recovery and one.state == "fine" and one.recovery.down:
        down = f"The workload was down for {format_duration(one.recovery.down)}."
        return Gap(one.label, "was down", f"{down} {one.recovery.detail}")
    if one.recovery and one.missed_recovery:
        return Gap(one.label, "short" if one.state == "fine" else one.state, one.recovery.detail)
    if one.state == "fine":
        return Gap(
            one.label, "was down", f"For a time it had {one.lowest} outside the zone, and it needs {one.minimum}."
        )
    needs = one.minimum if one.state == "down" else one.floor
    detail = f"It had {plural(one.outside, 'Ready pod')} outside the zone, and needs {needs}."
    return Gap(one.label, one.state, f"{detail} {other_cause(one)}".strip())


def other_cause(one: WorkloadResult) -> str:
    """Returns what happened to the workload apart from the shift, as a sentence, or nothing."""
    if one.created:
        return "The workload was created during the drill."
    if one.already_short:
        return f"The workload was already short before the shift, with {plural(one.before, 'Ready pod')}."
    return ""
