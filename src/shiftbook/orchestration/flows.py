"""Running a runbook as the whole of a flow, and the state that it ends in."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import asdict
from prefect import State
from prefect.exceptions import CancelledRun, FailedRun
from prefect.runtime import flow_run
from prefect.states import Cancelled, Completed, Failed

from shiftbook.durations import format_duration
from shiftbook.errors import Exit, NoGo, ShiftbookError
from shiftbook.orchestration.run import new_run, supervised
from shiftbook.report.result import Result
from shiftbook.runtime.recovery import recover_unattended
from shiftbook.runtime.run import Run
from shiftbook.runtime.terminal import command_terminal
from shiftbook.settings import load_settings, load_usable_settings

_SAFE_TO_REPEAT = ("audit", "sweep", "upgrade-check")


def run_flow(
    name: str, runbook: Callable[[Run], object], cluster: str | None, region: str | None, **options: Any
) -> State[Any]:
    """`options` are those of a `Run`. An incident goes on without the settings that are wrong."""
    is_incident, flags = name.startswith("incident"), {"cluster": cluster, "region": region}
    try:
        settings, wrong = load_usable_settings(**flags) if is_incident else (load_settings(**flags), [])
    except ShiftbookError as error:
        (result := Result(flow=name, run=flow_run.id or "")).note_problem(error.exit_code, str(error))
        return _state_of(result)

    run = new_run(name, settings, id=flow_run.id, terminal=command_terminal.get(), wrong_settings=wrong, **options)
    try:
        with supervised(run):
            if flow_run.run_count > 1 and not (is_incident or name in _SAFE_TO_REPEAT):
                _only_clean_up(run)
            runbook(run)
    except Exception as error:  # a fault of ours, which the result names. The caller still needs that result
        return Failed(message=run.result.message, data=_carrying(run.result, FailedRun, cause=error))
    logging.getLogger("prefect.flow_runs").addFilter(_is_unexpected)
    return _state_of(run.result)


def final_state(exit_code: int, outcome: str, message: str) -> State[Any]:
    if exit_code == Exit.FINE:
        return Completed(message=message)
    if exit_code == Exit.REFUSED:
        return Cancelled(name=outcome.title(), message=message)
    return Failed(message=message)


def keep_to_the_schedule(run: Run) -> None:
    """Prefect starts a run however late it is, and nobody expects Tuesday's drill on Wednesday night."""
    late = (datetime.now(UTC) - flow_run.scheduled_start_time).total_seconds()
    if late > run.settings.drill.late_after:
        raise NoGo(f"The drill started {format_duration(late)} late, which is more than drill.late_after.")
    run.unattended = not run.settings.drill.approval


def _state_of(result: Result) -> State[Any]:
    state = final_state(result.exit_code, result.outcome, result.message)
    state.data = (
        result if state.is_completed() else _carrying(result, CancelledRun if state.is_cancelled() else FailedRun)
    )
    return state


def _carrying(result: Result, kind: type[Exception], cause: Exception | None = None) -> Exception:
    """Prefect takes only an exception as the data of such a state, so this one has all of the result's fields."""
    error = kind(result.message)
    vars(error).update(asdict(result), result=result)
    error.__cause__ = cause
    return error


def _only_clean_up(run: Run) -> None:
    """Prefect starts a run again when its pod is evicted. The approval was for one drill, not for two."""
    run.connect().check_identity_if_possible()
    recover_unattended(run)
    raise NoGo("Prefect started this run a second time, as it does after an eviction. Start a new run to try again.")


def _is_unexpected(record: logging.LogRecord) -> bool:
    """Prefect raises a final state that is not Completed, and would log a traceback for a mere refusal."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, CancelledRun | FailedRun) or error.__cause__ is not None
