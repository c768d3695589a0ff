"""An audit in the formats that CI systems read: SARIF 2.1.0 and JUnit."""

from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from shiftbook.audit.json_shapes import Finding, NotJudged
from shiftbook.audit.report import audit_headline
from shiftbook.audit.rule import RuleFinding
from shiftbook.audit.run_rules import NOT_JUDGED, RULES, Audit
from shiftbook.model.kube import Ref
from shiftbook.model.objects import Source
from shiftbook.render.junit import JUnitCase, junit_xml

_LEVELS = {"critical": "error", "high": "error", "medium": "warning", "low": "note"}
_BASELINE_STATES = {"new": "new", "worse": "updated", "known": "unchanged"}


def to_sarif(audit: Audit, version: str) -> dict[str, Any]:
    rules = [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.explanation.partition(". ")[0].rstrip(".") + "."},
            "fullDescription": {"text": rule.explanation},
            "help": {"text": rule.fix},
            "defaultConfiguration": {"level": _LEVELS[rule.severity]},
        }
        for rule in RULES.values()
    ]
    results = [_result(audit, finding) for finding in audit.findings]
    results += [
        _result(audit, finding) | {"suppressions": [{"kind": "external", "justification": reason}]}
        for finding, reason in audit.accepted
    ]
    results += [_fixed(audit, one) for one in audit.fixed]
    notes = [f"Skipped {rule}. {why}" for rule, why in audit.skipped.items()] + audit.forecasts.objects.notes
    notices: list[dict[str, Any]] = [{"level": "note", "message": _message(note)} for note in notes + audit.notes]
    notices += [
        {
            "descriptor": {"id": NOT_JUDGED},
            "level": "note" if one.excuse else "warning",
            "message": _message(f"{one.subject.key} was not judged. {one.why} {one.excuse}".strip()),
            "locations": [_location(audit, one.subject)],
        }
        for one in audit.not_judged
    ]
    gaps = [NotJudged(*one.subject, one.why) for one in audit.not_judged]
    run = {
        "tool": {"driver": {"name": "Shiftbook", "version": version, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notices}],
        "results": results,
        "properties": {"headline": audit_headline(audit), "judged": len(audit.judged), "not_judged": gaps},
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _message(text: str) -> dict[str, str]:
    # In SARIF, brackets make a link and braces a placeholder.
    return {"text": text.translate({ord(c): f"\\{c}" for c in "\\[]"} | {ord(c): c * 2 for c in "{}"})}


def _location(audit: Audit, subject: Ref, otherwise: Source | None = None) -> dict[str, Any]:
    location: dict[str, Any] = {"logicalLocations": [{"fullyQualifiedName": subject.key, "kind": "resource"}]}
    if (source := audit.forecasts.objects.sources.get(subject.key, otherwise)) and source.file != "stdin":
        file = PurePath(source.file)
        uri = file.as_uri() if file.is_absolute() else quote(file.as_posix())
        location["physicalLocation"] = {"artifactLocation": {"uri": uri}, "region": {"startLine": source.line}}
    return location


def _about(audit: Audit, rule: str, subject: Ref, text: str) -> dict[str, Any]:
    """Returns the common fields of a result. GitHub refuses one with no file, so the input's first is the default."""
    first = next(iter(audit.forecasts.objects.sources.values()), None)
    return {
        "ruleId": rule,
        "message": _message(f"{subject.key}: {text}"),
        "locations": [_location(audit, subject, first and Source(first.file, 1))],
        "partialFingerprints": {"subject/v1": f"{rule} {subject.key}"},
    }


def _result(audit: Audit, finding: RuleFinding) -> dict[str, Any]:
    result = _about(audit, finding.rule, finding.subject, f"{finding.message} Fix: {finding.fix}")
    result["level"] = _LEVELS[finding.severity or ""]
    result["properties"] = {"severity": finding.severity, "zones": finding.zones}
    return result | ({"baselineState": _BASELINE_STATES[finding.baseline or "known"]} if audit.has_baseline else {})


def _fixed(audit: Audit, one: Finding) -> dict[str, Any]:
    gone = {"kind": "pass", "level": "none", "baselineState": "absent"}
    return _about(audit, one.rule, one.ref, "Fixed since the baseline.") | gone


def to_junit(audit: Audit) -> str:
    """Returns a case for each finding, and for each rule that found nothing.

    A finding fails if it reaches `fail_on`.
    """
    cases = []
    for found in audit.findings:
        outcome = "failure" if found.reaches(audit.fail_on) else "system-out"
        text = f"{found.severity}{found.baseline and f', {found.baseline}'}: {found.message} Fix: {found.fix}"
        cases.append(JUnitCase(found.rule, found.subject.key, outcome, text))
    cases += [JUnitCase(found.rule, found.subject.key, "skipped", f"Accepted: {why}") for found, why in audit.accepted]
    for one in audit.not_judged:
        outcome = "skipped" if one.excuse or audit.fail_on == "never" else "error"
        cases.append(JUnitCase(NOT_JUDGED, one.subject.key, outcome, f"{one.why} {one.excuse}".strip()))
    cases += [JUnitCase(one.rule, one.ref.key, "system-out", "Fixed since the baseline.") for one in audit.fixed]
    for rule in RULES:
        if not any(finding.rule == rule for finding in audit.findings):
            cases.append(JUnitCase(rule, rule, "skipped" if rule in audit.skipped else "", audit.skipped.get(rule, "")))
    return junit_xml("shiftbook audit", [*cases, JUnitCase("audit", "coverage", "system-out", audit_headline(audit))])
