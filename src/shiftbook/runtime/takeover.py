"""The conversion of a drill into an incident, once a person has taken its shift over."""

from functools import partial

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.changes.comments import drill_that_started, is_incident_of, reason_in
from shiftbook.changes.engine import Engine
from shiftbook.changes.incident import IncidentShift
from shiftbook.changes.journal import Entry
from shiftbook.changes.power import CreatePowerTemplate, InterruptPower
from shiftbook.changes.shift import ShiftCluster, TakenOver
from shiftbook.changes.workloads import CordonNode
from shiftbook.errors import Displaced, Exit, ShiftbookError
from shiftbook.model.incident import Hold, TimelineEvent
from shiftbook.runtime.run import Run
from shiftbook.suggested_command import suggest
from shiftbook.waiting import retrying


def convert_drill_to_incident(run: Run, engine: Engine, taken: TakenOver, with_kubernetes: bool = True) -> None:
    """Makes the drill an incident: its other shifts last as long as the taken one, and its changes stay.

    A power interruption does not stay, since it would only add to the incident.
    """
    engine.restore_power()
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
        engine.undo([entry for entry in journal.to_undo if isinstance(entry.change, CordonNode)])  # to free the node
        _check_power_is_back(run, engine)
    except Displaced:
        return  # an incident has inherited the journal
    except ShiftbookError as error:
        run.result.note_problem(
            Exit.NOT_RESTORED, f"Its journal does not say so yet. Run `{suggest('recover')}`. {error}"
        )


def _check_power_is_back(run: Run, engine: Engine) -> None:
    entries = [e for e in engine.journal.to_undo if isinstance(e.change, InterruptPower | CreatePowerTemplate)]
    engine.undo(entries)
    for entry in (entry for entry in entries if entry.outstanding):
        run.result.note_problem(Exit.NOT_RESTORED, f"Not restored: {entry}")


def _keep_shifted(engine: Engine, wanted: IncidentShift) -> IncidentShift | None:
    clients = engine.clients
    for shift in clients.arc.active_shifts(wanted.arn):
        if shift.is_manual and shift.zone_id == wanted.zone.id and drill_that_started(shift):
            minutes = wanted.minutes if shift.minutes_left(clock.now()) < wanted.minutes else None
            shift = clients.arc.renew(shift, minutes, wanted.comment(clients.name))
        if shift.zone_id == wanted.zone.id and is_incident_of(clients.name, shift):
            return replace(wanted, id=shift.id)
    return None
