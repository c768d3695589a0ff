"""How deep a zone's drills went, and whether they measured what users saw. Pure."""

from collections.abc import Iterator
from datetime import datetime
from typing import get_args

from msgspec import Struct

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
    """Returns the deepest failure that no later drill, at least as deep, has replaced. The drills are newest first."""
    return _past(max((run for run in not_replaced(drills) if run.verdict in FAILED), key=rank, default=None))


def not_replaced(drills: list[Result]) -> Iterator[Result]:
    """Yields the newest drill, and each older one that is deeper than all that followed it."""
    deepest = 0
    for run in drills:
        if rank(run) > deepest:
            deepest = rank(run)
            yield run


def _past(run: Result | None) -> PastDrill | None:
    if not (run and run.drill):
        return None
    return PastDrill(run.drill.depth, run.started, run.verdict, run.run, users_measured_by(run.drill))
