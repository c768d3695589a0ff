"""How long each workload was down, short or overloaded after a drill took its pods. Pure."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Literal, NamedTuple

from shiftbook.durations import format_duration
from shiftbook.forecast.load import Load
from shiftbook.forecast.outlook import Outlook
from shiftbook.measure.evacuation import Replacements
from shiftbook.measure.expectations import Expectations
from shiftbook.measure.goals import Goal
from shiftbook.measure.load_results import passes_a_limit
from shiftbook.measure.timeline import LoadReading, Timeline
from shiftbook.measure.workload_results import WorkloadHistory, longest_dip
from shiftbook.model.drill_report import CheckResult, DrillCheck, Recovery, WorkloadResult
from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Placement
from shiftbook.settings import Settings
from shiftbook.text import listing, plural

Trouble = Literal["down", "short", "overloaded"]
Result = Literal["pass", "gap", "fail", "unknown"]

_MOST_NAMED = 3
_KEEP_LAUNCHES_OUT = "If those nodes are new, set power.shift_after to a few seconds: the shift keeps launches out."


class _Period(NamedTuple):
    at: float
    seconds: float
    placement: Placement
    troubles: list[Trouble]


class _Timed(NamedTuple):
    periods: list[_Period]  # until the clock stopped
    seconds: float  # to hold against the recovery time
    last: float  # how long the trouble that is left has lasted


def recovery_objective(settings: Settings, ref: Ref) -> float:
    own = settings.workloads.get(str(ref))
    return own.recovery if own and own.recovery else settings.objectives.recovery


def forecast_recovery(outlook: Outlook, goal: Goal) -> float | None:
    """Returns the seconds that the forecast gives the workload to recover, or None if it would not."""
    wanted = min(outlook.ready, outlook.desired) if goal.target is None else goal.target
    load = outlook.load
    stays_overloaded = load and _is_overloaded(load, outlook.with_launches) and load.seconds is None
    if outlook.with_launches < wanted or stays_overloaded:
        return None
    is_unharmed = outlook.surviving >= wanted and not (load and _is_overloaded(load, outlook.surviving))
    return 0 if is_unharmed else outlook.recovery_seconds or (load and load.seconds) or 0


def waits_for_the_zone(ref: Ref, goal: Goal, expected: Expectations) -> str:
    """Returns why Kubernetes, by design, does not replace the workload's lost pods, or nothing if it should."""
    if expected.depth == "power" and ref.kind == "StatefulSet":
        return "Kubernetes does not replace a StatefulSet's pod while its node is unreachable."
    if goal.has_volume_in_zone and forecast_recovery(expected.forecast.workloads[ref], goal) is None:
        return "Its volumes cannot leave the zone."
    return ""


def add_recoveries(
    workloads: list[WorkloadResult],
    during: Mapping[Ref, WorkloadHistory],
    timeline: Timeline,
    expected: Expectations,
    settings: Settings,
    end: float,
) -> None:
    """Sets `recovery` for each workload that lost pods in the zone, or that took the traffic of one that did.

    For a workload that recovered from an evacuation, `seconds_to_floor` then covers only the time since.
    """
    if expected.depth == "power":
        lost = {ref for ref, history in during.items() if history[0][1].ready.get(expected.zone.name)}
        lost |= expected.loads.keys()
    else:
        lost = set(timeline.evacuation.evicted.values()) if timeline.evacuation else set()
    for workload in workloads:
        if (ref := Ref(workload.kind, workload.namespace, workload.name)) in lost and not workload.created:
            recovering = _Recovering(ref, workload, during[ref], timeline, expected, end)
            workload.recovery = recovering.measure(recovery_objective(settings, ref))


def _is_overloaded(load: Load, outside: int) -> bool:
    """Returns whether the forecast load is past a limit with that many pods, and higher than before the drill."""
    serving = load.shared.surviving - load.own.surviving + outside
    return 0 < serving < load.shared.ready and outside > 0 and passes_a_limit(load, load.with_pods(serving))


