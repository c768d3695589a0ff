"""Keeps only the patches that help, by auditing again with them applied."""

import msgspec
from msgspec.structs import replace

from shiftbook.forecast.manifest_placement import with_pods_placed
from shiftbook.model.kube import Ref, Resource
from shiftbook.model.objects import Objects
from shiftbook.rules.audit import Audit, audit
from shiftbook.rules.patches import merged
from shiftbook.rules.rule import Finding, Patch

_PREVENTIVE = ("spread-selects-nothing",)  # today's placement may be even by luck


def prove_patches(before: Audit) -> list[Finding]:
    """They are tried together, as they would be applied, until all that are left help. One for each object."""
    chosen = {finding.subject: finding for finding in reversed(before.findings) if finding.patch}
    objects, settings = before.evidence.objects, before.evidence.settings
    while chosen:
        patches = {ref: finding.patch for ref, finding in chosen.items() if finding.patch}
        after = audit(_patched(objects, patches), settings, with_certainty=False)
        left = {(finding.rule, finding.subject) for finding in after.findings}
        helping = {ref: f for ref, f in chosen.items() if (f.rule, ref) not in left and _improves(f, before, after)}
        if len(helping) == len(chosen):
            for finding in helping.values():
                finding.fix += _outcome(finding, after)
            break
        chosen = helping
    return [finding for finding in before.findings if chosen.get(finding.subject) is finding]


def _improves(finding: Finding, before: Audit, after: Audit) -> bool:
    if finding.subject not in before.evidence.workloads:
        return True
    old, new = (_standing(finding.subject, found) for found in (before, after))
    no_worse = all(now >= then for now, then in zip(new, old, strict=True))
    return no_worse and (new != old or finding.rule in _PREVENTIVE)


def _standing(ref: Ref, found: Audit) -> tuple[bool, int]:
    forecasts = found.evidence.forecasts
    outlooks = [one.workloads[ref] for scenario in ("outage", "removed") for one in forecasts[scenario].values()]
    return all(outlook.surviving for outlook in outlooks), sum(outlook.with_launches for outlook in outlooks)


def _outcome(finding: Finding, after: Audit) -> str:
    outages = (found.workloads for found in after.evidence.outage.values())
    outlooks = [workloads[finding.subject] for workloads in outages if finding.subject in workloads]
    if not outlooks:
        return ""
    worst = min(outlooks, key=lambda outlook: (outlook.with_launches, outlook.surviving))
    return f" Forecast with the fix: {worst.ready} → {worst.surviving} → {worst.with_launches}."


def _patched(objects: Objects, patches: dict[Ref, Patch]) -> Objects:
    def apply(resource: Resource, body: object) -> Resource:
        return msgspec.convert(merged(msgspec.to_builtins(resource), body), type(resource))

    kinds = {ref.kind for ref in patches}
    changed = {
        kind: [apply(found, patches[found.ref].body) if found.ref in patches else found for found in resources]
        for kind, resources in objects.by_kind.items()
        if kind in kinds
    }
    specs = {ref: patch.body["spec"] for ref, patch in patches.items()}
    templates = {ref: spec["template"] for ref, spec in specs.items() if "template" in spec}
    moved = {ref for ref in templates if patches[ref].moves_pods or objects.made_up_nodes}
    changed["Pod"] = [apply(pod, templates[ref]) if (ref := pod.workload) in templates else pod for pod in objects.pods]
    patched = replace(objects, by_kind=objects.by_kind | changed)
    return with_pods_placed(patched, moved) if moved else patched
