"""Which zones of which clusters have been drilled, and what is still open there. Pure."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import takewhile
from typing import Literal

from msgspec import Struct

from shiftbook.drill.record_report import is_a_whole_drill, kind_of
from shiftbook.model.incident import WriteUp
from shiftbook.records.period import Period
from shiftbook.runtime.result import Result

CoverageStatus = Literal["drilled", "overdue", "never drilled"]

_BAD = ("failed", "aborted")


class Records(Struct):
    """One cluster's records, newest first. `is_all` is true if none was left unread."""

    cluster: str
    zones: dict[str, str]  # names and ids, from the settings
    overdue_days: int
    runs: list[Result] = []
    incidents: list[WriteUp] = []
    unreadable: list[str] = []
    is_all: bool = True
    outside: list[Result] = []  # the newest of any time, if nothing else names the zones

    @property
    def zone_names(self) -> list[str]:
        """Returns the zones in the settings, and the zones that had pods at the last drill."""
        last = next((run.drill for run in (*self.runs, *self.outside) if run.drill), None)
        return sorted({*self.zones, *((last.zone.name, *last.chart.ready) if last else ())})

    def drills_of(self, zone: str) -> list[Result]:
        return [run for run in self.runs if is_a_whole_drill(run) and run.drill and run.drill.zone.name == zone]

    def last_drill_failed(self, zone: str) -> bool:
        """Returns whether the zone's last drill failed.

        A drill that was cut short does not count as a drill of its zone, but its failure outranks an earlier pass.
        """
        ours = (run for run in self.runs if run.zone == zone and kind_of(run) == "drill")
        verdicts = (run.verdict for run in ours if is_a_whole_drill(run) or run.verdict in _BAD)
        return next(verdicts, "") in _BAD


class OpenGap(Struct):
    subject: str
    detail: str
    since: datetime  # the first of the drills in a row that had it
    days: int
    at_least: bool  # older records were not read


class ZoneCoverage(Struct):
    cluster: str
    zone: str  # empty if none of the cluster's is known
    status: CoverageStatus
    last_drill: datetime | None = None
    verdict: str = ""
    seconds: float | None = None
    run: str = ""
    drills: int = 0
    observed: int = 0
    incidents: int = 0
    open_gaps: list[OpenGap] = []
    due_within_days: int = 0
    failed: bool = False  # its last drill failed, or was aborted because it did harm


def coverage_of(records: Records, period: Period) -> Iterator[ZoneCoverage]:
    """Yields each zone's status. A zone is due once in a period that has a start, and else once in `overdue_days`."""
    due_since = period.since or period.end - timedelta(days=records.overdue_days)
    for zone in records.zone_names or [""]:
        drills = records.drills_of(zone)
        found = ZoneCoverage(
            records.cluster, zone, "never drilled" if records.is_all and not records.unreadable else "overdue"
        )
        found.due_within_days = records.overdue_days
        found.observed = sum(run.zone == zone and kind_of(run) != "drill" for run in records.runs)
        found.incidents = sum(incident.zone.name == zone for incident in records.incidents)
        found.failed = records.last_drill_failed(zone)
        if drills and (last := drills[0]).drill:
            found.status = "drilled" if last.started >= due_since else "overdue"
            found.last_drill, found.verdict, found.run = last.started, last.verdict, last.run
            found.seconds, found.drills = last.drill.seconds, len(drills)
            found.open_gaps = list(_open_gaps(drills, period.end, records.is_all))
        yield found


def _open_gaps(drills: list[Result], now: datetime, is_all: bool) -> Iterator[OpenGap]:
    each = [{gap.subject: gap.detail for gap in run.gaps} for run in drills]
    for subject, detail in each[0].items():
        in_a_row = sum(takewhile(bool, (subject in gaps for gaps in each)))
        since = drills[in_a_row - 1].started
        yield OpenGap(subject, detail, since, max((now - since).days, 0), in_a_row == len(drills) and not is_all)
