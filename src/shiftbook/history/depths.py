"""How deep a zone's drills went, and whether they measured what users saw. Pure."""

from datetime import datetime
from typing import get_args

from msgspec import Struct

from shiftbook.drill.record_report import is_a_whole_drill
from shiftbook.model.drill_report import Depth, DrillReport
from shiftbook.runtime.result import GAPS, Result

DEPTHS: tuple[Depth, ...] = get_args(Depth)
PASSED, FAILED = ("passed", GAPS), ("failed", "aborted")


class PastDrill(Struct):
    depth: Depth
    started: datetime
    verdict: str
    run: str
    users_measured_by: list[str]
    not_tested_again: list[str] = []  # of a failure: the workloads that failed, and keep the failure open


def rank(run: Result) -> int:
    """Returns 1 for a shift, and more for a deeper drill. A run that shifted nothing has 0."""
    return DEPTHS.index(run.drill.depth) + 1 if run.drill else 0


def users_measured_by(drill: DrillReport) -> list[str]:
    """Returns what measured what users saw. With nothing, the drill's report lists that as not tested."""
    errors = next((check.result for check in drill.checks if check.kind == "error-rate"), "not-applicable")
    has_rates = any(one.during is not None for one in drill.error_rates)
    watchers = {
        "guards": drill.guards,
        "probes": drill.probes,
        "alarms": drill.alarms,
        "load balancers' errors": errors == "fail" or (has_rates and errors != "not-applicable"),
    }
    return [name for name, was_watching in watchers.items() if was_watching]


def deepest_passed(drills: list[Result]) -> PastDrill | None:
    """Returns the newest of the deepest drills that passed. The drills are newest first."""
    return _past(max((run for run in drills if run.verdict in PASSED), key=rank, default=None))


def standing_failure(drills: list[Result]) -> PastDrill | None:
    """Returns the deepest failure that later drills have not cleared. The drills are newest first."""
    standing = list[tuple[Result, set[str]]]()
    for index, run in enumerate(drills):
        if run.verdict in FAILED:
            later = [one for one in drills[:index] if is_a_whole_drill(one)]
            untested = {name for name in _failed_workloads(run) if not was_tested_again(name, run, later)}
            if untested or all(rank(one) < rank(run) for one in later):
                standing.append((run, untested))
    if not (found := _past(max((run for run, _ in standing), key=rank, default=None))):
        return None
    found.not_tested_again = sorted({name for _, untested in standing for name in untested})
    return found


def was_tested_again(subject: str, run: Result, later: list[Result]) -> bool:
    """Returns whether the later drills, newest first, supersede what that run found about the subject.

    A workload that left the zone in one drill may have no pod there for the next, which then proves nothing about it.
    """
    as_deep = [one for one in later if rank(one) >= rank(run)]
    if subject not in lost_pods(run):
        return bool(as_deep)
    is_gone = any(all(one.label != subject for one in last.drill.workloads) for last in later[:1] if last.drill)
    return is_gone or any(subject in lost_pods(one) for one in as_deep)


def lost_pods(run: Result) -> set[str]:
    """Returns the workloads from which the drill took pods."""
    return {one.label for one in run.drill.workloads if one.recovery} if run.drill else set()


def _failed_workloads(run: Result) -> set[str]:
    """Returns the workloads that lost pods in a failed drill, and that the drill blamed or did not see recover."""
    if not run.drill:
        return set()
    failed = [check for check in run.drill.checks if check.result == "fail"]
    names = {one.label for one in run.drill.workloads if one.recovery and one.recovery.result in ("fail", "unknown")}
    names.update(*(check.workloads for check in failed if check.kind != "recovery"))
    if run.verdict == "failed" and not (failed or names):  # by drill.fail_on_gaps
        names = {gap.subject for gap in run.gaps}
    return names & lost_pods(run)


def _past(run: Result | None) -> PastDrill | None:
    if not (run and run.drill):
        return None
    return PastDrill(run.drill.depth, run.started, run.verdict, run.run, users_measured_by(run.drill))
