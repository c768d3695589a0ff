"""What waits to be sent to Prefect: events, and runs that happened without it. docs/safety.md has the formats."""

import logging
from datetime import datetime
from pathlib import Path
from typing import Annotated
from uuid import UUID

import msgspec
from msgspec import Struct

from shiftbook.clients.store import Folder
from shiftbook.errors import ApiError
from shiftbook.settings import home

log = logging.getLogger(__name__)

VERSION = 1
CLUSTER_LABEL = "shiftbook.cluster"


class LogLine(Struct):
    at: datetime
    level: int
    message: str
    task: str = ""


class Task(Struct):
    """One of the team's own steps."""

    name: str
    has_failed: bool
    message: str


class Artifact(Struct):
    key: str
    title: str
    markdown: str


class OfflineRun(Struct, kw_only=True):
    version: int = VERSION
    flow: str
    run: str
    started: datetime
    exit_code: int
    outcome: str
    message: str
    log: list[LogLine]
    artifacts: list[Artifact]
    state: str = ""
    cluster: str = ""
    zone: str = ""
    ended: datetime | None = None
    parameters: dict[str, object] = {}
    tasks: list[Task] = []


class Event(Struct, kw_only=True):
    """An event, with the keys that Prefect's API takes."""

    version: int = VERSION
    id: UUID
    event: str
    occurred: Annotated[datetime, msgspec.Meta(tz=True)]
    resource: dict[str, str]
    payload: dict[str, object]


def folder() -> Path:
    return home() / "outbox"


def add(record: OfflineRun) -> None:
    try:
        Folder(folder()).put(f"{record.started:%Y%m%dT%H%M%SZ}-{record.run}.json", msgspec.json.encode(record).decode())
    except ApiError as error:
        log.warning("Prefect will not get the record of this run. %s", error)


def waiting() -> list[Path]:
    return sorted(folder().glob("*.json"))


def add_event(event: Event, replace: bool = False) -> None:
    """Keeps an event for Prefect. Without `replace`, a waiting event with the same id stays as it is."""
    if not replace and any(path.stem == str(event.id) for path in waiting_events()):
        return
    try:
        Folder(folder() / "events").put(f"{event.id}.json", msgspec.json.encode(event).decode())
    except (ApiError, UnicodeError) as error:
        log.warning("Prefect will not get the event %s. %s", event.event, error)


def waiting_events() -> list[Path]:
    return sorted((folder() / "events").glob("*.json"))


def is_empty() -> bool:
    return not (waiting() or waiting_events())
