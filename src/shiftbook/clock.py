"""Time that is right even if this machine's clock is wrong, or the machine has slept."""

import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_COUNTS_SLEEP = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)  # on macOS, the second does
_offset: float | None = None  # from `monotonic` to the servers' time


def monotonic() -> float:
    return time.clock_gettime(_COUNTS_SLEEP)


def now() -> datetime:
    """Returns the time as AWS and Kubernetes have it, to within a second.

    Until one has answered, it is this machine's.
    """
    return datetime.fromtimestamp(time.time() if _offset is None else monotonic() + _offset, UTC)


def ahead_by() -> float | None:
    """Returns how far ahead this machine's clock is, once a server has answered."""
    return None if _offset is None else time.time() - now().timestamp()


def set_from(date: str | None, asked: float) -> None:
    """Corrects the clock by a reply's Date header, which is cut to the second. `asked` is when the request left."""
    global _offset
    try:
        said = parsedate_to_datetime(date or "").timestamp()
    except ValueError:
        return
    believed = time.time() - monotonic() if _offset is None else _offset
    _offset = min(max(believed, said - monotonic()), said + 1 - asked)
