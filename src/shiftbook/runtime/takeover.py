"""What a run does once its shift or its lock has become someone else's."""

import logging
import uuid
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.changes import marks
from shiftbook.changes.base import ValueChange
from shiftbook.changes.comments import drill_that_started, is_incident_of, reason_in
from shiftbook.changes.descheduler import MarkedChange, PauseDescheduler
from shiftbook.changes.engine import Engine, author_of
from shiftbook.changes.fields import fetch
from shiftbook.changes.incident import IncidentShift
from shiftbook.changes.journal import AnyChange, Entry, Journal, Journals, key_of, read_journals
from shiftbook.changes.lock import Lock
from shiftbook.changes.shift import ShiftCluster, TakenOver
from shiftbook.changes.workloads import CordonNode
from shiftbook.errors import Conflict, Displaced, Exit, NotFound, Refused, ShiftbookError, TimedOut
from shiftbook.model.incident import Hold, TimelineEvent
from shiftbook.runtime.run import Run
from shiftbook.suggested_command import suggest
from shiftbook.text import listing
from shiftbook.waiting import retrying

log = logging.getLogger(__name__)


def convert_drill_to_incident(run: Run, engine: Engine, taken: TakenOver, with_kubernetes: bool = True) -> None:
    """Makes an incident of a drill: its other shifts last as long as the one that was taken, and its changes stay."""
    journal, zone = engine.journal, engine.shifts[0].zone
    if str(taken) not in run.result.problems:
        run.result.note_problem(Exit.REFUSED, str(taken))
    reason = "a drill's shift was extended" if drill_that_started(taken.shift) else reason_in(taken.shift)
    for arn in [shift.arn for shift in engine.shifts]:
        wanted = IncidentShift(arn, zone, journal.run, reason, taken.shift.minutes_left(clock.now()))
        try:
            if kept := retrying(partial(_keep_shifted, engine, wanted), run.settings.timing.retry, retries=2):
                journal.entries.append(Entry(kept, "made"))
        except ShiftbookError as error:
            run.result.note_problem(Exit.REFUSED, f"Not done, so it will expire soon: {wanted.describe()}. {error}")
    run.result.note_problem(
        Exit.REFUSED,
        f"That is an incident, so the drill's changes stay. To hold the cluster fully, run "
        f"`{suggest('incident start', '--zone', zone.name or zone.id)}`. "
        f"To put everything back, run `{suggest('incident end')}`.",
    )
    if not with_kubernetes:
        return
    cordoned = [node for shift in engine.shifts if isinstance(shift, ShiftCluster) for node in shift.cordoned]
    journal.hold = Hold(zone, reason, cordoned=cordoned)
    journal.moments.append(TimelineEvent(str(taken)))
    try:
        retrying(engine.save_as_held, run.settings.timing.retry, retries=2)
        engine.undo([entry for entry in journal.to_undo if isinstance(entry.change, CordonNode)])  # it needs the room
    except Displaced:
        return  # the journal is the taker's now
    except ShiftbookError as error:
        run.result.note_problem(
            Exit.NOT_RESTORED, f"Its journal does not say so yet. Run `{suggest('recover')}`. {error}"
        )


def _keep_shifted(engine: Engine, wanted: IncidentShift) -> IncidentShift | None:
    clients = engine.clients
    for shift in clients.arc.active_shifts(wanted.arn):
        if shift.is_manual and shift.zone_id == wanted.zone.id and drill_that_started(shift):
            minutes = wanted.minutes if shift.minutes_left(clock.now()) < wanted.minutes else None
            shift = clients.arc.renew(shift, minutes, wanted.comment(clients.name))
        if shift.zone_id == wanted.zone.id and is_incident_of(clients.name, shift):
            return replace(wanted, id=shift.id)
    return None


def account_for_late_writes(run: Run, engines: list[Engine]) -> Journals:
    """A run that lost its lock may have slept just before a write. Returns the stored journals, with that put right."""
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
            if holder := wanted.get(key_of(change)):
                with suppress(NotFound, Conflict, TimedOut), marks.written_by(author_of(holder)):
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
    """They get a journal of their own, which needs no lock, so that `recover` can finish if this cannot."""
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
            engine.roll_back()
        finally:
            lock.release()
