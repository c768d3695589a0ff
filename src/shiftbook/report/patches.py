"""A finding's patch, as a file."""

import re
import shlex

import yaml

from shiftbook.model.objects import KINDS
from shiftbook.report.document import printable
from shiftbook.rules.rule import Finding


def patch_file(finding: Finding) -> tuple[str, str]:
    """Its name, and its text."""
    assert finding.patch
    kind, namespace, name = finding.subject
    file = re.sub(r"[^a-z0-9_.-]", "-", "_".join(filter(None, [kind, namespace, name])).lower())[:240] + ".yaml"
    command = ["kubectl", "patch", kind.lower(), name, *(["-n", namespace] if namespace else [])]
    comments = [f"{finding.rule}: {finding.message}", finding.fix]
    if "replicas" in finding.patch.body["spec"]:
        comments.append("Check first that two copies of it can run at once.")
    if "template" in finding.patch.body["spec"]:
        comments.append("It restarts the pods, so do not apply it during a shift.")
    comments.append(shlex.join([*command, "--type", "merge", "--patch-file", file]))
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    body = {"apiVersion": KINDS[kind].api.partition("/")[2], "kind": kind, "metadata": metadata, **finding.patch.body}
    header = "".join(f"# {' '.join(printable(comment).split())}\n" for comment in comments)
    return file, header + yaml.safe_dump(body, sort_keys=False)
