"""What was seen of an outage, and when anyone was looking. docs/safety.md describes the stored format."""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

VERSION = 1
AFTERMATH = timedelta(hours=1)
_KEPT_FOR, _MOST = timedelta(days=7), 500

Time = Annotated[datetime, Meta(tz=True)]
Stretch = tuple[Time, Time]


class Spell(Struct):
    """A stretch of time in which one thing was wrong."""

    kind: Literal["zone", "workload", "alarm", "guard"]
    name: str
    state: str  # unhealthy, down, short, firing or breached
    detail: str
    since: Time
    last_seen: Time
    until: Time | None = None
    sources: list[str] = []  # that accused a zone; for a workload, the zone that it went with

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.name, self.state


class Observations(Struct):
    spells: list[Spell] = []
    watched: list[Stretch] = []
    written_up: Time | None = None  # when the last incident ended

    @property
    def current(self) -> list[Spell]:
        """Those that no write-up has told to the end."""
        return [spell for spell in self.spells if not self.written_up or spell.last_seen > self.written_up]

    def after(
        self, seen: Iterable[Spell], ended_at: Callable[[Spell], datetime | None], looked: Stretch
    ) -> "Observations":
        """After one more look. `ended_at` is asked of each spell that it did not see, and may not know."""
        (since, now), fresh, spells = looked, {spell.key: spell for spell in seen}, []
        is_long_over = self.written_up and now - self.written_up > AFTERMATH
        for spell in (s for s in (self.current if is_long_over else self.spells) if now - s.last_seen < _KEPT_FOR):
            if not spell.until and (again := fresh.pop(spell.key, None)):
                spell = replace(spell, last_seen=now, sources=sorted({*spell.sources, *again.sources}))
            elif not spell.until and (ended := ended_at(spell)):
                spell = replace(spell, until=min(max(ended, spell.since), now))
            spells.append(spell)
        ends = {(spell.kind, spell.name): spell.until for spell in spells if spell.until}
        spells += [replace(s, since=max(s.since, ends.get((s.kind, s.name), s.since))) for s in fresh.values()]
        spells.sort(key=lambda spell: spell.state != "short")  # which go first, if there are too many
        began = min([since, *(a for a, b in self.watched if b >= since)])
        watched = [*(stretch for stretch in self.watched if stretch[1] < since), (began, now)]
        return replace(self, spells=sorted(spells[-_MOST:], key=lambda spell: spell.since), watched=watched[-_MOST:])

    def unwatched(self, start: datetime, end: datetime) -> list[Stretch]:
        edges = [start, *(moment for a, b in self.watched if b >= start and a <= end for moment in (a, b)), end]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b > a]
