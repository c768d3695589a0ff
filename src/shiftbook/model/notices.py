"""Notifications, and the record of who has received which. docs/safety.md describes the stored format."""

import hashlib
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.model.observations import Time

VERSION = 2
# What a page is about, beside a zone. Each has one alert for each cluster.
EXPIRING, EXPIRED, NOT_RESTORED = "shift-expiring", "shift-expired", "not-restored"

_MOST_TOLD, _MOST_PENDING, _LONGEST_BODY = 2000, 40, 15_000  # so that it all fits a ConfigMap
_CLAIM = timedelta(seconds=30)  # longer than a delivery may take
_RETRIED_FOR = timedelta(hours=24)


def zone_trouble(zone: str) -> str:
    return f"zone-{zone}"


def digest(*parts: str) -> str:
    """Returns a hash to store in place of a URL, which is a secret."""
    return hashlib.sha256(" ".join(parts).encode(errors="replace")).hexdigest()[:12]


class Message(Struct, frozen=True):
    event: str  # one of those in notify.on
    title: str
    body: str = ""
    trouble: str = ""  # what it is about, if a person is needed now. Only then does a pager get it
    has_gaps: bool = False
    is_good_news: bool = False


class Delivery(Struct, frozen=True):
    """One message for one target."""

    id: str
    target: str  # the digest of its URL
    action: Literal["tell", "trigger", "resolve"]
    message: Message
    since: Time
    claimed_until: Time | None = None  # while one process sends it, no other does

    @property
    def page(self) -> tuple[str, str]:
        return self.target, self.message.trouble


class Notices(Struct):
    told: list[str] = []  # ids of deliveries that arrived, oldest first
    pending: list[Delivery] = []
    open_pages: list[tuple[str, str]] = []  # each a target and a trouble

    def add(self, deliveries: Sequence[Delivery], now: datetime) -> list[Delivery]:
        """Returns the deliveries that are new, which the caller must now send."""
        known = {*self.told, *(one.id for one in self.pending)}
        new = [one for one in deliveries if one.id not in known]
        for one in (one for one in new if one.action != "tell"):
            # A trigger that arrived after its resolve would page for nothing, and the reverse would end a live page.
            self.pending = [other for other in self.pending if other.action == "tell" or other.page != one.page]
            self.open_pages = [page for page in self.open_pages if page != one.page]
            if one.action == "trigger":
                self.open_pages.append(one.page)
        for one in new:
            message = replace(one.message, body=one.message.body[:_LONGEST_BODY])
            self.pending.append(replace(one, message=message, claimed_until=now + _CLAIM))
        self.pending = sorted(self.pending, key=lambda one: one.action != "tell")[-_MOST_PENDING:]  # pages go last
        return new

    def claim(self, targets: Collection[str], now: datetime) -> list[Delivery]:
        """Returns the deliveries that failed earlier, which the caller must now send again."""
        self.pending = [one for one in self.pending if now - one.since < _RETRIED_FOR]
        due = [one for one in self.pending if one.target in targets and (one.claimed_until or now) <= now]
        self.pending = [replace(one, claimed_until=now + _CLAIM) if one in due else one for one in self.pending]
        return due

    def settle(self, arrived: Sequence[str], failed: Collection[str]) -> None:
        self.told = list(dict.fromkeys([*self.told, *arrived]))[-_MOST_TOLD:]
        left = (one for one in self.pending if one.id not in arrived)
        self.pending = [replace(one, claimed_until=None) if one.id in failed else one for one in left]

    def merge(self, other: "Notices") -> None:
        """Adds what a process noted while it could not reach the cluster."""
        ids = {*self.told, *(one.id for one in self.pending)}
        self.pending += [one for one in other.pending if one.id not in ids]
        self.open_pages = list(dict.fromkeys([*self.open_pages, *other.open_pages]))
        self.settle(other.told, ())
