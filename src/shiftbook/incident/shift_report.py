"""Puts into a run's result what `incident start` did to the shifts, and what to do if that failed."""

from collections.abc import Iterator
from contextlib import contextmanager

from shiftbook.errors import Exit, LoggedOut
from shiftbook.incident.briefing import NO_REASON
from shiftbook.incident.final_check import shifted_until
from shiftbook.incident.shifter import Shifter, nothing_was_shifted
from shiftbook.incident.timeline import open_report
from shiftbook.model.aws import resource_name
from shiftbook.model.incident import IncidentReport
from shiftbook.model.notices import EXPIRED, zone_trouble
from shiftbook.runtime.plan import brief_shift_warning
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run
from shiftbook.suggested_command import suggest
from shiftbook.text import sentence


def open_incident(run: Run, shifter: Shifter) -> IncidentReport:
    run.connect(shifter.clients)
    run.notifies, run.result.summary = "incident", f"Cluster {run.clients.name} was not shifted."
    report = open_report(run, shifter.zone)
    report.reason = shifter.request.reason or NO_REASON
    report.warnings += brief_shift_warning(shifter.minutes * 60, run.settings)
    return report


@contextmanager
def reporting_the_shift(run: Run, shifter: Shifter, report: IncidentReport) -> Iterator[None]:
    """Reports the shifts that were made, however the block ends."""
    try:
        yield
    except BaseException as error:
        _note_shifts(run, shifter, report)  # a signal may come just after the shift
        _note_doubts(run, shifter)
        if isinstance(error, LoggedOut) and not (shifter.events or run.clients.arc.unanswered_starts):
            raise nothing_was_shifted(error) from error
        raise
    _note_shifts(run, shifter, report)
    if shifter.started_unseen:
        unseen = "ARC would not list the shifts that there were, so this one may override an autoshift."
        run.result.note_problem(Exit.REFUSED, f"{unseen} See `{suggest('status')}`.")


def _note_shifts(run: Run, shifter: Shifter, report: IncidentReport) -> None:
    report.timeline = shifter.events.copy()
    run.result.steps += [StepOutcome("Shift", "done", [event.text]) for event in shifter.events]
    if shift := shifter.shifts.get(run.clients.arn_if_known):
        report.shifted, report.expires = True, None if shift.is_autoshift else shift.expires
        shifter.zone = report.zone = run.clients.zone_as_known(shifter.zone.id)
        run.result.summary = shifted_until(run.clients.name, report.zone, shift)
        run.trouble, run.resolves = zone_trouble(report.zone.name or report.zone.id), [EXPIRED]


def _note_doubts(run: Run, shifter: Shifter) -> None:
    """Says what a failure has left uncertain or half done, and how to go on."""
    result, cluster = run.result, run.clients.arn_if_known
    unanswered = run.clients.arc.unanswered_starts - shifter.shifts.keys()
    for arn in sorted(unanswered):
        unknown = f"{sentence(resource_name(arn))} may be shifted: ARC has not said. See `{suggest('status')}`."
        if arn == cluster:
            result.summary = unknown
        else:
            result.note_problem(Exit.REFUSED, unknown)
    if shifter.events and cluster not in unanswered:
        advice = f"Wait a minute and run this again, or give up with `{suggest('incident end')}`."
        stays = "What is listed above stays, and Shiftbook may have changed the cluster too."
        result.note_problem(Exit.REFUSED, f"{stays} {advice}")
    if shifter.is_arc_silent and not shifter.is_shifted:
        result.summary, run.trouble = shifter.describe_silence(), zone_trouble(run.zone)
        advice = "Run this command again, or run the AWS CLI command below from a machine that can reach ARC."
        result.steps.append(StepOutcome("Shift the cluster", "left-to-you", [advice], shifter.aws_command()))
