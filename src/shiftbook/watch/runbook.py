"""`watch`: reacting to shifts that others start. Each reaction is a run of its own."""

import threading
import time

from shiftbook import clock
from shiftbook.measure.runbook import TICK
from shiftbook.runtime.interrupts import Interrupted
from shiftbook.runtime.offline import run_offline
from shiftbook.runtime.run import Run
from shiftbook.runtime.terminal import Terminal
from shiftbook.watch.poller import ShiftPoller
from shiftbook.watch.reactions import finish_release, hold_for, release_when_healthy

_LONGEST_PAUSE = 900


def watch_shifts(poller: ShiftPoller, terminal: Terminal, reacted: threading.Event) -> None:
    """Reacts to shifts until a signal stops it. Only the journals keep state, so a restart carries on."""
    failures, not_before = 0, 0.0
    while True:
        state = poller.state()
        if state.action == "idle" or state.is_unknown or state.locked or clock.monotonic() < not_before:
            time.sleep(TICK)
            continue
        run = Run("watch", poller.settings, terminal=terminal)
        run.connect(poller.clients)
        with run_offline(run):
            if state.action == "hold" and state.shift:
                hold_for(run, poller, state.shift)
            elif state.action == "resume_release":
                finish_release(run)
            else:
                release_when_healthy(run, poller, state)
        if run.stopped_by:
            raise Interrupted(run.stopped_by)
        reacted.set()

        after = poller.state(fresh=True)
        failures = failures + 1 if (after.action, after.shift) == (state.action, state.shift) else 0
        not_before = clock.monotonic() + min(poller.settings.timing.poll * (2**failures - 1), _LONGEST_PAUSE)
