"""The person at the terminal, who sees a run's output and answers its questions."""

import os
import select
import termios
import time
from contextvars import ContextVar

from shiftbook import clock
from shiftbook.render.document import Document
from shiftbook.runtime import console
from shiftbook.runtime.reporter import Reporter
from shiftbook.runtime.result import Result

_YES, _NO = ("y", "yes", "approve"), ("n", "no", "reject", "")


class Terminal:
    def __init__(self, format: str, brief: bool = True) -> None:
        self.closed = False
        self._as_json, self._brief = format == "json", brief
        self._line = b""

    def show(self, document: Document) -> None:
        console.show(document)

    def show_result(self, result: Result, reporter: Reporter) -> None:
        console.report(result, reporter.describe(result, self._brief), self._as_json)
        if self._as_json:
            console.tell(result.message)

    def ask(self, question: str, other_ways: str = "") -> None:
        if self._readable() and os.isatty(0):
            termios.tcflush(0, termios.TCIFLUSH)  # what was typed before the plan was shown is no answer
        console.tell(f"{question}?", "bold")
        console.tell(f"Type y or n, then a reason if you like.{other_ways}")

    def answer(self) -> tuple[bool, str] | None:
        """Returns the answer and its reason, if one has been typed. Never blocks, since others may answer first."""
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
                console.tell("Please type y or n.")
        return None

    def wait_for_answer(self, seconds: float) -> tuple[bool, str] | None:
        deadline = clock.monotonic() + seconds
        while not (answer := self.answer()) and not self.closed and clock.monotonic() < deadline:
            time.sleep(0.05)
        return answer

    def _readable(self) -> bool:
        try:
            # Reading a terminal from the background would suspend the process.
            return not self.closed and os.fstat(0) is not None and not (os.isatty(0) and _in_background())
        except OSError:
            self.closed = True
            return False


# Passes a command's terminal to its flow. As a parameter of the flow, the terminal would appear on Prefect's run form.
command_terminal: ContextVar[Terminal | None] = ContextVar("command_terminal", default=None)


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:  # a terminal, but not this session's
        return False
