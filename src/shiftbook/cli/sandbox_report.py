"""A zone's failure in the sandbox, and the demo's load, for people."""

from itertools import takewhile

from shiftbook.audit.forecast_report import LEGEND, STYLES, State
from shiftbook.model.failure import Count, Failure
from shiftbook.render.document import Document, Heading, Rows, Styled, Table
from shiftbook.sandbox.demo_load import WORKLOAD, Moment
from shiftbook.text import plural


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
