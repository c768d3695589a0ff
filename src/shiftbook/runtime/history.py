"""Keeps drills' records and incidents' timelines, and reads the history back. It needs no Prefect."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from itertools import islice
from typing import TYPE_CHECKING

import msgspec

from shiftbook.clients.store import Bucket, Folder, local_store, store_for
from shiftbook.errors import ShiftbookError
from shiftbook.report.ci import drill_junit
from shiftbook.report.document import Heading
from shiftbook.report.html import to_html
from shiftbook.report.incident import describe_timeline
from shiftbook.report.markdown import to_markdown
from shiftbook.report.record import describe_record, record_name, what_got_worse
from shiftbook.report.result import Result

if TYPE_CHECKING:
    from shiftbook.runtime.run import Run

log = logging.getLogger(__name__)

VERSION = 1
_LOOK_BACK = 60  # records, for the zone's last drill


class _Versioned(msgspec.Struct):
    schema: int


def keep_record(run: Run) -> None:
    """Fills in `worse` and `report`. A store that fails never fails the drill."""
    result = run.result

    def write(store: Folder | Bucket) -> None:
        _compare(result, store)
        result.report = store.put(f"{record_name(result)}.html", to_html("Shiftbook drill", describe_record(result)))
        store.put(f"{record_name(result)}.xml", drill_junit(result))
        store.put(f"{record_name(result)}.json", msgspec.json.format(msgspec.json.encode(result)).decode())

    _store(run, write)


def keep_timeline(run: Run) -> None:
    """For the post-mortem. Fills in `report`."""
    result = run.result
    assert result.incident
    zone, moments = result.incident.zone, result.incident.timeline
    document = [Heading(f"Incident on {result.cluster}: away from {zone}"), *describe_timeline(moments)]

    def write(store: Folder | Bucket) -> None:
        name = f"{result.cluster}/{moments[0].at:%Y%m%dT%H%M%SZ}-incident.md"
        result.report = store.put(name, to_markdown(document))

    _store(run, write)


def _store(run: Run, write: Callable[[Folder | Bucket], None]) -> None:
    for as_a_last_resort in (False, True):
        try:
            write(local_store() if as_a_last_resort else store_for(run.settings, run.session))
            return
        except ShiftbookError as error:
            log.warning("The record was not kept there. %s", error)


def newest_first(store: Folder | Bucket, cluster: str | None, unreadable: list[str]) -> Iterator[Result]:
    for name in sorted(
        store.names(f"{cluster}/" if cluster else ""), key=lambda name: name.rpartition("/")[2], reverse=True
    ):
        try:
            if (version := msgspec.json.decode(raw := store.get(name), type=_Versioned).schema) > VERSION:
                raise msgspec.DecodeError(f"its format is version {version}, so it needs a newer Shiftbook")
            yield msgspec.json.decode(raw, type=Result)
        except msgspec.DecodeError as error:
            unreadable.append(f"{name} is not a record that can be read: {error}.")


def _compare(result: Result, store: Folder | Bucket) -> None:
    earlier = islice((r for r in newest_first(store, result.cluster, []) if r.run != result.run), _LOOK_BACK)
    if now := result.drill:
        # One that was cut short has too little to compare with.
        whole = (r.drill for r in earlier if r.drill and r.drill.zone == now.zone and r.outcome in ("passed", "failed"))
        result.worse = list(what_got_worse(before, now)) if (before := next(whole, None)) else []
