"""Ready pods in each zone over time, and the moments worth marking. Pure."""

import math
from collections import Counter
from collections.abc import Mapping

from shiftbook.measure.timeline import NodeState, Timeline
from shiftbook.model.drill_report import Chart, ChartMark, CheckKind, DownPeriod, DrillCheck
from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Placement

_MOST_POINTS = 400
_MARKED: dict[CheckKind, str] = {
    "detection": "The zone's nodes are not Ready",
    "cordon": "The zone is cordoned",
    "endpoints": "Services have left it",
}
POWER_CUT, POWER_RESTORED = "The power is cut", "The power is restored"


def chart_of(
    timeline: Timeline,
    checks: list[DrillCheck],
    joined: Mapping[str, tuple[float, NodeState]],
    down: list[DownPeriod],
    now: float,
) -> Chart:
    start = (timeline.began or 0) - timeline.late_by
    latest: dict[Ref, Placement | None] = {}
    totals: Counter[str] = Counter()
    points: dict[float, Counter[str]] = {}
    changes = timeline.workloads.between(-math.inf, now)
    step = max((now - changes[0][0]) / _MOST_POINTS, 0.1) if changes else 1
    for at, ref, placement in changes:
        totals.subtract(earlier.ready if (earlier := latest.get(ref)) else {})
        totals.update(placement.ready if placement else {})
        latest[ref] = placement
        points[round((at - start) // step * step, 1)] = totals.copy()
    points[round(now - start, 1)] = totals
    ready = {zone: [counts[zone] for counts in points.values()] for zone in sorted(totals) if zone}
    down = [DownPeriod(one.workload, round(one.since - start, 1), round(one.until - start, 1)) for one in down]
    return Chart(list(points), ready, _marks(timeline, checks, joined, start), down)


def _marks(
    timeline: Timeline, checks: list[DrillCheck], joined: Mapping[str, tuple[float, NodeState]], start: float
) -> list[ChartMark]:
    marks = [(0.0, "The shift starts" if timeline.power_cut is None else POWER_CUT)]
    delay = timeline.shifted - timeline.power_cut if timeline.shifted and timeline.power_cut else 0
    for check in checks:
        if check.kind in _MARKED and check.seconds:
            marks.append((check.seconds + (delay if check.kind == "cordon" else 0), _MARKED[check.kind]))
    alarms = timeline.alarms.between(start, math.inf)
    firsts = {
        "The shift starts": [start + delay] if delay else [],
        "Kubernetes evicts the zone's pods": [h.at for h in timeline.events if h.kind == "lost" and timeline.power_cut],
        "The exercises begin": [h.at for h in timeline.events if h.kind == "exercise"],
        "A new node joins": [at for at, _ in joined.values()],
        "EC2 has no capacity": [h.at for h in timeline.events if h.kind == "no-capacity"],
        "An alarm fires": [at for at, _, alarm in alarms if alarm and alarm.state == "ALARM"],
        "Shiftbook loses sight": [at for at, _, why in timeline.unreadable.between(start, math.inf) if why],
        POWER_RESTORED: [timeline.power_restored] if timeline.power_restored else [],
        "The shift ends": [timeline.cancelled] if timeline.cancelled else [],
        "The zone is back": [timeline.returned] if timeline.returned else [],
    }
    marks += [(min(times) - start, what) for what, times in firsts.items() if times]
    return [ChartMark(round(at, 1), what) for at, what in sorted(marks, key=lambda mark: mark[0])]
