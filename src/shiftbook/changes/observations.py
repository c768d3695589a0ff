"""The record of what was seen of an outage, kept in the cluster."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from shiftbook.changes import records
from shiftbook.errors import NoGo, ShiftbookError
from shiftbook.model.observations import VERSION, Observations
from shiftbook.waiting import retrying

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

_RECORD, _KEY = "observations", "observations.json"


def read_observations(clients: Clients) -> Observations:
    read = partial(clients.kube.config_map, records.NAMESPACE, _RECORD)
    return _decode(retrying(read, clients.timing.retry, retries=2).get("data", {}))


def observations_or_error(clients: Clients) -> Observations | str:
    try:
        return read_observations(clients)
    except ShiftbookError as error:
        return str(error)


def update_observations(clients: Clients, change: Callable[[Observations], Observations]) -> Observations:
    """Returns the record as it then stands. Nothing is written if `change` leaves it as it was."""
    changed = Observations()

    def revise(data: dict[str, str]) -> dict[str, str] | None:
        nonlocal changed
        if (changed := change(stored := _decode(data))) == stored:
            return None
        records.ensure_namespace(clients.kube)
        return {"version": str(VERSION), _KEY: msgspec.json.encode(changed).decode()}

    retrying(partial(records.update, clients.kube, _RECORD, _RECORD, revise), clients.timing.retry, retries=2)
    return changed


def _decode(data: dict[str, str]) -> Observations:
    if data.get("version", str(VERSION)) != str(VERSION):
        raise NoGo(f"The record {records.NAMESPACE}/{_RECORD} needs a newer Shiftbook.")
    try:
        return msgspec.json.decode(data.get(_KEY, "{}"), type=Observations)
    except (msgspec.DecodeError, RecursionError) as error:
        raise NoGo(f"The record {records.NAMESPACE}/{_RECORD} cannot be read, so delete it: {error}.") from None
