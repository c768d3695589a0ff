"""What the forecast says of an `evacuate` or `power` drill: its go or no-go, and its warnings. Pure."""

from collections.abc import Iterator

from shiftbook.durations import format_duration, rough_duration
from shiftbook.measure.expectations import Expectations
from shiftbook.measure.recovery import forecast_recovery, recovery_objective, waits_for_the_zone
from shiftbook.model.drill_report import Depth
from shiftbook.model.kube import Ref
from shiftbook.runtime.plan import Plan, Step
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural

_MARGIN = 1.2  # a drill outlasts the recovery time, so that a workload that misses it is seen to
_MOST_NAMED = 5


def default_seconds(settings: Settings, depth: Depth) -> float:
    """Returns how long the shift lasts, where no duration is given."""
    if depth == "shift":
        return settings.drill.duration
    return max(settings.drill.duration, settings.objectives.recovery * _MARGIN - head_start(settings, depth))


def head_start(settings: Settings, depth: Depth) -> float:
    """Returns how long the zone is disturbed before the shift."""
    return settings.power.shift_after if depth == "power" else 0


def outage_forbids(expected: Expectations, settings: Settings) -> Iterator[str]:
    """Yields a no-go for each workload that a power interruption would keep down for too long, protected or not."""
    for ref, seconds in _going_down(expected).items():
        goal, objective = expected.goals[ref], recovery_objective(settings, ref)
        if not (goal.protected or goal.expected) and (seconds is None or seconds > objective):
            yield (
                f"Without power in {expected.zone.name}, {ref} would be down {_how_long(seconds)}, and its recovery "
                f"time is {format_duration(objective)}. For the fix, run `{suggest('audit')}`. "
                f'To accept that downtime, set expected = true under [workloads."{ref}"].'
            )


def recovery_notes(expected: Expectations, settings: Settings, lost: set[Ref], seconds: float) -> Iterator[str]:
    """Yields what the forecast expects of the workloads that are to lose pods. `seconds` is how long they are lost."""
    yield from _downtime_warnings(expected)
    outlooks = {ref: expected.forecast.workloads[ref] for ref in sorted(lost & expected.goals.keys())}
    times = {ref: forecast_recovery(outlook, expected.goals[ref]) for ref, outlook in outlooks.items()}
    late = [ref for ref, took in times.items() if took is None or took > recovery_objective(settings, ref)]
    failing = [
        ref
        for ref in late
        if (goal := expected.goals[ref]).can_fail_drill and not waits_for_the_zone(ref, goal, expected)
    ]
    for ref in failing[:_MOST_NAMED]:
        outlook, took = outlooks[ref], times[ref]
        said = f"would take about {rough_duration(took)} to recover" if took else "would not recover"
        yield (
            f"WARNING: by the forecast, {ref} {said}, which fails this drill. It ends with {outlook.with_launches} of "
            f"{plural(outlook.desired, 'pod')}. {' '.join(outlook.explanation[:2])}"
        ).strip()
    if others := failing[_MOST_NAMED:]:
        yield f"WARNING: by the forecast, these would not recover in time either: {listing(map(str, others))}."
    if in_time := [took or 0 for ref, took in times.items() if ref not in late]:
        yield (
            f"By the forecast, {len(in_time)} of {plural(len(times), 'workload')} that lose pods recover in time, "
            f"within about {rough_duration(max(in_time))}."
        )
    longest = max((recovery_objective(settings, ref) for ref in times), default=0)
    if seconds < longest:
        yield (
            f"The zone is lost for {format_duration(seconds)}, and a workload may take {format_duration(longest)} to "
            "recover. If one has not recovered by the end, its result is unknown."
        )


def power_question(cluster: str, interruption: Step, expected: Expectations) -> Plan:
    down = list(map(str, _going_down(expected)))
    harm = f"taking down {listing(down, _MOST_NAMED)}" if down else "which users may notice"
    title = f"Really stop the instances of {cluster} in {expected.zone}, {harm}"
    return Plan(key="power", title=title, steps=[interruption], notes=list(_downtime_warnings(expected)))


def _downtime_warnings(expected: Expectations) -> Iterator[str]:
    if down := [f"{ref} ({_how_long(seconds)})" for ref, seconds in _going_down(expected).items()]:
        yield f"WARNING: these workloads will really be down: {listing(down, most=30)}."


def _going_down(expected: Expectations) -> dict[Ref, int | None]:
    """Returns each workload that a power interruption takes down, and for how many seconds. None means to the end."""
    found: dict[Ref, int | None] = {}
    for ref, goal in sorted(expected.goals.items()) if expected.depth == "power" else ():
        outlook = expected.forecast.workloads[ref]
        minimum = min(goal.minimum if goal.quorum_guessed_from or goal.quorum else max(goal.minimum, 1), outlook.ready)
        if outlook.surviving < minimum and not goal.preemptible:
            found[ref] = outlook.recovery_seconds if outlook.with_launches >= minimum else None
    return found


def _how_long(seconds: int | None) -> str:
    return "until the power returns" if seconds is None else f"for about {rough_duration(seconds)}"
