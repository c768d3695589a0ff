"""How an incident's run ends, from reading ARC and the cluster again. Anyone may have acted since it last looked."""

from contextlib import suppress
from functools import partial

from msgspec import Struct

from shiftbook.changes.comments import is_incident_of
from shiftbook.changes.journal import Journals
from shiftbook.changes.lock import Holder, lock_holder
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.durations import format_time
from shiftbook.errors import ApiError, Exit, ShiftbookError
from shiftbook.incident.report import IncidentReport
from shiftbook.model.aws import Shift, Zone, applied, resource_name
from shiftbook.runtime.run import Run
from shiftbook.text import sentence
from shiftbook.waiting import read_with_timeout, retrying

_FOR_ARC = 20  # seconds
_END_AGAIN = "To finish, run `shiftbook incident end` again."
_HOLD_STAYS = f"The hold stays. {_END_AGAIN}"


class _Standing(Struct):
    """A value is None where it was not read."""

    shifts: list[Shift] | None = None  # the cluster's
    balancers: list[Shift] = []  # the incident's
    journals: Journals | None = None
    rival: Holder | None = None  # another run that has the lock


def shifted_until(cluster: str, zone: Zone, shift: Shift) -> str:
    until = "AWS ends its autoshift" if shift.is_autoshift else format_time(shift.expires)
    return f"Cluster {cluster} is shifted away from {zone} until {until}."


def check_start(run: Run, report: IncidentReport) -> None:
    if not report.shifted:
        return
    now = _read(run, with_kubernetes=bool(run.lock and run.lock.acquired))
    _check_shift(run, report, now)
    holds = [journal.hold for journal in now.journals.holds if journal.hold] if now.journals else []
    if now.journals and not report.shifted and holds:
        still = "The cluster is still held" if now.journals.hold_has_changes else "The incident is still open"
        run.result.note_problem(Exit.REFUSED, f"{still}. To finish, run `shiftbook incident end`.")
    elif now.journals and report.shifted and not any(hold.zone == report.zone and hold.complete for hold in holds):
        who = f"{sentence(str(now.rival))} has the lock." if now.rival else "To finish it, run this again."
        run.result.note_problem(Exit.REFUSED, f"The hold is not complete. {who}")


def check_extend(run: Run, report: IncidentReport) -> None:
    if report.shifted:
        _check_shift(run, report, _read(run, with_kubernetes=False))
    if report.shifted and not report.expires:
        run.result.note_problem(Exit.REFUSED, "The shift that was extended has ended since.")


def _check_shift(run: Run, report: IncidentReport, now: _Standing) -> None:
    if now.shifts is None:
        return
    name, shift = run.clients.name, applied(now.shifts)
    if shift and shift.zone_id == report.zone.id:
        if report.expires != (expires := None if shift.is_autoshift else shift.expires):
            report.expires, run.result.summary = expires, shifted_until(name, report.zone, shift)
        return
    report.shifted, report.expires, report.warnings = False, None, []
    run.result.summary = f"Cluster {name} is no longer shifted away from {report.zone}."
    instead = f"The cluster now has {shift}." if shift else "The shift was ended while this run was under way."
    for problem in (instead, *_still_shifted(now.balancers)):
        run.result.note_problem(Exit.REFUSED, problem)


