"""Runs a team's own steps in a drill. The shift is renewed, and the stop conditions are checked, meanwhile."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.changes.shift import ShiftCluster
from shiftbook.changes.steps import RunTeamStep
from shiftbook.drill.shift import ActiveDrill
from shiftbook.errors import Aborted, Refused
from shiftbook.runtime.run import Run
from shiftbook.runtime.team_step_task import StepFailed, run_team_step


def run_team_steps(run: Run, drill: ActiveDrill) -> None:
    if not drill.plan.team_steps:
        return
    reason = next((approval.reason for approval in reversed(run.result.approvals)), "") or run.reason or ""
    excused = [node for shift in drill.engine.shifts if isinstance(shift, ShiftCluster) for node in shift.cordoned]

    def keep_shifted() -> None:
        drill.keep_shifted(seconds=0)
        if drill.over:
            raise Refused("The drill's time was up before its steps had finished. Give it a longer --duration.")

    with _outside_the_duration(drill):
        for planned in drill.plan.team_steps:
            (change,) = planned.changes
            assert isinstance(change, RunTeamStep)
            keep_shifted()
            try:
                change = replace(change, reason=reason, excused=excused)
                run_team_step(run, drill.engine, planned.name, change, keep_shifted)
            except StepFailed as error:
                raise Aborted(f"{error} The drill was ended.") from None


@contextmanager
def _outside_the_duration(drill: ActiveDrill) -> Iterator[None]:
    """Stops the drill's clock, so that slow steps leave time to observe. What AWS ends by itself cannot wait."""
    if drill.engine.interruptions or any(shift.ends_by_itself for shift in drill.engine.shifts):
        yield
        return
    left, drill.ends = drill.ends - clock.monotonic(), math.inf  # each step has a timeout
    yield
    drill.ends = min(drill.ends, clock.monotonic() + left)
