"""The load that was measured on the serving pods during a shift, beside the forecast's. Pure."""

from collections.abc import Iterator
from statistics import median

from shiftbook.forecast.load import Load
from shiftbook.measure.expectations import Expectations
from shiftbook.measure.timeline import LoadSample, Timeline
from shiftbook.model.drill_report import CheckResult, DrillCheck, LoadResult
from shiftbook.model.kube import Ref
from shiftbook.model.load import WHOLE_POD
from shiftbook.text import listing, plural
from shiftbook.zone_health.overloads import ceiling_passed, past, settled_load

_MOST_NAMED = 3
_TOO_EARLY = "No reading of CPU use was from after the traffic had moved, so a longer shift may be needed."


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
        if samples := [sample for sample in timeline.loads.get(ref, []) if sample.at <= end]:
            alike = [sample for sample in samples if sample.pods == samples[-1].pods]
            result.measured = round(median(_share(sample, load) for sample in alike), 3)
            result.pods, result.source = samples[-1].pods, samples[-1].usage.source
        results[ref] = result
    return results


def _share(sample: LoadSample, load: Load) -> float:
    """Returns one pod's load. Where the forecast has one container's load, as from an HPA, so has this."""
    used, forecast_of = sample.usage.cpu, load.demand.usage.cpu.keys()
    is_of_one = len(forecast_of) == 1 and WHOLE_POD not in forecast_of
    return (used.get(min(forecast_of), 0) if is_of_one else sum(used.values())) / sample.pods / load.demand.request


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
            was_before = (
                ceiling_passed(load, load.now, is_measured=True) == ceiling and result.forecast <= result.before
            )
            (failing if expected.goals[ref].can_fail_drill and not was_before else excused).append(ref)
    sentences = [lines[ref] for ref in (failing or excused)[:_MOST_NAMED] or list(lines)[:1]]
    if excused and not failing:
        sentences.append("Each of these workloads is expected to fall short, is not protected, or was as busy before.")
    elif not failing:
        if unread := [str(ref) for ref in results if ref not in measured]:
            sentences.append(f"Not measured: {listing(unread, _MOST_NAMED)}. {timeline.load_unread or _TOO_EARLY}")
        if unknown:
            sentences.append(f"The load of {listing(unknown, _MOST_NAMED)} is unknown.")
    outcome: CheckResult = "fail" if failing else "pass" if measured else "not-applicable"
    objective, harmed = "below each CPU limit or tested maximum", [str(ref) for ref in failing + excused]
    detail = " ".join(sentences)
    yield DrillCheck("load", outcome, detail, None, objective, [*lines.values()], bool(excused), workloads=harmed)
