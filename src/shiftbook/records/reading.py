"""Reads drills' records and incidents' write-ups back from their store. It needs no Prefect."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, TypeVar

import msgspec

from shiftbook import clock
from shiftbook.clients.store import Bucket, Folder
from shiftbook.drill.record_report import what_got_better, what_got_worse
from shiftbook.errors import ShiftbookError
from shiftbook.history.coverage import Period, Records, is_a_whole_drill
from shiftbook.model.incident import WriteUp
from shiftbook.runtime.result import GAPS, Result, verdict_of
from shiftbook.text import decode

T = TypeVar("T")

VERSION = 1
INCIDENT_ENDING = ".jsonl"  # earlier releases take every .json for a drill
_LOOK_BACK = 60  # records, for the zone's last drill


class _Versioned(msgspec.Struct):
    schema: int
    started: Annotated[datetime, msgspec.Meta(tz=True)] | None = None  # so that it can be compared


def clusters_in(store: Folder | Bucket) -> list[str]:
    return sorted({name.partition("/")[0] for name in store.names("", (".json", INCIDENT_ENDING)) if "/" in name})


def read_records(store: Folder | Bucket, records: Records, period: Period, least: int, zone: str) -> None:
    """Fills them in. With no start to the period, it goes back for `least` records of `zone`, and each zone's last."""
    names = store.names(f"{records.cluster}/", (".json", INCIDENT_ENDING))
    records.is_all = not any((at := _time_in(name)) and at not in period for name in names)
    # An incident's name has the time of its first step, which may be a little before its shift.
    near = Period(period.since and period.since - timedelta(days=1), period.until, period.now)
    incidents = _read(
        store, [name for name in names if name.endswith(INCIDENT_ENDING)], WriteUp, near, records.unreadable
    )
    records.incidents = [one for one in incidents if one.shifted in period]
    drilled, wanted = set[str](), 0
    runs = [name for name in names if name.endswith(".json")]
    for run in _read(store, runs, Result, period, records.unreadable):
        if not period.since and wanted >= least and drilled.issuperset(records.zone_names):
            records.is_all = False
            break
        if run.started in period:
            run.conclude()
            records.runs.append(run)
            wanted += is_of_zone(run, zone)
            drilled |= {run.zone} if is_a_whole_drill(run) else set()
    if not records.zone_names:
        any_time = _read(store, runs, Result, Period(None, None, period.now), [])
        records.outside = list(islice((run for run in any_time if run.drill), 1))


def is_of_zone(run: Result, zone: str) -> bool:
    return zone in ("", run.zone) or bool(run.drill and run.drill.zone.id == zone)


def _time_in(name: str) -> datetime | None:
    """Records are named by their start, so most need not be opened."""
    try:
        return datetime.strptime(name.rpartition("/")[2][:16], "%Y%m%dT%H%M%S%z")
    except ValueError:
        return None


def _read(
    store: Folder | Bucket, names: list[str], kind: type[T], period: Period, unreadable: list[str]
) -> Iterator[T]:
    """Newest first."""
    for name in sorted(names, key=lambda name: name.rpartition("/")[2], reverse=True):
        if (at := _time_in(name)) and at not in period:
            continue
        try:
            head = msgspec.json.decode(text := decode(store.get(name), name), type=_Versioned)
            if head.schema > VERSION:
                raise ValueError(f"its format is version {head.schema}, so it needs a newer Shiftbook")
            if kind is Result and not head.started:
                raise ValueError("it does not say when it started")
            record = msgspec.json.decode(text, type=kind)
        except (ValueError, RecursionError, ShiftbookError) as error:
            unreadable.append(f"{name} is not a record that can be read: {str(error).rstrip('.')}.")
        else:
            yield record


def compare_with_last_drill(result: Result, store: Folder | Bucket) -> None:
    if not (now := result.drill):
        return
    runs = _read(store, store.names(f"{result.cluster}/"), Result, Period(None, None, clock.now()), [])
    earlier = islice((run for run in runs if run.run != result.run), _LOOK_BACK)
    # One that was cut short has too little to compare with.
    same = (r for r in earlier if r.drill and r.drill.zone == now.zone and not r.drill.cut_short)
    whole = (r for r in same if verdict_of(r) in ("passed", GAPS, "failed"))
    if (last := next(whole, None)) and last.drill:
        result.worse, result.better = what_got_worse(last.drill, now), what_got_better(last.drill, now)
        result.compared_with = last.started