def check_end(run: Run, zone: Zone, released: bool) -> None:
    """`released` is whether this run got to the end. It has written its own summary then."""
    now, result, name = _read(run), run.result, run.clients.name
    if now.shifts is None or now.journals is None:
        if not released and not result.not_put_back:
            result.note_problem(Exit.NOT_RESTORED, _HOLD_STAYS)
        return
    held, ours = now.journals.that_are("held"), {engine.journal.name for engine in run.engines}
    undoing = [j for j in now.journals.that_are("running") if j.to_undo and (j.flow == "incident" or j.name in ours)]
    for problem in now.journals.unreadable:
        result.note_problem(Exit.NOT_RESTORED, f"{problem} What it lists may still be held.")
    if released and now.shifts:
        result.summary = f"The incident on {name} was ended, but the cluster has been shifted again."
        result.note_problem(Exit.REFUSED, f"It now has {applied(now.shifts)}. See `shiftbook status`.")
    elif held or undoing or now.shifts or now.balancers or now.journals.unreadable:
        result.summary = f"The incident on {name} is not over."
        problems = _still_shifted(now.balancers)
        if now.rival:
            problems.append(f"{sentence(str(now.rival))} has taken over, and may end it. See `shiftbook status`.")
        elif held or now.shifts or now.balancers:
            problems.append(_HOLD_STAYS if now.journals.hold_has_changes else _END_AGAIN)
        elif undoing and not result.not_put_back:
            problems.append("To finish, run `shiftbook recover`.")
        for problem in problems:
            result.note_problem(Exit.NOT_RESTORED, problem)
    elif not released:
        by = "another run ended it" if run.lock and run.lock.lost else "its shift has ended"
        result.summary = f"The incident on {name} is over: {by}, and nothing is held for {zone}."


def check_hold(run: Run, shift: Shift) -> None:
    """For `watch`, which has said that it holds the cluster."""
    journals = _read(run, with_arc=False).journals
    if journals and not any(journal.hold and journal.hold.zone.id == shift.zone_id for journal in journals.holds):
        run.result.summary = f"Cluster {run.clients.name} is not held for {shift}."
        run.result.note_problem(Exit.REFUSED, "Another run has released the hold.")


def check_release(run: Run, zone: Zone | None) -> None:
    """For `watch`."""
    if (journals := _read(run, with_arc=False).journals) is None:
        return
    name, partly = run.clients.name, any(j.to_undo and j.flow == "watch" for j in journals.that_are("running"))
    released = "partly released" if partly or run.result.not_put_back else "released"
    if journals.holds:
        state = "is still held" if journals.hold_has_changes else "is still being watched"
        run.result.summary = f"Cluster {name} {state}."
    elif zone and run.engines and not any(engine.journal.entries for engine in run.engines):
        run.result.summary = f"{zone} is back in {name}."
    elif zone and run.engines:
        run.result.summary = f"{zone} is back in {name}, and the hold is {released}."
    else:
        run.result.summary = f"The hold on cluster {name} is {released}."


def _still_shifted(balancers: list[Shift]) -> list[str]:
    return [f"{sentence(resource_name(s.resource))} is still shifted away from {s.zone_id}." for s in balancers]


def _read(run: Run, with_arc: bool = True, with_kubernetes: bool = True) -> _Standing:
    """What cannot be read is a problem, since the run then knows only what it remembers."""
    clients, now, read = run.clients, _Standing(), partial(retrying, first_delay=run.settings.timing.retry, retries=2)

    def from_arc() -> tuple[list[Shift], list[Shift]]:
        balancers = []
        with suppress(ApiError):  # it lags behind a cancel, so each is looked up where it is
            listed = (s for s in clients.arc.all_active_shifts() if is_incident_of(clients.name, s))
            balancers = [s for s in listed if s.resource != clients.arn and _is_on(run, s)]
        return read(partial(clients.arc.shifts_from_either_list, clients.arn)), balancers

    def note(what: str, error: ShiftbookError) -> None:
        run.result.note_problem(Exit.REFUSED, f"{what} could not be read again at the end. {error}")

    try:
        if with_arc:
            now.shifts, now.balancers = read_with_timeout(
                min(clients.timing.request_timeout, _FOR_ARC), "ARC", from_arc
            )
    except ShiftbookError as error:
        note("The shifts", error)
    try:
        if with_kubernetes:
            clients.reach_kubernetes()
            holder, now.journals = read(lambda: (lock_holder(clients.kube), read_journals_and_marks(clients)))
            now.rival = holder if holder and holder.run != run.id else None
    except ShiftbookError as error:
        note("The hold", error)
    return now


def _is_on(run: Run, shift: Shift) -> bool:
    return any(other.id == shift.id for other in run.clients.arc.active_shifts(shift.resource))
