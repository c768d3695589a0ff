"""Runs a team's own steps in a drill. The shift is renewed, and the stop conditions are checked, meanwhile."""

from shiftbook.drill.shift import ActiveDrill
from shiftbook.runtime.run import Run


def run_team_steps(run: Run, drill: ActiveDrill) -> None:
    if drill.plan.team_steps:
        raise NotImplementedError
