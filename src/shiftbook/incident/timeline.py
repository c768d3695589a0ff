"""The report of an incident's run, and the timeline in it."""

import logging
from collections.abc import Iterable

from shiftbook.changes.comments import reason_in
from shiftbook.changes.journal import Approval
from shiftbook.incident.plan import EndPlan
from shiftbook.incident.record import keep_timeline
from shiftbook.incident.report import IncidentReporter
from shiftbook.model.aws import Zone, resource_name
from shiftbook.model.incident import IncidentReport, TimelineEvent
from shiftbook.runtime.reporter import describe_approval
from shiftbook.runtime.run import Run

log = logging.getLogger(__name__)


def open_report(run: Run, zone: Zone) -> IncidentReport:
    wrong = [f"Left out a wrong setting, and used its default: {problem}" for problem in run.wrong_settings]
    run.zone = zone.name or zone.id
    run.reporter = IncidentReporter()
    run.result.incident = report = IncidentReport(zone, warnings=wrong)
    return report


def note(report: IncidentReport, text: str) -> None:
    report.timeline.append(TimelineEvent(text))
    log.info("%s", text)


def open_timeline(run: Run, plan: EndPlan) -> IncidentReport:
    report, found = open_report(run, plan.zone), plan.found
    for shift in found.others if found.journals else found.others + found.ours:
        text = f"ARC started the shift of {resource_name(shift.resource)} away from {shift.zone_id}: {reason_in(shift)}"
        report.timeline.append(TimelineEvent(text, shift.started))
    report.timeline += [
        *approvals_as_events(run.result.approvals),
        *map(TimelineEvent, [] if plan.overruled else plan.notes),
    ]
    if plan.overruled is not None:
        concerns = " ".join(plan.overruled)
        against = f"--force overruled this: {concerns}" if concerns else "There was nothing to overrule."
        report.timeline.append(TimelineEvent(f"`incident end` was run with --force. {against}"))
    return report


def approvals_as_events(approvals: Iterable[Approval]) -> list[TimelineEvent]:
    return [TimelineEvent(f"{approval.question}. {describe_approval(approval)}", approval.at) for approval in approvals]


def write_timeline(run: Run, report: IncidentReport) -> None:
    known = {event.text for event in report.timeline}
    report.timeline += [TimelineEvent(problem) for problem in run.result.problems if problem not in known]
    report.timeline.sort(key=lambda event: event.at)
    keep_timeline(run)
