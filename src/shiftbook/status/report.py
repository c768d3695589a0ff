"""Where a cluster stands. As JSON, this is the output of `status --format json`."""

from collections.abc import Callable
from datetime import datetime
from itertools import groupby
from typing import TypeVar

from msgspec import Struct

from shiftbook.audit.forecast_report import STYLES, State, size_and_load
from shiftbook.changes.lock import Holder
from shiftbook.errors import Exit
from shiftbook.model.aws import Shift, Shiftable, resource_name
from shiftbook.model.conditions import AlarmState
from shiftbook.model.data_stores import DataStore
from shiftbook.model.incident import Overload, Stuck
from shiftbook.model.kube import Ref
from shiftbook.model.load import Size
from shiftbook.model.signals import Reading, ZoneHealth
from shiftbook.render.document import Code, Document, Heading, Row, Rows, Styled, Table
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural, sentence
from shiftbook.zone_health.current_outage import UnhealthyWorkload
from shiftbook.zone_health.report import describe_overloads, describe_stuck

T = TypeVar("T")

_MOST_ROWS, _MOST_OVERLOADS = 20, 5
_COLOURS = {"healthy": "", "unhealthy": "red", "unknown": "yellow"}


class ZoneStatus(Struct):
    name: str
    id: str
    nodes: int
    ready: int
    cordoned: int
    state: str
    pods: int
    pods_not_ready: int
    symptom: str  # empty if it looks healthy
    safe_to_leave: bool | None = None  # None with no forecast
    dangers: list[str] = []
    if_left: str = ""
    evidence: list[Reading] = []
    stops: list[str] = []  # the workloads that have too few pods outside the zone
    doubts: list[str] = []  # what is not known of the other zones, or of the cluster
    overloads: list[Overload] = []  # if the zone is left


class OpenJournal(Struct):
    run: str
    flow: str
    state: str
    owner: str
    started: datetime
    to_undo: list[str]
    dead: bool
    changed_the_cluster: bool = True  # false if the journal has only shifts


class Status(Struct, kw_only=True):
    """All that `status` read. A value is None where it could not be read, and `unknown` says why."""

    schema: int = 1
    cluster: str
    arn: str
    registered: bool | None = None
    practice: bool | None = None
    autoshift: bool | None = None
    shifts: list[Shift] | None = None
    region_autoshifts: list[str] | None = None
    zones: list[ZoneStatus] | None = None
    lock: Holder | None = None
    journals: list[OpenJournal] | None = None
    load_balancers: list[Shiftable] | None = None  # unless the settings opt them out
    scaling_groups: list[Shiftable] | None = None  # unless the settings opt them out
    alarms: list[AlarmState] | None = None
    watched: bool | None = None  # by `watch` or the sweep
    replicas_before: dict[str, int] = {}  # of the workloads that a hold has given more pods
    reverted: list[str] = []  # parts of a hold
    mismatches: list[str] = []  # between the shifts and the hold, or the cluster and its other resources
    now: str = ""  # what is down, in a line
    workloads: list[UnhealthyWorkload] | None = None
    suspect: str | None = None
    verdict: str = ""
    evidence: dict[str, list[Reading]] = {}  # by zone, even where the cluster cannot be read
    health: dict[str, ZoneHealth] = {}  # by zone
    command: str = ""  # the command that shifts the cluster away from the suspect
    caution: str = ""  # about the shift that the cluster already has
    data_stores: list[DataStore] | None = None
    cannot_help: list[Stuck] = []
    not_judged: list[str] = []
    no_forecast: str = ""
    unknown_loads: int | None = None  # how many workloads behind a Service have no known load. None with no forecast
    load_notes: list[str] = []  # why a source of load was left out
    unknown: list[str] = []

    @property
    def exit_code(self) -> Exit:
        if any(journal.dead for journal in self.journals or ()):
            return Exit.NOT_RESTORED
        if self.mismatches or self.suspect or self.unhealthy:
            return Exit.FAILED
        is_unclear = any(health.doubt == "unclear" for health in self.health.values())
        return Exit.REFUSED if self.unknown or is_unclear else Exit.FINE

    @property
    def unhealthy(self) -> list[str]:
        return [zone for zone, health in self.health.items() if health.state == "unhealthy"]


def if_left(states: dict[Ref, State]) -> str:
    troubles = (label for label in STYLES if label != "FINE")
    named = {label: listing((str(ref) for ref in states if states[ref] == label), most=3) for label in troubles}
    return "; ".join(f"{label.lower()}: {refs}" for label, refs in named.items() if refs) or "all fine"


