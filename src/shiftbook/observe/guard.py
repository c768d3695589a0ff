"""Keeps a drill's shifts alive while it is safe to, and ends the drill when it is not."""

import logging
import math
import time

from shiftbook.changes.engine import Engine
from shiftbook.durations import format_duration
from shiftbook.errors import Aborted, Refused, Transient
from shiftbook.observe.fates import below_minimum
from shiftbook.observe.timeline import Timeline
from shiftbook.plans.drill import Expectations
from shiftbook.settings import Settings
from shiftbook.text import plural

log = logging.getLogger(__name__)


class Guard:
    def __init__(self, engine: Engine, timeline: Timeline, expected: Expectations, settings: Settings) -> None:
        self._engine, self._timeline, self._expected = engine, timeline, expected
        self._grace, self._poll = settings.drill.grace, settings.timing.poll
        self._asked_arc = -math.inf
        self._arc_problem = ""
        self._since: dict[object, float] = {}

    def check(self) -> None:
        if self._engine.lock.lost:
            raise self._engine.lock.lost
        self._at_once()
        self._after_the_grace()
        if time.monotonic() - self._asked_arc >= self._poll:
            self._ask_arc()

    def _at_once(self) -> None:
        for alarm in self._timeline.alarms.latest.values():
            if alarm.state == "ALARM":
                ending = Aborted if alarm.role == "outcome" else Refused
                raise ending(f"The {alarm.role} alarm {alarm.name} fired, so the drill was ended.")
        for probe in self._timeline.probes:
            if why := probe.over_budget():
                raise Aborted(f"{why}, so the drill was ended.")

    def _after_the_grace(self) -> None:
        goals, zone, grace = self._expected.goals, self._expected.zone.name, format_duration(self._grace)
        troubles: dict[object, Exception] = {
            ref: Aborted(
                f"{ref} had {plural(count, 'Ready pod')} outside {zone} for {grace}, below its minimum of "
                f"{goals[ref].minimum}, so the drill was ended."
            )
            for ref, count in below_minimum(self._timeline, goals, zone).items()
        }
        for source, why in {**self._timeline.gaps.latest, "ARC": self._arc_problem}.items():
            if why:
                troubles[source] = Refused(f"The drill was blind for {grace}, so it was ended. {why}")

        now = time.monotonic()
        self._since = {key: self._since.get(key, now) for key in troubles}
        for key, trouble in troubles.items():
            if now - self._since[key] >= self._grace:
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
