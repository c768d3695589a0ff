"""Where a cluster stands. As JSON, this is the output of `status --format json`."""

from datetime import datetime

from msgspec import Struct

from shiftbook.changes.lock import Holder
from shiftbook.errors import Exit
from shiftbook.model.aws import Shift
from shiftbook.report.document import Document, Heading, Styled, Table


class ZoneStatus(Struct):
    name: str
    id: str
    nodes: int
    ready: int
    cordoned: int
    state: str


class OpenJournal(Struct):
    run: str
    flow: str
    state: str
    owner: str
    started: datetime
    to_undo: list[str]
    dead: bool


class Status(Struct, kw_only=True):
    """A value is None where it could not be read, and `unknown` says why."""

    schema: int = 1
    cluster: str
    arn: str
    registered: bool
    practice: bool | None = None
    autoshift: bool | None = None
    shifts: list[Shift] | None = None
    region_autoshifts: list[str] | None = None
    zones: list[ZoneStatus] | None = None
    lock: Holder | None = None
    journals: list[OpenJournal] | None = None
    unknown: list[str] = []

    @property
    def exit_code(self) -> Exit:
        if any(journal.dead for journal in self.journals or ()):
            return Exit.NOT_PUT_BACK
        return Exit.REFUSED if self.unknown else Exit.FINE


def describe_status(status: Status) -> Document:
    def said(value: bool | None, yes: str, no: str) -> str:
        return "unknown" if value is None else yes if value else no

    lock = "unknown" if status.journals is None else f"held by {status.lock}" if status.lock else "free"
    shifts = "unknown" if status.shifts is None else "; ".join(map(_shift, status.shifts)) or "none"
    facts: list[list[str | Styled]] = [
        ["Registered with ARC", said(status.registered, "yes", "no")],
        ["Practice runs", said(status.practice, "weekly", "not configured")],
        ["Autoshift", said(status.autoshift, "enabled", "disabled")],
        ["Active shifts", Styled(shifts, "yellow" if status.shifts else "")],
        ["Lock", lock],
    ]
    if status.region_autoshifts:
        facts.append(["Autoshifts in the Region", Styled(", ".join(status.region_autoshifts), "yellow")])
    document: Document = [Heading(status.arn), Table(["", ""], facts)]
    if status.zones:
        rows: list[list[str | Styled]] = [
            [zone.name, zone.id, f"{zone.ready} of {zone.nodes}", str(zone.cordoned), zone.state]
            for zone in status.zones
        ]
        document.append(Table(["Zone", "Id", "Ready nodes", "Cordoned", "State"], rows))
    if status.journals:
        document.append(Table(["Journal", "State", "To undo"], [_journal(j) for j in status.journals]))
    if status.exit_code == Exit.NOT_PUT_BACK:
        document.append(Styled("A run ended without putting everything back. Run `shiftbook recover`.", "red"))
    return document + [Styled(f"Could not tell: {why}", "yellow") for why in status.unknown]


def _shift(shift: Shift) -> str:
    until = f", until {shift.expires:%Y-%m-%d %H:%M:%S} UTC" if shift.expires else ""
    return f"{shift.resource.split(':', 5)[-1]} has {shift}{until}"


def _journal(journal: OpenJournal) -> list[str | Styled]:
    return [
        f"{journal.flow} of {journal.started:%Y-%m-%d %H:%M} UTC, by {journal.owner}",
        Styled("dead", "red") if journal.dead else journal.state,
        "\n".join(journal.to_undo),
    ]
