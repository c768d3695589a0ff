"""The mark on an object that a drill or a hold has changed, and the return of its fields to their owners.

The mark goes in the same patch as the change, so no such change can exist without a record. Each function here
turns an object, as it was read, into a merge patch. docs/safety.md describes the format.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Literal

import msgspec
from msgspec import Struct

from shiftbook import clock
from shiftbook.changes.base import Change
from shiftbook.model.aws import Zone

Json = dict[str, Any]

MARK = "shiftbook/held"  # both a label, to find the object by, and an annotation with the marks
MANAGER = "shiftbook"
_SAME_MANAGER = ("manager", "operation", "apiVersion", "subresource")


class Author(Struct):
    flow: str
    run: str
    zone: Zone | None  # of the hold; a drill has none


class Mark(Struct):
    version: Literal[1]
    author: Author
    at: datetime
    change: Json
    owners: list[Json]  # the managedFields that other managers had for the changed fields


_author: ContextVar[Author | None] = ContextVar("author", default=None)


@contextmanager
def written_by(author: Author | None) -> Iterator[None]:
    """Names the author of the marks that the block writes. A lasting change has no author, and leaves no mark."""
    before = _author.set(author)
    try:
        yield
    finally:
        _author.reset(before)


def marks_on(found: Json) -> list[Mark]:
    """Returns the object's marks, oldest first.

    They count only with the label, since a rollback brings old annotations back from a ReplicaSet.
    """
    labels, annotations = (found["metadata"].get(part, {}) for part in ("labels", "annotations"))
    try:
        return msgspec.json.decode(annotations.get(MARK, ""), type=list[Mark]) if MARK in labels else []
    except (msgspec.DecodeError, RecursionError):
        return []


def mark_of(change: Change, found: Json) -> Mark | None:
    return next((mark for mark in marks_on(found) if mark.change == _as_json(change)), None)


def without_marks(found: Json, unwanted: list[Mark]) -> Json | None:
    kept = [mark for mark in marks_on(found) if mark not in unwanted]
    return _marked(kept) if kept != marks_on(found) else None


def other_owners(found: Json, patch: Json) -> list[Json]:
    """Returns the managedFields entries of other writers, cut down to the fields that the patch writes."""
    others = (entry for entry in found["metadata"].get("managedFields", []) if entry.get("manager") != MANAGER)
    return [entry | {"fieldsV1": owned} for entry in others if (owned := _part(entry.get("fieldsV1", {}), patch))]


def with_mark(change: Change, found: Json, patch: Json) -> Json:
    if not (who := _author.get()):
        return patch
    mine = Mark(1, who, clock.now(), _as_json(change), other_owners(found, patch))
    return _merged(patch, _marked([*(mark for mark in marks_on(found) if mark.change != mine.change), mine]))


def ownership_release_patch(change: Change, found: Json, fields: Json, restored: bool) -> Json | None:
    """Returns a patch that takes our mark and our ownership off `fields`, or None if neither is there.

    `fields` is itself a patch. The earlier owners get the fields back if the value was restored. Otherwise the fields
    belong to whoever changed the value.
    """
    mark, before = mark_of(change, found), found["metadata"].get("managedFields", [])
    rest = [other for other in marks_on(found) if other != mark]
    patch = _marked(rest) if mark else {}
    ours = fields if rest else _merged(fields, patch)
    entries = [
        entry | {"fieldsV1": _without(entry["fieldsV1"], ours)}
        if entry.get("manager") == MANAGER and _part(entry.get("fieldsV1", {}), ours)
        else dict(entry)
        for entry in before
    ]
    for owner in mark.owners if mark and restored else ():
        same = next((e for e in entries if all(e.get(key) == owner.get(key) for key in _SAME_MANAGER)), None)
        if same:
            same["fieldsV1"] = _merged(same.get("fieldsV1", {}), owner.get("fieldsV1", {}))
        else:
            entries.append(owner)
    if entries != before:  # an empty list would mean "no change"
        patch = _merged(patch, {"metadata": {"managedFields": [e for e in entries if e.get("fieldsV1")] or [{}]}})
    return patch or None


def _marked(marks: list[Mark]) -> Json:
    text = msgspec.json.encode(marks).decode() if marks else None
    return {"metadata": {"labels": {MARK: "true" if marks else None}, "annotations": {MARK: text}}}


def _as_json(change: Change) -> Json:
    return msgspec.json.decode(msgspec.json.encode(change), type=Json)


def _merged(one: Json, other: Json) -> Json:
    both = (key for key in other if isinstance(one.get(key), dict) and isinstance(other[key], dict))
    return one | other | {key: _merged(one[key], other[key]) for key in both}


def _part(owned: Json, patch: Json) -> Json:
    """Returns those of a manager's fields that the patch writes. An empty set stands for a whole field."""
    part = {}
    for name, value in ((f"f:{key}", value) for key, value in patch.items() if f"f:{key}" in owned):
        if not (owned[name] and isinstance(value, dict)):
            part[name] = owned[name]
        elif inner := _part(owned[name], value):
            part[name] = inner
    return part


def _without(owned: Json, patch: Json) -> Json:
    rest = dict(owned)
    for name, value in ((f"f:{key}", value) for key, value in patch.items() if f"f:{key}" in owned):
        rest[name] = _without(owned[name], value) if isinstance(value, dict) else {}
        if not rest[name].keys() - {"."}:
            del rest[name]
    return rest
