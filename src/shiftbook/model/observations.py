"""What was seen of an outage, and when anyone was looking. docs/safety.md describes the stored format."""

from collections.abc import Callable, Collection, Iterable
from datetime import datetime, timedelta
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

VERSION = 1
AFTERMATH = timedelta(hours=1)
_KEPT_FOR, _MOST = timedelta(days=7), 500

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
    sources: list[str] = []  # that accused a zone; for a workload, the zone that it went with

    @property
    def key(self) -> tuple[str, str, str]:
        return self.kind, self.name, self.state

    def overlaps(self, other: "TroublePeriod") -> bool:
        ends = [spell.until for spell in (self, other) if spell.until]
        return self.key == other.key and all(end > max(self.since, other.since) for end in ends)


class Observations(Struct):
    spells: list[TroublePeriod] = []
    watched: list[Stretch] = []
    written_up: Time | None = None  # when the last incident ended

    @property
    def current(self) -> list[TroublePeriod]:
        """Returns the spells that no write-up has told to the end."""
        return [spell for spell in self.spells if self._is_current(spell)]

    def open_zone_spells(self, now: datetime) -> dict[str, TroublePeriod]:
        going_on = (spell for spell in self.current if not spell.until and now - spell.last_seen < _KEPT_FOR)
        return {spell.name: spell for spell in going_on if spell.kind == "zone"}

    def after(
        self,
        seen: Iterable[TroublePeriod],
        ended_at: Callable[[TroublePeriod], datetime | None],
        looked: Stretch,
        missed: Iterable[TroublePeriod] = (),
    ) -> "Observations":
        """Returns the record after one more look.

        `ended_at` is asked of each open spell that the look did not see, and may not know. `missed` are spells that
        are already over, which another observer may have noted too.
        """
        (since, now), fresh, spells = looked, {spell.key: spell for spell in seen}, []
        is_long_over = self.written_up and now - self.written_up > AFTERMATH
        for spell in (spell for spell in self.spells if now - spell.last_seen < _KEPT_FOR):
            if not self._is_current(spell):
                spells += [spell] if spell.until and not is_long_over else []
            elif not spell.until and (again := fresh.pop(spell.key, None)):
                sources = sorted({*spell.sources, *again.sources})
                if (
                    spell.kind == "zone" and again.since - spell.last_seen > AFTERMATH
                ):  # new trouble, with its own onset
                    fresh[spell.key] = replace(again, sources=sources)
                    spells.append(replace(spell, until=spell.last_seen))
                else:
                    spells.append(replace(spell, last_seen=now, sources=sources))
            elif not spell.until and (ended := ended_at(spell)):
                spells.append(replace(spell, until=min(max(ended, spell.since), now)))
            else:
                spells.append(spell)
        spells += [spell for spell in missed if not any(spell.overlaps(known) for known in spells)]
        for spell in fresh.values():
            ends = (one.until for one in spells if one.key[:2] == spell.key[:2])
            spells.append(replace(spell, since=max(filter(None, [spell.since, self.written_up, *ends]))))
        spells.sort(key=lambda spell: spell.state != "short")  # which go first, if there are too many
        began = min([since, *(a for a, b in self.watched if b >= since)])
        watched = [*(stretch for stretch in self.watched if stretch[1] < since), (began, now)]
        return replace(self, spells=sorted(spells[-_MOST:], key=lambda spell: spell.since), watched=watched[-_MOST:])

    def after_an_incident(self, zones: Collection[str], now: datetime) -> "Observations":
        """A person has ended the incident, so earlier trouble no longer counts against its zones."""
        elsewhere = [spell for name, spell in self.open_zone_spells(now).items() if name not in zones]
        still_open = [replace(spell, last_seen=now) for spell in elsewhere]
        return replace(self, spells=[*(spell for spell in self.spells if spell.until), *still_open], written_up=now)

    def _is_current(self, spell: TroublePeriod) -> bool:
        return not self.written_up or spell.last_seen >= self.written_up

    def unwatched(self, start: datetime, end: datetime) -> list[Stretch]:
        stretches = ((a, b) for a, b in self.watched if start <= b and a < b and a <= end)  # a single look is none
        edges = [start, *(moment for stretch in stretches for moment in stretch), end]
        return [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b > a]
