"""A forecast, for people and as JSON."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from shiftbook.durations import rough_duration
from shiftbook.forecast.outlook import Forecast, Outlook
from shiftbook.model.aws import Zone
from shiftbook.model.kube import Ref
from shiftbook.report.document import Document, Heading, Styled, Table

State = Literal["DOWN", "SHORT", "FINE"]
Minimum = Callable[[Ref], int]
STYLES: dict[State, str] = {"DOWN": "bold red", "SHORT": "yellow", "FINE": "green"}
LEGEND = "Ready today → outside the zone as it is lost → once all has settled."
_EVENTS = {"shift": "is shifted away", "outage": "goes down", "removed": "has its nodes deleted"}


def state_of(outlook: Outlook, minimum: int) -> State:
    if outlook.ready and outlook.surviving < min(minimum, outlook.desired):
        return "DOWN"
    # In a shift the zone's pods are not replaced, since they go on running.
    staying = sum(reason.pods for reason in outlook.reasons if reason.cause == "stays")
    return "SHORT" if outlook.with_launches + staying < outlook.desired else "FINE"


def counts_of(outlook: Outlook) -> str:
    launches = f" (+{outlook.with_launches - outlook.settled})" * (outlook.with_launches > outlook.settled)
    return f"{outlook.ready} → {outlook.surviving} → {outlook.settled}{launches}{'' if outlook.certain else ' ?'}"


def legend_for(outlooks: list[Outlook]) -> Styled:
    launches = " (+n): more once Karpenter has launched nodes." * any(o.with_launches > o.settled for o in outlooks)
    return Styled(LEGEND + launches + " ?: not certain." * any(not o.certain for o in outlooks), "dim")


def headline(zone: Zone, scenario: str, states: list[State]) -> str:
    down, short, fine = map(states.count, STYLES)
    return (
        f"If {zone} {_EVENTS[scenario]}: {down} {'workload stops' if down == 1 else 'workloads stop'}, "
        f"{short} {'stays' if short == 1 else 'stay'} short, {fine} {'is' if fine == 1 else 'are'} fine"
    )


def describe_forecast(found: Forecast, zone: Zone, minimum: Minimum, listed: Iterable[Outlook]) -> Document:
    outlooks = [(state_of(outlook, minimum(outlook.ref)), outlook) for outlook in listed if outlook.desired]
    shown = [(s, o) for s, o in outlooks if s != "FINE" or o.pending or not o.certain or o.desired != o.ready]
    shown.sort(key=lambda row: (list(STYLES).index(row[0]), row[1].with_launches > 0, row[1].ref[1:]))
    rows: list[list[str | Styled]] = [
        [Styled(state, STYLES[state]), str(outlook.ref), counts_of(outlook), _why(outlook, state, minimum(outlook.ref))]
        for state, outlook in shown
    ]
    heading = Heading(headline(zone, found.scenario, [state for state, _ in outlooks]))
    return [heading, Table(["", "", "", ""], rows)] if rows else [heading]


def outlook_json(found: Forecast, outlook: Outlook) -> dict[str, Any]:
    counts = ("desired", "ready", "surviving", "settled", "pending", "with_launches", "certain", "recovery_seconds")
    return {
        **outlook.ref._asdict(),
        "zone": found.zone,
        "scenario": found.scenario,
        **{name: getattr(outlook, name) for name in counts},
        "reasons": outlook.explanation,
    }


def _why(outlook: Outlook, state: State, minimum: int) -> str:
    lines = []
    if state == "DOWN":
        lines.append(f"Quorum needs {minimum}." if minimum > 1 else "It runs only in this zone.")
    if outlook.recovery_seconds is not None and (state == "DOWN" or outlook.with_launches >= outlook.desired):
        lines.append(f"Replacements take about {rough_duration(outlook.recovery_seconds)}.")
    return " ".join(lines + outlook.explanation)
