"""A plan's steps, and their undo, as steps of a run."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from shiftbook.changes.engine import Engine, batches
from shiftbook.changes.journal import AnyChange
from shiftbook.errors import Displaced, Exit, ShiftbookError, ShiftEnded, describe_error
from shiftbook.runtime.plan import Plan, Step
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run, step

log = logging.getLogger(__name__)


def perform(run: Run, engine: Engine, planned: Step, check: Callable[[], None] = lambda: None) -> None:
    """`check` comes before each try, and may raise."""

    def make_all() -> list[str]:
        check()
        return [line for part in batches(planned.changes) for line in make(engine, planned.changes[part])]

    if not planned.changes:
        return skip(run, planned)
    try:
        details = run.step(planned.name, make_all)
    except ShiftbookError as error:
        run.result.steps.append(StepOutcome(planned.name, "failed", [str(error)]))
        raise
    return _record(run, planned, details)


def make(engine: Engine, batch: Sequence[AnyChange], meanwhile: Callable[[], None] = lambda: None) -> list[str]:
    made = engine.make_batch(batch, meanwhile=meanwhile)
    if error := next((outcome for outcome in made if isinstance(outcome, ShiftbookError)), None):
        raise error
    return list(map(describe_made, batch, made))


def describe_made(change: AnyChange, by_us: object) -> str:
    return f"{change.describe()}." if by_us else f"{change.describe()}: done by someone else."


def skip(run: Run, planned: Step) -> None:
    run.step(planned.name, lambda: log.info("%s: %s", planned.name, planned.skipped or planned.left_to_you))
    _record(run, planned, [])


def record_unapplied(run: Run, plan: Plan) -> None:
    """For a dry run, or a plan with nothing in it: each step still gets its line."""
    for planned in plan.steps:
        if planned.changes:
            described = [c.describe_undo() if plan.undoing else c.describe() for c in planned.changes]
            run.result.steps.append(StepOutcome(planned.name, "planned", described, planned.snippet))
        else:
            skip(run, planned)


def decline(run: Run, plan: Plan) -> None:
    """For an optional plan that was not approved. The run carries on without it."""
    run.result.steps += [StepOutcome(s.name, "rejected", ["Not approved."]) for s in plan.steps if s.changes]
    run.result.note_problem(Exit.REFUSED, f"Not approved: {plan.title}.")


@step("Keep the journal")
def keep(run: Run, engine: Engine) -> None:
    engine.keep()


def apply_and_keep(run: Run, flow: str, plan: Plan) -> None:
    engine = run.journal(flow)
    for planned in plan.steps:
        perform(run, engine, planned)
    keep(run, engine)


def _record(run: Run, planned: Step, details: list[str]) -> None:
    if planned.left_to_you:
        run.result.steps.append(
            StepOutcome(planned.name, "left-to-you", [*details, planned.left_to_you], planned.snippet)
        )
        if not run.dry_run:
            run.result.note_problem(Exit.REFUSED, f"{planned.name} is left to you.")
    elif details:
        notes = planned.notes if planned.snippet else []
        run.result.steps.append(StepOutcome(planned.name, "done", details + notes, planned.snippet))
    else:
        run.result.steps.append(StepOutcome(planned.name, "skipped", [planned.skipped]))


@contextmanager
def continue_on_error(run: Run, what: str) -> Iterator[None]:
    """In an incident, one part that fails never costs the others."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Displaced | ShiftEnded):
            what = what.partition(". ")[0]  # its advice is now for someone else
        problem = f"Could not {what}. {describe_error(error)}"
        log.error("%s", problem)
        run.result.note_problem(Exit.REFUSED, problem)
