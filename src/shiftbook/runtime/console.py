"""Results go to stdout. Progress, questions and errors go to stderr. Rich is imported only to print."""

from __future__ import annotations

import logging
import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

import msgspec

from shiftbook.render.document import Document

if TYPE_CHECKING:
    from shiftbook.render.terminal import SafeConsole


cluster_at_work: ContextVar[str] = ContextVar("cluster_at_work", default="")  # in each thread of a command with --all


def console(stderr: bool = False) -> SafeConsole:
    from shiftbook.render.terminal import SafeConsole

    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return SafeConsole(stderr=stderr, highlight=False, width=120 if piped and "COLUMNS" not in os.environ else None)


def tell(text: str, style: str = "") -> None:
    console(stderr=True).line_of((text, style))


def show(document: Document) -> None:
    console(stderr=True).document(document)
    tell("")


def report(value: object, document: Document, as_json: bool) -> None:
    if as_json:
        with suppress(OSError):
            print_bytes(json_bytes(value))
    else:
        console().document(document)


def json_bytes(value: object) -> list[bytes]:
    return [msgspec.json.format(msgspec.json.encode(value)), b"\n"]


def print_bytes(chunks: Iterable[bytes]) -> None:
    with suppress(BrokenPipeError):
        sys.stdout.flush()
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.flush()


class ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "red" if record.levelno >= logging.ERROR else "yellow" if record.levelno >= logging.WARNING else ""
        clock = time.strftime("%H:%M:%S ", time.localtime(record.created))
        name = cluster_at_work.get()
        console(stderr=True).line_of((f"{clock}[{name}] " if name else clock, "dim"), (record.getMessage(), style))
