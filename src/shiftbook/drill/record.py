"""Stores a drill's record, and reads earlier ones."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from shiftbook import clock
from shiftbook.changes.journal import Journal
from shiftbook.clients.store import Bucket, Folder
from shiftbook.drill.migration import migrate
from shiftbook.drill.record_report import (
    describe_record,
    drill_junit,
    record_name,
    title_of,
    what_got_better,
    what_got_worse,
)
from shiftbook.errors import Exit, ShiftbookError
from shiftbook.records.dead_drill import moved_pods, zone_of
from shiftbook.records.names import drill_names, with_depth
from shiftbook.records.period import Period
from shiftbook.records.reading import read_newest_first
from shiftbook.records.saving import save_record, store_of
from shiftbook.records.unsaved import Record
from shiftbook.render.html import to_html
from shiftbook.runtime.result import GAPS, Result, changes_in

if TYPE_CHECKING:
    from shiftbook.runtime.run import Run

_MOST_SEARCHED = 60  # records, for the zone's last drill
_DIED = "The drill's process died or stopped responding, so nothing was measured. `recover` or the sweep found it."


def keep_record(run: Run, is_draft: bool) -> None:
    """Compares the drill with the last one, and stores its record. Fills in `worse`, `better` and `report`."""
    with suppress(ShiftbookError):  # saving it then fails too, and says why
        compare_with_last_drill(run.result, store_of(run))
    save_record(run, _drill_record(run, run.result), is_draft)


def record_of_dead_drill(run: Run, journal: Journal) -> Record:
    """Returns a record made from a dead drill's journal. A record that the drill saved itself is not replaced."""
    result = Result(flow="drill", run=journal.run, cluster=run.result.cluster, started=journal.started)
    result.zone, result.depth = zone_of(journal), journal.depth
    result.approvals, result.changes = journal.approvals, changes_in(journal)
    result.note_problem(Exit.REFUSED, _DIED)
    result.problems += filter(None, [moved_pods(journal)])
    result.conclude()
    record = _drill_record(run, result)
    record.unless_stored = f"-{journal.run[-12:]}.json"
    return record


def _drill_record(run: Run, result: Result) -> Record:
    name = with_depth(record_name(result).rpartition("/")[2], result.known_depth or "shift")
    result.report = store_of(run).address(f"{result.cluster}/{name}.html")
    files = {
        f"{name}.html": to_html(title_of(result), describe_record(result)),
        f"{name}.xml": drill_junit(result),
        f"{name}.json": msgspec.json.format(msgspec.json.encode(result)).decode(),
    }
    return Record(cluster=result.cluster, files=files)


def read_drills(store: Folder | Bucket, names: list[str], period: Period, unreadable: list[str]) -> Iterator[Result]:
    """Yields the drills' records among those names, newest first, in the present format."""
    return map(migrate, read_newest_first(store, drill_names(names), Result, period, unreadable))


def compare_with_last_drill(result: Result, store: Folder | Bucket) -> None:
    if not (now := result.drill) or (now.cut_short and now.depth != "shift"):  # nothing had its time to recover
        return
    runs = read_drills(store, store.names(f"{result.cluster}/"), Period(None, None, clock.now()), [])
    earlier = islice((run for run in runs if run.run != result.run), _MOST_SEARCHED)
    # A drill that was cut short has too little to compare with.
    same = (r for r in earlier if r.drill and (r.drill.zone, r.drill.depth) == (now.zone, now.depth))
    whole = (r for r in same if r.drill and not r.drill.cut_short and r.verdict in ("passed", GAPS, "failed"))
    if (last := next(whole, None)) and last.drill:
        result.worse, result.better = what_got_worse(last.drill, now), what_got_better(last.drill, now)
        result.compared_with = last.started
