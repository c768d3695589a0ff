"""What the journal of a dead drill says about that drill. Pure."""

from collections.abc import Iterator

from shiftbook.changes.journal import Journal
from shiftbook.changes.power import InterruptPower
from shiftbook.changes.shift import DrillShift
from shiftbook.changes.workloads import EvictPod
from shiftbook.suggested_command import suggest
from shiftbook.text import plural


def zone_of(journal: Journal) -> str:
    changes = (entry.change for entry in journal.entries)
    return next((change.zone.name for change in changes if isinstance(change, DrillShift | InterruptPower)), "")


def moved_pods(journal: Journal) -> str:
    """Says what the drill did to pods, which no undo puts back. Returns nothing if the drill moved none."""
    if not (done := " ".join(_what_moved_pods(journal))):
        return ""
    return f"{done} Pods that left do not move back by themselves. To even them out, run `{suggest('rebalance')}`."


def _what_moved_pods(journal: Journal) -> Iterator[str]:
    entries, zone = [entry for entry in journal.entries if not entry.was_never_made], zone_of(journal)
    if any(isinstance(entry.change, InterruptPower) for entry in entries):
        yield f"The drill cut the power of {zone}."
    if states := [entry.state for entry in entries if isinstance(entry.change, EvictPod)]:
        at_most = "" if set(states) == {"made"} else "up to "  # the drill died before it had every answer
        yield f"The drill evicted {at_most}{plural(len(states), 'pod')} from {zone}."
