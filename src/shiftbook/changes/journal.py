"""The changes that a run has begun, stored in the cluster. docs/safety.md describes the format."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Literal

import msgspec
from msgspec import Struct

from shiftbook.changes import records
from shiftbook.changes.capacity import AdmitToBuffer, CreateObject, PinToReservedPool, UpdateObject
from shiftbook.changes.descheduler import PauseDescheduler, RunDescheduler
from shiftbook.changes.events import CreateEventQueue, CreateEventRule
from shiftbook.changes.experiments import CreateExperimentTemplate, StartExperiment, StartPracticeRun
from shiftbook.changes.hold import MoveToReservedPool, PauseGitOps, RaiseKedaFloor
from shiftbook.changes.incident import IncidentShift
from shiftbook.changes.journal_validation import why_invalid
from shiftbook.changes.karpenter import EnableKarpenter, GrantKarpenter
from shiftbook.changes.practice import ConfigurePractice, EnableAutoshift, PutAlarm
from shiftbook.changes.registration import RegisterCluster, RegisterLoadBalancer
from shiftbook.changes.repair import ConfigureRepair
from shiftbook.changes.shift import ShiftCluster, ShiftLoadBalancer
from shiftbook.changes.workloads import CordonNode, DeletePod, EvictPod, RaiseAutoscalerFloor, RestartWorkload, Scale
from shiftbook.model.incident import Hold, TimelineEvent

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

VERSION = 2
_KEY = "journal.json"

AnyChange = (
    RegisterCluster
    | RegisterLoadBalancer
    | GrantKarpenter
    | EnableKarpenter
    | PutAlarm
    | ConfigurePractice
    | EnableAutoshift
    | ShiftLoadBalancer
    | ShiftCluster
    | StartPracticeRun
    | CreateExperimentTemplate
    | StartExperiment
    | PauseDescheduler
    | CordonNode
    | Scale
    | RaiseAutoscalerFloor
    | DeletePod
    | EvictPod
    | CreateEventQueue
    | CreateEventRule
    | IncidentShift
    | RaiseKedaFloor
    | MoveToReservedPool
    | PauseGitOps
    | CreateObject
    | UpdateObject
    | AdmitToBuffer
    | PinToReservedPool
    | RestartWorkload
    | RunDescheduler
    | ConfigureRepair
)


class Approval(Struct):
    question: str
    approved: bool
    who: str
    identity: Literal["AWS caller", "self-declared", "none"]
    via: str
    reason: str
    at: datetime


class Entry(Struct):
    change: AnyChange
    # From "conflict" on, the undo did not finish; `note` says why.
    state: Literal["begun", "made", "undone", "conflict", "unsafe", "failed", "abandoned"] = "begun"
    note: str = ""

    @property
    def outstanding(self) -> bool:
        return self.change.reversible and self.state not in ("undone", "abandoned")

    def __str__(self) -> str:
        return f"{self.change.describe_undo()}. {self.note}".strip()


class Journal(Struct, kw_only=True):
    version: int = VERSION
    run: str
    flow: str
    cluster: str
    owner: str
    started: datetime
    state: Literal["running", "held", "kept"] = "running"
    approvals: list[Approval] = []
    entries: list[Entry] = []
    hold: Hold | None = None  # not on a journal that an incident only inherited
    moments: list[TimelineEvent] = []

    @property
    def name(self) -> str:
        return f"{self.flow}-{self.run}"

    @property
    def to_undo(self) -> list[Entry]:
        outstanding = (entry for entry in reversed(self.entries) if entry.outstanding)
        return sorted(outstanding, key=lambda entry: entry.change.undone_last)

    def save(self, clients: Clients, confirm_lock: Callable[[], None]) -> None:
        def revise(_: object) -> dict[str, str]:
            confirm_lock()  # between the read and the write, so that a run that lost the lock cannot slip one in
            self.version = VERSION
            return {_KEY: msgspec.json.format(msgspec.json.encode(self)).decode()}

        records.update(clients.kube, "journal", self.name, revise)

    def close(self, clients: Clients) -> None:
        records.delete(clients.kube, self.name)


class Journals(Struct):
    """A cluster's open journals, newest first, which is the order to undo them in."""

    readable: list[Journal]
    unreadable: list[str]

    def that_are(self, state: str) -> list[Journal]:
        return [journal for journal in self.readable if journal.state == state]

    @property
    def holds(self) -> list[Journal]:
        return [journal for journal in self.that_are("held") if journal.hold]

    @property
    def incident(self) -> Journal | None:
        return next((journal for journal in self.holds if journal.flow == "incident"), None)


class _Versioned(Struct):
    version: int


def parse_journal(text: str) -> Journal:
    if (version := msgspec.json.decode(text, type=_Versioned).version) > VERSION:
        raise msgspec.DecodeError(f"its format is version {version}, so it needs a newer Shiftbook")
    return msgspec.json.decode(text, type=Journal)


def read_journals(clients: Clients) -> Journals:
    found = Journals([], [])
    for name, data in records.read_all(clients.kube, "journal").items():
        try:
            journal = parse_journal(data.get(_KEY, ""))
            if objection := why_invalid(journal, name, clients.arn):
                raise msgspec.DecodeError(objection)
            found.readable.append(journal)
        except (msgspec.DecodeError, RecursionError) as error:
            found.unreadable.append(f"ConfigMap {records.NAMESPACE}/{name} cannot be used: {error}.")
    found.readable.sort(key=lambda journal: journal.started, reverse=True)
    return found
