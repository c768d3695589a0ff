"""What surrounds every runbook: however it ends, things are put back and the result is recorded."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any
from uuid import UUID

from prefect import State, get_client
from prefect.context import FlowRunContext, TaskRunContext
from prefect.exceptions import CancelledRun, FailedRun
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from shiftbook.clients.notify import notify
from shiftbook.errors import Aborted, Displaced, Exit, NoGo, ShiftbookError
from shiftbook.interrupts import interruptible_once
from shiftbook.records import keep_record
from shiftbook.report.record import describe_record
from shiftbook.report.result import Made, Result, describe_result
from shiftbook.settings import load_settings
from shiftbook.tasks.artifacts import publish
from shiftbook.tasks.changes import undo
from shiftbook.tasks.run import Run

log = logging.getLogger(__name__)

_CANCEL_POLL = 2


def conduct(
    runbook: Callable[[Run], object],
    *,
    cluster: str | None,
    region: str | None,
    dry_run: bool,
    yes: bool,
    reason: str | None,
) -> State[Any]:
    result = Result(flow=flow_run.flow_name, run=flow_run.id, url=flow_run.ui_url or "", dry_run=dry_run)
    try:
        run = Run(result, load_settings(cluster=cluster, region=region), yes, reason or "")
    except ShiftbookError as error:
        return Failed(message=str(error))
    if run.terminal:
        run.terminal.started(result)

    with _logging_to_prefect(), interruptible_once() as interrupts:
        try:
            with _honouring_cancel(run):
                runbook(run)
        except ShiftbookError as error:
            interrupts.ignored = True
            result.note_problem(error.exit_code, str(error))
            if isinstance(error, Aborted):
                result.outcome = "aborted"
                if result.drill:
                    result.drill.verdict = "fail"
            elif isinstance(error, NoGo) and not result.drill and result.exit_code == Exit.REFUSED:
                result.outcome = "skipped"
            _put_back(run, displaced=isinstance(error, Displaced))
        except BaseException as error:
            interrupts.ignored = True
            stopped = interrupts.stopped_by
            result.note_problem(Exit.REFUSED, f"Stopped by {stopped}." if stopped else f"Ended by {error!r}.")
            _put_back(run)
            if not stopped:
                raise
        else:
            interrupts.ignored = True
            _put_back(run)
        finally:
            if run.lock:
                run.lock.release()
            _record(run)
            if run.terminal:
                run.terminal.finished(result, run.tasks)
    if result.drill:
        publish("drill-report", result.headline, describe_record(result))
    publish(f"{result.flow}-result", result.headline, describe_result(result))
    return _final_state(result)


def _put_back(run: Run, displaced: bool = False) -> None:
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
        run.result.note_problem(Exit.NOT_PUT_BACK, "To finish, run `shiftbook recover`.")


def _record(run: Run) -> None:
    result = run.result
    result.changes = [
        Made(entry.change.describe(), entry.change.describe_undo() if entry.change.reversible else "", entry.state)
        for engine in run.engines
        for entry in engine.journal.entries
    ]
    if result.flow in ("drill", "lifecycle") and result.cluster and not run.dry_run:
        keep_record(result, run.settings)
    elif result.flow != "sweep" or not (result.steps or result.problems):
        return
    if run.announced == result.headline:
        return
    run.announced = result.headline
    event = "aborted" if result.outcome == "stopped" else result.outcome
    lines = [*result.problems, *(f"Worse than last time: {line}" for line in result.worse), result.report, result.url]
    notify(run.settings.notify, event, result.headline, "\n".join(filter(None, lines)))


def _is_news(record: logging.LogRecord) -> bool:
    """Prefect raises a final state that is not Completed, and would log a traceback for a mere refusal."""
    return not (record.exc_info and isinstance(record.exc_info[1], CancelledRun | FailedRun))


def _final_state(result: Result) -> State[Any]:
    logging.getLogger("prefect.flow_runs").addFilter(_is_news)
    message = " ".join([result.headline, *result.problems])
    if result.exit_code == Exit.FINE:
        return Completed(message=message)
    if result.exit_code == Exit.REFUSED:
        return Cancelled(name=result.outcome.title(), message=message)
    return Failed(message=message)


@contextmanager
def _logging_to_prefect() -> Iterator[None]:
    def tag_with_run(record: logging.LogRecord) -> bool:
        task = TaskRunContext.get()
        record.task_run_id = task.task_run.id if task else None
        return FlowRunContext.get() is not None

    handler = APILogHandler()
    handler.addFilter(tag_with_run)
    ours = logging.getLogger("shiftbook")
    ours.setLevel(logging.INFO)
    ours.addHandler(handler)
    try:
        yield
    finally:
        ours.removeHandler(handler)


@contextmanager
def _honouring_cancel(run: Run) -> Iterator[None]:
    """Prefect signals the runs that it started. One started by a command has to look for itself."""
    done = threading.Event()

    def look() -> None:
        with get_client(sync_client=True) as client:
            while not done.wait(_CANCEL_POLL):
                with suppress(Exception):  # a Prefect that is down cancels nothing
                    state = client.read_flow_run(UUID(run.id)).state
                    if state and (state.is_cancelling() or state.is_cancelled()) and not done.is_set():
                        log.warning("The run was cancelled in Prefect.")
                        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                        return

    if run.terminal:
        threading.Thread(target=copy_context().run, args=(look,), name="cancel", daemon=True).start()
    try:
        yield
    finally:
        done.set()
