"""Marked objects that no journal tells of: it was deleted or damaged, or a run that had slept wrote late."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from typing import TYPE_CHECKING

import msgspec

from shiftbook.changes.fields import KINDS
from shiftbook.changes.journal import AnyChange, Entry, Journal, Journals, key_of, read_journals
from shiftbook.changes.marks import MARK, Mark, marks_on
from shiftbook.errors import Denied, NotFound
from shiftbook.model.incident import Hold

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients


def read_journals_and_marks(clients: Clients) -> Journals:
    """With one more journal, which is made up, if there are such objects."""
    marked, journals = list(_marked(clients)), read_journals(clients)  # in this order, since a journal is written first
    recorded = {key_of(entry.change) for journal in journals.readable for entry in journal.to_undo}
    if orphans := [(mark, change) for mark, change in marked if key_of(change) not in recorded]:
        journals.readable.append(_made_up(clients.arn, orphans))
        journals.readable.sort(key=lambda journal: journal.started, reverse=True)
    return journals


def _marked(clients: Clients) -> Iterator[tuple[Mark, AnyChange]]:
    for kind in KINDS.values():
        with suppress(NotFound, Denied):  # a kind that cannot be listed cannot have been held
            for ref, found in clients.kube.all_raw(kind, labelSelector=MARK).items():
                for mark in marks_on(found):
                    with suppress(msgspec.ValidationError):
                        change = msgspec.convert(mark.change, AnyChange)
                        # A mark speaks only for the object that it is on. KEDA copies them to its HPAs.
                        if getattr(change, "subject", None) == ref:
                            yield mark, change


def _made_up(cluster: str, orphans: list[tuple[Mark, AnyChange]]) -> Journal:
    """It is held if any of them was, so that nothing undoes it unasked."""
    orphans = sorted(orphans, key=lambda orphan: orphan[0].at.timestamp())
    held = next((mark.author for mark, _ in reversed(orphans) if mark.author.zone), None)
    return Journal(
        run=f"marks-{zlib.crc32(b''.join(key_of(change) for _, change in orphans)):08x}",
        flow="incident" if held else "drill",
        cluster=cluster,
        owner="unknown",
        started=orphans[-1][0].at.astimezone(UTC),
        state="held" if held else "running",
        entries=[Entry(change, "made") for _, change in orphans],
        hold=Hold(held.zone, "found by its marks, with no journal") if held and held.zone else None,
    )
