"""Keeps a drill's shifts alive while it is safe to, and ends the drill when it is not."""

import logging
import math
import threading
from functools import partial

from shiftbook import clock
from shiftbook.changes.engine import Engine
from shiftbook.clients.error_counts import read_error_counts
from shiftbook.durations import format_duration
from shiftbook.errors import Aborted, Displaced, Refused, ShiftbookError, Transient
from shiftbook.measure.expectations import Expectations
from shiftbook.measure.recorder import Recorder
from shiftbook.measure.supervised_thread import PATIENCE, SupervisedThread
from shiftbook.measure.user_signals import bad_signals
from shiftbook.measure.workload_results import below_minimum
from shiftbook.model.experiments import UNFINISHED
from shiftbook.model.signals import NODES
from shiftbook.settings import Settings
from shiftbook.text import plural, sentence
from shiftbook.waiting import start_reading
from shiftbook.zone_health.decision import unhealthy_besides
from shiftbook.zone_health.sources import signals_for_a_drill
from shiftbook.zone_health.suspect import find_suspect

log = logging.getLogger(__name__)

_TICK = 0.1


def is_own_harm(error: BaseException) -> bool:
    """Returns whether the drill ends for harm that it did itself. Other trouble may need the shift gone at once."""
    return isinstance(error, Aborted)


