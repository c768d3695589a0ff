"""Runs a team's own steps for an incident or for `watch`. They run beside the hold, so neither waits for the other."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from shiftbook.changes.engine import Engine
from shiftbook.changes.steps import RunTeamStep
from shiftbook.errors import Exit, ShiftbookError
from shiftbook.hold.runbook import save_as_held
from shiftbook.model.incident import TimelineEvent
from shiftbook.runtime.applying import continue_on_error, skip_step
from shiftbook.runtime.interrupts import Interrupted
from shiftbook.runtime.plan import Step
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run
from shiftbook.runtime.team_step_task import StepFailed, run_team_step
from shiftbook.runtime.team_steps import earlier_try, plan_team_steps
from shiftbook.settings.schema import During
from shiftbook.suggested_command import suggest
from shiftbook.text import listing
from shiftbook.waiting import writing_in_background

log = logging.getLogger(__name__)

_TICK = 0.2  # seconds


class RunningSteps:
    """The steps' thread, as the run's own thread sees it."""

    future: Future[None]

    def __init__(self, run: Run, meanwhile: Callable[[], None]) -> None:
        self._run, self._meanwhile = run, meanwhile
        self._stopped_for: ShiftbookError | None = None

    def wait(self) -> None:
        """Waits for the steps, and calls `meanwhile` often. An error from that stops the steps, and is then raised."""
        while not wait([self.future], _TICK).done:
            try:
                if not (self._stopped_for or self._run.stopped_by):
                    self._meanwhile()
            except ShiftbookError as error:
                self._stopped_for = error
        if self._stopped_for:
            raise self._stopped_for
        self.future.result()

    def check(self) -> None:
        if why := self._run.stopped_by or self._stopped_for:  # a signal itself reaches only the main thread
            raise Interrupted(str(why))


@contextmanager
def running_team_steps(
    run: Run,
    own: Engine,
    during: During,
    reason: str,
    is_rehearsal: bool = False,
    meanwhile: Callable[[], None] = lambda: None,
) -> Iterator[RunningSteps]:
    """Runs the steps in order, in a thread. The block's end waits for them.

    A step that fails becomes a problem of the run, and the next step still runs.
    """
    hold = own.journal.hold
    assert hold
    held = [engine.journal for engine in run.engines]
    steps = plan_team_steps(run.settings, during, hold.zone, run.id, held, is_rehearsal)
    # Journals are undone newest first. An incident that goes back to its first zone reuses an older journal.
    engine = next(e for e in reversed(run.engines) if e is own or e.journal.team_steps).for_another_thread()
    running = RunningSteps(run, meanwhile)
    again = suggest("incident start", "--zone", hold.zone.name) if during == "incident" else ""

    def run_all() -> None:
        for index, planned in enumerate(steps):
            has_begun = False
            try:
                running.check()
                has_begun = bool(planned.changes)
                with continue_on_error(run, f'finish "{planned.name}". Run this again when you can'):
                    _run_one(run, engine, planned, reason, hold.cordoned, running.check)
            except Interrupted:
                _note_unfinished(run, [step for step in steps[index:] if step.changes], has_begun, again)
                raise

    with writing_in_background(math.inf, "the team's steps", run_all) as running.future:
        try:
            yield running
        except ShiftbookError:
            with suppress(ShiftbookError):  # the block's error is the one to report
                running.wait()
            raise
        running.wait()


def _run_one(
    run: Run, engine: Engine, planned: Step, reason: str, excused: list[str], check: Callable[[], None]
) -> None:
    if not planned.changes:
        skip_step(run, planned)
        return
    (change,) = planned.changes
    assert isinstance(change, RunTeamStep)
    change = replace(change, reason=reason, excused=excused)
    if earlier := earlier_try(change, [engine.journal]):  # which failed, or was killed. One undo is enough for both
        first = earlier.change
        assert isinstance(first, RunTeamStep)
        earlier.change = change = replace(change, output=first.output, has_undo=first.has_undo or change.has_undo)
    try:
        run_team_step(run, engine, planned.name, change, check)
        engine.journal.moments.append(TimelineEvent(f"{change.describe()}."))
    except StepFailed as error:
        log.error("%s", error)
        run.result.note_problem(Exit.REFUSED, str(error))
        engine.journal.moments.append(TimelineEvent(str(error)))
    finally:
        if not engine.lock.lost:  # what a step printed before it failed or was stopped is for its undo too
            save_as_held(run, engine)


def _note_unfinished(run: Run, left: Sequence[Step], first_has_begun: bool, command: str) -> None:
    names = [f'"{change.name}"' for step in left for change in step.changes if isinstance(change, RunTeamStep)]
    said = []
    if first_has_begun:
        said.append(f"The step {names.pop(0)} was stopped, and may be half done.")
        run.result.steps.append(StepOutcome(left[0].name, "failed", said.copy()))
    if names:
        said.append(f"These steps were not run: {listing(names, len(names))}.")
    if said:
        advice = [f"To finish the steps, run `{command}` again."] if command else []
        run.result.note_problem(Exit.REFUSED, " ".join([*said, *advice]))