def describe_status(status: Status) -> Document:
    def said(value: bool | None, yes: str, no: str) -> str:
        return "unknown" if value is None else yes if value else no

    lock = "unknown" if status.journals is None else f"taken by {status.lock}" if status.lock else "free"
    shifts = _each(status.shifts, _shift, "none")
    firing = any(alarm.state == "ALARM" for alarm in status.alarms or ())
    facts: Rows = [
        ["Registered with ARC", said(status.registered, "yes", "no")],
        ["Practice runs", said(status.practice, "weekly", "not configured")],
        ["Autoshift", said(status.autoshift, "enabled", "disabled")],
        ["Active shifts", Styled(shifts, "yellow" if status.shifts else "")],
        ["Load balancers", _each(status.load_balancers, _balancer, "none was found, or the settings opt them out")],
        ["Alarms", Styled(_each(status.alarms, lambda a: f"{a.name}: {a.state}", "none"), "red" if firing else "")],
        ["Watched", said(status.watched, "yes", "no: neither `watch` nor the sweep is running")],
        ["Lock", lock],
    ]
    if status.scaling_groups:
        facts.insert(5, ["Auto Scaling groups", _each(status.scaling_groups, _balancer, "")])
    if status.region_autoshifts:
        facts.append(["Autoshifts in the Region", Styled(", ".join(status.region_autoshifts), "yellow")])
    document: Document = [Heading(status.now, "bold red")] if status.now else []
    document += [*_verdict(status), *describe_stuck(status.cannot_help, _MOST_ROWS)]
    document += [*_unhealthy_workloads(status.workloads or []), *_evidence(status.evidence)]
    document += [Heading(status.arn or status.cluster), Table(["", ""], facts)]
    if status.zones:
        headers = ["Zone", "Id", "Ready nodes", "Ready pods", "Cordoned", "State", "If you leave it"]
        document.append(Table(headers, [_zone(zone, zone.name in status.unhealthy) for zone in status.zones]))
        document += _about_load(status, status.zones)
    if status.journals:
        document.append(Table(["Journal", "State", "To undo"], [_journal(j) for j in status.journals]))
    if status.exit_code == Exit.NOT_RESTORED:
        document.append(Styled(f"A run ended without restoring everything. Run `{suggest('recover')}`.", "red"))
    document += [Styled(line, "red") for line in status.mismatches + status.reverted]
    document += [Styled(f"Not judged: {gap}", "dim") for gap in status.not_judged[:_MOST_ROWS]]
    return document + [Styled(f"Could not tell: {why}", "yellow") for why in status.unknown]


def _about_load(status: Status, zones: list[ZoneStatus]) -> Document:
    """Returns the overloads without each zone, or only those without a zone that is in trouble or is shifted."""
    if status.unknown_loads is None:
        return []
    document: Document = [
        Styled(f'"If you leave it" is a forecast. {size_and_load(Size(), status.unknown_loads)}.', "dim"),
        *(Styled(note, "yellow") for note in status.load_notes),
    ]
    shifted = [zone for zone in zones if zone.state in ("shift starting", "shifted away")]
    shown = shifted or [zone for zone in zones if zone.name == status.suspect] or zones
    for overloads, alike in groupby(shown, key=lambda zone: zone.overloads):
        document += describe_overloads(_any_of([zone.name for zone in alike]), overloads, _MOST_OVERLOADS)
    return document


def _any_of(zones: list[str]) -> str:
    return zones[0] if len(zones) == 1 else f"any one of {listing(zones)}"


def _verdict(status: Status) -> Document:
    """Returns which zones are unhealthy, and the command that leaves a zone that stands out."""
    unhealthy = sorted(status.unhealthy, key=lambda zone: zone != status.suspect)
    in_doubt = [
        one.why for one in status.health.values() if one.doubt == "unclear" or (one.doubt and one.not_cleared_by)
    ]
    document: Document = [Heading(status.health[zone].why, "bold red") for zone in unhealthy]
    document += [Heading(why, "bold yellow") for why in in_doubt]
    if status.suspect in unhealthy:
        document.append(Styled(f"{status.suspect} stands out from the other zones.", "red"))
    elif document:
        document.append(Styled(status.verdict))
    else:
        has_trouble = any(reading.state == "unhealthy" for found in status.evidence.values() for reading in found)
        is_fine = any(one.state == "healthy" for one in status.health.values())
        document.append(Heading(status.verdict, f"bold {'red' if has_trouble else 'green' if is_fine else 'yellow'}"))
    if not (status.command or status.caution):
        return document
    row = next((zone for zone in status.zones or () if zone.name == status.suspect), None)
    document += [_is_it_safe(status, row), *([Styled(status.caution, "yellow")] if status.caution else [])]
    return [*document, Code(status.command)] if status.command else document