class StopConditions:
    def __init__(self, engine: Engine, recorder: Recorder, expected: Expectations, settings: Settings) -> None:
        self._engine, self._recorder, self._timeline, self._expected = engine, recorder, recorder.timeline, expected
        self._grace, self._poll = settings.drill.grace, settings.timing.poll
        self._recovery_time = settings.objectives.recovery
        self._stop_alarms = {f"alarm {name}" for name in expected.stop_alarms}
        self._asked_arc = self._last_seen = -math.inf
        self._arc_problem = ""
        self.trouble: ShiftbookError | None = None
        self._stopped = threading.Event()
        self._loop: SupervisedThread | None = None
        self._since: dict[object, float] = {}
        self._signals, self._evidence_interval = expected.conditions.signals, settings.watch.look
        self._evidence: SupervisedThread | None = None
        self._patience = PATIENCE + max(settings.evidence.patience, settings.timing.request_timeout)

    def start(self) -> None:
        """Checks every condition once, with no grace, and then starts the threads that go on checking."""
        self._check_alarms_and_probes()
        self._check_workloads_and_gaps(grace=0)
        self._ask_arc()
        self._evidence = SupervisedThread(
            "the zones' evidence", self._read_signals, self._evidence_interval, self._stopped, self._patience
        )
        self._loop = SupervisedThread("the drill's guard", self._cancel_if_met, _TICK, self._stopped)

    def stop(self) -> None:
        self._stopped.set()
        if self._loop:
            self._loop.thread.join(PATIENCE)
            if self.trouble:  # the thread is sending the cancel
                self._loop.thread.join()

    def raise_trouble(self) -> None:
        if trouble := self._engine.lock.lost or self.trouble:
            raise trouble

    def check(self) -> None:
        """Raises if a condition is met, and renews the shifts.

        The drill's own thread calls this, so a drill that hangs renews nothing.
        """
        self.raise_trouble()
        if self._loop and (why := self._loop.problem):
            raise Refused(f"The drill was blind, so it was ended. {why}")
        if clock.monotonic() - self._asked_arc >= self._poll:
            self._ask_arc()

    def _cancel_if_met(self) -> None:
        """Checks the conditions, and cancels the shifts if one is met.

        The cancel is sent from this thread, since the drill's own may be stuck in a call to Kubernetes.
        """
        try:
            self._check_alarms_and_probes()
            self._check_workloads_and_gaps(self._grace)
            self._note_suspicion()
            self._check_error_rate()  # last, since a failing zone also causes errors, and is not the drill's fault
        except Exception as error:
            failed = Refused(f"The drill was blind, so it was ended. Error in its guard: {error!r}.")
            self.trouble = error if isinstance(error, ShiftbookError) else failed
            self._stopped.set()
            self._recorder.note_early_end()
            if self._engine.lock.was_taken_by_another_run or (self._engine.interruptions and is_own_harm(error)):
                self._engine.restore_power()  # the drill's own thread ends the shift, or else it expires
            else:
                self._engine.cancel_shifts()

    def _check_alarms_and_probes(self) -> None:
        """Raises for a bad signal. An outage is expected to hurt, so it gives all but the stop alarms their time."""
        bad, were_bad = bad_signals(self._timeline), self._timeline.bad_signals.latest
        self._timeline.bad_signals.record(clock.monotonic(), dict.fromkeys(bad, True))
        for name, why in bad.items():
            if name in self._stop_alarms or self._timeline.power_cut is None:
                raise Aborted(f"{why}, so the drill was ended.")
            if clock.monotonic() - self._timeline.power_cut > self._recovery_time:
                raise Aborted(f"{why}, {self._too_late}")
            if name not in were_bad:
                log.warning("%s. The drill goes on until the recovery time has passed.", why)
        for name in were_bad.keys() - bad.keys():
            log.info("%s is good again.", sentence(name))
        for alarm in self._timeline.alarms.latest.values():
            if alarm.state == "ALARM" and alarm.role == "blocking":
                raise Refused(f"The blocking alarm {alarm.name} fired, so the drill was ended.")

    def _check_error_rate(self) -> None:
        timeline = self._timeline
        if not ((errors := timeline.errors) and (breach := errors.breach)):
            return
        if timeline.power_cut is None:
            errors.stopped_for = breach
            raise (Refused if breach.came_first else Aborted)(f"{breach} The drill was ended.")
        # A minute counts only if all of it is after the recovery time.
        due = timeline.time_of(timeline.power_cut + self._recovery_time + 60)
        if any(errors.minutes_past_the_limit(due, clock.now()).values()):
            raise Aborted(f"{breach.what.rstrip('.')}, {self._too_late}")

    @property
    def _too_late(self) -> str:
        return f"more than {format_duration(self._recovery_time)} after the power was cut, so the drill was ended."

    def _check_workloads_and_gaps(self, grace: float) -> None:
        goals, zone = self._expected.goals, self._expected.zone.name
        lasted = f" for {format_duration(grace)}" if grace else ""
        troubles: dict[object, Exception] = self._check_other_zones()
        troubles |= {
            ref: Aborted(
                f"{ref} had {plural(count, 'Ready pod')} outside {zone}{lasted}, below its minimum of "
                f"{goals[ref].minimum}, so the drill was ended."
            )
            for ref, count in below_minimum(self._timeline, goals, zone).items()
        }
        own = {"ARC": self._arc_problem, "evidence": self._evidence.problem if self._evidence else ""}
        for source, why in (self._recorder.unreadable | own).items():
            if why:
                troubles[source] = Refused(f"The drill was blind{lasted}, so it was ended. {why}")

        now = clock.monotonic()
        self._since = {key: self._since.get(key, now) for key in troubles}
        for key, trouble in troubles.items():
            if now - self._since[key] >= grace:
                raise trouble

    def _check_other_zones(self) -> dict[object, Exception]:
        """Raises at once, or returns trouble that gets the grace: a node or a few pods may be down for a moment."""
        with_grace: dict[object, Exception] = {}
        unhealthy = unhealthy_besides(self._expected.zone.name, self._recorder.zones, self._signals, clock.now())
        for name, health in unhealthy.items():
            # Trouble in all the zones that are left is more likely the drill's own doing.
            is_in_one_zone = not health.trouble or any(reading.stands_out for reading in health.trouble)
            ending = (Refused if is_in_one_zone else Aborted)(
                f"{health.why} The drill needs that zone, so it was ended."
            )
            if any(reading.decisive or reading.source != NODES for reading in health.trouble):
                raise ending
            with_grace[name] = ending
        return with_grace

    def _note_suspicion(self) -> None:
        timeline, zone = self._timeline, self._expected.zone.name
        if timeline.power_cut is not None and not timeline.zone_suspected:
            verdict = find_suspect(self._recorder.zones, self._signals.sources)
            if verdict.suspect == zone:
                timeline.zone_suspected = (clock.monotonic(), verdict.evidence_summary(zone))

    def _read_signals(self) -> None:
        clients, errors = self._engine.clients, self._timeline.errors
        counts = start_reading(partial(read_error_counts, clients)) if errors else None
        self._signals = signals_for_a_drill(clients)
        if errors and counts:
            errors.record(counts.result(), clock.now())

    def _ask_arc(self) -> None:
        clients, asked = self._engine.clients, clock.monotonic()
        try:
            if autoshifts := clients.arc.region_autoshifts():
                raise Refused(f"The drill stood down: AWS started an autoshift away from {autoshifts[0]}.")
            for shift in self._engine.shifts:
                shift.keep_alive(clients, renew=not self._recorder.unreadable)
            if self._timeline.power and self._timeline.power_restored is None:
                self._ask_fis()
            self._arc_problem, self._last_seen = "", asked
        except Transient as error:
            log.warning("%s", error)
            self._arc_problem = str(error)
        except (Aborted, Refused, Displaced):  # someone else has ended the shift, or has started one that outranks it
            self._timeline.last_known_on = self._last_seen
            raise
        self._asked_arc = clock.monotonic()

    def _ask_fis(self) -> None:
        """Raises if the power interruption has ended early, or if someone has shifted the cluster before the drill."""
        clients, timeline = self._engine.clients, self._timeline
        if not self._engine.shifts and (others := clients.arc.active_shifts(clients.arn)):
            raise Refused(f"The drill was ended, because the cluster now has {others[0]}.")
        timeline.power = power = self._engine.interruptions[0].read(clients)
        if power.status == "completed" and timeline.shifted is not None:
            timeline.power_restored = self._last_seen
        elif power.status not in UNFINISHED:
            ending = Aborted if "stop condition" in power.reason.lower() else Refused
            said = f"FIS has ended the power interruption early, and its experiment is {power.status}. {power.reason}"
            raise ending(said.strip())
