"""Turns an incident into its record."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from shiftbook.incident.report import describe_timeline
from shiftbook.incident.write_up_report import describe_write_ups
from shiftbook.records.names import WRITE_UP_ENDING
from shiftbook.records.saving import save_record, store_of
from shiftbook.records.unsaved import Record
from shiftbook.render.document import Heading
from shiftbook.render.html import to_html
from shiftbook.render.markdown import to_markdown

if TYPE_CHECKING:
    from shiftbook.runtime.run import Run


def keep_timeline(run: Run) -> None:
    """Stores the incident's record, and fills in the result's `report`."""
    record = incident_record(run)
    record.unless_stored = ""
    save_record(run, record, is_draft=False)


def incident_record(run: Run) -> Record:
    """Returns the timeline and the write-up so far, as a draft."""
    result, store = run.result, store_of(run)
    assert result.incident
    moments, last = result.incident.timeline, result.incident.write_up
    write_ups = sorted([*result.incident.earlier_write_ups, last], key=lambda one: one.shifted) if last else []
    zones = ", then ".join(str(one.zone) for one in write_ups) or result.incident.zone
    title, name = f"Incident on {result.cluster}: away from {zones}", f"{moments[0].at:%Y%m%dT%H%M%SZ}-incident"
    document = [*describe_write_ups(write_ups), *describe_timeline(moments)]
    files = {f"{name}.md": to_markdown([Heading(title), *document])}
    if write_ups:
        files[f"{name}.html"] = to_html(title, document)
    for one in write_ups:
        one.report = store.address(f"{result.cluster}/{name}.html")
        own_name = name if one is last else f"{name}-{one.zone.id}"
        files[own_name + WRITE_UP_ENDING] = msgspec.json.format(msgspec.json.encode(one)).decode()
    return Record(cluster=result.cluster, files=files, unless_stored=name + WRITE_UP_ENDING)
