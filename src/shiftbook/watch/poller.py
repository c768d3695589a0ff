"""Polls ARC and the journals for `watch`. An event only makes it poll sooner."""

import logging
import math
import threading
import uuid
from contextvars import copy_context
from datetime import timedelta

from msgspec import Struct

from shiftbook import clock
from shiftbook.changes.comments import drill_that_started
from shiftbook.changes.journal import Journals, read_journals
from shiftbook.changes.lock import Lock, lock_holder
from shiftbook.clients.connection import Clients
from shiftbook.errors import ApiError, Refused, ShiftbookError
from shiftbook.model.aws import EventRoute, Shift, applied
from shiftbook.model.notices import Message
from shiftbook.records.unsaved import save_unsaved_records
from shiftbook.runtime.notifier import Notifier
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggest
from shiftbook.watch.plan import WatchAction, is_ours, next_action, outranks_the_lock
from shiftbook.watch.reminders import Reminders
from shiftbook.watch.zone_monitor import ZoneMonitor

log = logging.getLogger(__name__)

_ARC_LAG = 120  # seconds for which it keeps polling often after an event
_LONG_POLL = 10
_PRACTICE_LOOK_BACK = timedelta(hours=1)


class WatchState(Struct):
    action: WatchAction
    shift: Shift | None = None
    journals: Journals | None = None
    locked: bool = False
    is_unknown: bool = False  # ARC or Kubernetes could not be read, so `action` is the last one that was known
    asked: float = -math.inf  # when ARC was asked


