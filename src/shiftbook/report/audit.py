"""An audit, for people and as JSON."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from shiftbook.forecast.outlook import Outlook
from shiftbook.model.kube import Ref
from shiftbook.report.document import Document, Heading, Row, Rows, Styled, Table
from shiftbook.report.forecast import STYLES, State, counts_of, headline, legend_for, outlook_json, state_of
from shiftbook.rules.audit import Audit
from shiftbook.rules.rule import SEVERITIES, Finding
from shiftbook.text import listing, plural

_SEVERITY_STYLES = {"critical": "bold red", "high": "red", "medium": "yellow", "low": "dim"}


def audit_headline(audit: Audit) -> str:
    counts = Counter(finding.severity for finding in audit.findings)
    by_severity = ", ".join(f"{counts[severity]} {severity}" for severity in SEVERITIES if counts[severity])
    return f"{plural(len(audit.findings), 'finding')}: {by_severity}" if audit.findings else "No findings"


def describe_audit(audit: Audit, most: int | None = None) -> Document:
    """`most` limits the rows of each table."""
    document: Document = [Styled(note, "yellow") for note in audit.evidence.objects.notes]
    document += _by_zone(audit, most)
    document.append(Heading(audit_headline(audit)))
    if rows := list(_rows(audit.findings[:most])):
        document += [Table(["Severity", "What", "Finding"], rows), *_more(len(audit.findings), most)]
    if audit.accepted:
        accepted: Rows = [[f.rule, str(f.subject), reason] for f, reason in audit.accepted[:most]]
        document += [
            Heading("Accepted"),
            Table(["Rule", "What", "Reason"], accepted),
            *_more(len(audit.accepted), most),
        ]
    for why in dict.fromkeys(audit.skipped.values()):
        rules = [rule for rule, its_why in audit.skipped.items() if its_why == why]
        document.append(Styled(f"Skipped {listing(rules, most=30)}. {why}", "dim"))
    return document + [Styled(note, "dim") for note in dict.fromkeys(audit.notes)]


def brief_audit(audit: Audit, most: int = 5) -> Document:
    """For just before an approval."""
    rows: Rows = [
        [Styled(f"{finding.subject}", _SEVERITY_STYLES[finding.severity or ""]), f"{finding.message} ({finding.rule})"]
        for finding in audit.findings[:most]
    ]
    table: Document = [Table(["", ""], rows), *_more(len(audit.findings), most)] if rows else []
    return [Heading(f"Audit: {audit_headline(audit).lower()}"), *table]


def audit_json(audit: Audit) -> dict[str, Any]:
    evidence = audit.evidence
    return {
        "schema": 1,
        "findings": [_finding_json(finding) for finding in audit.findings],
        "skipped": [{"rule": rule, "why": why} for rule, why in audit.skipped.items()],
        "accepted": [_finding_json(finding) | {"reason": reason} for finding, reason in audit.accepted],
        "notes": [*evidence.objects.notes, *dict.fromkeys(audit.notes)],
        "workloads": [
            outlook_json(found, outlook)
            for by_zone in evidence.forecasts.values()
            for found in by_zone.values()
            for outlook in found.workloads.values()
            if _is_listed(audit, outlook) and state_of(outlook, evidence.minimum(outlook.ref)) != "FINE"
        ],
    }


def _finding_json(finding: Finding) -> dict[str, Any]:
    rest = {name: getattr(finding, name) for name in ("zones", "message", "fix")}
    return {"rule": finding.rule, "severity": finding.severity, **finding.subject._asdict(), **rest}


def _is_listed(audit: Audit, outlook: Outlook) -> bool:
    return bool(outlook.desired) and audit.covers(outlook.ref.namespace)


def _by_zone(audit: Audit, most: int | None) -> Document:
    evidence = audit.evidence
    cells: dict[Ref, list[tuple[State, Outlook]]] = {}
    document: Document = []
    for zone in (zone for zone in evidence.objects.node_zones if zone.name in evidence.outage):
        states = []
        for ref, outlook in evidence.outage[zone.name].workloads.items():
            if _is_listed(audit, outlook):
                states.append(state := state_of(outlook, evidence.minimum(ref)))
                cells.setdefault(ref, []).append((state, outlook))
        document.append(Heading(headline(zone, "outage", states)))

    worst_finding = {finding.subject: place for place, finding in reversed(list(enumerate(audit.findings)))}

    def badness(ref: Ref) -> tuple[object, ...]:
        return min(list(STYLES).index(s) for s, _ in cells[ref]), worst_finding.get(ref, len(audit.findings)), ref[1:]

    harmed = sorted((ref for ref, row in cells.items() if any(state != "FINE" for state, _ in row)), key=badness)
    if rows := [[str(ref), *(_cell(*cell) for cell in cells[ref])] for ref in harmed[:most]]:
        shown = [outlook for ref in harmed[:most] for _, outlook in cells[ref]]
        document += [Table(["Workload", *evidence.zones], rows), *_more(len(harmed), most), legend_for(shown)]
    return document


def _cell(state: State, outlook: Outlook) -> str | Styled:
    return Styled("fine", "dim") if state == "FINE" else Styled(f"{state:5} {counts_of(outlook)}", STYLES[state])


def _rows(findings: list[Finding]) -> Iterator[Row]:
    """Neighbours with the same fix say it once."""
    for (severity, rule, fix), group in groupby(findings, lambda f: (f.severity or "", f.rule, f.fix)):
        alike = list(group)
        for finding in alike:
            yield [Styled(severity.upper(), _SEVERITY_STYLES[severity]), str(finding.subject), finding.message]
        yield ["", Styled(rule, "dim"), Styled(f"{'Fix for each' if len(alike) > 1 else 'Fix'}: {fix}", "cyan")]


def _more(count: int, most: int | None) -> Document:
    hidden = count - (most or count)
    hint = f"{hidden} more. `shiftbook audit --format markdown`, or any other format, has them all."
    return [Styled(hint, "dim")] if hidden > 0 else []
