"""The zones' open risks in the history, each with its source and date."""

from collections.abc import Iterator
from datetime import UTC

from shiftbook.history.coverage import ZoneCoverage
from shiftbook.history.risks import Risk, Risks
from shiftbook.render.document import Document, Heading, Rows, Styled, Table
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural

_WORST_FIRST = {"down": "red", "critical": "red", "high": "red", "short": "yellow", "medium": "yellow", "low": ""}


def source_of(risks: Risks) -> str:
    return f"{risks.source} of {risks.as_of.astimezone(UTC):%Y-%m-%d}"


def risks_in_brief(risks: Risks | None) -> list[str]:
    """Returns the lines for a zone's cell in the grid."""
    if not risks or risks.count is None:
        return ["Open risks: unknown"]
    count = f"at least {risks.count}" if risks.incomplete else risks.count or "none found"
    return [f"Open risks: {count}", f"({source_of(risks)})"]


def describe_risks(zones: list[ZoneCoverage], most: int | None, is_live: bool) -> Document:
    """Returns the table of risks, worst first. A risk that is the same in several zones has one row."""
    where: dict[tuple[str, Risk, str], list[str]] = {}
    for zone in zones:
        if risks := zone.risks:
            for risk in risks.found:
                where.setdefault((zone.cluster, risk, source_of(risks)), []).append(zone.zone)
    worst_first = sorted(where, key=lambda key: list(_WORST_FIRST).index(key[1].level))
    rows: Rows = [
        [
            cluster,
            "\n".join(where[cluster, risk, source]),
            Styled(risk.level.upper(), _WORST_FIRST[risk.level]),
            risk.subject,
            f"{risk.detail} ({risk.rule})" if risk.rule else risk.detail,
            source,
        ]
        for cluster, risk, source in worst_first[:most]
    ]
    notes = [f"{len(where) - len(rows)} more are in --format html."] if len(where) > len(rows) else []
    table = [Table(["Cluster", "Zone", "Risk", "What", "If the zone is lost", "Source"], rows)] if rows else []
    notes += _limits(zones, is_live)
    return [Heading("Open risks"), *table, *(Styled(note, "dim") for note in notes)] if rows or notes else []


def _limits(zones: list[ZoneCoverage], is_live: bool) -> Iterator[str]:
    for zone in zones:
        if zone.risks and zone.risks.incomplete:
            yield f"{zone.cluster} {zone.zone}, {source_of(zone.risks)}: {zone.risks.incomplete}"
        if zone.risks and (more := zone.risks.not_listed):
            yield f"{zone.cluster} {zone.zone}: the record counts {plural(more, 'more risk')}, and does not list them."
    if moved := sorted({zone.cluster for zone in zones if zone.risks and zone.risks.pods_moved_since}):
        yield f"A drill has moved pods in {listing(moved, 4)} since the audit, so the other zones may have more risks."
    sources = {zone.risks.source if zone.risks else None for zone in zones}
    if "drill forecast" in sources:
        yield (
            "A drill's forecast lists the workloads that would stop or stay short in an outage, on the day of that "
            "drill. The forecast leaves out overloads and the audit's other rules."
        )
    if not is_live:
        yield f"For today's risks in every zone that has nodes, run `{suggest('history', '--audit')}`."
