"""Undoes journals, as steps of a run."""

from collections.abc import Callable

from shiftbook.changes.engine import Engine
from shiftbook.changes.journal import Entry, Journal
from shiftbook.changes.shift import TakenOver
from shiftbook.errors import ShiftbookError
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run
from shiftbook.runtime.takeover import convert_drill_to_incident


def undo_journals(run: Run, journals: list[Journal], name: str) -> None:
    """They are all reopened first, so that `recover` finishes the whole offboarding if this run dies."""
    engines = [run.adopt(journal) for journal in reversed(journals)][::-1]  # a run lists them oldest first

    def mark_as_running() -> None:
        for engine in engines:
            engine.reopen()

    run.step("Reopen the journals", mark_as_running)
    for engine in engines:
        undo(run, engine, name)


def undo(run: Run, engine: Engine, name: str) -> None:
    """The engine does the retrying, so that one undo that fails does not stop the rest."""
    entries = engine.journal.to_undo
    if not engine.journal.entries:
        engine.finished = True
        return
    run.step(name, engine.roll_back, retry=False)
    record_undone(run, name, entries)


def record_undone(run: Run, name: str, entries: list[Entry]) -> None:
    if undone := [f"{entry.change.describe_undo()}." for entry in entries if entry.was_put_back]:
        run.result.steps.append(StepOutcome(name, "undone", undone))


def undo_unfinished(run: Run, before_waiting: Callable[[], None] | None = None) -> None:
    """Undoes the run's open journals. Calls `before_waiting` once the shifts are cancelled, and before a slow undo."""
    unfinished = [engine for engine in reversed(run.engines) if not engine.finished]
    for engine in unfinished:
        engine.cancel_shifts()  # before anything that needs Prefect or Kubernetes
    if before_waiting and any(engine.journal.to_undo and not engine.taken_over for engine in unfinished):
        before_waiting()
        for engine in unfinished:
            engine.before_waiting = before_waiting
    try:
        for engine in unfinished:
            if not engine.journal.is_temporary and any(other.journal.hold for other in run.engines):
                engine.keep()  # a lifecycle's onboarding, which the incident needs
                continue
            try:
                undo(run, engine, f"Undo the {engine.journal.flow} run")
            except TakenOver as taken:
                convert_drill_to_incident(run, engine, taken)
    except ShiftbookError as error:
        run.result.note_problem(error.exit_code, str(error))
