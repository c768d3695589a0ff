"""Plans a power interruption: its FIS template, its price, and every reason why it must not start. Pure."""

from shiftbook.model.aws import Zone
from shiftbook.model.conditions import Conditions
from shiftbook.model.snapshot import Snapshot
from shiftbook.runtime.plan import Step
from shiftbook.settings import Settings


def plan_power(
    snapshot: Snapshot, conditions: Conditions, settings: Settings, zone: Zone, run: str, seconds: float
) -> Step:
    """Returns the step that keeps the power off for at most `seconds`. The step is blocked if it must not start."""
    raise NotImplementedError


def stop_alarms(conditions: Conditions, settings: Settings) -> list[str]:
    """Returns the names of the alarms that end the interruption."""
    outcomes = [alarm.name for alarm in conditions.alarms if alarm.role == "outcome"]
    return [name for name in outcomes if name in settings.power.stop_alarms or not settings.power.stop_alarms]
