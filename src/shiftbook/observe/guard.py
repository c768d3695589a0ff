"""Keeps a drill's shifts alive while it is safe to, and ends the drill when it is not."""

import logging
import math
import threading
import time
from contextvars import copy_context

from shiftbook.changes.engine import Engine
from shiftbook.durations import format_duration
from shiftbook.errors import Aborted, Refused, ShiftbookError, Transient
from shiftbook.observe.fates import below_minimum
from shiftbook.observe.timeline import Timeline
from shiftbook.plans.drill import Expectations
from shiftbook.settings import Settings
from shiftbook.text import plural

log = logging.getLogger(__name__)

_TICK = 0.1


class Guard:
    def __init__(self, engine: Engine, timeline: Timeline, expected: Expectations, settings: Settings) -> None:
        self._engine, self._timeline, self._expected = engine, timeline, expected
        self._grace, self._poll = settings.drill.grace, settings.timing.poll
        self._asked_arc = -math.inf
        self._arc_problem = ""
        self.trouble: ShiftbookError | None = None
        self._stopped = threading.Event()
        self._since: dict[object, float] = {}

    def start(self) -> None:
        """With no grace: what is wrong now keeps the shift from starting."""
        self._at_once()
        self._after(grace=0)
        self._ask_arc()
        threading.Thread(target=copy_context().run, args=(self._stand_guard,), name="guard", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def check(self) -> None:
        if trouble := self._engine.lock.lost or self.trouble:
            raise trouble
        if time.monotonic() - self._asked_arc >= self._poll:
            self._ask_arc()

    def _stand_guard(self) -> None:
        """It sends the cancel itself, since the drill may be stuck in a call to Kubernetes."""
        while not self._stopped.wait(_TICK):
            try:
                self._at_once()
                self._after(self._grace)
            except ShiftbookError as trouble:
                self.trouble = trouble
                if not self._engine.lock.lost:
                    self._engine.cancel_shifts()
                return

    def _at_once(self) -> None:
        for alarm in self._timeline.alarms.latest.values():
            if alarm.state == "ALARM":
                ending = Aborted if alarm.role == "outcome" else Refused
                raise ending(f"The {alarm.role} alarm {alarm.name} fired, so the drill was ended.")
        for probe in self._timeline.probes:
            if why := probe.over_budget():
                raise Aborted(f"{why}, so the drill was ended.")

    def _after(self, grace: float) -> None:
        goals, zone, lasted = (
            self._expected.goals,
            self._expected.zone.name,
            f" for {format_duration(grace)}" * bool(grace),
        )
        troubles: dict[object, Exception] = {
            ref: Aborted(
                f"{ref} had {plural(count, 'Ready pod')} outside {zone}{lasted}, below its minimum of "
                f"{goals[ref].minimum}, so the drill was ended."
            )
            for ref, count in below_minimum(self._timeline, goals, zone).items()
        }
        for source, why in {**self._timeline.gaps.latest, "ARC": self._arc_problem}.items():
            if why:
                troubles[source] = Refused(f"The drill was blind{lasted}, so it was ended. {why}")

        now = time.monotonic()
        self._since = {key: self._since.get(key, now) for key in troubles}
        for key, trouble in troubles.items():
            if now - self._since[key] >= grace:
                raise trouble

    def _ask_arc(self) -> None:
        clients = self._engine.clients
        try:
            if autoshifts := clients.arc.region_autoshifts():
                raise Refused(f"The drill stood down: AWS started an autoshift away from {autoshifts[0]}.")
            for shift in self._engine.shifts:
                shift.keep_alive(clients)
            self._arc_problem = ""
        except Transient as error:
            log.warning("%s", error)
            self._arc_problem = str(error)
        self._asked_arc = time.monotonic()
