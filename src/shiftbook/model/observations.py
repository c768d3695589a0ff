"""What was seen of an outage, and when Shiftbook was watching. docs/safety.md describes the stored format."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

VERSION = 1
AFTERMATH = timedelta(hours=1)
_RETENTION, _MOST_KEPT = timedelta(days=7), 500

Time = Annotated[datetime, Meta(tz=True)]
Stretch = tuple[Time, Time]


class TroublePeriod(Struct):
    """A stretch of time in which one thing was wrong."""

    kind: Literal["zone", "workload", "alarm", "guard"]
    name: str
    state: str  # unhealthy, down, short, firing or breached
    detail: str
    since: Time
    last_seen: Time
    until: Time | None = None
    sources: list[str] = []  # for a zone, the sources that showed it. For a workload, the zone that was lost

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.name, self.state

    def overlaps(self, other: "TroublePeriod") -> bool:
        ends = [trouble.until for trouble in (self, other) if trouble.until]
        return self.key == other.key and all(end > max(self.since, other.since) for end in ends)


class Observations(Struct):
    troubles: list[TroublePeriod] = field(name="spells", default_factory=list)
    watched: list[Stretch] = []
    written_up: Time | None = None  # when the last incident ended

    @property
    def current(self) -> list[TroublePeriod]:
        """Returns the troubles that no write-up has told to the end."""
        return [trouble for trouble in self.troubles if self._is_current(trouble)]

    def open_zone_troubles(self, now: datetime) -> dict[str, TroublePeriod]:
        going_on = (trouble for trouble in self.current if not trouble.until and now - trouble.last_seen < _RETENTION)
        return {trouble.name: trouble for trouble in going_on if trouble.kind == "zone"}

    def after(
        self,
        seen: Iterable[TroublePeriod],
        ended_at: Callable[[TroublePeriod], datetime | None],
        observed: Stretch,
        missed: Iterable[TroublePeriod] = (),
    ) -> "Observations":
        """Returns the record after one more poll.

        `ended_at` is asked about each open trouble that the poll did not see, and may not know. `missed` are troubles
        that are already over, which another observer may have noted too.
        """
        (since, now), fresh, troubles = observed, {trouble.key: trouble for trouble in seen}, []
        is_long_over = self.written_up and now - self.written_up > AFTERMATH
        for trouble in (trouble for trouble in self.troubles if now - trouble.last_seen < _RETENTION):
            if not self._is_current(trouble):
                troubles += [trouble] if trouble.until and not is_long_over else []
            elif not trouble.until and (again := fresh.pop(trouble.key, None)):
                sources = sorted({*trouble.sources, *again.sources})
                if trouble.kind == "zone" and again.since - trouble.last_seen > AFTERMATH:
                    # This is new trouble, with its own onset.
                    fresh[trouble.key] = replace(again, sources=sources)
                    troubles.append(replace(trouble, until=trouble.last_seen))
                else:
                    troubles.append(replace(trouble, last_seen=now, sources=sources))
            elif not trouble.until and (ended := ended_at(trouble)):
                troubles.append(replace(trouble, until=min(max(ended, trouble.since), now)))
            else:
                troubles.append(trouble)
        troubles += [trouble for trouble in missed if not any(trouble.overlaps(known) for known in troubles)]
        for trouble in fresh.values():
            ends = (one.until for one in troubles if one.key[:2] == trouble.key[:2])
            troubles.append(replace(trouble, since=max(filter(None, [trouble.since, self.written_up, *ends]))))
        troubles.sort(key=lambda trouble: trouble.state != "short")  # these are dropped first, if there are too many
        began = min([since, *(a for a, b in self.watched if b >= since)])
        watched = [*(stretch for stretch in self.watched if stretch[1] < since), (began, now)]
        return replace(
            self,
            troubles=sorted(troubles[-_MOST_KEPT:], key=lambda trouble: trouble.since),
            watched=watched[-_MOST_KEPT:],
        )

    def after_an_incident(self, zones: Collection[str], now: datetime) -> "Observations":
        """Returns the record once a person has ended the incident.

        Earlier trouble no longer counts against its zones.
        """
        elsewhere = [trouble for name, trouble in self.open_zone_troubles(now).items() if name not in zones]
        still_open = [replace(trouble, last_seen=now) for trouble in elsewhere]
        return replace(
            self, troubles=[*(trouble for trouble in self.troubles if trouble.until), *still_open], written_up=now
        )

    def _is_current(self, trouble: TroublePeriod) -> bool:
        return not self.written_up or trouble.last_seen >= self.written_up

    def unwatched(self, start: datetime, end: datetime) -> list[Stretch]:
        stretches = ((a, b) for a, b in self.watched if start <= b and a < b and a <= end)  # not a single poll
        edges = [start, *(moment for stretch in stretches for moment in stretch), end]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b > a]