class _Recovering:
    def __init__(
        self,
        ref: Ref,
        workload: WorkloadResult,
        history: WorkloadHistory,
        timeline: Timeline,
        expected: Expectations,
        end: float,
    ) -> None:
        self.ref, self.workload, self.history, self.expected = ref, workload, history, expected
        self.goal, self.zone, self.load = expected.goals[ref], expected.zone.name, expected.loads.get(ref)
        self.readings = timeline.overloads.get(ref, [])[:]
        self.cuts_power, self.end = expected.depth == "power", end
        evicted_at = timeline.evacuation.evicted_at.get(ref, []) if timeline.evacuation else []
        self.evictions = sorted(at for at in evicted_at if at < end)

    def measure(self, objective: float) -> Recovery:
        whole = list(self._periods())
        periods, longest, stretch = self._time_outage(whole) if self.cuts_power else self._time_evacuation(whole)
        left = periods[-1].troubles
        if not (left or self.cuts_power):
            self.workload.seconds_to_floor = self._longest_dip(whole[len(periods) - 1 :])

        def total(trouble: Trouble) -> float:
            return round(sum(period.seconds for period in periods if trouble in period.troubles), 1)

        forecast = forecast_recovery(self.expected.forecast.workloads[self.ref], self.goal)
        result, detail = self._verdict(longest, stretch, left, objective, forecast)
        return Recovery(
            result=result,
            detail=detail,
            objective=objective,
            seconds=round(longest, 1),
            recovered=not left,
            down=total("down"),
            short=total("short"),
            overloaded=total("overloaded") if self.load else None,
            wanted=self._wanted(self.history[-1][1]),
            forecast_seconds=forecast,
        )

    def _time_outage(self, periods: list[_Period]) -> _Timed:
        """Adds up all the time in trouble, or pods that crash again and again would pass."""
        stretch = 0.0
        for period in periods:
            stretch = stretch + period.seconds if period.troubles else 0
        return _Timed(periods, sum(period.seconds for period in periods if period.troubles), stretch)

    def _time_evacuation(self, periods: list[_Period]) -> _Timed:
        """Finds the slowest replacement or the longest overload, so that the drill's own pace does not count.

        The clock stops once the last evicted pod is replaced and no overload is left.
        """
        replacements, evictions, overload, longest = Replacements(), Counter(self.evictions), 0.0, 0.0
        last_eviction = max(self.evictions, default=0)
        for count, (at, seconds, placement, troubles) in enumerate(periods, 1):
            replacements.waiting += [at] * evictions[at]
            needed = max(self._wanted(placement), self._minimum(placement))
            replacements.note_missing(at, needed - self._serving(placement, at))
            overload = overload + seconds if "overloaded" in troubles else 0
            longest = max(longest, overload, replacements.slowest)
            if at >= last_eviction and not replacements.waiting and "overloaded" not in troubles:
                return _Timed([*periods[: count - 1], _Period(at, seconds, placement, [])], longest, 0)
        last = max(overload, replacements.longest_wait(self.end))
        return _Timed(periods, max(longest, last), last)

    def _longest_dip(self, periods: list[_Period]) -> float | None:
        """Returns the longest time below the workload's target in those periods, or None if they end there."""
        if self._serving(periods[-1].placement, self.end) < self.workload.floor:
            return None
        return longest_dip(
            (at, self._serving(now, at) < self.goal.target_for(now.desired)) for at, _, now, _ in periods
        )

    def _periods(self) -> Iterator[_Period]:
        """Divides the drill at each eviction, each change of the workload's pods, and each new reading of its load."""
        placements, end = dict(self.history), self.end
        readings = {reading.at: reading for reading in self.readings if reading.at < end}
        placement, reading = self.history[0][1], None
        for at, until in pairwise([*sorted({*placements, *readings, *self.evictions}), end]):
            placement, reading = placements.get(at, placement), readings.get(at, reading)
            outside, troubles = placement.outside(self.zone), self._lack_of_pods(placement, at)
            if self._was_overloaded(outside, reading):
                troubles.append("overloaded")
            yield _Period(at, until - at, placement, troubles)

    def _was_overloaded(self, outside: int, reading: LoadReading | None) -> bool:
        """Metrics lag, so the forecast load stands in until that number of pods has been measured."""
        if not (load := self.load):
            return False
        if reading and reading.pods == outside:
            return reading.is_overloaded and not passes_a_limit(load, load.now, is_measured=True)
        return _is_overloaded(load, outside)

    def _serving(self, placement: Placement, at: float) -> int:
        """Returns the pods that count. Without power, the zone's pods are dead before Kubernetes knows it.

        An evacuation waits for PDBs, so a pod that it has not yet evicted is not missing. A replacement that lands
        in the zone does not count.
        """
        if self.cuts_power:
            return placement.outside(self.zone)
        not_evicted = max(self.history[0][1].ready.get(self.zone, 0) - bisect_right(self.evictions, at), 0)
        return placement.outside(self.zone) + min(placement.ready.get(self.zone, 0), not_evicted)

    def _wanted(self, placement: Placement) -> int:
        """Returns the pods that it had before the drill. Its `floor` lowers that, and a scale-up raises it."""
        before, target = self.workload.before, self.goal.target
        was_scaled_up = placement.desired > self.history[0][1].desired
        wanted = max(before if target is None else min(before, target), self.workload.floor if was_scaled_up else 0)
        return min(wanted, placement.desired)

    def _minimum(self, placement: Placement) -> int:
        return min(self.goal.minimum, placement.desired, self.workload.before)

    def _lack_of_pods(self, placement: Placement, at: float) -> list[Trouble]:
        if (serving := self._serving(placement, at)) < self._minimum(placement):
            return ["down"]
        return ["short"] if serving < self._wanted(placement) else []

    def _verdict(
        self, longest: float, last: float, left: list[Trouble], objective: float, forecast: float | None
    ) -> tuple[Result, str]:
        allowed = f"Its recovery time is {format_duration(objective)}."
        if not left and longest <= objective:
            return "pass", f"{self.ref} recovered in {format_duration(longest)}."
        if not left:
            return self._excused("fail", f"{self.ref} took {format_duration(longest)} to recover. {allowed}")
        ending = self.history[-1][1]
        serving = self._serving(ending, self.end)
        if not self.cuts_power and serving < self._wanted(ending) <= ending.total:
            return "gap", f"A replacement of {self.ref} was placed in {self.zone}, so its recovery was not tested."
        pods = f"with {serving} of {plural(self._wanted(ending), 'pod')}"
        said = f"{self.ref} was still {listing(left)} after {format_duration(last)}, {pods}."
        if ending.pending:
            said += f" {ending.pending} Pending: {why_pending(ending.why_pending)}."
        is_only_short = left == ["short"] and self.workload.state == "fine"
        if is_only_short and (why := waits_for_the_zone(self.ref, self.goal, self.expected)):
            return "gap", f"{said} {why}"
        if self.cuts_power and ending.ready.get(self.zone) and ending.total >= self._wanted(ending):
            there = f"{self.ref} had Ready pods on nodes with power in {self.zone}, so its recovery was not tested."
            return self._excused("unknown", f"{said} {there} {_KEEP_LAUNCHES_OUT}")
        if longest > objective:
            return self._excused("fail", f"{said} {allowed}")
        if forecast is None:
            return self._excused("fail", f"{said} The forecast is that it does not recover without the zone.")
        return self._excused("unknown", f"{said} {allowed} To see whether it recovers in time, make the drill longer.")

    def _excused(self, result: Result, detail: str) -> tuple[Result, str]:
        if self.goal.can_fail_drill:
            return result, detail
        return "gap", f"{detail} The workload is {'expected to fall short' if self.goal.expected else 'not protected'}."


