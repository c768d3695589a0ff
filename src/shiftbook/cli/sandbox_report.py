"""A zone's failure in the sandbox, for people."""

from shiftbook.audit.forecast_report import LEGEND, STYLES, State
from shiftbook.model.failure import Count, Failure
from shiftbook.render.document import Document, Heading, Rows, Styled, Table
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
