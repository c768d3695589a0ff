"""A thread that repeats some work, and can say whether that work still succeeds."""

import threading
from collections.abc import Callable
from contextvars import copy_context

from shiftbook import clock
from shiftbook.errors import ShiftbookError

PATIENCE = 10  # seconds that a round may take


class SupervisedThread:
    def __init__(
        self, name: str, work: Callable[[], object], every: float, stop: threading.Event, patience: float = PATIENCE
    ) -> None:
        self.name, self._work, self._every, self._stop, self._patience = name, work, every, stop, patience
        self._error, self._heartbeat = "", clock.monotonic()
        self.thread = threading.Thread(target=copy_context().run, args=(self._repeat,), name=name, daemon=True)
        self.thread.start()

    @property
    def problem(self) -> str:
        silent = clock.monotonic() - self._heartbeat > self._every + self._patience
        return self._error or (f"There is no answer from {self.name}." if silent else "")

    def _repeat(self) -> None:
        while not self._stop.is_set():
            began = clock.monotonic()
            try:
                self._work()
                self._error = ""
            except Exception as error:
                self._error = str(error) if isinstance(error, ShiftbookError) else f"Error in {self.name}: {error!r}."
            self._heartbeat = clock.monotonic()
            self._stop.wait(max(self._every - (self._heartbeat - began), self._every / 2))
