"""The change that runs one of a team's own steps."""

from shiftbook.changes.base import Change


class RunTeamStep(Change, tag="run-team-step"):
    name: str
