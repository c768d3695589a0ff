"""Corrects an incident's result by the final state of ARC and the cluster, which anyone may have changed."""

from shiftbook.durations import format_time
from shiftbook.errors import Exit
from shiftbook.hold.final_state import FinalState, read_final_state
from shiftbook.model.aws import Shift, Zone, applied, resource_name
from shiftbook.model.incident import IncidentReport
from shiftbook.runtime.run import Run
from shiftbook.suggested_command import suggest
from shiftbook.text import sentence


def shifted_until(cluster: str, zone: Zone, shift: Shift) -> str:
    until = "AWS ends its autoshift" if shift.is_autoshift else format_time(shift.expires)
    return f"Cluster {cluster} is shifted away from {zone} until {until}."


def check_start(run: Run, report: IncidentReport) -> None:
    if not report.shifted:
        return
    now = read_final_state(run, with_kubernetes=bool(run.lock and run.lock.acquired))
    _check_shift(run, report, now)
    holds = [journal.hold for journal in now.journals.holds if journal.hold] if now.journals else []
    if now.journals and not report.shifted and holds:
        still = "The cluster is still held" if now.journals.hold_has_changes else "The incident is still open"
        run.result.note_problem(Exit.REFUSED, f"{still}. To finish, run `{suggest('incident end')}`.")
    elif now.journals and report.shifted and not any(hold.zone == report.zone and hold.applied for hold in holds):
        who = f"{sentence(str(now.rival))} has the lock." if now.rival else "To finish it, run this again."
        run.result.note_problem(Exit.REFUSED, f"The hold is not complete. {who}")


def check_extend(run: Run, report: IncidentReport) -> None:
    if report.shifted:
        _check_shift(run, report, read_final_state(run, with_kubernetes=False))
    if report.shifted and not report.expires:
        run.result.note_problem(Exit.REFUSED, "The shift that was extended has ended since.")


def _check_shift(run: Run, report: IncidentReport, now: FinalState) -> None:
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
    """Corrects the result of `incident end`. `released` is whether the run released the whole hold."""
    now, result, name = read_final_state(run), run.result, run.clients.name
    if now.shifts is None or now.journals is None:
        if not released and not result.not_put_back:
            result.note_problem(Exit.NOT_RESTORED, f"The hold stays. {_how_to_finish()}")
        return
    held, ours = now.journals.that_are("held"), {engine.journal.name for engine in run.engines}
    undoing = [j for j in now.journals.that_are("running") if j.to_undo and (j.flow == "incident" or j.name in ours)]
    for problem in now.journals.unreadable:
        result.note_problem(Exit.NOT_RESTORED, f"{problem} What it lists may still be held.")
    if released and now.shifts:
        result.summary = f"The incident on {name} was ended, but the cluster has been shifted again."
        result.note_problem(Exit.REFUSED, f"It now has {applied(now.shifts)}. See `{suggest('status')}`.")
    elif held or undoing or now.shifts or now.balancers or now.journals.unreadable:
        result.summary = f"The incident on {name} is not over."
        problems = _still_shifted(now.balancers)
        if now.rival:
            problems.append(f"{sentence(str(now.rival))} has the lock, and may end it. See `{suggest('status')}`.")
        elif held or now.shifts or now.balancers:
            problems.append(
                f"The hold stays. {_how_to_finish()}" if now.journals.hold_has_changes else _how_to_finish()
            )
        elif undoing and not result.not_put_back:
            problems.append(f"To finish, run `{suggest('recover')}`.")
        for problem in problems:
            result.note_problem(Exit.NOT_RESTORED, problem)
    elif not released:
        by = "another run ended it" if run.lock and run.lock.lost else "its shift has ended"
        result.summary = f"The incident on {name} is over: {by}, and nothing is held for {zone}."


def _still_shifted(balancers: list[Shift]) -> list[str]:
    return [f"{sentence(resource_name(s.resource))} is still shifted away from {s.zone_id}." for s in balancers]


def _how_to_finish() -> str:
    return f"To finish, run `{suggest('incident end')}` again."
