"""Runs one of a team's own steps, as one task of a run."""

from collections.abc import Callable
from contextvars import ContextVar

from shiftbook.changes.engine import Engine
from shiftbook.changes.steps import RunTeamStep
from shiftbook.errors import ShiftbookError
from shiftbook.runtime.applying import recording_failure
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run

step_at_work: ContextVar[str] = ContextVar("step_at_work", default="")  # so that its log lines can be told apart


class StepFailed(ShiftbookError):
    """The step's own program failed. Nothing else stopped it."""


def run_team_step(run: Run, engine: Engine, name: str, change: RunTeamStep, meanwhile: Callable[[], None]) -> None:
    """Journals and runs the step, as one task. Raises StepFailed, or what `meanwhile` raised to stop the step."""
    stopped_by: list[ShiftbookError] = []

    def check() -> None:
        try:
            meanwhile()
        except ShiftbookError as error:
            stopped_by.append(error)
            raise

    def work() -> None:
        (result,) = engine.apply([change], "continue", during_batch=check)
        for entry in engine.journal.entries:
            if entry.change is change and entry.state != "undone":
                entry.note = f"The step did not finish: {result}" if isinstance(result, ShiftbookError) else ""
        if stopped_by:
            raise stopped_by[0]
        if isinstance(result, ShiftbookError):
            raise StepFailed(f'The step "{change.name}" failed. {result}')

    before = step_at_work.set(name)
    try:
        with recording_failure(run, name):
            run.step(name, work, retry=False)
    finally:
        step_at_work.reset(before)
    run.result.steps.append(StepOutcome(name, "done", [f"{change.describe()}."]))
