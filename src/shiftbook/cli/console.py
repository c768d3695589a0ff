"""Results go to stdout. Progress, questions and errors go to stderr."""

import io
import logging
import os
import select
import sys
import termios
import time
from contextlib import suppress

import msgspec
from rich.console import Console
from rich.text import Text

from shiftbook.report.document import Document, printable
from shiftbook.report.terminal import print_document

_YES, _NO = ("y", "yes", "approve"), ("n", "no", "reject", "")


class _Console(Console):
    def _check_buffer(self) -> None:
        # A closed terminal or pipe must not stop a run that is putting things back.
        try:
            self._write_buffer()
        except OSError:
            self.quiet = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def console(stderr: bool = False) -> Console:
    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    return _Console(stderr=stderr, highlight=False, width=120 if piped and "COLUMNS" not in os.environ else None)


def tell(text: str, style: str = "") -> None:
    console(stderr=True).print(Text(printable(text), style), soft_wrap=True)


def complain(text: str) -> None:
    tell(text, "red")


def show(document: Document) -> None:
    print_document(console(stderr=True), document)
    tell("")


def as_text(document: Document) -> str:
    text = io.StringIO()
    print_document(Console(file=text, width=120, highlight=False), document)
    return text.getvalue()


def report(value: object, document: Document, as_json: bool) -> None:
    if as_json:
        with suppress(OSError):
            print(msgspec.json.format(msgspec.json.encode(value)).decode(), flush=True)
    else:
        print_document(console(), document)


class ProgressHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        style = "red" if record.levelno >= logging.ERROR else "yellow" if record.levelno >= logging.WARNING else ""
        clock = time.strftime("%H:%M:%S ", time.localtime(record.created))
        line = Text.assemble((clock, "dim"), (printable(record.getMessage()), style))
        console(stderr=True).print(line, soft_wrap=True)


class Prompt:
    """Reads an answer from stdin without blocking, since others may answer first."""

    def __init__(self) -> None:
        self.closed = False
        self._line = b""

    def ask(self, question: str, elsewhere: str = "") -> None:
        if self._readable() and os.isatty(0):
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the plan was shown is no answer
        tell(f"{question}?", "bold")
        tell(f"Type y or n, then a reason if you like.{elsewhere}")

    def answer(self) -> tuple[bool, str] | None:
        # A byte at a time, so that piped answers to later questions stay unread.
        while self._readable() and select.select([0], [], [], 0)[0]:
            byte = os.read(0, 1)
            self.closed = not byte
            self._line += byte
            if byte == b"\n" or (self.closed and self._line):
                line, self._line = self._line.decode(errors="replace").strip(), b""
                word, _, reason = line.partition(" ")
                if (word := word.lower().rstrip(",:.")) in _YES + _NO:
                    return word in _YES, reason.strip()
                tell("Please type y or n.")
        return None

    def _readable(self) -> bool:
        try:
            # Reading a terminal from the background would suspend the process.
            return not self.closed and os.fstat(0) is not None and not (os.isatty(0) and _in_background())
        except OSError:
            self.closed = True
            return False


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:  # a terminal, but not this session's
        return False
