"""A drill's record: its report, its place in the history, and what got worse."""

from collections.abc import Iterator

from shiftbook.durations import format_duration
from shiftbook.observe.findings import DrillReport
from shiftbook.report.document import Document, Heading, Row, Rows, Styled, Table
from shiftbook.report.drill import describe_drill, word
from shiftbook.report.result import Result, describe_approval

_TIMES = {"endpoints": "Endpoints", "floor": "Floor", "return": "Return"}
_SLOWER, _NOISE = 1.25, 2  # worse means a quarter slower, and by two seconds
_STATES = ["fine", "short", "down"]
_RESULTS = ["not-applicable", "pass", "unknown", "fail"]


def record_name(result: Result) -> str:
    return f"{result.cluster}/{result.started:%Y%m%dT%H%M%SZ}-{result.run[-12:]}"


def describe_record(result: Result) -> Document:
    drill = result.drill
    about = f"Away from {drill.zone} for {format_duration(drill.seconds)}, via {drill.via}. " if drill else ""
    document: Document = [
        Heading(result.headline, result.style),
        Styled(f"{about}{result.started:%Y-%m-%d %H:%M} UTC, run {result.run}.", "dim"),
        *(Styled(problem) for problem in result.problems),
        *(Styled(f"Still to do: {entry}", "red") for entry in result.not_put_back),
        *(Styled(f"Worse than last time: {line}", "yellow") for line in result.worse),
        *(describe_drill(drill) if drill else ()),
    ]
    if approvals := [[a.question, f"{a.at:%H:%M:%S} UTC", describe_approval(a)] for a in result.approvals]:
        document += [Heading("Approvals"), Table(["Question", "When", "Answer"], approvals)]  # type: ignore[arg-type]
    changes: Rows = [[word(made.state), made.change, made.undo or "It cannot be undone"] for made in result.changes]
    return [*document, Heading("Changes"), Table(["State", "Change", "Undo"], changes) if changes else Styled("None.")]


def what_got_worse(before: DrillReport, now: DrillReport) -> Iterator[str]:
    earlier = {check.name: check for check in before.checks}
    for check in (check for check in now.checks if check.name in earlier):
        then = earlier[check.name]
        if _RESULTS.index(check.result) > max(_RESULTS.index(then.result), 1):
            yield f"{check.name} went from {then.result} to {check.result}."
        elif (
            check.seconds
            and then.seconds is not None
            and check.seconds > max(then.seconds * _SLOWER, then.seconds + _NOISE)
        ):
            yield f"{check.name} took {format_duration(check.seconds)}, against {format_duration(then.seconds)}."
    states = {workload.label: workload.state for workload in before.workloads}
    for workload in (workload for workload in now.workloads if workload.protected and workload.label in states):
        if _STATES.index(workload.state) > _STATES.index(states[workload.label]):
            yield f"{workload.label} went from {states[workload.label]} to {workload.state}."
    served = {found.probe: found for found in before.probes if found.phase == "during"}
    for found in (found for found in now.probes if found.phase == "during" and found.probe in served):
        if found.availability < (was := served[found.probe].availability) - 0.01:
            yield f"Probe {found.probe} was answered {found.availability:.1%} of the time, against {was:.1%}."


def describe_history(records: list[Result]) -> Document:
    """Oldest first, in a table for each cluster and zone."""
    groups: dict[tuple[str, str], Rows] = {}
    for record in records:
        seconds = {check.name: check.seconds for check in record.drill.checks} if record.drill else {}
        times = ["" if (found := seconds.get(name)) is None else format_duration(found) for name in _TIMES]
        notes = " ".join([*record.problems[:1], *(f"Worse: {line}" for line in record.worse)])
        style = {"passed": "green", "skipped": "dim", "stopped": "yellow"}.get(record.outcome, "red")
        zone = str(record.drill.zone) if record.drill else "with no shift"
        row: Row = [f"{record.started:%Y-%m-%d %H:%M}", Styled(record.outcome, style), *times, notes]
        groups.setdefault((record.cluster, zone), []).append(row)
    document: Document = []
    for (cluster, zone), rows in sorted(groups.items()):
        document += [Heading(f"{cluster}, {zone}"), Table(["When (UTC)", "Outcome", *_TIMES.values(), "Notes"], rows)]
    return document
