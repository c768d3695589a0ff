"""Marked objects that no journal tells of.

Either the journal was deleted or damaged, or a run that had slept wrote late, or a person copied a marked object.
"""

from __future__ import annotations

import json
import shlex
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from shiftbook.changes.descheduler import MarkedChange
from shiftbook.changes.fields import KINDS, rewrite
from shiftbook.changes.journal import AnyChange, Entry, Journal, Journals, key_of, read_journals
from shiftbook.changes.marks import MARK, Json, Mark, mark_of, marks_on, without_marks
from shiftbook.errors import Denied, NotFound
from shiftbook.model.incident import Hold
from shiftbook.model.kube import Ref

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients


def read_journals_and_marks(clients: Clients) -> Journals:
    """Returns the stored journals, and a made-up one for any marked objects that are in none of them."""
    marked, journals = list(_marked(clients)), read_journals(clients)  # in this order, since a journal is written first
    recorded = {key_of(entry.change) for journal in journals.readable for entry in journal.to_undo}
    if orphans := [(mark, change) for mark, change in marked if key_of(change) not in recorded]:
        journals.readable.append(_made_up(clients.arn, orphans))
        journals.readable.sort(key=lambda journal: journal.started, reverse=True)
    return journals


def unmark_copies(clients: Clients, journal: Journal) -> Iterator[str]:
    """Takes the journal's marks off objects that a person has copied from the ones that it changed.

    A copy is that person's object, so its values stay. Yields what to do about each changed value that a copy has.
    """
    changes = [entry.change for entry in journal.entries if isinstance(entry.change, MarkedChange)]
    for ref, found in _marked_objects(clients, {change.subject.kind for change in changes}):
        alike = (change for change in changes if change.subject.kind == ref.kind and change.subject != ref)
        if copied := [(mark, change) for change in alike if (mark := mark_of(change, found))]:
            yield from (_advice(ref, found, c) for _, c in copied if c.before != c.value_in(found) == c.after)
            with suppress(NotFound):
                rewrite(clients, ref, partial(without_marks, unwanted=[mark for mark, _ in copied]), found)


def _advice(copy: Ref, found: Json, change: MarkedChange) -> str:
    patch = json.dumps(change.patch_for(found, change.before), separators=(",", ":"))
    scope = ["-n", copy.namespace] if copy.namespace else []
    command = shlex.join(["kubectl", *scope, "patch", copy.kind.lower(), copy.name, "--type", "merge", "-p", patch])
    return (
        f"{copy.key} is a copy of {change.subject}, and still has this temporary change: {change.describe()}. "
        f"Shiftbook does not restore a copy. To restore it yourself, run: {command}"
    )


def _marked_objects(clients: Clients, kinds: Iterable[str]) -> Iterator[tuple[Ref, Json]]:
    for kind in kinds:
        with suppress(NotFound, Denied):  # a kind that cannot be listed cannot have been held
            yield from clients.kube.all_raw(KINDS[kind], labelSelector=MARK).items()


def _marked(clients: Clients) -> Iterator[tuple[Mark, AnyChange]]:
    for ref, found in _marked_objects(clients, KINDS):
        for mark in marks_on(found):
            with suppress(msgspec.ValidationError):
                change = msgspec.convert(mark.change, AnyChange)
                # A mark speaks only for the object that it is on. KEDA copies them to its HPAs.
                if getattr(change, "subject", None) == ref:
                    yield mark, change


def _made_up(cluster: str, orphans: list[tuple[Mark, AnyChange]]) -> Journal:
    """Returns a journal for the marks. It is held if any mark is a hold's, so that nothing undoes it unasked."""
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
