"""The first signal stops the work. Later ones must not stop the clean-up."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    pass


class Interrupts:
    def __init__(self) -> None:
        self.ignored = False
        self.stopped_by = ""  # a library that is interrupted may raise an error of its own instead

    def handle(self, number: int, _: FrameType | None) -> None:
        self.stopped_by = self.stopped_by or signal.Signals(number).name
        if self.ignored:
            # Not through logging: the line that this interrupts may hold a lock of Prefect's log handler.
            with suppress(OSError):
                os.write(2, b"Still finishing. If you must kill this, run `shiftbook recover` afterwards.\n")
            return
        self.ignored = True
        raise Interrupted(self.stopped_by)


@contextmanager
def interruptible_once() -> Iterator[Interrupts]:
    interrupts = Interrupts()
    on_main_thread = threading.current_thread() is threading.main_thread()
    # A signal that was being ignored, as SIGHUP is under nohup, stays so.
    numbers = [n for n in _SIGNALS if on_main_thread and signal.getsignal(n) != signal.SIG_IGN]
    previous = {number: signal.signal(number, interrupts.handle) for number in numbers}
    try:
        yield interrupts
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
