"""What a journal remembers of an incident."""

from datetime import UTC, datetime

from msgspec import Struct, field

from shiftbook.model.aws import Zone


class TimelineEvent(Struct):
    """A line of the post-mortem's timeline."""

    text: str
    at: datetime = field(default_factory=lambda: datetime.now(UTC))


class Hold(Struct):
    """Why a journal is held."""

    zone: Zone
    reason: str
    whole: bool = True  # or only the descheduler
    complete: bool = False  # every change has been made
    had_nodes: bool = False  # in the zone
    soak: bool = True  # the shift was no rehearsal
    cordoned: list[str] = []  # by someone else, beforehand; the end of a shift uncordons them too
