"""Records, in the cluster, of when the last shift, sweep and rehearsal of the hold ended."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from shiftbook import clock
from shiftbook.changes.records import NAMESPACE, update

if TYPE_CHECKING:
    from shiftbook.clients.kube import Kube

Activity = Literal["shift", "sweep", "hold-rehearsal"]


def note_ended(kube: Kube, what: Activity) -> None:
    """Records the time. ARC does not say when a shift was cancelled, and nothing else shows that sweeps run."""
    update(kube, f"last-{what}", f"last-{what}", lambda _: {"version": "1", "ended": clock.now().isoformat()})


def last_ended(kube: Kube, what: Activity) -> datetime | None:
    ended = kube.config_map(NAMESPACE, f"last-{what}").get("data", {}).get("ended")
    try:
        return min(datetime.fromisoformat(ended or "").astimezone(UTC), clock.now())
    except (ValueError, OverflowError):
        return None
