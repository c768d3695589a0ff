"""Reads drills' records and incidents' write-ups back from their store, without Prefect."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, TypeVar

import msgspec

from shiftbook.clients.store import Bucket, Folder
from shiftbook.errors import ShiftbookError
from shiftbook.records.names import time_in_name
from shiftbook.records.period import Period
from shiftbook.runtime.result import Result
from shiftbook.text import decode

T = TypeVar("T")

VERSION = 1


class _Versioned(msgspec.Struct):
    schema: int
    started: Annotated[datetime, msgspec.Meta(tz=True)] | None = None  # so that it can be compared


def read_newest_first(
    store: Folder | Bucket, names: list[str], kind: type[T], period: Period, unreadable: list[str]
) -> Iterator[T]:
    """Yields the named records that are in the period. Adds a sentence to `unreadable` for each that cannot be read."""
    for name in sorted(names, key=lambda name: name.rpartition("/")[2], reverse=True):
        if (at := time_in_name(name)) and at not in period:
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
