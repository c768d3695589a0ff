"""Runs a team's own steps for an incident or for `watch`. They run beside the hold, so neither waits for the other."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from shiftbook.changes.engine import Engine
from shiftbook.changes.steps import RunTeamStep
from shiftbook.errors import Exit
from shiftbook.hold.runbook import save_as_held
from shiftbook.model.incident import TimelineEvent
from shiftbook.runtime.applying import continue_on_error, skip_step
from shiftbook.runtime.interrupts import Interrupted
from shiftbook.runtime.plan import Step
from shiftbook.runtime.run import Run
from shiftbook.runtime.team_step_task import StepFailed, run_team_step
from shiftbook.runtime.team_steps import earlier_try, plan_team_steps
from shiftbook.settings.schema import During
from shiftbook.waiting import writing_in_background

log = logging.getLogger(__name__)


@contextmanager
def running_team_steps(
    run: Run, own: Engine, during: During, reason: str, is_rehearsal: bool = False
) -> Iterator[Callable[[], None]]:
    """Runs the steps in order, in a thread, and yields a function that waits for them. The block's end waits too.

    A step that fails becomes a problem of the run, and the next step still runs.
    """
    hold = own.journal.hold
    assert hold
    held = [engine.journal for engine in run.engines]
    steps = plan_team_steps(run.settings, during, hold.zone, run.id, held, is_rehearsal)
    # Journals are undone newest first. An incident that goes back to its first zone reuses an older journal.
    engine = next(e for e in reversed(run.engines) if e is own or e.journal.team_steps).for_another_thread()

    def run_all() -> None:
        for planned in steps:
            with continue_on_error(run, f'finish "{planned.name}". Run this again when you can'):
                _run_one(run, engine, planned, reason, hold.cordoned)

    with writing_in_background(math.inf, "the team's steps", run_all) as running:
        yield running.result
    running.result()


def _run_one(run: Run, engine: Engine, planned: Step, reason: str, excused: list[str]) -> None:
    if not planned.changes:
        skip_step(run, planned)
        return
    (change,) = planned.changes
    assert isinstance(change, RunTeamStep)
    change = replace(change, reason=reason, excused=excused)
    if earlier := earlier_try(change, [engine.journal]):  # which failed, or was killed. One undo is enough for both
        assert isinstance(earlier.change, RunTeamStep)
        earlier.change = change = replace(change, output=earlier.change.output)
    try:
        run_team_step(run, engine, planned.name, change, partial(_stop_for_a_signal, run))
        engine.journal.moments.append(TimelineEvent(f"{change.describe()}."))
    except StepFailed as error:
        log.error("%s", error)
        run.result.note_problem(Exit.REFUSED, str(error))
        engine.journal.moments.append(TimelineEvent(str(error)))
    finally:
        if not engine.lock.lost:  # what a step printed before it failed or was stopped is for its undo too
            save_as_held(run, engine)


def _stop_for_a_signal(run: Run) -> None:
    if run.stopped_by:  # the signal itself reaches only the main thread
        raise Interrupted(run.stopped_by)
