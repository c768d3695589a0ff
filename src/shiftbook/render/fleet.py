"""What each cluster of a fleet answered, in one table."""

from collections import Counter
from typing import Any

from msgspec import Struct

from shiftbook import clock
from shiftbook.audit.report import audit_headline, audit_json
from shiftbook.audit.run_rules import Audit
from shiftbook.errors import Exit
from shiftbook.render.document import Document, Heading, Row, Rows, Styled, Table
from shiftbook.runtime.result import Result, describe_result
from shiftbook.status.report import Status
from shiftbook.text import listing, plural

AUDIT_COLUMNS = ["Findings", "Worst"]
STATUS_COLUMNS = ["Zones", "Shifts", "ARC", "Needs attention"]


class Answer(Struct):
    exit_code: Exit
    cells: Row = []
    as_json: object = None
    headline: str = ""
    error: str = ""


def audit_answer(audit: Audit) -> Answer:
    code, unread = audit.exit_code(audit.evidence.settings.audit.fail_on), listing(audit.evidence.objects.unread)
    worst = [f"{finding.subject}: {finding.rule}" for finding in audit.findings[:3]]
    count = Styled(audit_headline(audit), "red" if code == Exit.FAILED else "")
    now = audit.present.headline(clock.now())
    details = "\n".join(filter(None, [now, *worst, unread and f"Not read: {unread}."]))
    return Answer(code, [count, details], audit_json(audit), f"{count.text}.")


def status_answer(status: Status) -> Answer:
    unhealthy = [status.health[zone].why.rstrip(".") for zone in status.unhealthy]
    states = Counter(status.health[zone.name].state for zone in status.zones or () if zone.name in status.health)
    rest = f"{states['healthy']} look healthy" + (f", {states['unknown']} unknown" if states["unknown"] else "")
    zones = "\n".join(unhealthy) or ("unknown" if status.zones is None else rest)
    shifts = "unknown" if status.shifts is None else "\n".join(dict.fromkeys(map(str, status.shifts))) or "none"
    arc = "unknown" if status.registered is None else "registered" if status.registered else "not registered"
    journals = status.journals or []
    attention = [
        *filter(None, [status.now]),
        *(f"AWS has an autoshift away from {zone}." for zone in status.region_autoshifts or ()),
        *(f"Alarm {alarm.name} is firing." for alarm in status.alarms or () if alarm.state == "ALARM"),
        *(["A run did not restore everything."] if any(journal.dead for journal in journals) else []),
        *(["It is held."] if any(one.state == "held" and one.changed_the_cluster for one in journals) else []),
        *status.mismatches,
        *status.reverted,
        *status.unknown,
    ]
    cells: Row = [
        Styled(zones, "red" if unhealthy else ""),
        Styled(shifts, "yellow" if status.shifts else ""),
        "autoshift on" if status.autoshift else arc,
        Styled("\n".join(attention), "yellow"),
    ]
    return Answer(status.exit_code, cells, status, f"{'; '.join(unhealthy) or f'zones: {zones}'}.")


def describe_fleet(answers: dict[str, Answer], columns: list[str], command: str) -> Document:
    failed: Row = [Styled("unknown", "yellow")] * (len(columns) - 1)
    rows = [[name, *(answer.cells or [*failed, Styled(answer.error, "yellow")])] for name, answer in answers.items()]
    return [Table(["Cluster", *columns], rows), Styled(f"For one in full: shiftbook {command} --cluster NAME", "dim")]


def incident_answer(result: Result) -> Answer:
    style = "" if result.exit_code == Exit.FINE else "red"
    count = f" {plural(len(result.warnings), 'message')} above." if result.warnings else ""
    return Answer(result.exit_code, [Styled(result.headline + count, style)], result, result.headline)


def describe_incidents(
    headline: str,
    answers: dict[str, Answer],
    results: dict[str, Result],
    not_yet_shown: dict[str, Document],
    warnings: list[str],
) -> Document:
    """Each cluster's details come first, so that the table is what stays on the screen."""
    document: Document = []
    for name, result in results.items():
        document += [Heading(f"Cluster {name}", "bold underline"), *not_yet_shown[name], *describe_result(result, True)]
    rows: Rows = [
        [name, str(int(answer.exit_code)), *(answer.cells or [Styled(f"WARNING: {answer.error}", "red")])]
        for name, answer in answers.items()
    ]
    style = "bold green" if worst_code(answers) == Exit.FINE else "bold red"
    document += [Heading(headline, style), Table(["Cluster", "Exit code", "Result"], rows)]
    return document + [Styled(f"WARNING: {warning}", "red") for warning in warnings]


def fleet_json(answers: dict[str, Answer]) -> dict[str, Any]:
    clusters = [
        {"name": name, "exit_code": answer.exit_code, "error": answer.error or None, "result": answer.as_json}
        for name, answer in answers.items()
    ]
    return {"schema": 1, "clusters": clusters}


def worst_code(answers: dict[str, Answer]) -> Exit:
    return max(answer.exit_code for answer in answers.values())