class ShiftPoller:
    def __init__(self, clients: Clients, settings: Settings) -> None:
        self.clients, self.settings, self.notifier = clients, settings, Notifier(clients, settings)
        self.reminders = Reminders(clients, self.notifier)
        self._id = str(uuid.uuid4())
        self._lease = Lock(clients, self._id, "watch")
        self._prompted, self._stopped = threading.Event(), threading.Event()
        self._polled = self._eager_until = -math.inf
        self._state = WatchState("idle", is_unknown=True)
        self._logged: dict[str, str] = {}
        self._since = clock.now() - _PRACTICE_LOOK_BACK
        loops = {"zones": self._monitor_zones, "retries": self._retry_what_failed}
        if settings.watch.events:
            loops["events"] = self._receive_events
        for name, loop in loops.items():
            threading.Thread(target=copy_context().run, args=(loop,), name=name, daemon=True).start()

    def close(self) -> None:
        self._stopped.set()
        self._lease.release()

    def state(self, fresh: bool = False) -> WatchState:
        """Returns the last state, or polls again if that is due."""
        now, quick = clock.monotonic(), min(self.settings.timing.poll, self.settings.watch.poll)
        if self._prompted.is_set() and now - self._polled >= min(quick, 1):
            self._prompted.clear()
            self._eager_until, fresh = now + _ARC_LAG, True
        # A reaction that waits for the lock is tried again soon, too.
        eager = now < self._eager_until or self._state.action in ("hold", "resume_release")
        if fresh or now - self._polled >= (quick if eager else self.settings.watch.poll):
            self._state, self._polled = self._poll(), clock.monotonic()
        return self._state

    def _poll(self) -> WatchState:
        clients, journals, locked = self.clients, None, False
        try:
            clients.reach_kubernetes()
            if not self._is_on_duty():
                return WatchState("idle")
            journals, locked = read_journals(clients), lock_holder(clients.kube) is not None
            self._log_change("Kubernetes", "")
        except ShiftbookError as error:
            self._log_change("Kubernetes", f"Shifts are still notified, but nothing can be held or released. {error}")
        asked = clock.monotonic()
        try:
            shift = applied(clients.arc.active_shifts(clients.arn))
            self._log_change("ARC", "")
        except ApiError as error:
            self._log_change("ARC", f"Shifts cannot be seen. {error}")
            return WatchState(self._state.action, is_unknown=True)
        self._notify(shift, journals, locked)
        if journals is None:
            return WatchState(self._state.action, shift, is_unknown=True, asked=asked)
        waits = locked and not outranks_the_lock(shift, journals)
        return WatchState(
            next_action(shift, clients.name, journals, self.settings.watch), shift, journals, waits, asked=asked
        )

    def _is_on_duty(self) -> bool:
        if self._lease.lost:
            self._lease = Lock(self.clients, self._id, "watch")
        try:
            self._lease.acquire()
        except Refused:
            self._log_change("action", "Another watcher is on duty. This one replaces it if it stops.", logging.INFO)
            return False
        self._log_change("action", f"Watching {self.clients.name}. Press Ctrl-C to stop.", logging.INFO)
        return True

    def _notify(self, shift: Shift | None, journals: Journals | None, locked: bool) -> None:
        notifier, name = self.notifier, self.clients.name
        if shift and not is_ours(shift, name, journals):
            topic = f"{shift.id} {shift.zone_id} {shift.started}"
            notifier.send_once(topic, Message("shift", f"Cluster {name} has {shift}."))
        try:
            self.reminders.check_shifts(journals)
            for past in self.clients.arc.past_shifts(self.clients.arn):
                ended_badly = past.outcome not in ("", "PENDING", "SUCCEEDED")
                if ended_badly and past.started > self._since and not drill_that_started(past):
                    outcome = past.outcome.lower().replace("_", " ")
                    title = f"The practice run of {name}, away from {past.zone_id}, ended: {outcome}."
                    event = "failed" if "failed" in outcome else "aborted"
                    notifier.send_once(f"practice {past.id}", Message(event, title))
            if journals and not locked:
                self.reminders.check_hold(journals)
            self._log_change("warnings", "")
        except ApiError as error:
            self._log_change("warnings", f"Some warnings may be missed. {error}")

    def _monitor_zones(self) -> None:
        """Checks the zones' health, also while Kubernetes is out of reach and no watcher can be on duty."""
        monitor, pause = ZoneMonitor(self.clients, self.notifier, self._stopped), 0.0
        while not self._stopped.wait(pause):
            is_due = self._polled > -math.inf and (
                self._state.is_unknown or (self._lease.acquired and not self._lease.lost)
            )
            pause = self.settings.watch.look if is_due else 0.1
            try:
                if is_due:
                    monitor.check(self._state.shift)
                    self._log_change("zones", "")
            except Exception as error:  # the next check may work
                self._log_change("zones", f"What is seen of the zones is not being recorded. {error}")

    def _retry_what_failed(self) -> None:
        """Retries notifications and records. It has its own thread, so that a hang never delays a hold."""
        while not self._stopped.wait(self.settings.watch.poll):
            try:
                self.notifier.retry()
                is_on_duty = self._lease.acquired and not self._lease.lost
                problems = save_unsaved_records(self.clients).problems if is_on_duty else []
                self._log_change("retries", " ".join(problems))
            except Exception as error:  # the next try may work
                self._log_change("retries", f"Notifications and records that failed are not being retried. {error}")

    def _receive_events(self) -> None:
        seconds = max(min(_LONG_POLL, int(self.settings.timing.request_timeout / 2)), 1)
        while not self._stopped.wait(0.1):
            if not self._lease.acquired or self._lease.lost:  # the events are for the watcher on duty
                continue
            try:
                if self.clients.events.take(EventRoute(self.clients.arn), seconds):
                    self._prompted.set()
                self._log_change("events", "")
            except ApiError as error:
                self._log_change(
                    "events", f"There are no events, so it only polls. Has `{suggest('onboard')}` run? {error}"
                )
                self._stopped.wait(self.settings.watch.poll)

    def _log_change(self, subject: str, text: str, level: int = logging.WARNING) -> None:
        """Logs the text, unless it is the same as the last one on that topic."""
        if text != self._logged.get(subject, ""):
            log.log(level if text else logging.INFO, "%s", text or f"No more trouble with {subject}.")
        self._logged[subject] = text
