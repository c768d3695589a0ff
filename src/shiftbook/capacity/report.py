"""The N-1 sum and what would cover it: for people, as JSON, and as files for a repository."""

import json
from typing import Any

from shiftbook.audit.patch_files import file_name, patch_command, patch_text
from shiftbook.capacity.calculation import PEAK, TODAY, Capacity
from shiftbook.changes.capacity import CreateObject
from shiftbook.changes.records import LABELS, NAMESPACE
from shiftbook.forecast.shortfall import Share
from shiftbook.model.quantities import format_amount
from shiftbook.render.document import Code, Document, Heading, Row, Rows, Styled, Table
from shiftbook.render.yaml_text import to_yaml
from shiftbook.text import listing, plural

_TITLES = {"warm-seats": "Warm seats", "capacity-buffer": "A CapacityBuffer", "launch-insurance": "Launch insurance"}
_OTHER = "Seats save the wait for a node, but not a launch that EC2 refuses. For that: --option launch-insurance."


def describe_capacity(capacity: Capacity) -> Document:
    document: Document = []
    for size, shares in capacity.sums.items():
        lacking = sorted({str(pod.owner) for share in shares for pod in share.unplaced})
        is_covered = (
            size == capacity.sized_for
            and capacity.summary
            and all((s.ready or 0) >= s.needed for s in capacity.placeholders)
        )
        if lacking and is_covered and capacity.placeholders and not capacity.patches:
            heading = Heading(
                f"At {size}, the seats that are Ready are enough for {listing(lacking, most=5)}", "bold green"
            )
        elif lacking:
            heading = Heading(f"At {size}, some pods of {listing(lacking, most=5)} would have no room", "bold yellow")
        else:
            heading = Heading(f"At {size}, nothing is needed, since the other zones have room", "bold green")
        headers = ["If lost", "Then", "Pods", "CPU", "Memory", "With no room", "Nodes to add"]
        document += [heading, Table(headers, list(map(_row, shares)))]
    if capacity.summary:
        document += [Heading(f"{_TITLES[capacity.option]}, for {capacity.sized_for}"), Styled(capacity.summary)]
        if capacity.patches:
            document.append(Styled(f"To patch, which restarts them: {listing(map(str, capacity.patches), most=20)}."))
    if capacity.placeholders:
        counts: Rows = [
            [s.zone, str(s.needed), "unknown" if s.ready is None else str(s.ready)] for s in capacity.placeholders
        ]
        document.append(Table(["Zone", "Seats needed", "Ready"], counts))
    if capacity.reservations:
        rows: Rows = [
            [r.zone, r.instance_type, str(r.needed), "unknown" if r.usable is None else str(r.usable)]
            for r in capacity.reservations
        ]
        document.append(Table(["Zone", "Type", "Needed", "Reserved"], rows))
    document += [Styled(str(capacity.cost))] if capacity.cost else []
    if commands := [reservation.command for reservation in capacity.reservations if reservation.command]:
        document.append(Styled("These cost money from the moment that they succeed, used or not:", "yellow"))
        document.append(Code("\n".join(commands)))
    document += [Styled(note, "yellow") for note in capacity.notes]
    hints = [_OTHER] if capacity.summary and not capacity.reservations else []
    if PEAK in capacity.sums and capacity.sized_for == TODAY:
        hints.append("The peak is the HPAs' maximums. To size for it: --peak hpa.")
    return document + [Styled(hint, "dim") for hint in hints]


def _row(share: Share) -> Row:
    amounts = (format_amount(name, share.total(name)) if share.total(name) else "0" for name in ("cpu", "memory"))
    nodes = ", ".join(f"{count} {name}" for name, count in sorted(share.nodes.items())) or "0"
    unplaced = plural(len(share.unplaced), "pod") if share.unplaced else "none"
    return [share.lost, f"{share.zone} takes", str(len(share.pods)), *amounts, unplaced, nodes]


def capacity_json(capacity: Capacity) -> dict[str, Any]:
    def row(share: Share) -> dict[str, object]:
        return {
            "lost": share.lost,
            "zone": share.zone,
            "pods": len(share.pods),
            "cpu": share.total("cpu") / 1000,
            "memory": share.total("memory") // 1000,
            "pods_with_no_room": len(share.unplaced),
            "nodes": dict(share.nodes),
        }

    return {
        "schema": 1,
        "today": list(map(row, capacity.sums[TODAY])),
        "peak": list(map(row, capacity.sums[PEAK])) if PEAK in capacity.sums else None,
        "option": capacity.option,
        "manifests": _manifests(capacity),
        "patches": [{**ref._asdict(), "patch": patch} for ref, patch in capacity.patches.items()],
        "reservations": capacity.reservations,
        "seats": capacity.placeholders,
        "cost": capacity.cost,
        "notes": capacity.notes,
    }


def as_stream(capacity: Capacity) -> str:
    """Returns the manifests for `kubectl apply -f -`. That command cannot take a patch, so the patches are comments."""
    commands = [patch_command(ref, "--patch", json.dumps(patch)) for ref, patch in capacity.patches.items()]
    patches = "".join(f"# {command}\n" for command in commands)
    stream = "---\n".join(map(to_yaml, _manifests(capacity)))
    return f"{stream}\n# Then, for the workloads:\n{patches}" if patches else stream


def as_files(capacity: Capacity) -> dict[str, str]:
    files = {file_name(CreateObject(manifest).ref): to_yaml(manifest) for manifest in _manifests(capacity)}
    if files:
        head = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization"}
        files["kustomization.yaml"] = to_yaml({**head, "resources": list(files)})
    return files | {f"patches/{file_name(ref)}": patch_text(ref, patch, []) for ref, patch in capacity.patches.items()}


def _manifests(capacity: Capacity) -> list[dict[str, Any]]:
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": LABELS}}
    namespaced = any("namespace" in manifest["metadata"] for manifest in capacity.manifests)
    return [namespace, *capacity.manifests] if namespaced else capacity.manifests
