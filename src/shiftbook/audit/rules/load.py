"""Rules on whether the pods that survive can carry the traffic."""

from collections.abc import Iterator

from shiftbook.audit.load_fixes import fix_overload
from shiftbook.audit.rule import FORECAST, RuleFinding, Severity, rule
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.load import Load
from shiftbook.model.kube import Ref


@rule("high", (*FORECAST, "Service"), "Run more pods: lower its HPA's target, or raise its minimum or maximum.")
def overloaded(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """The pods that survive the loss of a zone are asked for more CPU than their limit, or than the workload's
    [tested maximum](load.md#your-own-maximum). Medium where they have no limit, and pass their request.
    """
    for ref, loads in _loads(forecasts):
        if not (zones := [zone for zone, load in loads.items() if load.overloaded]):
            continue
        zone = max(zones, key=lambda zone: loads[zone].after or 0)
        outage, shift = loads[zone], forecasts.forecasts["shift"][zone].workloads[ref].load
        assert shift
        sentences = [
            f"Without {zone}, {outage.own.surviving} of its {outage.own.ready} pods serve.",
            outage.summary,
            *shift.hpa_reaction(),
            f"In an outage, {_lower(outage.duration)}",
            f"In a shift, {_lower(shift.duration)}",
            *outage.assumptions,
        ]
        fix, patch = fix_overload(forecasts, ref, outage)
        severity: Severity = "medium" if outage.ceiling.kind == "request" else "high"
        yield RuleFinding(ref, zones, " ".join(sentences), severity, fix, patch)


@rule(
    "high",
    (*FORECAST, "Service"),
    "Run more pods, or give each pod more CPU. If it is known to cope, set shiftbook/max-load.",
)
def already_overloaded(forecasts: ClusterForecasts) -> Iterator[RuleFinding]:
    """The workload is past its CPU limit or its tested maximum while every zone is healthy. Low where it has no limit,
    and is past its request today. Medium if that is so at a peak.
    """
    past_its_request: Severity = "medium" if forecasts.objects.size.is_a_peak else "low"
    for ref, loads in _loads(forecasts):
        if not any(load.overloaded for load in loads.values()):
            worst = max(loads.values(), key=lambda load: load.after or 0)
            if worst.was_overloaded:
                yield RuleFinding(
                    ref, [], worst.summary, past_its_request if worst.ceiling.kind == "request" else "high"
                )


def _loads(forecasts: ClusterForecasts) -> Iterator[tuple[Ref, dict[str, Load]]]:
    """Yields each workload whose load is known, with its load in the outage of each zone."""
    for ref in forecasts.judged:
        if loads := {zone: load for zone, found in forecasts.outage.items() if (load := found.workloads[ref].load)}:
            yield ref, loads


def _lower(sentence: str) -> str:
    return sentence[:1].lower() + sentence[1:]


RULES = [overloaded, already_overloaded]
