"""What became of each workload, from the timeline, beside what the forecast said. Pure."""

import math
from collections.abc import Iterable, Iterator, Mapping

from shiftbook.durations import rough_duration
from shiftbook.forecast.outlook import Forecast, Outlook
from shiftbook.measure.expectations import Expectations
from shiftbook.measure.goals import Goal
from shiftbook.measure.timeline import Timeline
from shiftbook.model.drill_report import DownPeriod, OutageResult, Predicted, WorkloadResult
from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Placement

WorkloadHistory = list[tuple[float, Placement]]
_MOST_CHARTED = 5


def below_minimum(timeline: Timeline, goals: Mapping[Ref, Goal], zone: str) -> dict[Ref, int]:
    latest = timeline.workloads.latest
    return {
        ref: latest[ref].outside(zone)
        for ref, goal in goals.items()
        if goal.can_fail_drill and ref in latest and latest[ref].outside(zone) < min(goal.minimum, latest[ref].desired)
    }


def not_recovered(timeline: Timeline) -> list[Ref]:
    """Workloads that, since the zone returned, have at no moment been as Ready as before the shift."""
    before = timeline.workloads.at(timeline.began or 0)
    return [
        ref
        for ref, history in histories(timeline, timeline.returned or math.inf, math.inf).items()
        if ref in before and all(now.total < min(before[ref].total, now.desired) for _, now in history)
    ]


def still_scaling_down(timeline: Timeline, expected: Expectations, scaled_from: Mapping[Ref, int]) -> list[Ref]:
    """Returns the workloads that an exercise or the hold scaled up, and that are not yet back at their old size.

    `scaled_from` has the replicas that were just undone. The timeline may still show those for a moment.
    """
    today, latest = expected.outage.workloads, timeline.workloads.latest
    exercised = (ref for ref, outlook in expected.forecast.workloads.items() if outlook.desired != today[ref].desired)
    return [
        ref
        for ref in sorted({*exercised, *scaled_from})
        if (now := latest.get(ref)) and (now.total > now.desired or now.desired == scaled_from.get(ref))
    ]


def newly_skewed(timeline: Timeline, goals: Mapping[Ref, Goal]) -> list[Ref]:
    """Returns the workloads that were within their maxSkew before the shift, and are not now."""
    before, now = timeline.workloads.at(timeline.began or 0), timeline.workloads.latest
    zones = {node.zone for node in timeline.nodes.latest.values() if node.zone}

    def skew(placement: Placement) -> int:
        counts = [placement.ready.get(zone, 0) for zone in zones]
        return max(counts) - min(counts)

    movable = (ref for ref, goal in goals.items() if goal.max_skew and not goal.has_volumes)
    seen = (ref for ref in movable if ref in before and ref in now)
    return [ref for ref in seen if skew(before[ref]) <= goals[ref].max_skew < skew(now[ref])]


def histories(timeline: Timeline, start: float, end: float) -> dict[Ref, WorkloadHistory]:
    """Returns each workload's changes in that time. A deleted workload wants no pods, and has none."""
    found = {ref: [(start, placement)] for ref, placement in timeline.workloads.at(start).items()}
    for at, ref, placement in timeline.workloads.between(start, end):
        found.setdefault(ref, []).append((at, placement or Placement(0, {}, 0)))
    return found


def removed_workloads(expected: Expectations, during: Mapping[Ref, WorkloadHistory]) -> list[Ref]:
    """Returns the protected workloads that wanted pods when the drill was planned, and want none at the shift's end."""
    planned = (ref for ref, goal in expected.goals.items() if goal.protected and expected.outage.workloads[ref].desired)
    return sorted(ref for ref in planned if ref not in during or not during[ref][-1][1].desired)


def workload_results(
    timeline: Timeline, expected: Expectations, during: Mapping[Ref, WorkloadHistory], recent: float
) -> list[WorkloadResult]:
    """Returns each workload's result, worst first.

    An HPA's scale-up later than `recent` has not yet had its time, so it does not raise the target.
    """
    zones = len({node.zone for node in timeline.nodes.latest.values() if node.zone} | {expected.zone.name})
    unplanned = Goal(protected=False, minimum=1, target=None, zones=zones, expected=False)
    goals = {ref: goal for ref, goal in expected.goals.items() if goal.protected or not goal.placeholder}
    goals |= dict.fromkeys(during.keys() - expected.outage.workloads.keys(), unplanned)
    wanted = (ref for ref in goals if ref in during and during[ref][-1][1].desired)
    results = [_result(ref, goals[ref], timeline, expected, during[ref], recent) for ref in wanted]
    order = ["down", "short", "fine"]
    return sorted(results, key=lambda f: (not f.fails, order.index(f.state), not f.protected, f.namespace, f.name))


