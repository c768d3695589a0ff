"""The period of time for which records are read."""

from datetime import datetime

from msgspec import Struct


class Period(Struct):
    since: datetime | None
    until: datetime | None  # with none, a record from a clock that is ahead is still shown
    now: datetime

    @property
    def end(self) -> datetime:
        return min(self.until or self.now, self.now)

    def __contains__(self, moment: datetime) -> bool:
        return (self.since is None or self.since <= moment) and (self.until is None or moment < self.until)
