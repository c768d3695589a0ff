"""Retrying and waiting, with no Prefect: undo and `recover` must work without it."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from shiftbook import clock
from shiftbook.durations import format_duration
from shiftbook.errors import TimedOut, Transient

log = logging.getLogger(__name__)
T = TypeVar("T")

RETRIES = 6
_JITTER = 0.3
_LEAST_RETRY_SECONDS = 120
_REMIND_EVERY = 30.0
_THREADS = 8
_write_checks: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("write_checks", default=())
_write_deadline: ContextVar[float] = ContextVar("write_deadline", default=math.inf)


class Retries:
    """The retries of one operation. Once they or their time are used up, no caller tries it again."""

    def __init__(self, first_delay: float, most: int = RETRIES) -> None:
        self._delays = [first_delay * 2**attempt for attempt in range(most)]
        self._seconds = max(2 * sum(self._delays), _LEAST_RETRY_SECONDS)
        self._deadline, self._delay = math.inf, 0.0

    def allow(self, error: object) -> bool:
        if not isinstance(error, Transient) or error.retried:
            return False
        self._deadline = min(self._deadline, clock.monotonic() + self._seconds)
        # A server that asks for a pause is only busy. That uses up time, but no retry.
        error.retried = (
            not (self._delays or error.retry_after) or clock.monotonic() + error.retry_after > self._deadline
        )
        if not error.retried and error.retry_after:
            self._delay = error.retry_after * random.uniform(1, 1 + _JITTER)
        elif not error.retried:
            log.warning("%s Trying again.", error)
            self._delay = self._delays.pop(0) * random.uniform(1 - _JITTER, 1 + _JITTER)
        return not error.retried

    def back_off(self) -> None:
        if self._delay:
            time.sleep(self._delay)


def retrying(work: Callable[[], T], first_delay: float, retries: int = RETRIES) -> T:
    budget = Retries(first_delay, retries)
    while True:
        try:
            return work()
        except Transient as error:
            if not budget.allow(error):
                raise
        budget.back_off()


def check_may_write(call: str) -> None:
    """Raises if this thread may not write now. The clients call this before each write."""
    checks, before = _write_checks.get(), _write_checks.set(())  # since a check may write
    try:
        for check in checks:
            check()
    finally:
        _write_checks.reset(before)
    if clock.monotonic() > _write_deadline.get():
        raise TimedOut(f"{call} was not sent, since its deadline had passed.")


@contextmanager
def checking_writes(check: Callable[[], None]) -> Iterator[None]:
    """Calls `check` just before each write in the block, and then the checks of the outer blocks. A check may raise."""
    before = _write_checks.set((check, *_write_checks.get()))
    try:
        yield
    finally:
        _write_checks.reset(before)


def side_by_side(works: Sequence[Callable[[], None]], report: Callable[[int], None]) -> None:
    """Runs the works in threads, and waits for all. The first error cancels those that have not begun."""
    if len(works) == 1:
        return works[0]()
    pool = ThreadPoolExecutor(_THREADS)
    try:
        for done, future in enumerate(as_completed([pool.submit(copy_context().run, work) for work in works]), 1):
            future.result()
            report(done)
    finally:
        pool.shutdown(cancel_futures=True)


def read_with_timeout(seconds: float, what: str, read: Callable[[], T]) -> T:
    """Returns what is read, or raises TimedOut. The read is then abandoned, which is safe because it cannot write."""
    future = _start_thread(what, read, write_deadline=-math.inf)
    if not wait([future], seconds).done:
        raise TimedOut(f"Waited {format_duration(seconds)} for {what}.")
    return future.result()


def start_reading(read: Callable[[], T]) -> Future[T]:
    """Starts a read in a thread. The read may be abandoned, which is safe because it cannot write."""
    return _start_thread("a read", read, write_deadline=-math.inf)


def outcomes(seconds: float, what: str, futures: Sequence[Future[T]]) -> list[T | BaseException]:
    """Returns what each future returned or raised. A future that is not done in time gives TimedOut."""
    done, late = wait(futures, max(seconds, 0)).done, TimedOut(f"There was no answer in time from {what}.")
    return [future.exception() or future.result() if future in done else late for future in futures]


def read_side_by_side(seconds: float, what: str, reads: Sequence[Callable[[], T]]) -> list[T | BaseException]:
    return outcomes(seconds, what, list(map(start_reading, reads)))


@contextmanager
def writing_in_background(seconds: float, what: str, work: Callable[[], T]) -> Iterator[Future[T]]:
    """Runs `work` in a thread, and joins it when the block ends. It can start writes only for `seconds`."""
    future = _start_thread(what, work, write_deadline=clock.monotonic() + seconds)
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
    """Polls until `obstacle` returns nothing. What it does return is shown to the person who waits."""
    started = reminded = clock.monotonic()
    while True:
        try:
            found = obstacle()
        except Transient as error:
            found = str(error).rstrip(".")
        if not found:
            return
        now = clock.monotonic()
        if now - started >= timeout:
            raise TimedOut(f"Waited {format_duration(timeout)} for {what}: {found}.")
        if now - reminded >= _REMIND_EVERY:
            reminded = now
            log.info("Still waiting for %s: %s.", what, found)
        time.sleep(poll)
