"""A zone's failure in the sandbox, and the demo's load and drills, for people."""

from collections.abc import Mapping
from itertools import takewhile
from typing import get_args

from shiftbook.audit.forecast_report import LEGEND, STYLES, State
from shiftbook.drill.conclusion import name_gaps
from shiftbook.model.drill_report import Depth, DrillReport
from shiftbook.model.failure import Count, Failure
from shiftbook.render.document import Document, Heading, Rows, Styled, Table
from shiftbook.runtime.result import Result
from shiftbook.sandbox.demo_load import WORKLOAD, Moment
from shiftbook.text import listing, plural

_MOST_NAMED = 3


def _state(count: Count) -> State:
    return "DOWN" if count.ready and not count.surviving else "SHORT" if count.settled < count.desired else "FINE"


def describe_failure(failure: Failure) -> Document:
    groups = {state: [count for count in failure.workloads if _state(count) == state] for state in STYLES}
    down, short, fine = len(groups["DOWN"]), len(groups["SHORT"]), len(groups["FINE"])
    rows: Rows = []
    for count in (*groups["DOWN"], *groups["SHORT"]):
        state, ready = _state(count), f"{count.ready} → {count.surviving} → {count.settled}"
        why = f"{count.pending} Pending: {count.why_pending.rstrip('.')}." if count.pending else ""
        rows.append([Styled(state, STYLES[state]), f"{count.namespace}/{count.name}", ready, why])
    launched = f" That includes {plural(len(failure.new_nodes), 'new node')}." if failure.new_nodes else ""
    heading = Heading(f"{failure.zone} has failed: {down} went down, {short} stayed short, {fine} fine")
    table = Table(["", "Workload", "Ready", "Why"], rows)
    return [heading, table, Styled(LEGEND + launched, "dim")] if rows else [heading]


def describe_load(moments: list[Moment]) -> Document:
    """Returns nothing unless the shift has raised the load."""
    shifted = [moment for moment in moments if moment.idle and moment.load > moments[0].load]
    if not shifted:
        return []
    worst = max(shifted, key=lambda moment: moment.load)
    stages = {"Before the shift": moments[0], "In the shift": worst}
    # Once the shift has ended, the zone's pods are no longer idle.
    held = [moment for moment in takewhile(lambda one: one.idle, moments[moments.index(worst) :]) if moment != worst]
    if held:
        stages["With the hold's extra pods"] = min(held, key=lambda moment: moment.load)
    rows: Rows = [[stage, str(moment.serving), f"{moment.load:.0%}"] for stage, moment in stages.items()]
    table = Table(["", "Pods that serve", "CPU use, as a share of the request"], rows)
    why = "Its autoscaler adds no pod by itself, because the idle pods in the shifted zone keep the average the same."
    return [Heading(f"The measured load of {WORKLOAD}"), table, Styled(why, "dim")]


def describe_ladder(zone: str, drills: Mapping[Depth, Result]) -> Document:
    """Says how each depth went. `drills` has those that were tried."""
    rows: Rows = []
    for depth in get_args(Depth):
        if not (result := drills.get(depth)):
            rows.append([depth, Styled("not tried", "dim"), f"The demo went no deeper than {list(drills)[-1]}."])
        elif drill := result.drill:
            cause = name_gaps(drill, _MOST_NAMED) or " ".join(result.problems[:1] if result.exit_code else [])
            rows.append([depth, Styled(result.verdict, result.style), f"{_beside_forecast(drill)} {cause}".strip()])
        else:
            word = "no-go" if result.outcome == "skipped" else "did not run"
            rows.append([depth, Styled(word, result.style), " ".join(result.problems)])
    document: Document = [Heading(f"The drills of {zone}"), Table(["Depth", "Verdict", "Why"], rows)]
    if any(result.drill for depth, result in drills.items() if depth != "shift"):
        caveat = "Pods start at once in the sandbox, so trust the forecast's times more than the measured ones."
        document.append(Styled(caveat, "dim"))
    return document


def _beside_forecast(drill: DrillReport) -> str:
    if drill.depth == "shift":
        compared = [one for one in drill.workloads if one.forecast]
        differing = [one.label for one in compared if not one.as_forecast]
        matched = len(compared) - len(differing)
        said = f"{matched} of {plural(len(compared), 'workload')} had the pods that were forecast."
    else:
        lost = {one.label: one.recovery for one in drill.workloads if one.recovery}
        if not lost:
            return "No workload lost a pod."
        forecast = {label for label, one in lost.items() if one.forecast_seconds is not None}
        recovered = {label for label, one in lost.items() if one.recovered}
        differing = sorted(forecast ^ recovered)
        said = f"{len(recovered)} of {plural(len(lost), 'workload')} recovered. The forecast was {len(forecast)}."
    return f"{said} Not as forecast: {listing(differing, _MOST_NAMED)}." if differing else said
