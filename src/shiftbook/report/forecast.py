"""A forecast, for people and as JSON."""

from collections.abc import Callable, Iterable
from typing import Any, Literal

from shiftbook.durations import rough_duration
from shiftbook.errors import Refused
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.manifest_placement import ready_to_forecast
from shiftbook.forecast.outlook import Forecast, Outlook, forecast
from shiftbook.forecast.pod_index import parse_scales
from shiftbook.forecast.pools import known_zones
from shiftbook.forecast.scheduler_state import Scenario
from shiftbook.model.aws import Zone, find_zone
from shiftbook.model.kube import Ref
from shiftbook.model.objects import Objects
from shiftbook.report.document import Document, Heading, Rows, Styled, Table
from shiftbook.rules.evidence import Evidence
from shiftbook.settings import Settings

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
    launches = f" (+{outlook.with_launches - outlook.settled})" if outlook.with_launches > outlook.settled else ""
    return f"{outlook.ready} → {outlook.surviving} → {outlook.settled}{launches}{'' if outlook.certain else ' ?'}"


def legend_for(outlooks: list[Outlook]) -> Styled:
    launches = any(outlook.with_launches > outlook.settled for outlook in outlooks)
    legend = LEGEND + (" (+n): more once Karpenter has launched nodes." if launches else "")
    return Styled(legend + ("" if all(outlook.certain for outlook in outlooks) else " ?: not certain."), "dim")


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
    rows: Rows = [
        [Styled(state, STYLES[state]), str(outlook.ref), counts_of(outlook), _why(outlook, state, minimum(outlook.ref))]
        for state, outlook in shown
    ]
    heading = Heading(headline(zone, found.scenario, [state for state, _ in outlooks]))
    return [heading, Table(["", "", "", ""], rows)] if rows else [heading]


def forecast_report(
    objects: Objects, settings: Settings, zone: str | None, scenario: Scenario, scales: list[str]
) -> tuple[dict[str, Any], Document]:
    """As JSON, and for people. With no zone, each is lost in turn."""
    objects = ready_to_forecast(objects, (zone or "").strip().lower())
    if denied := objects.unread.get("Node") or objects.unread.get("Pod"):
        raise Refused(f"A forecast needs the nodes and the pods. {denied}")
    zones = [find_zone(known_zones(objects), zone)] if zone else objects.node_zones
    cluster = Cluster(objects, parse_scales(scales, objects, "--scale"))
    evidence, rows, shown = Evidence(cluster, settings), [], []
    document: Document = [Styled(note, "yellow") for note in objects.notes]
    for lost in zones:
        found = forecast(cluster, lost.name, scenario)
        listed = [one for one in found.workloads.values() if one.ref.kind != "Pod"]
        rows += [outlook_json(found, one) for one in listed]
        document += describe_forecast(found, lost, evidence.minimum, listed)
        shown += listed
    return {"schema": 1, "notes": objects.notes, "workloads": rows}, [*document, legend_for(shown)]


def outlook_json(found: Forecast, outlook: Outlook) -> dict[str, Any]:
    counts = ("desired", "ready", "surviving", "settled", "pending", "with_launches", "certain", "recovery_seconds")
    subject = {**outlook.ref._asdict(), "zone": found.zone, "scenario": found.scenario}
    return subject | {name: getattr(outlook, name) for name in counts} | {"reasons": outlook.explanation}


def _why(outlook: Outlook, state: State, minimum: int) -> str:
    lines = []
    if state == "DOWN":
        lines.append(f"Quorum needs {minimum}." if minimum > 1 else "It runs only in this zone.")
    if outlook.recovery_seconds is not None and (state == "DOWN" or outlook.with_launches >= outlook.desired):
        lines.append(f"Replacements take about {rough_duration(outlook.recovery_seconds)}.")
    return " ".join(lines + outlook.explanation)
