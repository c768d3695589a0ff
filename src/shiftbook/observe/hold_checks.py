"""Whether a hold is still in place. An incident and a drill that rehearses one both ask."""

from collections.abc import Sequence
from contextlib import suppress

from shiftbook.changes.base import get_workload
from shiftbook.changes.hold import PauseGitOps
from shiftbook.changes.journal import AnyChange, Journal
from shiftbook.clients.connection import Clients
from shiftbook.errors import NotFound
from shiftbook.model.kube import WORKLOAD_KINDS, HorizontalPodAutoscaler, Ref
from shiftbook.plans.gitops import target_of
from shiftbook.plans.hold import floor_owner


def reverted(clients: Clients, journals: Sequence[Journal]) -> list[str]:
    """The journals are newest first."""
    latest: dict[object, AnyChange] = {}
    for entry in (entry for journal in reversed(journals) for entry in journal.entries if entry.state == "made"):
        if target := entry.change.target if isinstance(entry.change, PauseGitOps) else target_of(entry.change):
            latest[type(entry.change), target] = entry.change
    found = []
    for change in latest.values():
        with suppress(NotFound):
            if not change.is_applied(clients):
                found.append(f"Reverted or changed by someone else: {change.describe()}.")
    return found


def workloads_of(clients: Clients, changes: Sequence[AnyChange]) -> list[Ref]:
    """Those that the changes scale or restart."""
    targets = {target for change in changes if (target := target_of(change))}
    for namespace in {target.namespace for target in targets if target.kind not in (*WORKLOAD_KINDS, "CronJob")}:
        autoscalers = clients.kube.all(HorizontalPodAutoscaler, namespace)
        targets |= {autoscaler.target for autoscaler in autoscalers if floor_owner(autoscaler) in targets}
    return sorted(target for target in targets if target.kind in WORKLOAD_KINDS)


def unsettled(clients: Clients, workloads: list[Ref]) -> dict[Ref, str]:
    found = {}
    for ref in workloads:
        with suppress(NotFound):
            found[ref] = get_workload(clients, ref).unsettled
    return {ref: why for ref, why in found.items() if why}
