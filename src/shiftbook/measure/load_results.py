"""The load that was measured on the serving pods during a shift, beside the forecast's. Pure."""

from collections.abc import Iterator

from shiftbook.durations import format_duration
from shiftbook.forecast.demand import Ceiling
from shiftbook.forecast.load import Load
from shiftbook.measure.expectations import Expectations
from shiftbook.measure.load_log import LoadLog, LoadSample
from shiftbook.measure.timeline import LoadReading, Timeline
from shiftbook.model.drill_report import CheckResult, DrillCheck, LoadResult
from shiftbook.model.kube import Ref
from shiftbook.model.load import WHOLE_POD, Usage
from shiftbook.text import listing, plural
from shiftbook.zone_health.overloads import ceiling_passed, past, settled_load

_MOST_NAMED = 3
_NOISE = 0.02  # of a CPU limit. A measurement this far above the forecast still agrees with it
_TOO_EARLY = "No reading of CPU use was from after the traffic had moved, so a longer shift may be needed."


def record_load(timeline: Timeline, zone: str, load: Load, usage: Usage, at: float, pods: int) -> None:
    """Adds a reading of the `pods` that serve outside the zone."""
    ref = usage.workload
    is_early = _gets_pods(load) and _added_at(timeline, zone, ref, load, at) is None
    logs = timeline.early_loads if is_early else timeline.loads
    share = _share(usage, pods, load)
    logs[ref] = logs.get(ref, LoadLog()).plus(LoadSample(share, at, pods, usage.source))
    reading = LoadReading(at, pods, passes_a_limit(load, share, is_measured=True))
    readings = timeline.overloads.setdefault(ref, [])
    if not readings or readings[-1]._replace(at=at) != reading:
        readings.append(reading)


def passes_a_limit(load: Load, share: float, is_measured: bool = False) -> bool:
    """Returns whether that load is past a CPU limit or a tested maximum. A pod with no limit may pass its request."""
    ceiling = ceiling_passed(load, share, is_measured)
    return ceiling is not None and ceiling.kind != "request"


def _gets_pods(load: Load) -> bool:
    return load.own.recovered > load.own.surviving


def _added_at(timeline: Timeline, zone: str, ref: Ref, load: Load, end: float) -> float | None:
    """Returns when all the pods that the forecast adds were first Ready, or None if that was not by `end`."""
    changes = timeline.workloads.between(timeline.began or 0, end)
    pods = ((at, placement.outside(zone)) for at, changed, placement in changes if changed == ref and placement)
    return next((at for at, outside in pods if outside >= load.own.recovered), None)


def load_results(timeline: Timeline, expected: Expectations, end: float) -> dict[Ref, LoadResult]:
    results = {}
    for ref, load in expected.loads.items():
        result = LoadResult(
            before=round(load.now, 3),
            at_first=round(load.after or 0, 3),
            forecast=round(settled_load(load), 3),
            forecast_source=load.source,
            ceiling=load.ceiling.kind,
            maximum=round(load.ceiling.share, 3),
        )
        busiest = timeline.loads.get(ref, LoadLog()).busiest(end)
        if early := timeline.early_loads.get(ref, LoadLog()).busiest(end):
            if (added := _added_at(timeline, expected.zone.name, ref, load, end)) is None:
                busiest = early  # the wait for the pods is expected only if the pods came
            else:
                result.measured_at_first = round(early.share, 3)
                result.added_after = round(added - (timeline.began or 0), 1)
        if busiest:
            result.measured, result.pods, result.source = round(busiest.share, 3), busiest.pods, busiest.source
        results[ref] = result
    return results


def _share(usage: Usage, pods: int, load: Load) -> float:
    """Returns one pod's load. Where the forecast has one container's load, as from an HPA, so has this."""
    used, forecast_of = usage.cpu, load.demand.usage.cpu.keys()
    is_of_one = len(forecast_of) == 1 and WHOLE_POD not in forecast_of
    return (used.get(min(forecast_of), 0) if is_of_one else sum(used.values())) / pods / load.demand.request


def _excuse(load: Load, result: LoadResult, ceiling: Ceiling, can_fail_drill: bool) -> str:
    """Returns why a load that reached a limit is only a gap, or nothing if it fails the drill.

    The plan lets a forecast near a limit go ahead, so a measurement that only confirms the forecast does not fail.
    """
    if not can_fail_drill:
        return "The workload is expected to fall short, or is not protected."
    if ceiling_passed(load, load.now, is_measured=True) == ceiling and result.forecast <= result.before:
        return "The workload was as busy before the shift."
    agrees = (result.measured or 0) <= result.forecast + _NOISE * ceiling.share
    if ceiling.kind == "limit" and agrees and not ceiling.is_passed_by(settled_load(load)):
        return "The workload has almost no CPU to spare."
    return ""


def _until_added(results: dict[Ref, LoadResult], expected: Expectations) -> Iterator[str]:
    what = "outage" if expected.depth == "power" else "shift"
    for ref, one in results.items():
        share = one.measured_at_first
        if share is not None and (ceiling := ceiling_passed(expected.loads[ref], share, is_measured=True)):
            yield (
                f"Until its added pods were Ready, {format_duration(one.added_after or 0)} into the {what}, {ref} ran "
                f"at {share:.0%} of its CPU request, {past(ceiling, share)}. That wait is expected."
            )


def load_check(results: dict[Ref, LoadResult], timeline: Timeline, expected: Expectations) -> Iterator[DrillCheck]:
    """Yields the check, unless the shift adds to no workload's load."""
    unknown = [str(ref) for ref in expected.unknown_loads]
    if not (results or unknown):
        return
    measured = {ref: one.measured for ref, one in results.items() if one.measured is not None}
    lines, failing, excused = {}, list[Ref](), list[Ref]()
    for ref in sorted(measured, key=lambda ref: -measured[ref] / results[ref].maximum):
        load, result = expected.loads[ref], results[ref]
        ceiling = ceiling_passed(load, measured[ref], is_measured=True)
        where = f", {past(ceiling, measured[ref])}" if ceiling else ""
        lines[ref] = (
            f"{ref} ran at {measured[ref]:.0%} of its CPU request on {plural(result.pods or 0, 'pod')}{where}. "
            f"The forecast was {result.forecast:.0%}."
        )
        if ceiling and ceiling.kind != "request":
            excuse = _excuse(load, result, ceiling, expected.goals[ref].can_fail_drill)
            (excused if excuse else failing).append(ref)
            lines[ref] = f"{lines[ref]} {excuse}".strip()
    sentences = [lines[ref] for ref in (failing or excused)[:_MOST_NAMED] or list(lines)[:1]]
    early = list(_until_added(results, expected))
    if not (failing or excused):
        sentences += early[:_MOST_NAMED]
        if unread := [str(ref) for ref in results if ref not in measured]:
            sentences.append(f"Not measured: {listing(unread, _MOST_NAMED)}. {timeline.load_unread or _TOO_EARLY}")
        if unknown:
            sentences.append(f"The load of {listing(unknown, _MOST_NAMED)} is unknown.")
    outcome: CheckResult = "fail" if failing else "pass" if measured else "not-applicable"
    objective, harmed = "below each CPU limit or tested maximum", [str(ref) for ref in failing + excused]
    detail, evidence = " ".join(sentences), [*lines.values(), *early]
    yield DrillCheck("load", outcome, detail, None, objective, evidence, bool(excused), workloads=harmed)
