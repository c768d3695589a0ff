"""The objects that keep spare capacity, as manifests."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from shiftbook.changes.capacity import CREATABLE, OURS
from shiftbook.changes.records import NAMESPACE
from shiftbook.forecast.machines import MACHINE_KEYS
from shiftbook.forecast.pools import Pool
from shiftbook.model.labels import CAPACITY_TYPE, INSTANCE_TYPE, ZONE, ZONE_KEYS
from shiftbook.model.pools import NOT_KEPT, EC2NodeClass
from shiftbook.model.quantities import format_amount

Json = dict[str, Any]

BUFFER_KEY, BUFFER = "capacity-purpose", "n1-buffer"
PLACEHOLDER_PRIORITY = -10
_PRIORITY_CLASS, _LAST_RESORT = "zonal-placeholder", "shiftbook/last-resort"
_ONE_PLACE = "placementGroupSelector"


def _manifest(kind: str, name: str, **fields: object) -> Json:
    scope = {"namespace": NAMESPACE} if CREATABLE[kind].namespaced else {}
    metadata = {"name": name, **scope, "labels": dict(OURS)}
    return {"apiVersion": CREATABLE[kind].api.partition("/")[2], "kind": kind, "metadata": metadata, **fields}


def priority_class() -> Json:
    about = "Holds room for the loss of a zone. Any other pod may preempt it."
    fields = {"value": PLACEHOLDER_PRIORITY, "preemptionPolicy": "Never", "description": about}
    return _manifest("PriorityClass", _PRIORITY_CLASS, **fields)


def node_pool(
    base: Pool, key: str, value: str, instance_type: str, zones: list[str], cpus: int, node_class: str = ""
) -> Json:
    """Returns a NodePool like `base`, so that pods' other selectors still match.

    With a node class of its own, it is the reserved pool.
    """
    template, disruption = msgspec.to_builtins(base.spec.template), msgspec.to_builtins(base.spec.disruption)
    class_ref = base.spec.template.spec.node_class_ref
    capacity_types = ["reserved", "on-demand"] if node_class else ["on-demand"]
    allowed = {CAPACITY_TYPE: capacity_types, INSTANCE_TYPE: [instance_type], ZONE: zones}
    node, about = template.get("spec", {}), _kept(template.get("metadata", {}))
    decided = (*MACHINE_KEYS, *ZONE_KEYS, CAPACITY_TYPE, key)
    requirements = [{"key": label, "operator": "In", "values": values} for label, values in allowed.items()]
    node |= {
        "nodeClassRef": {"group": class_ref.group, "kind": class_ref.kind, "name": node_class or class_ref.name},
        "taints": _taints(base, key, value),
        "requirements": requirements + [one for one in node.get("requirements", []) if one["key"] not in decided],
    }
    spec = {
        "limits": {"cpu": str(cpus)},
        "disruption": disruption | {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "10m"},
        "template": {"metadata": about | {"labels": about.get("labels", {}) | {key: value}}, "spec": node},
    }
    return _manifest("NodePool", value.lower().replace("_", "-"), spec=spec)


def not_copied(base: Pool, base_class: EC2NodeClass) -> Iterator[str]:
    yield (
        f"The new pool is a copy of NodePool {base.ref}, but for its weight, limits and consolidation, "
        "and its requirements on zone, capacity type and instance type."
    )
    if _ONE_PLACE in base_class.spec:
        yield f"{_ONE_PLACE} of EC2NodeClass {base_class.name} is left out: the reservations are not in that group."


def not_in_snapshot(base: Pool, base_class: EC2NodeClass | None = None) -> Iterator[str]:
    """Yields a note for each field that the copies lack because the input is a snapshot file."""
    why = "A snapshot file does not keep them. Run `capacity` on the cluster itself to have them copied."
    if base.spec.template.metadata.annotations == NOT_KEPT:
        yield f"Copy the template's annotations from NodePool {base.ref}. {why}"
    if base_class and base_class.spec.get("tags") == NOT_KEPT:
        yield f"Copy the tags from EC2NodeClass {base_class.name}. {why}"


def _kept(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value != NOT_KEPT}


def _taints(base: Pool, key: str, value: str) -> list[Json]:
    taints = [
        {"key": key, "value": value, "effect": "NoSchedule"},
        *msgspec.to_builtins(base.spec.template.spec.taints),
    ]
    if value == BUFFER:
        # Placeholder pods alone tolerate this, so the scheduler and Karpenter put real pods there as a last resort.
        taints.append({"key": _LAST_RESORT, "value": "true", "effect": "PreferNoSchedule"})
    return taints


def reservation_tags(cluster: str) -> dict[str, str]:
    return {"purpose": "zonal-n1", "karpenter.sh/discovery": cluster}


def node_class(base: EC2NodeClass, name: str, cluster: str) -> Json:
    spec = {key: value for key, value in _kept(base.spec).items() if key not in ("userData", _ONE_PLACE)}
    spec["capacityReservationSelectorTerms"] = [{"tags": reservation_tags(cluster)}]
    return _manifest("EC2NodeClass", name, spec=spec)


def placeholder_name(zone: str) -> str:
    return f"warm-seats-{zone}"


def placeholders(base: Pool, zone: str, count: int, size: Counter[str], as_buffer: bool) -> list[Json]:
    """Returns the placeholder objects for one zone. A spread constraint would not keep each zone's count."""
    name = placeholder_name(zone)
    labels = OURS | {"app.kubernetes.io/name": "warm-seats", "app.kubernetes.io/instance": name}
    container = {
        "name": "pause",
        "image": "registry.k8s.io/pause:3.10",
        "resources": {"requests": {resource: format_amount(resource, amount) for resource, amount in size.items()}},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    pod = {
        "metadata": {"labels": labels},
        "spec": {
            **({} if as_buffer else {"priorityClassName": _PRIORITY_CLASS}),
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "nodeSelector": {BUFFER_KEY: BUFFER, ZONE: zone},
            "tolerations": [taint | {"operator": "Equal"} for taint in _taints(base, BUFFER_KEY, BUFFER)],
            "containers": [container],
        },
    }
    if as_buffer:
        buffer = _manifest("CapacityBuffer", name, spec={"podTemplateRef": {"name": name}, "replicas": count})
        return [_manifest("PodTemplate", name, template=pod), buffer]
    spec = {"replicas": count, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": labels}, "template": pod}
    return [_manifest("Deployment", name, spec=spec)]
