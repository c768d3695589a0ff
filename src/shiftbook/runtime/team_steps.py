"""Decides which of a team's own steps are due."""

from collections.abc import Sequence

from shiftbook.changes.journal import AnyChange, Entry, Journal
from shiftbook.changes.steps import RunTeamStep
from shiftbook.durations import format_duration
from shiftbook.model.aws import Zone
from shiftbook.runtime.plan import Step
from shiftbook.settings import Settings
from shiftbook.settings.schema import During
from shiftbook.suggested_command import suggest


def plan_team_steps(
    settings: Settings,
    during: During,
    zone: Zone,
    run: str,
    held: Sequence[Journal] = (),
    is_rehearsal: bool = False,
) -> list[Step]:
    """Returns the steps for the occasion, in order. `held` are the journals that are open already, oldest first."""
    planned = []
    for step in (step for step in settings.steps if during in step.during):
        name = f"Step: {step.name}"
        change = RunTeamStep(step.name, during, zone, run, bool(step.undo), is_rehearsal or during == "drill")
        if (earlier := earlier_try(change, held)) and earlier.state == "made":
            planned.append(Step(name=name, skipped=f"The step has run already for {zone}."))
        else:
            # Not the arguments, since a plan is stored and sent to others, and a webhook's address is a secret.
            note = f"The step runs {step.run[0]}, for at most {format_duration(step.timeout)}."
            planned.append(Step(name=name, changes=[change], notes=[note]))
    return planned


def warn_of_missing_undos(settings: Settings, to_undo: Sequence[AnyChange]) -> list[str]:
    missing = (change.why_no_undo(settings) for change in to_undo if isinstance(change, RunTeamStep))
    stays = "The undo will stay open, until a machine whose settings have it runs"
    return [f"WARNING: {why} {stays} `{suggest('recover')}`." for why in dict.fromkeys(missing) if why]


def earlier_try(change: RunTeamStep, held: Sequence[Journal]) -> Entry | None:
    """Returns the step's last entry, if that was for the same trouble. A rehearsal never stands for the real thing."""
    for entry in reversed([entry for journal in held for entry in journal.entries]):
        if isinstance(last := entry.change, RunTeamStep) and last.name == change.name:
            is_the_same = last.zone.id == change.zone.id and (change.is_rehearsal or not last.is_rehearsal)
            return entry if is_the_same and entry.state in ("begun", "made") else None
    return None
