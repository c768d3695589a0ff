"""Checks that refuse a journal that no run could have written. Anyone who can write our records could forge one."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from msgspec.structs import astuple

from shiftbook.changes.base import Change
from shiftbook.changes.capacity import CREATABLE, AdmitToBuffer, CreateObject, UpdateObject
from shiftbook.changes.descheduler import PauseDescheduler
from shiftbook.changes.events import CreateEventQueue, CreateEventRule
from shiftbook.changes.fence import FenceNode
from shiftbook.changes.fields import KINDS, FieldChange
from shiftbook.changes.hold import MoveToReservedPool, PauseGitOps, PoolChoice, RaiseKedaMinimum
from shiftbook.changes.incident import IncidentShift
from shiftbook.changes.karpenter import EnableKarpenter, GrantKarpenter, policy_name
from shiftbook.changes.practice import ConfigurePractice, EnableAutoshift, PutAlarm
from shiftbook.changes.registration import RegisterCluster, RegisterLoadBalancer
from shiftbook.changes.shift import ShiftCluster, ShiftLoadBalancer
from shiftbook.changes.workloads import CordonNode, RaiseHpaMinimum, Scale
from shiftbook.errors import Conflict
from shiftbook.model.aws import created_for
from shiftbook.model.gitops import PAUSES
from shiftbook.model.kube import Ref
from shiftbook.model.shiftables import kind_of_arn
from shiftbook.suggested_command import suggest

if TYPE_CHECKING:
    from shiftbook.changes.journal import Journal
    from shiftbook.clients.connection import Clients

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_MOST_DESCHEDULERS = 20


def why_invalid(journal: Journal, stored_as: str, cluster: str) -> str | None:
    if journal.cluster != cluster:  # restored from another cluster's backup
        return f"it belongs to {journal.cluster}"
    if journal.name != stored_as:  # closing it deletes by that name
        return "its flow and run are not those in its name"
    moments = [journal.started, *(moment.at for moment in journal.moments), *(a.at for a in journal.approvals)]
    if not all(moment.tzinfo for moment in moments):
        return "one of its times has no time zone"
    for number, entry in enumerate(journal.entries, 1):
        if not _is_well_formed(entry.change):
            return f"entry {number} is not well formed"
    return None


def refuse_if_forged(change: Change, clients: Clients) -> None:
    if not could_be_ours(change, clients.arn):
        raise Conflict("This is not a change that Shiftbook makes, so someone else wrote it into the journal.")
    if isinstance(change, IncidentShift) and change.is_applied(clients):
        raise Conflict(f"Only `{suggest('incident end')}` cancels an incident's shift.")


def _is_well_formed(change: Change) -> bool:
    try:
        change.describe()
        if isinstance(change, FieldChange | PauseDescheduler) and change.subject.kind not in KINDS:
            return False
        refs = [change.ref] if isinstance(change, CreateObject | UpdateObject) else astuple(change)
        named = [ref for ref in refs if isinstance(ref, Ref)]
        return all(_NAME.fullmatch(ref.name) and _NAME.fullmatch(ref.namespace or "none") for ref in named)
    except (LookupError, TypeError, AttributeError):
        return False


def could_be_ours(change: Change, cluster: str) -> bool:
    """Returns whether Shiftbook could have made the change.

    Each kind goes one way only, or undoing a forged entry would make any change that its writer chose.
    """
    match change:
        case ConfigurePractice() | EnableAutoshift() if change.arn and not kind_of_arn(change.arn):
            return False
        case ShiftLoadBalancer() if not kind_of_arn(change.arn):
            return False
        case RegisterCluster() | RegisterLoadBalancer() | EnableAutoshift() | CordonNode() | FenceNode():
            return change.after and not change.before
        case Scale() | RaiseHpaMinimum() | RaiseKedaMinimum():
            return 0 <= (change.before or 0) < change.after
        case GrantKarpenter():
            return change.policy == policy_name(cluster.rpartition("/")[2])
        case EnableKarpenter():
            return change.after == "true"
        case PutAlarm():
            return all(alarm.description == created_for(cluster) for alarm in (change.before, change.after) if alarm)
        case CreateEventQueue() | CreateEventRule():
            return change.route.cluster == cluster
        case ShiftCluster():
            return change.arn == cluster
        case PauseDescheduler():
            return 0 <= change.replicas <= _MOST_DESCHEDULERS
        case MoveToReservedPool():
            return change.after == PoolChoice(change.value, tolerates=True)
        case AdmitToBuffer():
            return change.after.tolerates and set(change.before.pools) <= set(change.after.pools)
        case PauseGitOps():
            return change.after == PAUSES[change.tool][1]
        case CreateObject() | UpdateObject():
            return change.ref.kind in CREATABLE
    return True  # the other kinds know their target by its tag or comment, or cannot be undone