def why_pending(message: str) -> str:
    """Returns the scheduler's reasons, without its count of the nodes."""
    return message.partition("available: ")[2] or message or "no reason given yet"


def recovery_check(workloads: list[WorkloadResult], settings: Settings) -> Iterator[DrillCheck]:
    if not (found := {workload.label: workload.recovery for workload in workloads if workload.recovery}):
        return
    order: list[Result] = ["fail", "unknown", "gap", "pass"]
    worst_first = sorted(found.values(), key=lambda one: (order.index(one.result), -one.seconds))
    worst, in_time = worst_first[0].result, [one for one in worst_first if one.result == "pass"]
    sentences = [f"{len(in_time)} of {plural(len(found), 'workload')} recovered in time."]
    if worst == "pass":
        sentences.append(f"The slowest: {in_time[0].detail}")
    else:
        sentences += [one.detail for one in worst_first if one.result == worst][:_MOST_NAMED]
    result: CheckResult = "pass" if worst == "gap" else worst
    yield DrillCheck(
        "recovery",
        result,
        " ".join(sentences),
        seconds=max((one.seconds for one in worst_first if one.recovered), default=None),
        objective=f"within {format_duration(settings.objectives.recovery)}, or the workload's own recovery time",
        evidence=[one.detail for one in worst_first if one.seconds],
        gap=worst == "gap",
        workloads=[label for label, one in found.items() if one.result != "pass"],
    )
