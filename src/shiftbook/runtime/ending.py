"""What surrounds every runbook: however it ends, its changes are undone and its result is recorded."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from shiftbook.errors import Aborted, Displaced, Exit, NoGo, ShiftbookError
from shiftbook.report.record import describe_record
from shiftbook.report.result import Made, describe_result
from shiftbook.runtime.applying import undo
from shiftbook.runtime.history import keep_record
from shiftbook.runtime.interrupts import interruptible_once
from shiftbook.runtime.notifications import notify_result
from shiftbook.runtime.run import Run

log = logging.getLogger(__name__)


@contextmanager
def run_with_cleanup(run: Run) -> Iterator[None]:
    """An expected failure or a signal ends up in `run.result`, and is not raised."""
    result, displaced = run.result, False
    if run.terminal and result.url:
        log.info("Follow this run at %s", result.url)
    with interruptible_once() as interrupts:
        try:
            yield
            interrupts.ignored = True
        except ShiftbookError as error:
            interrupts.ignored, displaced = True, isinstance(error, Displaced)
            _note_failure(run, error)
        except BaseException as error:
            interrupts.ignored, stopped = True, interrupts.stopped_by
            result.note_problem(Exit.REFUSED, f"Stopped by {stopped}." if stopped else f"Ended by {error!r}.")
            if not stopped:
                raise
        finally:
            try:
                _restore(run, displaced)
            finally:
                run.release_lock()
                _record(run)
                if run.terminal:
                    run.terminal.show_result(result)
                interrupts.ignored = not run.terminal  # a person need not wait for a Prefect that hangs
                _publish(run)
    run.stopped_by = interrupts.stopped_by  # a signal that came during the clean-up must still stop `watch`


def _note_failure(run: Run, error: ShiftbookError) -> None:
    result = run.result
    result.note_problem(error.exit_code, str(error))
    if isinstance(error, Aborted):
        result.outcome = "aborted"
        if result.drill:
            result.drill.verdict = "fail"
    elif isinstance(error, NoGo) and not result.drill and result.exit_code == Exit.REFUSED:
        result.outcome = "skipped"


def _restore(run: Run, displaced: bool) -> None:
    unfinished = [engine for engine in reversed(run.engines) if not engine.finished]
    if not displaced and not (run.lock and run.lock.lost):
        for engine in unfinished:
            engine.cancel_shifts()  # before anything that needs Prefect or Kubernetes
        if unfinished and run.result.drill and run.result.problems:
            _record(run)  # now, since the zone can take long to return, and Prefect kills a cancelled run sooner
        try:
            for engine in unfinished:
                undo(run, engine, f"Undo the {engine.journal.flow} run")
        except Displaced as error:
            run.result.note_problem(error.exit_code, str(error))

    running = [engine.journal for engine in reversed(run.engines) if engine.journal.state == "running"]
    run.result.not_put_back += [str(entry) for journal in running for entry in journal.to_undo]
    if any(journal.to_undo for journal in running):
        run.result.note_problem(Exit.NOT_RESTORED, "To finish, run `shiftbook recover`.")


def _record(run: Run) -> None:
    run.result.changes = [
        Made(entry.change.describe(), entry.change.describe_undo() if entry.change.reversible else "", entry.state)
        for engine in run.engines
        for entry in engine.journal.entries
    ]
    if run.keeps_record and run.result.cluster and not run.dry_run:
        keep_record(run)
    notify_result(run)


def _publish(run: Run) -> None:
    result = run.result
    if result.drill:
        run.publish("drill-report", result.headline, describe_record(result))
    run.publish(f"{result.flow}-result", result.headline, describe_result(result))
