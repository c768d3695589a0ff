"""Plans and runs a team's own steps."""

from typing import Literal

from shiftbook.model.aws import Zone
from shiftbook.runtime.plan import Step
from shiftbook.settings import Settings


def plan_team_steps(
    settings: Settings, during: Literal["drill", "incident", "watch"], zone: Zone, run: str
) -> list[Step]:
    return []