def _result(
    ref: Ref, goal: Goal, timeline: Timeline, expected: Expectations, history: WorkloadHistory, recent: float
) -> WorkloadResult:
    zone, outlook, end = expected.zone.name, expected.forecast.workloads.get(ref), timeline.workloads.latest.get(ref)
    created = ref not in expected.outage.workloads
    (_, before), (_, ending) = history[0], history[-1]
    desired = [placement.desired for at, placement in history if at <= recent]
    planned = max(outlook.desired if outlook else before.desired, desired[-1] if desired else 0)
    outside, target = ending.outside(zone), goal.target_for(min(ending.desired, planned))
    longest = longest_dip((at, now.outside(zone) < goal.target_for(now.desired)) for at, now in history)
    return WorkloadResult(
        *ref,
        state="down" if outside < min(goal.minimum, ending.desired) else "short" if outside < target else "fine",
        protected=goal.protected,
        expected=goal.expected,
        minimum=goal.minimum,
        floor=target,
        desired=ending.desired,
        before=before.total,
        lowest=min(placement.outside(zone) for _, placement in history),
        ready=ending.total,
        outside=outside,
        pending=ending.pending,
        why_pending=ending.why_pending,
        after=end.total if end else 0,
        seconds_to_floor=None if outside < target else longest,
        forecast=_predicted(outlook) if outlook else None,
        # An observer joins late, so what it finds missing may be the shift's doing, or an outage's.
        already_short=not (created or timeline.observed_only) and _was_already_short(history, zone, target),
        created=created,
        zones_before=sum(map(bool, before.ready.values())),
    )


def longest_dip(is_below: Iterable[tuple[float, bool]]) -> float:
    """Returns the seconds of the longest time below the target, among those that have ended."""
    fell: float | None = None
    longest = 0.0
    for at, below in is_below:
        if below:
            fell = at if fell is None else fell
        elif fell is not None:
            longest, fell = max(longest, at - fell), None
    return round(longest, 1)


def _was_already_short(history: WorkloadHistory, zone: str, target: int) -> bool:
    """Returns whether pods were missing before the shift, would have met the target, and are all that went missing."""
    (_, before), (_, ending) = history[0], history[-1]
    missing, outside = before.desired - before.total, before.outside(zone)
    got_worse = ending.pending > before.pending or any(placement.outside(zone) < outside for _, placement in history)
    return missing > 0 and outside + missing >= target and not got_worse


def periods_down(
    during: Mapping[Ref, WorkloadHistory], workloads: list[WorkloadResult], zone: str, end: float
) -> Iterator[DownPeriod]:
    for one in [one for one in workloads if one.was_down][:_MOST_CHARTED]:
        since = None
        for at, placement in during[Ref(one.kind, one.namespace, one.name)]:
            if placement.outside(zone) < min(one.minimum, placement.desired):
                since = at if since is None else since
            elif since is not None:
                yield DownPeriod(one.label, since, at)
                since = None
        if since is not None:
            yield DownPeriod(one.label, since, end)


def _predicted(outlook: Outlook) -> Predicted:
    launched = outlook.with_launches - outlook.settled
    return Predicted(outlook.with_launches, max(outlook.pending - launched, 0), outlook.launches_certain)


def worse_in_an_outage(goals: Mapping[Ref, Goal], outage: Forecast) -> list[OutageResult]:
    """Returns the workloads that would do worse in an outage than a shift can show.

    In a shift the zone's pods keep running, and EKS keeps sending traffic to those that have no peer elsewhere.
    """
    found = []
    for ref, goal in sorted(goals.items()):
        outlook = outage.workloads[ref]
        down = bool(outlook.ready) and outlook.surviving < min(max(goal.minimum, goal.quorum), outlook.desired)
        if (down or outlook.with_launches < outlook.ready) and not goal.placeholder:
            seconds = outlook.recovery_seconds
            back = [f"It is out for about {rough_duration(seconds)}."] if down and seconds else []
            counts, why = (outlook.ready, outlook.surviving, outlook.with_launches), back + outlook.explanation
            found.append(OutageResult(str(ref), "down" if down else "short", *counts, " ".join(why)))
    return sorted(found, key=lambda one: one.state)
