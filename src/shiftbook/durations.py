"""Durations as people type and read them: 90s, 30m, 2h, 1h30m."""

import re
from datetime import UTC, datetime, timedelta

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) ?(ms|s|m|h) ?")
LONGEST = 72 * 3600  # ARC's limit for a shift; nothing here needs more


def parse_duration(text: object) -> float:
    spelled = str(text).strip().lower()
    if not spelled or _PART.sub("", spelled):
        raise ValueError(f"{text!r} is not a duration; write it like 90s, 30m or 2h")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(spelled))
    if not 0 < seconds <= LONGEST:
        raise ValueError(f"{text!r} must be more than zero and at most 72h")
    return float(seconds)


def parse_moment(text: str, now: datetime, end_of_day: bool = False) -> datetime:
    """Parses a date, a time, or a number of days ago. The text is in UTC unless it says otherwise."""
    if ago := re.fullmatch(r"(\d{1,4}) ?d", spelled := text.strip().lower()):
        return now - timedelta(days=int(ago[1]))
    try:
        moment = datetime.fromisoformat(spelled.upper())
        if end_of_day and len(spelled) <= len("2026-10-01"):
            moment += timedelta(days=1)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a date; write it like 2026-10-01, 2026-10-01T09:00 or 90d") from None


def format_duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{round(seconds, 1):g}s"
    minutes, secs = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{n}{unit}" for n, unit in ((hours, "h"), (minutes, "m"), (secs, "s")) if n)


def rough_duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 60 else f"{round(seconds / 60)} min"


def format_time(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC" if moment else "further notice"
