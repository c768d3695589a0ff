"""The repair of writes that a run made after it lost the lock, as when its laptop slept just before a write."""

import logging
import uuid
from contextlib import suppress

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.changes import marks
from shiftbook.changes.base import ValueChange
from shiftbook.changes.descheduler import MarkedChange, PauseDescheduler
from shiftbook.changes.engine import Engine, author_of, roll_back
from shiftbook.changes.fields import fetch
from shiftbook.changes.journal import AnyChange, Entry, Journal, Journals, key_of, read_journals
from shiftbook.changes.lock import Lock
from shiftbook.errors import Conflict, NotFound, Refused, TimedOut
from shiftbook.runtime.run import Run
from shiftbook.text import listing

log = logging.getLogger(__name__)


def account_for_late_writes(run: Run, engines: list[Engine]) -> Journals:
    """Undoes a late change and repeats a change that was undone late. Returns the stored journals."""
    for engine in engines:
        engine.restore_power()  # an incident keeps a drill's other changes, but never wants this one
    clients, stored = run.clients, read_journals(run.clients)
    idle = {engine.journal.started for engine in engines if engine.journal.run == run.id and not engine.has_written}
    for journal in (one for one in stored.that_are("running") if one.run == run.id and one.started in idle):
        journal.close(clients)  # creating it has no precondition, so that can be the late write
        stored.readable.remove(journal)
    wanted, late = stored.lasting, list[Entry]()
    for engine in engines:
        making = engine.making if engine.has_written else []
        for change in (change for change in making if change.reversible and key_of(change) not in wanted):
            with suppress(NotFound, Conflict):
                late += [Entry(change, "made")] if _is_ours_and_applied(engine, change) else []
        for change in (change for change in engine.undoing if isinstance(change, ValueChange | PauseDescheduler)):
            if keeper := wanted.get(key_of(change)):
                with suppress(NotFound, Conflict, TimedOut), marks.written_by(author_of(keeper)):
                    change.apply(clients)  # an incident has inherited or kept it since
                    change.verify(clients)
    if not late:
        return stored
    _undo_late(run, engines[-1].journal, late)
    return read_journals(clients)


def _is_ours_and_applied(engine: Engine, change: AnyChange) -> bool:
    if isinstance(change, PauseDescheduler) and change.paused_jobs(engine.clients):
        return True
    if isinstance(change, MarkedChange) and engine.journal.is_temporary:
        return marks.mark_of(change, fetch(engine.clients, change.subject)) is not None
    return change.is_applied(engine.clients)


def _undo_late(run: Run, original: Journal, late: list[Entry]) -> None:
    """Undoes the late writes. They get a journal of their own, which needs no lock, so that `recover` can finish."""
    journal = replace(
        original, run=f"{original.run}-late", started=clock.now(), state="running", entries=late, hold=None, moments=[]
    )
    log.warning("After the lock was taken, this run still wrote: %s.", listing(e.change.describe() for e in late))
    engine = Engine(run.clients, lock := Lock(run.clients, str(uuid.uuid4())), journal)
    engine.cancel_shifts()
    journal.save(run.clients, confirm_lock=lambda: None)
    with suppress(Refused):
        try:
            lock.acquire()
            roll_back([engine])
        finally:
            lock.release()
