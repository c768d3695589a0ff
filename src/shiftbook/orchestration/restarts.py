"""What a run may still do when Prefect starts it from the top again, after Retry, Resume or an eviction."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, NamedTuple
from uuid import UUID

from prefect import State, get_client
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from shiftbook import clock
from shiftbook.waiting import read_with_timeout

_NEED_NO_APPROVAL = ("audit", "doctor", "sweep", "upgrade-check")
_URGENT = ("incident-start", "incident-extend", "incident-fence", "incident-end", "recover")
_YES_LASTS = timedelta(minutes=15)
_URGENT_READ_SECONDS = 5


class Restart(NamedTuple):
    ending: State[Any] | None  # how the run ended before Retry. None if it was only interrupted, as by an eviction
    since: datetime  # when it first started

    def repeats(self, flow: str) -> bool:
        """Returns whether the flow runs again. Otherwise it only restores what its first attempt left."""
        if flow in _NEED_NO_APPROVAL:
            return not (self.ending and self.ending.is_completed())
        return flow in _URGENT and not self.ending

    def keeps_yes(self, flow: str, now: datetime) -> bool:
        """Tells whether --yes still counts. It covers one attempt, unless urgent work was interrupted just now."""
        return flow in _URGENT and not self.ending and now - self.since <= _YES_LASTS


def current_restart() -> Restart | None:
    """Returns None on the flow run's first attempt, and outside a flow run."""
    context = FlowRunContext.get()
    if not (context and context.flow_run and (context.flow_run.deployment_id or flow_run.run_count > 1)):
        return None
    with get_client(sync_client=True) as client:
        states = client.read_flow_run_states(UUID(flow_run.id))
    return restart_in(sorted(states, key=lambda state: state.timestamp), flow_run.run_count)


def task_keeps_yes(task: str) -> bool:
    """Returns whether a task's `yes` still counts. Urgent work does not wait for a Prefect that has gone down."""
    is_urgent = task in _URGENT
    try:
        restart = (
            read_with_timeout(_URGENT_READ_SECONDS, "Prefect", current_restart) if is_urgent else current_restart()
        )
    except Exception:
        return is_urgent and flow_run.run_count == 1
    return not restart or restart.keeps_yes(task, clock.now())


def restart_in(states: Sequence[State[Any]], run_count: int) -> Restart | None:
    """Finds a restart in the run's states, which are oldest first.

    Prefect's run count misses a Resume after Suspend, and a Retry of a run that never began.
    """
    ending = next((state for state in reversed(states) if state.is_final()), None)
    starts = sum(before.is_pending() and state.is_running() for before, state in pairwise(states))
    if not (ending or starts > 1 or run_count > 1):
        return None
    return Restart(ending, next((state for state in states if state.is_running()), states[0]).timestamp)