def _is_it_safe(status: Status, row: ZoneStatus | None) -> Styled:
    zone, doubts = status.suspect, " ".join(row.doubts if row and row.doubts else [status.no_forecast])
    if not row or row.safe_to_leave is None:
        return Styled(f"Whether it is safe to leave {zone} is not known. {doubts}", "yellow")
    if row.safe_to_leave:
        safe = f"It is safe to leave {zone}: the other zones look healthy, and have room or can launch it."
        if busy := [f"{one.workload} ({one.after:.0%})" for one in row.overloads]:
            return Styled(f"{safe} Expect a high load, as a share of the CPU request, on {listing(busy, 3)}.", "yellow")
        return Styled(safe, "green")
    opening = f"It may not be safe to leave {zone}."
    if row.stops:
        opening = f"If you leave {zone}, {plural(len(row.stops), 'workload')} will be down: {listing(row.stops)}."
    others = " ".join([*row.dangers, doubts]).strip() or "The other zones look healthy, and have room or can launch it."
    return Styled(f"{opening} {others}", "red")


def _unhealthy_workloads(workloads: list[UnhealthyWorkload]) -> Document:
    rows: Rows = [
        [
            Styled(w.state.upper(), STYLES["DOWN" if w.state == "down" else "SHORT"]),
            str(w.ref),
            f"{w.ready} of {w.desired}",
            w.why,
        ]
        for w in workloads[:_MOST_ROWS]
    ]
    more = (
        [Styled(f"And {left} more, which --format json lists.", "dim")] if (left := len(workloads[_MOST_ROWS:])) else []
    )
    return [Heading("Now"), Table(["", "Workload", "Ready", "Why"], rows), *more] if rows else []


def _evidence(evidence: dict[str, list[Reading]]) -> Document:
    """Returns the table of evidence. A source that knows nothing of any zone gets a line under the table."""
    rows: Rows = []
    unknown: dict[str, list[str]] = {}
    for readings in zip(*evidence.values(), strict=True):
        if {(reading.state, reading.detail) for reading in readings} == {("unknown", readings[0].detail)}:
            unknown.setdefault(readings[0].detail.rstrip("."), []).append(readings[0].source)
        else:
            cells = (Styled(f"{r.state}: {r.detail.partition(', against')[0]}", _COLOURS[r.state]) for r in readings)
            rows.append([readings[0].source, *cells])
    table: Document = [Heading("Evidence"), Table(["Source", *evidence], rows)] if rows else []
    return table + [Styled(f"Unknown: {', '.join(names)} ({why}).", "yellow") for why, names in unknown.items()]


def _zone(zone: ZoneStatus, is_unhealthy: bool) -> Row:
    style = "red" if is_unhealthy else ""
    nodes, pods = f"{zone.ready} of {zone.nodes}", f"{zone.pods - zone.pods_not_ready} of {zone.pods}"
    cells = [zone.name, zone.id, nodes, pods, str(zone.cordoned), zone.state, zone.if_left or "unknown"]
    return [Styled(cell, style) for cell in cells]


def _each(items: list[T] | None, describe: Callable[[T], str], none: str) -> str:
    return "unknown" if items is None else "\n".join(map(describe, items)) or none


def _balancer(balancer: Shiftable) -> str:
    if balancer.why_left_out:
        return balancer.why_left_out
    away = f"away from {balancer.shifts[0].zone_id}" if balancer.shifts else "in service"
    return f"{balancer.name}: {away if balancer.registered else 'not registered, so it cannot be shifted'}"


def _shift(shift: Shift) -> str:
    until = f", until {shift.expires:%Y-%m-%d %H:%M:%S} UTC" if shift.expires else ""
    return f"{sentence(resource_name(shift.resource))} has {shift}{until}"


def _journal(journal: OpenJournal) -> Row:
    state = "open" if journal.state == "held" and not journal.changed_the_cluster else journal.state
    return [
        f"{journal.flow} of {journal.started:%Y-%m-%d %H:%M} UTC, by {journal.owner}",
        Styled("dead", "red") if journal.dead else state,
        plural(len(journal.to_undo), "change") if journal.state == "kept" else "\n".join(journal.to_undo),
    ]
