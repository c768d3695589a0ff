"""Checks of whether a hold is still in place, for an incident and for a drill that rehearses one."""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from shiftbook.changes.fields import Lookup
from shiftbook.changes.hold import PauseGitOps, RaiseKedaMinimum
from shiftbook.changes.journal import AnyChange, Journal
from shiftbook.clients.connection import Clients
from shiftbook.errors import NotFound
from shiftbook.hold.gitops import target_of
from shiftbook.hold.plan import owner_of_minimum
from shiftbook.model.kube import WORKLOAD_KINDS, HorizontalPodAutoscaler, Ref, ScaledObject
from shiftbook.text import plural


def reverted(clients: Clients, journals: Sequence[Journal]) -> list[str]:
    """Returns a sentence for each change that is no longer in effect. The journals are newest first."""
    latest: dict[object, AnyChange] = {}
    for entry in (entry for journal in reversed(journals) for entry in journal.entries if entry.state == "made"):
        if target := entry.change.target if isinstance(entry.change, PauseGitOps) else target_of(entry.change):
            latest[type(entry.change), target] = entry.change
    gone = no_longer_applied(clients, list(latest.values()))
    standing = [change for change in latest.values() if change not in gone]
    lines = [f"Reverted or changed by someone else: {change.describe()}." for change in gone]
    return lines + minimums_not_followed(clients, standing)


def minimums_not_followed(clients: Clients, changes: Sequence[AnyChange]) -> list[str]:
    """Returns a sentence for each ScaledObject whose raised minimum has not added its pods yet."""
    raised = [change for change in changes if isinstance(change, RaiseKedaMinimum)]
    if not raised:
        return []
    autoscalers = {owner_of_minimum(autoscaler): autoscaler for autoscaler in clients.kube.all(HorizontalPodAutoscaler)}
    lookup, lines = Lookup(clients), []
    for change in raised:
        with suppress(NotFound):
            keda = msgspec.convert(lookup.get(change.scaled_object), ScaledObject)
            if keda.target.kind not in WORKLOAD_KINDS:  # it has been pointed at something else since
                continue
            pods = lookup.get(keda.target).get("status", {}).get("replicas", 0)
            if why := _why_not_followed(change.after, keda, autoscalers.get(keda.ref), pods):
                lines.append(f"The minimum of {change.after} replicas for {keda.target} is not in effect. {why}")
    return lines


def _why_not_followed(minimum: int, keda: ScaledObject, hpa: HorizontalPodAutoscaler | None, pods: int) -> str:
    if not hpa:
        return f"Its ScaledObject {'is paused' if keda.is_paused else 'has no HPA'}."
    if hpa.spec.min_replicas < minimum:
        patch = f"""kubectl -n {hpa.namespace} patch hpa {hpa.name} -p '{{"spec":{{"minReplicas":{minimum}}}}}'"""
        return f"KEDA has not copied it to the HPA, and may be down. Until it is back, run: {patch}"
    return "" if pods >= minimum or pods == keda.spec.idle_replica_count else f"It has only {plural(pods, 'pod')}."


def no_longer_applied(clients: Clients, changes: Sequence[AnyChange]) -> list[AnyChange]:
    lookup, gone = Lookup.of(clients, changes), []
    for change in changes:
        with suppress(NotFound):
            gone += [] if lookup.is_applied(change) else [change]
    return gone


def workloads_of(clients: Clients, changes: Sequence[AnyChange]) -> list[Ref]:
    """Returns the workloads that the changes scale or restart."""
    targets = {target for change in changes if (target := target_of(change))}
    for namespace in {target.namespace for target in targets if target.kind not in (*WORKLOAD_KINDS, "CronJob")}:
        autoscalers = clients.kube.all(HorizontalPodAutoscaler, namespace)
        targets |= {autoscaler.target for autoscaler in autoscalers if owner_of_minimum(autoscaler) in targets}
    return sorted(target for target in targets if target.kind in WORKLOAD_KINDS)


def unsettled(clients: Clients, workloads: list[Ref]) -> dict[Ref, str]:
    lookup, found = Lookup(clients, workloads), {}
    for ref in workloads:
        with suppress(NotFound):
            found[ref] = msgspec.convert(lookup.get(ref), WORKLOAD_KINDS[ref.kind]).unsettled
    return {ref: why for ref, why in found.items() if why}
