"""What a drill or a hold must know beyond a snapshot."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from shiftbook.model.gitops import Manager
from shiftbook.model.kube import Ref, ScaledObject
from shiftbook.model.observations import Observations
from shiftbook.model.power_targets import PowerTargets
from shiftbook.model.signals import ErrorCounts, GuardState, Sources


class AlarmState(Struct, frozen=True):
    name: str
    role: Literal["outcome", "blocking"]
    state: str  # OK, ALARM, INSUFFICIENT_DATA, or MISSING
    arn: str = ""


class DrillSignals(Struct):
    """All that a zone's health depends on, except its nodes and pods."""

    sources: Sources = {}
    earlier: Observations | str = field(default_factory=Observations)  # or why the record could not be read


class Descheduler(Struct):
    ref: Ref  # a CronJob or a Deployment
    replicas: int  # for a CronJob, 0 if it is suspended
    schedule: str = ""  # a CronJob's
    time_zone: str = ""


class HoldTargets(Struct):
    """What a hold must know beyond a snapshot."""

    deschedulers: list[Descheduler] = []
    scaled_objects: list[ScaledObject] = []
    managers: dict[Ref, Manager] = {}  # of all that it might change


class Conditions(Struct, kw_only=True):
    now: datetime
    alarms: list[AlarmState] = []
    dead_alarms: list[str] = []  # outcome alarms whose metric has no data
    sparse_alarms: list[str] = []  # those that have points only while something is wrong
    credentials_end: datetime | None = None  # if nothing renews them
    updates: list[str] = []  # what EKS is changing
    deschedulers: list[Descheduler] = []
    guards: list[GuardState] = []
    failing_probes: list[str] = []
    unusable_steps: list[str] = []  # why this machine could not run or undo one of the drill's steps
    signals: DrillSignals = field(default_factory=DrillSignals)  # read only for a drill
    error_counts: list[ErrorCounts] | str = []  # read only for a drill that stops on them. A text says why it failed
    hold_targets: HoldTargets | None = None  # read only for a drill that holds
    power_targets: PowerTargets | None = None  # read only for a power interruption

    def lacks_data(self, alarm: AlarmState) -> bool:
        """Returns whether an outcome alarm cannot fire for lack of data. For a sparse alarm, no data is healthy."""
        return alarm.state == "INSUFFICIENT_DATA" and alarm.role == "outcome" and alarm.name not in self.sparse_alarms
