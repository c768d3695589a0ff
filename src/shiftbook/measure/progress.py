"""Live progress: what has changed in the timeline since the last line was logged."""

from collections.abc import Hashable

from shiftbook import clock
from shiftbook.measure.timeline import Timeline
from shiftbook.model.snapshot import Placement
from shiftbook.text import plural

_STEADY_SECONDS = 1.0  # a value that lasts for less is not logged


class ProgressReporter:
    def __init__(self, timeline: Timeline, zone: str) -> None:
        self._timeline, self._zone = timeline, zone
        self._logged = self._lines()
        self._unlogged: dict[Hashable, tuple[str, float]] = {}

    def new_lines(self) -> list[str]:
        now = clock.monotonic()
        changed = {key: line for key, line in self._lines().items() if self._logged.get(key) != line}
        self._unlogged = {
            key: seen if (seen := self._unlogged.get(key)) and seen[0] == line else (line, now)
            for key, line in changed.items()
        }
        steady = {key: line for key, (line, since) in self._unlogged.items() if now - since >= _STEADY_SECONDS}
        self._logged |= steady
        return list(steady.values())

    def _lines(self) -> dict[Hashable, str]:
        timeline, zone = self._timeline, self._zone
        nodes = timeline.nodes.latest
        cordoned = [node.cordoned for node in nodes.values() if node.zone == zone]
        down = sum(not node.ready for node in nodes.values() if node.zone == zone)
        serving = sum(bool(by_zone.get(zone)) for by_zone in timeline.endpoints.latest.values())
        return {
            "not ready": f"{zone}: {plural(down, 'node')} not Ready.",
            "cordon": f"{zone}: {sum(cordoned)} of {plural(len(cordoned), 'node')} cordoned.",
            "endpoints": f"{zone}: endpoints of {plural(serving, 'Service')}.",
            **{name: f"Node {name} joined in {node.zone}." for name, node in nodes.items() if node.zone},
            **{ref: f"{ref}: {_placement(now, zone)}." for ref, now in timeline.workloads.latest.items()},
            **{path: f"Lost sight of {path}. {why}" for path, why in timeline.unreadable.latest.items()},
        }


def _placement(now: Placement, zone: str) -> str:
    pending = f", {now.pending} Pending" if now.pending else ""
    return f"{now.total} of {now.desired} Ready, {now.outside(zone)} outside the zone{pending}"
