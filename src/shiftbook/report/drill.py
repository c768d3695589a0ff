"""What a drill showed: in brief for a terminal, and at length for its report."""

from shiftbook.durations import format_duration
from shiftbook.observe.findings import Check, DrillReport, WorkloadResult
from shiftbook.report.chart import chart_figure
from shiftbook.report.document import Document, Heading, Row, Rows, Styled, Table
from shiftbook.text import listing, plural

_STYLES = {"skipped": "dim", "not-applicable": "dim", "planned": ""}
_STYLES |= dict.fromkeys(["done", "undone", "pass", "fine"], "green")
_STYLES |= dict.fromkeys(["fail", "failed", "down"], "red")
_MOST_ROWS = 200


def word(text: str) -> Styled:
    return Styled("n/a" if text == "not-applicable" else text.replace("-", " "), _STYLES.get(text, "yellow"))


def summarise_drill(drill: DrillReport) -> Document:
    states = [workload.state for workload in drill.workloads]
    counts = f"{states.count('down')} down, {states.count('short')} short, {states.count('fine')} fine"
    shown = [one for one in drill.workloads if one.state != "fine" or one.pending or one.desired != one.before]
    document: Document = [
        Heading(f"{format_duration(drill.seconds)} without {drill.zone}: {counts}"),
        Table(["Check", "Result", "Details"], [[c.name, word(c.result), c.detail] for c in drill.checks]),
    ]
    if shown:
        document.append(Table(["", "Workload", "Ready", "Why"], [_workload_row(workload) for workload in shown]))
        document.append(Styled("Ready: before the shift → outside the zone during it → afterwards.", "dim"))
    if drill.no_pod_outside:
        document.append(Styled(f"No pod outside {drill.zone.name}: {listing(drill.no_pod_outside, most=30)}."))
    return document


def _workload_row(workload: WorkloadResult) -> Row:
    state = Styled(workload.state.upper(), _STYLES.get(workload.state, "yellow"))
    return [state, workload.label, f"{workload.before} → {workload.outside} → {workload.after}", _why(workload)]


def _why(workload: WorkloadResult) -> str:
    why = []
    if workload.desired > max(workload.before, workload.after):
        why.append(f"Scaled to {workload.desired}, with {workload.ready} Ready.")
    if workload.state != "fine":
        why.append(f"Needs {workload.minimum if workload.state == 'down' else workload.floor} outside the zone.")
        why.append("Expected." if workload.expected else "" if workload.protected else "Not protected.")
    if workload.pending:
        reason = workload.why_pending.partition("available: ")[2] or workload.why_pending or "no reason given yet"
        why.append(f"{workload.pending} Pending: {reason}.")
    return " ".join(filter(None, why))


def describe_drill(drill: DrillReport) -> Document:
    marks = (f"({n}) {mark.what}, {format_duration(mark.seconds)}." for n, mark in enumerate(drill.chart.marks, 1))
    document: Document = [Heading("Ready pods in each zone"), chart_figure(drill), Styled(" ".join(marks), "dim")]
    checks = list(map(_check, drill.checks))
    document += [Heading("Measurements"), Table(["Measurement", "Result", "Objective", "Seen"], checks)]
    if drill.probes:
        served: Rows = [
            [p.probe, p.phase, str(p.requests), f"{p.availability:.2%}", f"{p.p50:g} ms", f"{p.p95:g} ms"]
            for p in drill.probes
        ]
        headers = ["Probe", "When", "Requests", "Answered", "Median", "95th percentile"]
        document += [Heading("Probes"), Table(headers, served)]

    workloads = sorted(drill.workloads, key=lambda workload: not workload.fails and workload.as_forecast)
    matched = sum(workload.as_forecast for workload in workloads)
    compared = list(map(_beside_forecast, workloads[:_MOST_ROWS]))
    document += [
        Heading("Forecast and observed"),
        Styled(f"{matched} of {plural(len(workloads), 'workload')} ended as forecast, in Ready pods outside the zone."),
        Table(["Workload", "State", "Forecast", "Observed", "Floor", "Notes"], compared),
        *_more(len(workloads)),
        Heading("What an outage would add"),
    ]
    if not drill.outage:
        return [*document, Styled("Nothing, by the forecast: every workload would survive and recover.")]
    shown = drill.outage[:_MOST_ROWS]
    hidden: Rows = [[o.workload, word(o.state), f"{o.ready} → {o.surviving} → {o.settled}", o.why] for o in shown]
    lead = Styled("A shift leaves the zone's pods running. If the zone had really failed, the forecast says:")
    table = Table(["Workload", "State", "Today → left → settled", "Why"], hidden)
    return [*document, lead, table, *_more(len(drill.outage))]


def _more(count: int) -> Document:
    return [Styled(f"{count - _MOST_ROWS} more are in the JSON record.", "dim")] if count > _MOST_ROWS else []


def _check(check: Check) -> Row:
    evidence = [line for line in check.evidence if line not in check.detail]
    return [check.name, word(check.result), check.objective, "\n".join([check.detail, *evidence])]


def _beside_forecast(workload: WorkloadResult) -> Row:
    def counts(outside: int, pending: int) -> str:
        return f"{outside}" + (f", and {pending} Pending" if pending else "")

    forecast = ""
    if predicted := workload.forecast:
        forecast = counts(predicted.outside, predicted.pending) + ("" if predicted.certain else " (not certain)")
    observed = Styled(counts(workload.outside, workload.pending), "" if workload.as_forecast else "bold yellow")
    return [workload.label, word(workload.state), forecast, observed, str(workload.floor), _why(workload)]
