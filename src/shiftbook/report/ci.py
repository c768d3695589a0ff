"""Audits and drills in the formats that CI systems read: SARIF 2.1.0 and JUnit."""

from pathlib import PurePath
from typing import Any, NamedTuple
from urllib.parse import quote
from xml.etree import ElementTree

from shiftbook.report.document import printable
from shiftbook.report.result import Result
from shiftbook.rules.audit import RULES, Audit
from shiftbook.rules.rule import Finding

_LEVELS = {"critical": "error", "high": "error", "medium": "warning", "low": "note"}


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
    notes = [f"Skipped {rule}. {why}" for rule, why in audit.skipped.items()] + audit.evidence.objects.notes
    notices = [{"level": "note", "message": _message(note)} for note in notes]
    run = {
        "tool": {"driver": {"name": "Shiftbook", "version": version, "rules": rules}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notices}],
        "results": results,
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _message(text: str) -> dict[str, str]:
    # In SARIF, brackets make a link and braces a placeholder.
    return {"text": text.translate({ord(c): f"\\{c}" for c in "\\[]"} | {ord(c): c * 2 for c in "{}"})}


def _result(audit: Audit, finding: Finding) -> dict[str, Any]:
    subject = finding.subject
    location: dict[str, Any] = {"logicalLocations": [{"fullyQualifiedName": subject.key, "kind": "resource"}]}
    if (source := audit.evidence.objects.sources.get(subject.key)) and source.file != "stdin":
        file = PurePath(source.file)
        uri = file.as_uri() if file.is_absolute() else quote(file.as_posix())
        location["physicalLocation"] = {"artifactLocation": {"uri": uri}, "region": {"startLine": source.line}}
    return {
        "ruleId": finding.rule,
        "level": _LEVELS[finding.severity or ""],
        "message": _message(f"{subject.key}: {finding.message} Fix: {finding.fix}"),
        "locations": [location],
        "partialFingerprints": {"subject/v1": f"{finding.rule} {subject.key}"},
        "properties": {"severity": finding.severity, "zones": finding.zones},
    }


class _Case(NamedTuple):
    group: str
    name: str
    outcome: str = ""  # failure, error, skipped, or system-out for a pass with something to say
    text: str = ""


def to_junit(audit: Audit, threshold: str) -> str:
    """A case for each finding, and one for each rule that found nothing. Only those at the threshold fail."""
    cases = []
    for found in audit.findings:
        outcome = "failure" if found.reaches(threshold) else "system-out"
        text = f"{found.severity}: {found.message} Fix: {found.fix}"
        cases.append(_Case(found.rule, found.subject.key, outcome, text))
    cases += [_Case(found.rule, found.subject.key, "skipped", f"Accepted: {why}") for found, why in audit.accepted]
    for rule in RULES:
        if not any(finding.rule == rule for finding in audit.findings):
            cases.append(_Case(rule, rule, "skipped" if rule in audit.skipped else "", audit.skipped.get(rule, "")))
    return _junit("shiftbook audit", cases)


def drill_junit(result: Result) -> str:
    """A case for the run, and one for each measurement. Unknown is an error, and never a pass."""
    ending = {"passed": "system-out", "skipped": "skipped", "stopped": "error"}.get(result.outcome, "failure")
    cases = [_Case(result.cluster, result.flow, ending, " ".join([result.headline, *result.problems]))]
    outcomes = {"pass": "system-out", "fail": "failure", "unknown": "error", "not-applicable": "skipped"}
    for check in result.drill.checks if result.drill else ():
        text = " ".join([check.detail, *check.evidence])
        cases.append(_Case(result.cluster, check.name, outcomes[check.result], text))
    return _junit("shiftbook drill", cases)


def _junit(name: str, cases: list[_Case]) -> str:
    outcomes = [case.outcome for case in cases]
    counted = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    attributes = {"name": name, "tests": str(len(cases))}
    attributes |= {attribute: str(outcomes.count(outcome)) for attribute, outcome in counted.items()}
    root = ElementTree.Element("testsuites", attributes)
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for case in cases:
        element = ElementTree.SubElement(suite, "testcase", classname=printable(case.group), name=printable(case.name))
        if case.outcome:
            message = {} if case.outcome == "system-out" else {"message": printable(case.text)}
            ElementTree.SubElement(element, case.outcome, message).text = printable(case.text)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
