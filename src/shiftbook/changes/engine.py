"""Makes and undoes changes under the lock, writing the journal first. It needs no Prefect."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING

from shiftbook.changes.journal import AnyChange, Entry, Journal
from shiftbook.changes.journal_validation import could_be_ours, refuse_if_forged
from shiftbook.changes.lock import Lock
from shiftbook.changes.shift import DrillShift
from shiftbook.errors import ApiError, Conflict, Displaced, Refused, ShiftbookError, Transient
from shiftbook.model.aws import Zone
from shiftbook.waiting import RETRIES, retrying

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

log = logging.getLogger(__name__)


class Engine:
    def __init__(self, clients: Clients, lock: Lock, journal: Journal) -> None:
        self.clients, self.lock, self.journal = clients, lock, journal
        self.finished = False
        self._given_up: list[object] = []
        self._cancelling = threading.Lock()  # a drill's guard cancels from a thread of its own

    @property
    def shifts(self) -> list[DrillShift]:
        """Those not yet undone, newest first: the cluster's, then its load balancers'."""
        shifts = (entry.change for entry in self.journal.to_undo if isinstance(entry.change, DrillShift))
        return [shift for shift in shifts if could_be_ours(shift, self.clients.arn)]

    def make(self, change: AnyChange) -> bool:
        """Safe to call again after an error. False if someone else had made the change already."""
        entry = next((e for e in self.journal.entries if e.change == change and e.state != "undone"), None)
        if first_try := entry is None:
            if change.is_applied(self.clients):
                return False  # so it is not ours to undo
            self.journal.entries.append(Entry(change))
        entry = entry or self.journal.entries[-1]
        if entry.state == "begun":
            self._save()
            log.info("%s.", change.describe())
            try:
                change.apply(self.clients)
            except Conflict:
                if first_try:  # nothing was written, so the value found there is not ours to report or undo
                    entry.state = "undone"
                raise
            change.verify(self.clients)
            entry.state = "made"
            self._save()
        return True

    def keep(self) -> None:
        self.journal.state = "kept"
        try:
            if self.journal.entries:
                self._save()
        except BaseException:
            self.journal.state = "running"
            raise
        self.finished = True

    def save_as_held(self) -> None:
        """From here on, neither this run's end nor `recover` undoes it."""
        self.journal.state, self.finished = "held", True
        self._save()

    def reopen(self) -> None:
        """From here on, `recover` finishes the undo if this run dies."""
        self.journal.state, self.journal.hold, self.finished = "running", None, False
        self._save()

    def cancel(self, shift: DrillShift) -> None:
        with self._cancelling:
            self._retrying(partial(shift.cancel, self.clients), of=shift)

    def cancel_shifts(self, taken_over: Zone | None = None) -> None:
        """The first thing to do on any error. It calls only ARC."""
        for shift in (shift for shift in self.shifts if shift.ends_by_itself or shift.zone != taken_over):
            try:
                self.cancel(shift)
            except ShiftbookError as error:
                log.error("The shift of %s expires within %s minutes. %s", shift.name, shift.minutes, error)

    def undo(self, entries: Iterable[Entry]) -> None:
        """One that fails does not stop the rest; its entry says what happened."""
        for entry in entries:
            self._even_if_unreachable(self.lock.confirm)
            try:
                if not isinstance(entry.change, DrillShift):  # a shift logs its own cancel
                    log.info("%s.", entry.change.describe_undo())
                self._retrying(partial(refuse_if_forged, entry.change, self.clients))
                self._retrying(partial(entry.change.undo, self.clients), of=entry.change)
                entry.state, entry.note = "undone", ""
            except Displaced:
                raise
            except Exception as error:
                is_conflict, is_unsafe = isinstance(error, Conflict), isinstance(error, Refused)
                entry.state = "conflict" if is_conflict else "unsafe" if is_unsafe else "failed"
                entry.note = str(error) if isinstance(error, ShiftbookError) else repr(error)
                log.error("Not restored: %s", entry)
            self._even_if_unreachable(self._save)

    def roll_back(self, abandon: bool = False) -> None:
        self.cancel_shifts()
        self.undo(self.journal.to_undo)
        self.close(abandon)

    def close(self, abandon: bool = False) -> None:
        """The journal stays if anything in it is left to undo."""
        self.finished = True
        for entry in self.journal.to_undo:
            if abandon and entry.state in ("conflict", "unsafe", "failed"):
                entry.state = "abandoned"
        if self.journal.to_undo:
            self._even_if_unreachable(self._save)
        else:
            self._even_if_unreachable(partial(self._retrying, partial(self.journal.close, self.clients)))

    def _save(self) -> None:
        self.journal.save(self.clients, self.lock.confirm)

    def _retrying(self, work: Callable[[], None], of: AnyChange | DrillShift | None = None) -> None:
        """Each stage of an ending tries to cancel a shift. Once its retries are used up, the rest try only once."""
        try:
            retrying(work, self.clients.timing.retry, 0 if of and of in self._given_up else RETRIES)
        except Transient:
            self._given_up.append(of)
            raise

    def _even_if_unreachable(self, bookkeeping: Callable[[], None]) -> None:
        # A journal that is behind is harmless, since `recover` can repeat any undo.
        try:
            bookkeeping()
        except ApiError as error:
            log.warning("The journal may be out of date. %s", error)
