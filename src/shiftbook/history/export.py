"""The history for other programs: CSV for a spreadsheet, and OpenMetrics for an alert."""

import csv
import io
import re
from collections.abc import Iterator
from datetime import UTC

from prometheus_client import CollectorRegistry, Gauge
from prometheus_client.openmetrics.exposition import generate_latest

from shiftbook.drill.record_report import kind_of
from shiftbook.history.coverage import ZoneCoverage
from shiftbook.history.report import History
from shiftbook.render.document import printable

_COLUMNS = (
    "cluster",
    "zone",
    "kind",
    "started",
    "verdict",
    "seconds",
    "gaps",
    "who",
    "reason",
    "notes",
    "run",
    "report",
)
# Some spreadsheets also start a new cell at a semicolon, whatever the quotes say.
_FORMULA = re.compile(r"(^|[;\n])(?=[\s\"]*[=+@\uff1d\uff0b\uff20\uff0d-])")
_METRICS = {
    "drill_overdue": "1 if the zone is overdue, or was never drilled.",
    "last_drill_timestamp_seconds": "When the zone's last drill started.",
    "last_drill_duration_seconds": "How long its shift lasted.",
    "last_drill_failed": "1 if the zone's last drill failed or was aborted.",
    "open_gaps": "How many workloads were down or short in it.",
}


def to_csv(history: History) -> str:
    writer = csv.DictWriter(text := io.StringIO(), _COLUMNS)
    writer.writeheader()
    for row in _rows(history):
        writer.writerow({column: _FORMULA.sub(r"\1'", printable(str(value))) for column, value in row.items()})
    return text.getvalue()


def _rows(history: History) -> Iterator[dict[str, object]]:
    for run in history.drills:
        yield {
            "cluster": run.cluster,
            "zone": run.zone,
            "kind": kind_of(run),
            "started": f"{run.started.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "verdict": run.verdict,
            "seconds": run.drill.seconds if run.drill else "",
            "gaps": " ".join(gap.subject for gap in run.gaps),
            "who": run.started_by,
            "reason": run.reason,
            "notes": " ".join([*run.problems, *run.limits]),
            "run": run.run,
            "report": run.report,
        }
    for one in history.incidents:
        yield {
            "cluster": one.cluster,
            "zone": one.zone.name,
            "kind": "incident",
            "started": f"{one.shifted.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "seconds": round((one.ended - one.shifted).total_seconds()),
            "gaps": " ".join(dict.fromkeys(spell.name for spell in one.spells if spell.kind == "workload")),
            "who": one.who,
            "reason": one.reason,
            "report": one.report,
        }
    for zone in history.overdue:
        yield {"cluster": zone.cluster, "zone": zone.zone, "kind": "missing drill", "verdict": zone.status}
    for problem in history.unreadable:
        yield {"kind": "unreadable", "notes": problem}


def to_openmetrics(history: History) -> str:
    registry = CollectorRegistry()
    gauges = {
        name: Gauge(f"shiftbook_{name}", meaning, ["cluster", "zone"], registry=registry)
        for name, meaning in _METRICS.items()
    }
    for zone in history.zones:
        for name, value in _samples(zone).items():
            gauges[name].labels(printable(zone.cluster), printable(zone.zone)).set(value)
    unreadable = Gauge("shiftbook_unreadable_records", "Records or stores that could not be read.", registry=registry)
    unreadable.set(len(history.unreadable))
    return str(generate_latest(registry).decode())


def _samples(zone: ZoneCoverage) -> dict[str, float]:
    samples = {"drill_overdue": float(zone.status != "drilled")}
    if zone.last_drill or zone.failed:
        samples["last_drill_failed"] = float(zone.failed)
    if not zone.last_drill:
        return samples
    return samples | {
        "last_drill_timestamp_seconds": zone.last_drill.timestamp(),
        "last_drill_duration_seconds": zone.seconds or 0,
        "open_gaps": len(zone.open_gaps),
    }
