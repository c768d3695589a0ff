"""Turns a drill or an incident into its record, and saves that. A record that cannot be saved is not dropped."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from shiftbook.audit.ci_formats import drill_junit
from shiftbook.changes.journal import Journal
from shiftbook.changes.shift import DrillShift
from shiftbook.clients.store import Bucket, Folder, local_store, store_for, why_not_durable
from shiftbook.drill.record_report import describe_record, record_name, title_of
from shiftbook.errors import Exit, NoGo, ShiftbookError
from shiftbook.incident.report import describe_timeline
from shiftbook.incident.write_up_report import describe_write_ups
from shiftbook.records.reading import INCIDENT_ENDING, compare_with_last_drill
from shiftbook.records.unsaved import Record, put_aside, save, save_unsaved_records
from shiftbook.render.document import Heading
from shiftbook.render.html import to_html
from shiftbook.render.markdown import to_markdown
from shiftbook.runtime.result import Result, changes_in
from shiftbook.suggestions import for_cluster

if TYPE_CHECKING:
    from shiftbook.runtime.run import Run

log = logging.getLogger(__name__)

_DIED = "The drill's process died or stopped responding, so nothing was measured. `recover` or the sweep found it."


def expect_a_record(run: Run) -> None:
    """For a run that drills. It does not start if its record would be lost with its pod."""
    run.notifies = "outcome"
    if not run.dry_run and (why := why_not_durable(run.settings)):
        raise NoGo(why)
    run.keeps_record = True


def keep_record(run: Run, is_draft: bool) -> None:
    """Fills in the result's `worse` and `report`."""
    with suppress(ShiftbookError):  # saving it then fails too, and says why
        compare_with_last_drill(run.result, _store_of(run))
    _keep(run, _drill_record(run, run.result), is_draft)


def keep_timeline(run: Run) -> None:
    """Fills in the result's `report`."""
    record = incident_record(run)
    record.unless_stored = ""
    _keep(run, record, is_draft=False)


def incident_record(run: Run) -> Record:
    """Returns the timeline and the write-up so far, as a draft."""
    result, store = run.result, _store_of(run)
    assert result.incident
    moments, last = result.incident.timeline, result.incident.write_up
    write_ups = sorted([*result.incident.earlier_write_ups, last], key=lambda one: one.shifted) if last else []
    zones = ", then ".join(str(one.zone) for one in write_ups) or result.incident.zone
    title, name = f"Incident on {result.cluster}: away from {zones}", f"{moments[0].at:%Y%m%dT%H%M%SZ}-incident"
    document = for_cluster([*describe_write_ups(write_ups), *describe_timeline(moments)], run.settings.fleet_name)
    files = {f"{name}.md": to_markdown([Heading(title), *document])}
    if write_ups:
        files[f"{name}.html"] = to_html(title, document)
    for one in write_ups:
        one.report = store.address(f"{result.cluster}/{name}.html")
        own_name = name if one is last else f"{name}-{one.zone.id}"
        files[own_name + INCIDENT_ENDING] = f"{msgspec.json.encode(one).decode()}\n"
    return Record(cluster=result.cluster, files=files, unless_stored=name + INCIDENT_ENDING)


def record_of_dead_drill(run: Run, journal: Journal) -> Record:
    """Returns what its journal can tell. If the drill saved a record before it died, that one stands."""
    zone = next((entry.change.zone.name for entry in journal.entries if isinstance(entry.change, DrillShift)), "")
    result = Result(flow="drill", run=journal.run, cluster=run.result.cluster, started=journal.started, zone=zone)
    result.approvals, result.changes = journal.approvals, changes_in(journal)
    result.note_problem(Exit.REFUSED, _DIED)
    result.conclude()
    record = _drill_record(run, result)
    record.unless_stored = f"-{journal.run[-12:]}.json"
    return record


def _drill_record(run: Run, result: Result) -> Record:
    name = record_name(result).rpartition("/")[2]
    result.report = _store_of(run).address(f"{result.cluster}/{name}.html")
    files = {
        f"{name}.html": to_html(title_of(result), for_cluster(describe_record(result), run.settings.fleet_name)),
        f"{name}.xml": drill_junit(result),
        f"{name}.json": msgspec.json.format(msgspec.json.encode(result)).decode(),
    }
    return Record(cluster=result.cluster, files=files)


def _store_of(run: Run) -> Folder | Bucket:
    return store_for(run.settings, run.clients.aws if run.lock else None)  # so that no second MFA code is asked for


def _keep(run: Run, record: Record, is_draft: bool) -> None:
    result, store, clients = run.result, _store_of(run), run.clients if run.lock else None
    report = f"{record.cluster}/{next(iter(record.files))}"
    try:
        save(record, store, run.settings)
    except ShiftbookError as error:
        result.report, later = "", "It could not be kept for another try either, so it is lost."
        if put_aside(clients, record):
            later = "It is kept for another try, which `shiftbook recover`, the sweep and `watch` make."
        result.note_side_problem(f"The record of this run is NOT saved in {store}. {error} {later}")
        with suppress(ShiftbookError):  # a copy to read meanwhile
            save(record, local_store(), run.settings.model_copy(update={"records": None}))
            result.report = local_store().address(report)
        return
    result.report = store.address(report)
    if clients and not is_draft and (result.drill or result.incident):
        for problem in save_unsaved_records(clients, run.id, just_saved=record.id).problems:
            log.warning("%s", problem)
