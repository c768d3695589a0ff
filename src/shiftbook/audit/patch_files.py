"""Builds the names and the text of patch files."""

import re
import shlex
from typing import Any

from shiftbook.audit.rule import RuleFinding
from shiftbook.model.kube import Ref
from shiftbook.model.objects import KINDS
from shiftbook.render.yaml_text import to_yaml


def file_name(ref: Ref) -> str:
    return re.sub(r"[^a-z0-9_.-]", "-", "_".join(filter(None, ref)).lower())[:240] + ".yaml"


def patch_command(ref: Ref, *how: str, resource: str = "") -> str:
    scope = ["-n", ref.namespace] if ref.namespace else []
    return shlex.join(["kubectl", "patch", resource or ref.kind.lower(), ref.name, *scope, "--type", "merge", *how])


def patch_text(ref: Ref, patch: dict[str, Any], comments: list[str]) -> str:
    if patch["spec"].get("replicas") == 2:
        comments = [*comments, "Check first that two copies of it can run at once."]
    if "template" in patch["spec"]:
        comments = [*comments, "It restarts the pods, so do not apply it during a shift."]
    metadata = {"name": ref.name} | ({"namespace": ref.namespace} if ref.namespace else {})
    version, resource = KINDS[ref.kind].api.partition("/")[2], ""
    if "targetCPUUtilizationPercentage" in patch["spec"]:  # kubectl would use v2, and drop this field
        version, resource = "autoscaling/v1", "horizontalpodautoscalers.v1.autoscaling"
    body = {"apiVersion": version, "kind": ref.kind, "metadata": metadata, **patch}
    return to_yaml(body, [*comments, patch_command(ref, "--patch-file", file_name(ref), resource=resource)])


def patch_file(finding: RuleFinding) -> tuple[str, str]:
    """Returns the name and the text of the file for a finding's patch."""
    assert finding.patch
    comments = [f"{finding.rule}: {finding.message}", finding.fix]
    return file_name(finding.patched), patch_text(finding.patched, finding.patch.body, comments)
