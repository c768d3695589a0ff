"""Retrying and waiting, with no Prefect: undo and `recover` must work without it."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from shiftbook.durations import format_duration
from shiftbook.errors import TimedOut, Transient

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRIES = 6
JITTER = 0.3
_LEAST_RETRY_SECONDS = 120
_REMIND_EVERY = 30.0
_write_deadline: ContextVar[float] = ContextVar("write_deadline", default=math.inf)


class Retries:
    """Those of one operation. Once they or their time are used up, no caller tries it again."""

    def __init__(self, first_delay: float, most: int = RETRIES) -> None:
        self.delays = [first_delay * 2**attempt for attempt in range(most)]
        self._failed_at: list[float] = []

    def allow(self, error: object) -> bool:
        if not isinstance(error, Transient) or error.retried:
            return False
        self._failed_at.append(time.monotonic())
        deadline = self._failed_at[0] + max(2 * sum(self.delays), _LEAST_RETRY_SECONDS)
        error.retried = len(self._failed_at) > len(self.delays) or time.monotonic() > deadline
        if not error.retried:
            log.warning("%s Trying again.", error)
        return not error.retried


def retrying(work: Callable[[], T], first_delay: float, retries: int = RETRIES) -> T:
    budget = Retries(first_delay, retries)
    delays = iter(budget.delays)
    while True:
        try:
            return work()
        except Transient as error:
            if not budget.allow(error):
                raise
        time.sleep(next(delays) * random.uniform(1 - JITTER, 1 + JITTER))


def check_write_deadline(call: str) -> None:
    """The clients ask this before each write."""
    if time.monotonic() > _write_deadline.get():
        raise TimedOut(f"{call} was not sent, since its deadline had passed.")


def read_with_timeout(seconds: float, what: str, read: Callable[[], T]) -> T:
    """Raises TimedOut after `seconds`. The read is then abandoned, which is safe because it cannot write."""
    future = _start_thread(what, read, write_deadline=-math.inf)
    if not wait([future], seconds).done:
        raise TimedOut(f"Waited {format_duration(seconds)} for {what}.")
    return future.result()


@contextmanager
def writing_in_background(seconds: float, what: str, work: Callable[[], T]) -> Iterator[Future[T]]:
    """`work` can start a write only for `seconds`, and has ended by the time that this block is left."""
    future = _start_thread(what, work, write_deadline=time.monotonic() + seconds)
    try:
        yield future
    finally:
        try:
            wait([future])
        finally:
            wait([future])  # a signal ends the first wait, and a run ignores further signals


def _start_thread(name: str, work: Callable[[], T], write_deadline: float) -> Future[T]:
    future: Future[T] = Future()

    def attempt() -> None:
        _write_deadline.set(write_deadline)
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(attempt,), name=name, daemon=True).start()
    return future


def wait_until(what: str, obstacle: Callable[[], str | None], timeout: float, poll: float) -> None:
    """Poll until `obstacle` returns nothing. What it does return is shown to the person waiting."""
    started = reminded = time.monotonic()
    while True:
        try:
            found = obstacle()
        except Transient as error:
            found = str(error).rstrip(".")
        if not found:
            return
        now = time.monotonic()
        if now - started >= timeout:
            raise TimedOut(f"Waited {format_duration(timeout)} for {what}: {found}.")
        if now - reminded >= _REMIND_EVERY:
            reminded = now
            log.info("Still waiting for %s: %s.", what, found)
        time.sleep(poll)
