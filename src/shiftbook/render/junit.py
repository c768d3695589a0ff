"""Test cases as JUnit XML, which CI systems read."""

from typing import NamedTuple
from xml.etree import ElementTree

from shiftbook.render.document import printable


class JUnitCase(NamedTuple):
    group: str
    name: str
    outcome: str = ""  # failure, error, skipped, or system-out for a pass with something to say
    text: str = ""


def junit_xml(name: str, cases: list[JUnitCase]) -> str:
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
