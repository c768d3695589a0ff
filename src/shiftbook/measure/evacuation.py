"""What an evacuation did, and its measurement. Pure."""

from collections import Counter, deque
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.durations import format_duration
from shiftbook.model.drill_report import DrillCheck, LeftInZone
from shiftbook.model.kube import Ref
from shiftbook.text import listing, plural

_MOST_NAMED = 3


class EvacuationLog(Struct):
    left: list[LeftInZone]  # the plan's, and any that were found later
    evicted: dict[Ref, Ref] = {}  # each pod that the drill evicted, and its workload
    unfinished: list[LeftInZone] = []  # those of `left` that are a gap
    seconds: float = 0  # from the first eviction to the last
    refused: dict[Ref, str] = {}  # the workloads whose replacements were still refused at the end, and the reason
    returned: list[Ref] = []  # the workloads with a replacement in the zone
    evicted_at: dict[Ref, list[float]] = {}  # by workload, on the timeline's clock

    def left_with_counts(self) -> list[LeftInZone]:
        counts = Counter(map(str, self.evicted.values()))
        return [replace(one, evicted=counts[one.workload]) for one in self.left]


class Replacements:
    """Times each of a workload's evictions to its replacement, first in, first out."""

    def __init__(self) -> None:
        self.waiting = deque[float]()  # when each pod that has no replacement yet was evicted
        self.slowest = 0.0  # of the replacements that have come

    def note_missing(self, at: float, missing: int) -> None:
        """Notes how many pods the workload lacks. Any evictions beyond that number have been made up for."""
        while len(self.waiting) > max(missing, 0):
            self.slowest = max(self.slowest, at - self.waiting.popleft())

    def longest_wait(self, now: float) -> float:
        return now - self.waiting[0] if self.waiting else 0


def evacuation_check(log: EvacuationLog | None, any_moved_out: bool = True) -> Iterator[DrillCheck]:
    """`any_moved_out` says whether a workload with an evicted pod gained a Ready pod outside the zone."""
    if log is None:
        return
    stuck = [f"{plural(one.pods, 'pod')} of {one.workload} stayed, because {one.why}." for one in log.unfinished]
    if not log.evicted:
        why = _first_of(stuck) or "To evict pods that stay by default, name their workloads in drill.also_evict."
        detail = f"No pod was evicted, so no replacement was tested. {why}"
        yield DrillCheck("evacuation", "unknown", detail, evidence=stuck)
        return

    counts, seconds = Counter(log.evicted.values()), round(log.seconds, 1)
    refused = [f"The replacements of {ref} were refused: {why.rstrip('.')}." for ref, why in log.refused.items()]
    returned = [str(ref) for ref in log.returned]
    took = f" in {format_duration(seconds)}" if seconds >= 1 else ""
    parts = [f"Evicted {plural(len(log.evicted), 'pod')} of {plural(len(counts), 'workload')}{took}."]
    parts += [_first_of(refused)] if refused else []
    parts += [f"Not tested: {_first_of(stuck)}"] if stuck else []
    if returned:
        parts.append(f"Not tested, since a replacement was placed in the shifted zone: {listing(returned)}.")
    if proves_nothing := bool(returned) and not any_moved_out:
        parts.append("No replacement was Ready outside the zone, so the drill proves nothing at this depth.")
    troubled = [*map(str, log.refused), *(one.workload for one in log.unfinished), *returned]
    yield DrillCheck(
        "evacuation",
        "unknown" if proves_nothing else "pass",  # the recovery check decides whether a missing pod fails the drill
        " ".join(parts),
        None,  # the time depends on the number of pods, so it is not compared with the last drill's
        "every planned pod evicted",
        [*refused, *stuck, *(f"{ref}: {plural(count, 'pod')} evicted." for ref, count in counts.items())],
        gap=bool(troubled),
        workloads=list(dict.fromkeys(troubled)),
    )


def _first_of(sentences: list[str]) -> str:
    more = len(sentences) - _MOST_NAMED
    return " ".join(sentences[:_MOST_NAMED]) + (f" The report has {more} more like this." if more > 0 else "")
