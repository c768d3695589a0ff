"""Saves a record. A record that cannot be saved is kept for another try."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import TYPE_CHECKING

from shiftbook.clients.store import Bucket, Folder, local_store, store_for
from shiftbook.errors import ShiftbookError
from shiftbook.records.events import verdict_event
from shiftbook.records.unsaved import Record, put_aside, save, save_unsaved_records
from shiftbook.runtime import outbox
from shiftbook.suggested_command import suggest

if TYPE_CHECKING:
    from shiftbook.runtime.run import Run

log = logging.getLogger(__name__)


def store_of(run: Run) -> Folder | Bucket:
    return store_for(run.settings, run.clients.aws if run.lock else None)  # so that no second MFA code is asked for


def save_record(run: Run, record: Record, is_draft: bool) -> None:
    """Saves the record, and fills in the result's `report`. A drill's verdict also becomes an event for Prefect."""
    _save_or_put_aside(run, record, is_draft)
    if not run.result.incident:
        outbox.add_event(verdict_event(run.result), replace=True)


def _save_or_put_aside(run: Run, record: Record, is_draft: bool) -> None:
    result, store, clients = run.result, store_of(run), run.clients if run.lock else None
    report = f"{record.cluster}/{next(iter(record.files))}"
    try:
        save(record, store, run.settings)
    except ShiftbookError as error:
        result.report, later = "", "It could not be kept for another try either, so it is lost."
        if put_aside(clients, record):
            later = f"It is kept for another try, which `{suggest('recover')}`, the sweep and `watch` make."
        result.note_side_problem(f"The record of this run is NOT saved in {store}. {error} {later}")
        with suppress(ShiftbookError):  # a copy to read meanwhile
            save(record, local_store(), run.settings.model_copy(update={"records": None}))
            result.report = local_store().address(report)
        return
    result.report = store.address(report)
    if clients and not is_draft and (result.drill or result.incident):
        for problem in save_unsaved_records(clients, run.id, just_saved=record.id).problems:
            log.warning("%s", problem)
