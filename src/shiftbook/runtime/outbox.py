"""Runs that happened without Prefect, waiting to be sent to it. docs/safety.md describes the format."""

import logging
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from shiftbook.clients.store import Folder
from shiftbook.errors import ApiError
from shiftbook.settings import home

log = logging.getLogger(__name__)

VERSION = 1


class LogLine(Struct):
    at: datetime
    level: int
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


def folder() -> Path:
    return home() / "outbox"


def add(record: OfflineRun) -> None:
    try:
        Folder(folder()).put(f"{record.started:%Y%m%dT%H%M%SZ}-{record.run}.json", msgspec.json.encode(record).decode())
    except ApiError as error:
        log.warning("Prefect will not get the record of this run. %s", error)


def waiting() -> list[Path]:
    return sorted(folder().glob("*.json"))
