"""Runs the rules, and sorts what they find into reported, accepted and skipped."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.errors import BadInput, Exit
from shiftbook.forecast.cluster import Cluster
from shiftbook.model.kube import EndpointSlice, Ref
from shiftbook.model.objects import KINDS, Objects
from shiftbook.model.snapshot import Snapshot
from shiftbook.rules import arc, descheduler, insurance, placement, recovery, room, state
from shiftbook.rules.evidence import Evidence
from shiftbook.rules.rule import AWS, SEVERITIES, Finding, Rule
from shiftbook.settings import Settings
from shiftbook.text import listing

# Among findings of one severity, what the whole cluster needs comes first.
AREAS = {
    "What recovery needs": recovery.RULES,
    "Placement": placement.RULES,
    "State": state.RULES,
    "Room": room.RULES,
    "Spare capacity": insurance.RULES,
    "Coming back": descheduler.RULES,
    "ARC": arc.RULES,
}
RULES = {rule.id: rule for rules in AREAS.values() for rule in rules}
_ACCEPT = "shiftbook/accept"


class Audit(Struct):
    evidence: Evidence
    findings: list[Finding]
    accepted: list[tuple[Finding, str]]  # and why
    skipped: dict[str, str]
    notes: list[str]

    def exit_code(self, threshold: str) -> Exit:
        if any(finding.reaches(threshold) for finding in self.findings):
            return Exit.FAILED
        denied = self.evidence.objects.unread.keys() - {AWS}  # having no AWS at all is a choice, and not a gap
        return Exit.REFUSED if (denied or self.unjudged) and threshold != "never" else Exit.FINE

    @property
    def unjudged(self) -> list[Ref]:
        """With no Ready pod, there is no telling what a workload would lose."""
        groups = self.evidence.cluster.groups.values() if self.evidence.zones else ()
        wanted = [group for group in groups if group.reported and group.desired and self.covers(group.ref.namespace)]
        return [group.ref for group in wanted if not any(pod.ready or pod.cohort.priority < 0 for pod in group.members)]

    def covers(self, namespace: str) -> bool:
        wanted = self.evidence.settings.audit
        return namespace not in wanted.exclude_namespaces and (not wanted.namespaces or namespace in wanted.namespaces)


def audit(objects: Objects, settings: Settings, with_certainty: bool = True) -> Audit:
    for accepted in settings.audit.accept:
        if accepted.rule not in RULES:
            raise BadInput(f"Setting audit.accept: there is no rule {accepted.rule!r}. The rules: {', '.join(RULES)}.")
    evidence = Evidence(Cluster(objects), settings, with_certainty)
    if evidence.zones and (unknown := set(settings.audit.namespaces) - evidence.cluster.namespaces.keys()):
        raise BadInput(f"The input has no namespace {listing(sorted(unknown))}.")

    skipped = {rule.id: why for rule in RULES.values() if (why := _why_skipped(rule, objects))}
    result = Audit(evidence, [], [], skipped, evidence.notes)
    by_annotation = dict(_accepted_by_annotation(evidence))
    for rule in (rule for rule in RULES.values() if rule.id not in skipped):
        for found in rule.check(evidence):
            finding = replace(found, rule=rule.id, severity=found.severity or rule.severity, fix=found.fix or rule.fix)
            if not result.covers(finding.subject.namespace):
                continue
            if reason := by_annotation.get((finding.subject, rule.id)) or _accepted_by_settings(finding, settings):
                result.accepted.append((finding, reason))
            else:
                result.findings.append(finding)
    order = {name: place for place, name in enumerate([*SEVERITIES, *RULES])}
    result.findings.sort(key=lambda f: (order[f.severity or ""], order[f.rule], f.subject.namespace, f.subject.name))
    result.notes += _routing_note(objects) + _gaps(result)
    needed = {part for rule in RULES.values() for part in rule.needs}
    result.notes += [f"{part} could not be read. {why}" for part, why in objects.unread.items() if part not in needed]
    return result


def _why_skipped(rule: Rule, objects: Objects) -> str:
    if AWS in rule.needs and not isinstance(objects, Snapshot):
        return objects.unread.get(AWS, "The input has nothing from AWS.")
    if "role" in rule.needs and (karpenter := objects.karpenter) and karpenter.missing_actions is None:
        return f"Karpenter's role could not be checked. {karpenter.role_problem or 'Set karpenter.role_arn.'}"
    unread = [part for part in rule.needs if part != AWS and part in objects.unread]
    return f"{unread[0]} could not be read. {objects.unread[unread[0]]}" if unread else ""


def _accepted_by_settings(finding: Finding, settings: Settings) -> str:
    for_the_rule = (accepted for accepted in settings.audit.accept if accepted.rule == finding.rule)
    return next((accepted.reason for accepted in for_the_rule if fnmatchcase(str(finding.subject), accepted.name)), "")


def _accepted_by_annotation(evidence: Evidence) -> Iterator[tuple[tuple[Ref, str], str]]:
    """One `rule: reason` to a line."""
    others = (kind for name, kind in KINDS.items() if name not in ("Pod", "ReplicaSet"))
    resources = (found for kind in others for found in evidence.objects.all(kind))
    texts = {found.ref: text for found in resources if (text := found.metadata.annotations.get(_ACCEPT))}
    texts |= {ref: text for ref in evidence.cluster.groups if (text := evidence.annotation(ref, "accept"))}
    for ref, text in texts.items():
        for line in filter(str.strip, re.split(rf"\n|;\s*(?=(?:{'|'.join(RULES)}):)", text)):
            name, _, reason = (part.strip() for part in line.partition(":"))
            if name in RULES and reason:
                yield (ref, name), reason
            else:
                hint = "It needs a rule and a reason, like `single-zone: a batch tool`."
                evidence.notes.append(f"{ref}: {_ACCEPT} was ignored. {hint}")


def _gaps(result: Audit) -> list[str]:
    evidence, notes = result.evidence, []
    for ref in result.unjudged:
        why = evidence.forecasts["shift"][evidence.zones[0]].workloads[ref].reasons[:1]
        notes.append(" ".join([f"{ref} was not judged, since it has no Ready pod.", *(reason.text for reason in why)]))
    from_a_dump = evidence.objects.sources and evidence.zones and not evidence.objects.made_up_nodes
    if from_a_dump and not evidence.cluster.labels.in_namespace.get("kube-system"):
        notes.append("The input has no pod of kube-system. If it is a partial dump, it overstates the room on nodes.")
    return notes


def _routing_note(objects: Objects) -> list[str]:
    hinted = {str(one.service) for one in objects.all(EndpointSlice) if any(e.hints for e in one.endpoints or ())}
    effect = "After a loss it may cross zones, which adds load and cost, and is no outage."
    return [f"Traffic to {listing(sorted(hinted))} is kept within each zone. {effect}"] if hinted else []
