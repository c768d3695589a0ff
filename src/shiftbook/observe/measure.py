"""What a drill showed, from its timeline. Pure. What was not seen is unknown, never a pass."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from shiftbook.durations import format_duration
from shiftbook.model.aws import Zone
from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Placement
from shiftbook.observe.timeline import Timeline
from shiftbook.plans.drill import Goal
from shiftbook.text import listing, plural

Finding = Literal["pass", "fail", "unknown", "not-applicable"]


class Check(Struct):
    name: str
    result: Finding
    detail: str
    seconds: float | None = None


class Fate(Struct):
    """One workload. `ready`, `outside` and `pending` are as the shift ended; `lowest` is the least `outside`."""

    kind: str
    namespace: str
    name: str
    state: Literal["down", "short", "fine"]
    protected: bool
    expected: bool
    minimum: int
    floor: int
    desired: int
    before: int
    lowest: int
    ready: int
    outside: int
    pending: int
    why_pending: str
    after: int

    @property
    def fails(self) -> bool:
        return self.state != "fine" and self.protected and not self.expected


class DrillReport(Struct):
    zone: Zone
    verdict: Literal["pass", "fail", "unknown"]
    seconds: float
    checks: list[Check]
    workloads: list[Fate]
    new_nodes: dict[str, int]
    no_pod_outside: list[str]


def below_minimum(timeline: Timeline, goals: Mapping[Ref, Goal], zone: str) -> dict[Ref, int]:
    latest = timeline.workloads.latest
    return {
        ref: latest[ref].outside(zone)
        for ref, goal in goals.items()
        if goal.binding and ref in latest and latest[ref].outside(zone) < min(goal.minimum, latest[ref].desired)
    }


def not_recovered(timeline: Timeline) -> list[Ref]:
    """Workloads with fewer Ready pods than before the shift, or still shedding those of an exercise."""
    before = timeline.workloads.at(timeline.shifted or 0)
    return [
        ref
        for ref, now in timeline.workloads.latest.items()
        if ref in before
        and (now.total < min(before[ref].total, now.desired) or now.total > max(before[ref].total, now.desired))
    ]


def measure(
    timeline: Timeline, goals: Mapping[Ref, Goal], zone: Zone, karpenter_lag: float, start: float, now: float
) -> DrillReport:
    end = timeline.cancelled or now
    fates = _fates(timeline, goals, zone.name, start, end)
    joined = _nodes_joined(timeline, start, end)
    checks = [
        _cordon(timeline, zone.name, start, end),
        _endpoints(timeline, zone.name, start, end),
        _launches(joined, zone.name, start + karpenter_lag),
        _floors(fates),
        _return(timeline),
        *_gaps(timeline, start, end),
    ]
    results = {check.result for check in checks}
    return DrillReport(
        zone=zone,
        verdict="fail" if "fail" in results else "unknown" if "unknown" in results else "pass",
        seconds=round(end - start, 1),
        checks=checks,
        workloads=fates,
        new_nodes=dict(sorted(Counter(zone for _, zone in joined).items())),
        no_pod_outside=sorted(f"{fate.namespace}/{fate.name}" for fate in fates if not fate.outside),
    )


def _timed(name: str, what: str, seconds: float, more: str = "") -> Check:
    return Check(name, "pass", f"{what} after {format_duration(seconds)}.{more}", round(seconds, 1))


def _cordon(timeline: Timeline, zone: str, start: float, end: float) -> Check:
    there = [node for node in timeline.nodes.at(start).values() if node.zone == zone and not node.cordoned]
    if not there:
        return Check("cordon", "unknown", f"No node in {zone} was schedulable to begin with.")
    at, left = timeline.nodes.cleared(lambda node: node.zone == zone and not node.cordoned, start, end)
    if at is None:
        return Check("cordon", "unknown", f"EKS never cordoned {listing(sorted(left))}, so little was tested.")
    return _timed("cordon", f"{plural(len(there), 'node')} cordoned", at - start)


def _endpoints(timeline: Timeline, zone: str, start: float, end: float) -> Check:
    def should_leave(by_zone: Mapping[str, int]) -> bool:
        return 0 < by_zone.get(zone, 0) < sum(by_zone.values())

    def all_there(by_zone: Mapping[str, int]) -> bool:
        return 0 < by_zone.get(zone, 0) == sum(by_zone.values())

    kept = sorted(str(ref) for ref, by_zone in timeline.endpoints.at(end).items() if all_there(by_zone))
    fail_safe = f" EKS's fail-safe kept those with no other endpoint: {listing(kept, 30)}." if kept else ""
    at, left = timeline.endpoints.cleared(should_leave, start, end)
    if left:
        still = listing(sorted(map(str, left)))
        return Check("endpoints", "fail", f"Still sending traffic to {zone}: {still}.{fail_safe}")
    if at is None or at == start:
        return Check("endpoints", "not-applicable", f"No Service had endpoints both in and out of {zone}.{fail_safe}")
    return _timed("endpoints", "Services left the zone", at - start, fail_safe)


def _nodes_joined(timeline: Timeline, start: float, end: float) -> list[tuple[float, str]]:
    known = set(timeline.nodes.at(start))
    joined: dict[str, tuple[float, str]] = {}
    for at, name, node in timeline.nodes.between(start, end):
        if node and node.zone and name not in known:  # a new node gets its zone label a moment later
            joined.setdefault(name, (at, node.zone))
    return list(joined.values())


def _launches(joined: list[tuple[float, str]], zone: str, noticed_by: float) -> Check:
    if not joined:
        return Check("launches", "not-applicable", "No node joined during the shift.")
    by_zone = listing(f"{count} in {name}" for name, count in sorted(Counter(z for _, z in joined).items()))
    there = [at for at, name in joined if name == zone]
    if any(at > noticed_by for at in there):
        return Check("launches", "fail", f"New nodes joined the shifted zone: {by_zone}.")
    if there:
        return Check("launches", "pass", f"New nodes: {by_zone}. Those in {zone} were already on their way.")
    return Check("launches", "pass", f"New nodes only in healthy zones: {by_zone}.")


def _floors(fates: list[Fate]) -> Check:
    if failing := [f"{fate.namespace}/{fate.name}" for fate in fates if fate.fails]:
        return Check("workloads", "fail", f"Below their minimum or floor: {listing(failing)}.")
    if not (protected := [fate for fate in fates if fate.protected]):
        return Check("workloads", "not-applicable", "No workload is protected.")
    short = sum(fate.state != "fine" for fate in protected)
    expected = f"; {short} fell short, as expected" if short else ""
    return Check(
        "workloads", "pass", f"{len(protected) - short} of {len(protected)} protected met their floor{expected}."
    )


def _return(timeline: Timeline) -> Check:
    if timeline.cancelled is None or timeline.returned is None:
        return Check("return", "unknown", "The drill ended before the zone's return was measured.")
    if lagging := not_recovered(timeline):
        return Check("return", "fail", f"Not as Ready as before the drill: {listing(map(str, lagging))}.")
    return _timed("return", "The zone was back", timeline.returned - timeline.cancelled)


def _gaps(timeline: Timeline, start: float, end: float) -> list[Check]:
    reasons = sorted({why for _, _, why in timeline.gaps.between(start, end) if why})
    return [Check("watches", "unknown", f"Some of the shift went unseen. {reasons[0]}")] if reasons else []


def _fates(timeline: Timeline, goals: Mapping[Ref, Goal], zone: str, start: float, end: float) -> list[Fate]:
    before, ending = timeline.workloads.at(start), timeline.workloads.at(end)
    lowest = {ref: placement.outside(zone) for ref, placement in before.items()}
    for _, ref, placement in timeline.workloads.between(start, end):
        if placement and ref in lowest:
            lowest[ref] = min(lowest[ref], placement.outside(zone))
    fates = [
        _fate(ref, goal, zone, before[ref], lowest[ref], ending[ref], timeline.workloads.latest.get(ref))
        for ref, goal in goals.items()
        if ref in before and ref in ending and ending[ref].desired
    ]
    order = ["down", "short", "fine"]
    return sorted(fates, key=lambda f: (not f.fails, order.index(f.state), not f.protected, f.namespace, f.name))


def _fate(
    ref: Ref, goal: Goal, zone: str, before: Placement, lowest: int, ending: Placement, after: Placement | None
) -> Fate:
    outside, floor = ending.outside(zone), goal.floor_for(ending.desired)
    return Fate(
        *ref,
        state="down" if outside < min(goal.minimum, ending.desired) else "short" if outside < floor else "fine",
        protected=goal.protected,
        expected=goal.expected,
        minimum=goal.minimum,
        floor=floor,
        desired=ending.desired,
        before=before.total,
        lowest=lowest,
        ready=ending.total,
        outside=outside,
        pending=ending.pending,
        why_pending=ending.why_pending,
        after=after.total if after else 0,
    )
