"""The `history` command."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from shiftbook import clock
from shiftbook.cli.options import FROM_SETTINGS, All, Target
from shiftbook.cli.output import write
from shiftbook.durations import parse_moment
from shiftbook.errors import BadInput, Exit, ShiftbookError
from shiftbook.runtime import console
from shiftbook.suggested_command import suggesting_for
from shiftbook.text import listing

if TYPE_CHECKING:
    from shiftbook.history.coverage import Records
    from shiftbook.history.report import History
    from shiftbook.records.period import Period
    from shiftbook.settings import Settings

HistoryFormat = Literal["text", "json", "html", "csv", "openmetrics"]
_LAST, _AT_ONCE, _GAPS_ON_SCREEN = 30, 16, 20


def history(
    *,
    zone: Annotated[str | None, Parameter(help="Only this zone, by name or id.")] = None,
    since: Annotated[str | None, Parameter(help="From this date in UTC, like 2026-10-01, or 90d for days ago.")] = None,
    until: Annotated[str | None, Parameter(help="Up to the end of this date. Default: now.")] = None,
    last: Annotated[
        int | None,
        Parameter(
            help="How many drills to list. Default: 30, or all with --since, html or csv.",
            validator=validators.Number(gte=1),
        ),
    ] = None,
    check: Annotated[
        bool, Parameter(help="Exit 1 if a zone is overdue, was never drilled, or failed its last drill.")
    ] = False,
    format: Annotated[HistoryFormat, Parameter(help="Default: text.")] = "text",
    output: Annotated[Path | None, Parameter(alias="-o", help="Write to this file, instead of stdout.")] = None,
    everything: All = False,
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Show which zones have been drilled and which are overdue, and how drills and incidents have gone."""
    from shiftbook.history.coverage import coverage_of
    from shiftbook.history.reading import is_of_zone
    from shiftbook.history.report import History

    period, wanted = _period(since, until), (zone or "").strip().lower()
    last = last or (None if since or format in ("html", "csv") else _LAST)
    clusters = _read(
        [one.settings() for one in target.fleet(everything) or [target]], period, last or sys.maxsize, wanted
    )
    runs = sorted((run for one in clusters for run in one.runs if is_of_zone(run, wanted)), key=lambda run: run.started)
    incidents = [i for one in clusters for i in one.incidents if wanted in ("", i.zone.name, i.zone.id)]
    all_read = all(one.is_all for one in clusters)
    names = {
        wanted,
        *(run.zone for run in runs),
        *(n for one in clusters for n, id in one.zones.items() if id == wanted),
    }
    found = History(
        period=period,
        zones=[row for one in clusters for row in coverage_of(one, period) if not wanted or row.zone in (*names, "")],
        drills=runs[-(last or 0) :],
        incidents=sorted(incidents, key=lambda incident: incident.shifted)[-(last or 0) :],
        unreadable=[problem for one in clusters for problem in one.unreadable],
    )
    found.has_more = bool(last) and (len(runs) > len(found.drills) or not (since or until or all_read))
    if wanted and not found.zones and (known := sorted({name for one in clusters for name in one.zone_names})):
        raise BadInput(f"No zone is called {zone}. The records and the settings have {listing(known)}.")
    _report(found, format, output)
    if check and (found.overdue or found.failed or not found.zones):
        return Exit.FAILED
    return Exit.REFUSED if found.unreadable else Exit.FINE


def _period(since: str | None, until: str | None) -> Period:
    from shiftbook.records.period import Period

    now = clock.now()
    try:
        start = None if since is None else parse_moment(since, now)
        end = None if until is None else parse_moment(until, now, end_of_day=True)
    except ValueError as error:
        raise BadInput(f"Bad --since or --until: {error}.") from None
    if start and start >= (end or now):
        raise BadInput(f"--since must be before {'--until' if end else 'now'}.")
    return Period(start, end, now)


def _read(fleet: list[Settings], period: Period, least: int, zone: str) -> list[Records]:
    """Reads each cluster's records from its own store. If no cluster is named, it reads all that the store has."""
    from multiprocessing.pool import ThreadPool

    import shiftbook.clients.aws  # noqa: F401  (threads that import one package at once can see it half done)
    from shiftbook.clients.store import store_for
    from shiftbook.history.coverage import Records
    from shiftbook.history.reading import clusters_in, read_records

    def read(settings: Settings, name: str) -> Records:
        records = Records(name, settings.zones, settings.drill.overdue_days)
        try:
            with suggesting_for(settings.fleet_name):
                read_records(store_for(settings), records, period, least, zone)
        except ShiftbookError as error:
            if len(named) == 1:
                raise
            records.unreadable.append(f"The records of {name} could not be listed. {error}")
        return records

    named = [(one, name) for one in fleet for name in ([one.name] if one.name else clusters_in(store_for(one)))]
    with ThreadPool(_AT_ONCE) as pool:
        return pool.starmap(read, named, chunksize=1)


def _report(found: History, format: HistoryFormat, output: Path | None) -> None:
    from shiftbook.history.export import to_csv, to_openmetrics
    from shiftbook.history.report import describe_history, describe_history_page
    from shiftbook.render.html import to_html
    from shiftbook.render.terminal import as_text

    match format:
        case "text" if not output:
            console.report(None, describe_history(found, _GAPS_ON_SCREEN), as_json=False)
        case "text":
            write([as_text(describe_history(found)).encode()], output)
        case "json":
            write(console.json_bytes(found), output)
        case "html":
            write([to_html("Zone drills", describe_history_page(found)).encode()], output)
        case "csv" | "openmetrics":
            write([(to_csv if format == "csv" else to_openmetrics)(found).encode()], output)
