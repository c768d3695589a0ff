"""What the forecast load means for a drill: a no-go past a limit, and otherwise a warning. Pure."""

from collections.abc import Iterator

from shiftbook.forecast.load import Load
from shiftbook.measure.expectations import Expectations
from shiftbook.model.kube import Ref
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural
from shiftbook.zone_health.overloads import ceiling_passed, past, settled_load

_MOST_NAMED = 5
_ROUNDING = 1e-6


def load_forbids(expected: Expectations, with_hold: bool) -> Iterator[str]:
    for ref, load in expected.loads.items():
        if expected.goals[ref].can_fail_drill and _ends_past_a_limit(load):
            yield " ".join([_describe(ref, load, expected), *_ways_out(ref, with_hold)])


def _ways_out(ref: Ref, with_hold: bool) -> Iterator[str]:
    if not with_hold:
        yield "To add pods as an incident would, pass --hold."
    yield f"For a lasting fix, run `{suggest('audit')}`."
    yield "You can also drill at a quieter time."
    yield "The forecast assumes that CPU use follows traffic."
    yield (
        "If this workload's CPU use does not, or if you know that it can take this load, "
        f'set max_load above the forecast under [workloads."{ref}"].'
    )
    yield "To accept both an overload and too few pods, set expected = true there."


def load_notes(expected: Expectations) -> Iterator[str]:
    warned = [
        _describe(ref, load, expected)
        for ref, load in sorted(expected.loads.items(), key=lambda item: not item[1].passes_a_limit)
        if ceiling_passed(load, load.after or 0, is_measured=True)
        and not (expected.goals[ref].can_fail_drill and _ends_past_a_limit(load))
    ]
    yield from (f"WARNING: {line}" for line in warned[:_MOST_NAMED])
    if more := len(warned[_MOST_NAMED:]):
        yield f"WARNING: {plural(more, 'other workload')} will be overloaded too. See `{suggest('forecast')}`."
    if unknown := expected.unknown_loads:
        yield f"The load of {listing(map(str, unknown), _MOST_NAMED)} is unknown, so an overload cannot be ruled out."
    if expected.size.share is not None:
        yield f"The forecast is for the cluster as it is now. The cluster is at {expected.size}."


def _ends_past_a_limit(load: Load) -> bool:
    """Returns whether the load is past a limit, and higher than before, once the drill's own pods serve."""
    settled = settled_load(load)
    ceiling = ceiling_passed(load, settled)
    return ceiling is not None and ceiling.kind != "request" and settled > load.now + _ROUNDING


def _describe(ref: Ref, load: Load, expected: Expectations) -> str:
    after, settled = load.after or 0, settled_load(load)
    ceiling = ceiling_passed(load, after, is_measured=True) or load.ceiling
    said = (
        f"Without {expected.zone.name}, {ref} would go from {load.now:.0%} to {after:.0%} of its CPU request, "
        f"{past(ceiling, after)}."
    )
    if settled < after - _ROUNDING:
        pods = "The pods that the drill adds" if expected.depth == "shift" else "Its new pods"
        return f"{said} {pods} bring the load to {settled:.0%}, once they are Ready."
    if load.shared.desired > load.shared.ready:
        return f"{said} None of its new pods can run outside the zone."
    return said
