"""The step that keeps Argo CD and Flux from undoing a hold."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from shiftbook.changes.descheduler import PauseDescheduler
from shiftbook.changes.fields import KINDS
from shiftbook.changes.hold import MoveToReservedPool, PauseGitOps, RaiseKedaMinimum
from shiftbook.changes.journal import AnyChange
from shiftbook.changes.workloads import RaiseHpaMinimum, Scale
from shiftbook.model.gitops import ARGO, FLUX, FLUX_HELM, PAUSES, Manager
from shiftbook.model.kube import Ref
from shiftbook.runtime.plan import Step
from shiftbook.suggested_command import suggest
from shiftbook.text import listing

_NEITHER = "Neither Argo CD nor Flux would undo any of the changes."


def target_of(change: AnyChange) -> Ref | None:
    return _held_fields(change)[0]


def _held_fields(change: AnyChange) -> tuple[Ref | None, list[str]]:
    match change:
        case Scale():
            return change.workload, ["/spec/replicas"]
        case RaiseHpaMinimum():
            return change.autoscaler, ["/spec/minReplicas"]
        case RaiseKedaMinimum():
            return change.scaled_object, ["/spec/minReplicaCount"]
        case MoveToReservedPool():
            return change.workload, ["/spec/template/spec/nodeSelector", "/spec/template/spec/tolerations"]
        case PauseDescheduler():
            return change.target, ["/spec/suspend" if change.target.kind == "CronJob" else "/spec/replicas"]
    return None, []


def plan_gitops(
    changes: Sequence[AnyChange], managers: Mapping[Ref, Manager], may_pause: bool
) -> tuple[Step, list[str]]:
    """Returns the step that pauses only what would revert one of the changes, and the names of what it pauses."""
    at_risk: dict[Ref, list[str]] = defaultdict(list)
    for target, fields in map(_held_fields, changes):
        if target and target in managers:
            at_risk[target] += [field for field in fields if field not in at_risk[target]]
    pauses: dict[Ref, AnyChange] = {}
    paused: dict[str, Manager] = {}
    exposed: dict[str, dict[Ref, list[str]]] = defaultdict(dict)  # by manager
    for target, fields in at_risk.items():
        if not (manager := managers[target]).would_revert(fields):
            continue
        if may_pause and not manager.resumed_by and (marked := manager.application if manager.tool == ARGO else target):
            tool: Any = manager.tool
            pauses[marked] = PauseGitOps(tool=tool, target=marked, before=manager.mark, after=PAUSES[tool][1])
            paused[str(manager)] = manager
        else:
            exposed[str(manager)][target] = fields
    left = [(managers[next(iter(refs))], refs) for refs in exposed.values()]
    deploys = (_about_deploys(managers[target], fields) for target, fields in at_risk.items())
    notes = list(dict.fromkeys(filter(None, deploys)))
    step = Step(
        name="Pause GitOps",
        changes=list(pauses.values()),
        notes=[*notes, hotfix_note()] if pauses else notes,
        skipped="" if pauses or left else "No pause is needed." if notes else _NEITHER,
        left_to_you=" ".join(_why_exposed(manager, listing(map(str, refs))) for manager, refs in left),
        snippet="\n".join(_snippet(manager, refs) for manager, refs in left).rstrip(),
    )
    return step, list(paused)


def _why_exposed(manager: Manager, held: str) -> str:
    advice = 'Add the lines that the step "Pause GitOps" shows.'
    if manager.doubt:
        return f"It is unknown whether {manager} would undo the hold on {held}: {manager.doubt}. {advice}"
    why = f"{manager.resumed_by.key} would remove a pause" if manager.resumed_by else "hold.pause_gitops is false"
    return f"{manager} may undo the hold on {held}. It is not paused, because {why}. {advice}"


def _about_deploys(manager: Manager, fields: list[str]) -> str:
    """Returns a warning if a deploy could still undo the hold. Flux's opt-out stops only its drift correction."""
    if release := manager.release:
        command = f"flux -n {release.namespace} suspend helmrelease {release.name}"
        return f"An upgrade of {manager} can undo the hold, paused or not. To stop those too, run `{command}`."
    if manager.tool == ARGO and not manager.paused and not manager.would_revert(fields):
        return f"{manager} would not revert the hold by itself, so it is not paused. Its next sync can undo the hold."
    return "" if manager.tool in PAUSES else f"An upgrade of {manager} can undo the hold."


def _snippet(manager: Manager, fields: dict[Ref, list[str]]) -> str:
    def about(ref: Ref) -> dict[str, str]:
        return {"group": KINDS[ref.kind].group(), **ref._asdict()}

    spec: dict[str, object]
    if manager.resumed_by:
        kept = yaml.safe_dump({"spec": {"preservedFields": {"annotations": [PAUSES[ARGO][0]]}}})
        return f"# In {manager.resumed_by.key}. Then run this again, with hold.pause_gitops:\n{kept}"
    if manager.tool == ARGO:
        spec = {
            "ignoreDifferences": [{**about(ref), "jsonPointers": paths} for ref, paths in fields.items()],
            "syncPolicy": {"syncOptions": ["RespectIgnoreDifferences=true"]},
        }
    else:
        spec = {"ignore": [{"target": about(ref), "paths": paths} for ref, paths in fields.items()]}
        spec = {"driftDetection": spec} if manager.tool == FLUX_HELM else spec
    lines = f"# In {manager}:\n{yaml.safe_dump({'spec': spec}, sort_keys=False)}"
    if manager.tool != FLUX:
        return lines
    mark = "=".join(PAUSES[FLUX])
    commands = (f"# kubectl -n {ref.namespace} annotate {ref.kind.lower()} {ref.name} {mark}\n" for ref in fields)
    older = "# spec.ignore needs kustomize-controller 1.9. With an older one, run this. Flux then skips these objects:"
    return f"{lines}{older}\n{''.join(commands)}"


def hotfix_note() -> str:
    return (
        f"What is paused gets no deploys from Git until `{suggest('incident end')}`. To ship a hotfix meanwhile, "
        "apply it with kubectl, as in `kubectl set image`. "
        "Commit it to Git too, or it is reverted when the pause ends."
    )
