"""What the PromQL guards showed during a shift. Pure."""

import math
from collections.abc import Iterator
from statistics import median

from shiftbook.measure.timeline import Timeline
from shiftbook.model.drill_report import DrillCheck, GuardTrace
from shiftbook.settings.schema import Query

_MOST_POINTS = 400


def guard_results(timeline: Timeline, guards: list[Query], end: float) -> Iterator[tuple[DrillCheck, GuardTrace]]:
    start = timeline.began or 0
    for guard in (guard for guard in guards if guard.name in timeline.guards):
        history = timeline.guards[guard.name][:]
        earlier = [state for at, state in history if at <= start]
        during = earlier[-1:] + [state for at, state in history if start < at <= end]
        levels = [state.value for state in earlier if state.value is not None and not timeline.observed_only]
        before = median(levels) if levels else None
        worst = max((state.value for state in during if state.value is not None), key=guard.excess, default=None)
        check = DrillCheck(f"guard {guard.name}", "pass", f"At worst {worst}.", objective=guard.limits)
        if trouble := sorted((state for state in during if state.state != "pass"), key=lambda state: state.state):
            check.result, check.detail = "fail" if trouble[0].state == "breached" else "unknown", trouble[0].detail
        check.detail += "" if before is None else f" Before the shift it was {before:.4g}."
        step = math.ceil(len(history) / _MOST_POINTS)
        shown = [
            max(
                history[first : first + step],
                key=lambda one: math.inf if one[1].value is None else guard.excess(one[1].value),
            )
            for first in range(0, len(history), step)
        ]
        seconds = [round(at - start + timeline.late_by, 1) for at, _ in shown]
        yield check, GuardTrace(guard.name, guard.max, guard.min, before, seconds, [state.value for _, state in shown])
