"""The changes that a run leaves for `recover`. If another run has had the lock, only the stored journals show them."""

from contextlib import suppress
from functools import partial

from shiftbook.changes.comments import is_incident_of
from shiftbook.changes.engine import Engine
from shiftbook.changes.journal import Journal, Journals, key_of
from shiftbook.errors import Exit, ShiftbookError
from shiftbook.runtime.late_writes import account_for_late_writes
from shiftbook.runtime.run import Run
from shiftbook.suggested_command import suggest
from shiftbook.waiting import retrying


def note_leftovers(run: Run, engines: list[Engine], advice: str = "", saw_incident: bool = False) -> None:
    """Notes what is not put back. Call it after releasing the lock, which shows whether the lock was lost."""
    journals = [engine.journal for engine in reversed(engines)]
    for about_a_copy in (line for engine in engines for line in engine.copies):
        run.result.note_side_problem(about_a_copy)
    if any(journal.to_undo for journal in journals) or any(engine.undoing for engine in engines):
        with suppress(ShiftbookError):  # without Kubernetes, the run can report only what it remembers
            if stored := _stored_if_displaced(run, engines):
                journals, advice = (
                    _as_stored(run, engines, stored),
                    f"Another run may be doing that now. {_how_to_finish()}",
                )
    own = [one for one in journals if one.run == run.id and one.state == "running" and one.to_undo]
    if any(one.flow == "drill" for one in own) and (saw_incident or _lost_lock_to_an_incident(run)):
        # An incident shifts first, and inherits the journals only afterwards.
        journals = [one for one in journals if one not in own]
        said = f"The drill's changes now belong to the incident, and `{suggest('incident end')}` puts them back."
        run.result.note_problem(Exit.REFUSED, said)
    if left := [str(entry) for journal in journals if journal.state == "running" for entry in journal.to_undo]:
        run.result.not_put_back += dict.fromkeys(left)
        run.result.note_problem(Exit.NOT_RESTORED, advice or _how_to_finish())


def _lost_lock_to_an_incident(run: Run) -> bool:
    if run.lock and run.lock.was_taken_by_another_run:
        with suppress(ShiftbookError):
            return any(is_incident_of(run.clients.name, s) for s in run.clients.arc.active_shifts(run.clients.arn))
    return False


def _stored_if_displaced(run: Run, engines: list[Engine]) -> Journals | None:
    lock = engines[-1].lock
    read = partial(account_for_late_writes, run, engines)
    return retrying(read, run.settings.timing.retry, retries=2) if lock.lost else None


def _as_stored(run: Run, engines: list[Engine], stored: Journals) -> list[Journal]:
    """Returns the run's journals as they are stored. Updates its entries to match, and notes what became of them."""
    runs = {(engine.journal.flow, engine.journal.run) for engine in engines}
    ours = [journal for journal in stored.readable if (journal.flow, journal.run.removesuffix("-late")) in runs]
    states = {key_of(entry.change): entry.state for journal in ours for entry in journal.entries}
    for entry in (entry for engine in engines for entry in engine.journal.to_undo):
        entry.state = states.get(key_of(entry.change), "undone")
    for journal in (journal for journal in ours if journal.to_undo and journal.run == run.id):
        if journal.state == "kept":
            said = "What this run had done is kept. After the incident, run it again to finish it."
            run.result.note_problem(Exit.REFUSED, said)
        elif journal.state == "held" and not journal.hold:
            run.result.note_problem(Exit.REFUSED, "This run's changes now belong to a hold, and go back with it.")
    if not any(journal.to_undo for journal in ours) and any(
        e.journal.run == run.id and not e.finished for e in engines
    ):
        run.result.note_problem(Exit.REFUSED, "Nothing that this run changed is left to put back.")
    return ours


def _how_to_finish() -> str:
    return f"To finish, run `{suggest('recover')}`."
