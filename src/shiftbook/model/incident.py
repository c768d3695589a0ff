"""What a journal remembers of an incident, and what its write-up tells."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from shiftbook import clock
from shiftbook.model.aws import Zone
from shiftbook.model.load import LoadSource
from shiftbook.model.observations import Stretch, TroublePeriod


class TimelineEvent(Struct):
    """A line of the post-mortem's timeline."""

    text: str
    at: datetime = field(default_factory=clock.now)


class Expected(Struct):
    """What the forecast said of a workload that would not be fine."""

    workload: str
    state: str
    counts: str


class Hold(Struct):
    """Why a journal is held."""

    zone: Zone
    reason: str
    includes_workloads: bool = field(name="whole", default=True)  # if not, it only pauses the descheduler
    applied: bool = field(name="complete", default=False)  # every change has been made
    had_nodes: bool = False  # in the zone
    soak: bool = True  # the shift was no rehearsal
    cordoned: list[str] = []  # by someone else, beforehand; the end of a shift uncordons them too
    forecast: list[Expected] | None = None  # as the incident began
    replicas_before: dict[str, int] = {}  # by Ref.key: how many serving pods the added ones are to restore
    cancelled: dict[str, datetime] = {}  # by the shift's id, when `incident end` did. ARC does not record it
    overruled: list[str] | None = None  # what `incident end --force` went against. None if it was not given


class Expiry(Struct):
    """A shift that ran out during an incident, so that traffic returned to the zone by itself."""

    at: datetime
    comment: str
    zone_was_unhealthy: bool

    def __str__(self) -> str:
        state = "which was still unhealthy" if self.zone_was_unhealthy else "in which no trouble was seen then"
        return f'The shift ("{self.comment}") expired, and traffic returned to the zone, {state}.'


class ShiftPeriod(Struct):
    """A time for which the cluster was shifted away from the zone."""

    since: datetime
    until: datetime
    is_exact: bool  # if not, the shift was cancelled at some time before `until`


class TeamStepRecord(Struct):
    """One of a team's own steps, as the incident left it."""

    name: str
    during: str
    result: str
    undo: str
    output: str


class WriteUp(Struct, kw_only=True):
    """As JSON, this is an incident's record in the history."""

    schema: int = 1
    cluster: str
    zone: Zone
    reason: str
    who: str
    onset: TroublePeriod | None  # None if nothing stood out while anyone was watching
    shifted: datetime
    ended: datetime
    spells: list[TroublePeriod]  # of workloads, alarms and guards
    unwatched: list[Stretch]
    launches: dict[str, int] | None  # by zone, the nodes made since the onset that are still there
    forecast: list[Expected] | None
    to_fix: list[tuple[str, str]]
    report: str = ""
    expiries: list[Expiry] = []
    cut_short: bool = False  # `incident end` was stopped during the release, so the last reading is missing
    periods: list[ShiftPeriod] = []
    overruled: list[str] | None = None  # as in Hold
    steps: list[TeamStepRecord] = []

    def seconds(self, trouble: TroublePeriod) -> float:
        return ((trouble.until or self.ended) - trouble.since).total_seconds()


class Stuck(Struct):
    """Something that a shift cannot help."""

    workload: str
    problem: str
    next_step: str


class Overload(Struct):
    """A workload that is overloaded without the zone, at today's size. Loads are shares of its CPU request."""

    workload: str
    now: float
    after: float
    source: LoadSource
    ceiling: Literal["limit", "request", "tested maximum"]
    maximum: float
    with_hold: float | None = None  # once the hold's added pods serve. None if the hold was not planned
    stays: bool | None = None  # overloaded, or it may be, in spite of the hold and its HPA
    at_least: bool = False  # the pods were read at their CPU limit, so the real loads may be higher
    detail: str = ""

    @property
    def past_a_limit(self) -> bool:
        return self.ceiling != "request"


class IncidentReport(Struct):
    zone: Zone
    shifted: bool = False
    expires: datetime | None = None
    dangers: list[str] = []
    warnings: list[str] = []
    cannot_help: list[Stuck] = []
    timeline: list[TimelineEvent] = []
    now: str = ""  # what was down as it began, in a line
    reason: str = ""
    write_up: WriteUp | None = None
    earlier_write_ups: list[WriteUp] = []  # of the zones that the incident left before --replace
    overloads: list[Overload] = []
    notes: list[str] = []  # on the evidence, and on what the forecast rests on
