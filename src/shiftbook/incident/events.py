"""`incident start` and `incident end` as the commands, flows and tasks run them: each leaves its event for Prefect."""

from functools import cache

from shiftbook import clock
from shiftbook.clients.connection import Clients
from shiftbook.errors import Exit
from shiftbook.incident.end import end_incident
from shiftbook.incident.shifter import Shifter
from shiftbook.incident.start import start_incident
from shiftbook.records.events import end_event, start_event, summary_of
from shiftbook.runtime import outbox
from shiftbook.runtime.run import Run


def start_with_event(run: Run, shifter: Shifter) -> None:
    note_once = cache(lambda: _note_start(run, shifter))
    try:
        start_incident(run, shifter, before_waiting=note_once)
    finally:
        note_once()


def end_with_event(run: Run, force: bool, now: bool, rebalance: bool, clients: Clients | None = None) -> None:
    try:
        end_incident(run, force, now, rebalance, clients)
    finally:
        _note_end(run)


def _note_start(run: Run, shifter: Shifter) -> None:
    if not (shift := shifter.shifts.get(shifter.clients.arn_if_known)):
        return
    # A shift that the incident joined or took over is older than the incident.
    at = max(shift.started, run.result.started)
    # An autoshift may have no id.
    identity = f"{shift.resource} {shift.zone_id} {shift.id or shift.started.isoformat()}"
    outbox.add_event(start_event(run.result, shifter.zone, identity, at))


def _note_end(run: Run) -> None:
    """Leaves an event for each zone that the incident left, so that each start has its end."""
    result, report = run.result, run.result.incident
    if not report or not (run.resolves or (report.write_up and _has_left_the_rest_to_recover(run))):
        return
    at = report.write_up.ended if report.write_up else clock.now()
    restored, payload = result.exit_code != Exit.NOT_RESTORED, summary_of(result) | {"report": result.report}
    for zone in (*(earlier.zone for earlier in report.earlier_write_ups), report.zone):
        outbox.add_event(end_event(result.cluster, zone, at, restored, payload))


def _has_left_the_rest_to_recover(run: Run) -> bool:
    """Tells whether the release began and could not finish. No later `incident end` will then find an incident."""
    was_displaced = run.lock and run.lock.lost
    return not was_displaced and not any(engine.journal.state == "held" for engine in run.engines)
