"""The HPA that KEDA would make for a ScaledObject."""

from typing import Any

import msgspec

from shiftbook.inputs.manifests import Manifest, at, without_nulls
from shiftbook.model.kube import HorizontalPodAutoscaler, Ref

_DEFAULT_MAXIMUM = 100


def scaled_by(scaled_object: Manifest) -> Ref:
    kind, name = (at(scaled_object.body, f"spec.scaleTargetRef.{key}") for key in ("kind", "name"))
    return Ref(str(kind or "Deployment"), scaled_object.ref.namespace, str(name))


def minimum_of(scaled_object: Manifest) -> int:
    """Returns the least replicas, but not zero: with no pod there is nothing to lose, and KEDA's HPA starts at one."""
    least = str(at(scaled_object.body, "spec.minReplicaCount"))
    return max(int(least) if least.isdecimal() and len(least) < 10 else 0, 1)


def autoscaler_of(scaled_object: Manifest) -> HorizontalPodAutoscaler:
    """Returns the HPA. Raises msgspec.ValidationError if a field has the wrong type."""
    ref, target, spec = scaled_object.ref, scaled_by(scaled_object), scaled_object.body.get("spec")
    config, triggers = at(spec, "advanced.horizontalPodAutoscalerConfig"), at(spec, "triggers")
    owner = {"kind": ref.kind, "name": ref.name, "controller": True}
    name, maximum = at(config, "name") or f"keda-hpa-{ref.name}", at(spec, "maxReplicaCount")
    accepted = at(scaled_object.body, "metadata.annotations")
    body = {
        "metadata": {"name": name, "namespace": ref.namespace, "ownerReferences": [owner], "annotations": accepted},
        "spec": {
            "scaleTargetRef": {"kind": target.kind, "name": target.name},
            "minReplicas": minimum_of(scaled_object),
            "maxReplicas": _DEFAULT_MAXIMUM if maximum is None else maximum,
            "metrics": [_metric(trigger) for trigger in triggers] if isinstance(triggers, list) else None,
            "behavior": at(config, "behavior"),
        },
    }
    hpa = msgspec.convert(without_nulls(body), HorizontalPodAutoscaler, strict=False)
    if not hpa.spec.metrics:
        raise msgspec.ValidationError("it has no triggers")
    return hpa


def _metric(trigger: object) -> dict[str, Any]:
    if (resource := at(trigger, "type")) not in ("cpu", "memory"):
        return {"type": "External"}
    kind = at(trigger, "metricType") or at(trigger, "metadata.type")  # older versions have the second
    target = {
        "type": kind,
        "averageValue" if kind == "AverageValue" else "averageUtilization": at(trigger, "metadata.value"),
    }
    metric = {"name": resource, "target": target}
    if container := at(trigger, "metadata.containerName"):
        return {"type": "ContainerResource", "containerResource": metric | {"container": container}}
    return {"type": "Resource", "resource": metric}
