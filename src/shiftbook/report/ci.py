"""An audit in the formats that CI systems read: SARIF 2.1.0 and JUnit."""

from pathlib import PurePath
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from shiftbook.report.document import printable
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


def to_junit(audit: Audit, threshold: str) -> str:
    """A case for each finding, and one for each rule that found nothing. Only those at the threshold fail."""
    suite = ElementTree.Element("testsuite", name="shiftbook audit")

    def case(rule: str, name: str, outcome: str = "", text: str = "") -> None:
        element = ElementTree.SubElement(suite, "testcase", classname=rule, name=printable(name))
        if outcome:
            attributes = {} if outcome == "system-out" else {"message": printable(text)}
            ElementTree.SubElement(element, outcome, attributes).text = printable(text)

    for finding in audit.findings:
        outcome = "failure" if finding.reaches(threshold) else "system-out"
        case(finding.rule, finding.subject.key, outcome, f"{finding.severity}: {finding.message} Fix: {finding.fix}")
    for finding, reason in audit.accepted:
        case(finding.rule, finding.subject.key, "skipped", f"Accepted: {reason}")
    heard_from = {finding.rule for finding in audit.findings}
    for rule in (rule for rule in RULES if rule not in heard_from):
        case(rule, rule, "skipped" if rule in audit.skipped else "", audit.skipped.get(rule, ""))
    counts = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped", "errors": "*/error"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    root = ElementTree.Element("testsuites", suite.attrib)
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"
