"""An incident: what to know before leaving a zone, what that cannot help, and the timeline."""

from shiftbook.audit.forecast_report import LEGEND, describe_forecast, describe_present, describe_stores
from shiftbook.model.aws import Zone
from shiftbook.model.incident import Overload, TimelineEvent
from shiftbook.render.document import Document, Heading, Rows, Styled, Table
from shiftbook.runtime.reporter import Reporter
from shiftbook.runtime.result import Result
from shiftbook.suggested_command import suggest
from shiftbook.zone_health.assessment import Assessment
from shiftbook.zone_health.report import describe_overloads, describe_stuck

_ROWS = 8
_MOST_NOTIFIED = 5  # workloads that a shift cannot help


def describe_assessment(found: Assessment, zone: Zone, overloads: list[Overload]) -> Document:
    outlooks = found.if_left.workloads.values()
    heading, *tables = describe_forecast(found.if_left, zone, lambda ref: found.minimums.get(ref, 1), outlooks)
    document: Document = [*describe_present(found.current_outage), heading]
    for table in (table for table in tables if isinstance(table, Table)):
        more = f" {len(table.rows) - _ROWS} more: `{suggest('forecast')}`." if len(table.rows) > _ROWS else ""
        document += [Table(table.headers, table.rows[:_ROWS]), Styled(LEGEND + more, "dim")]
    document += describe_overloads(zone.name, overloads, _ROWS)
    document += describe_stores(found.objects, zone.name)
    dangers = (Styled(f"WARNING: {danger}", "bold red") for danger in found.dangers)
    return [*document, *map(Styled, found.cautions), *dangers]


class IncidentReporter(Reporter):
    """A reporter that adds the incident's timeline, and what a shift cannot help."""

    def details(self, result: Result, brief: bool) -> Document:
        if not (report := result.incident):
            return []
        timeline = describe_timeline(report.timeline) if report.timeline and not brief else []
        listed = [one for one in report.overloads if not (brief and one.stays)]  # the warnings name those that stay
        overloads = describe_overloads(report.zone.name, listed, _ROWS if brief else None)
        return timeline + overloads + describe_stuck(report.cannot_help, _ROWS * 3 if brief else None)

    def notification_lines(self, result: Result) -> list[str]:
        if not (report := result.incident):
            return result.warnings
        lines = []
        if report.reason:
            who = next((f"Started by {approval.who}. " for approval in result.approvals if approval.approved), "")
            lines += [report.now, f"{who}Reason: {report.reason}"]
        stuck = (f"A shift cannot help {one.workload}. {one.problem}" for one in report.cannot_help[:_MOST_NOTIFIED])
        eased = [one.detail for one in report.overloads if one.stays is False][:_MOST_NOTIFIED]
        return [*lines, *result.warnings, *eased, *stuck, *report.notes]


def describe_timeline(moments: list[TimelineEvent]) -> Document:
    rows: Rows = [[f"{moment.at:%Y-%m-%d %H:%M:%S}", moment.text] for moment in moments]
    return [Heading("Timeline"), Table(["When (UTC)", "What"], rows)]
