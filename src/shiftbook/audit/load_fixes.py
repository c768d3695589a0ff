"""The smallest change that lets a workload carry its traffic without a zone. `proof.py` then tries it."""

import math
from collections.abc import Callable
from itertools import count
from typing import Any

import msgspec
from msgspec.structs import replace

from shiftbook.audit import patches
from shiftbook.audit.rule import Patch
from shiftbook.forecast.autoscaler import TOLERANCE, Pods, target_load, wanted_replicas
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.load import Load
from shiftbook.model.autoscaling import Metric
from shiftbook.model.kube import HorizontalPodAutoscaler, Ref
from shiftbook.model.load import Size
from shiftbook.text import listing, plural


def fix_overload(forecasts: ClusterForecasts, ref: Ref, load: Load) -> tuple[str, Patch | None]:
    """Returns the fix in words, with its cost in pods, and its patch. `load` is the one without the worst zone."""
    ready, zones = load.own.ready, max(len(forecasts.zones), 2)
    if load.shared.ready > ready:
        return "It shares a Service with workloads like it. Give each of them more pods, or a lower HPA target.", None

    def copes(pods: int, in_pods: float = load.demand.in_pods, in_one_zone: int = ready - load.own.surviving) -> bool:
        """Added pods are taken to go to the emptier zones. The proof finds out whether they do."""
        serving = pods - max(math.ceil(pods / zones), in_one_zone)
        return serving > 0 and not load.ceiling.is_passed_by(in_pods / serving)

    if copes(ready, in_one_zone=0):
        fix = patches.instead_of_a_spread(forecasts, ref) or "Give it a zone spread that is ScheduleAnyway."
        return f"It has enough pods, if they are evenly spread. {fix}", patches.spread_out(forecasts, ref)
    if load.hpa and not load.hpa.is_kedas:
        return _change_hpa(load.hpa, load, zones, copes, forecasts.objects.size)
    needed = next(filter(copes, count(load.own.desired + 1)))
    cost = _cost(needed, load)
    if load.hpa:
        return f"Raise its ScaledObject's minReplicaCount to {needed}, or lower its triggers' targets. {cost}", None
    if ref.kind != "Deployment" or ref not in forecasts.workloads:
        return f"Run {needed} pods, if it can be scaled, or give each pod more CPU. {cost}", None
    return f"Run {needed} replicas. {cost}", Patch({"spec": {"replicas": needed}}, replicas=needed)


def _change_hpa(
    hpa: HorizontalPodAutoscaler, load: Load, zones: int, copes: Callable[..., bool], size: Size
) -> tuple[str, Patch | None]:
    """Lowers the target, so that the fix holds at any traffic. Raises the minimum where whole pods need that too."""
    spec, changes = dict[str, Any](), list[str]()
    target, desired, can_patch = target_load(hpa, load.demand) or 0, load.own.desired, True
    # The load drifts up to the tolerance above the target before the HPA acts.
    safe = max(math.floor(round(100 * load.ceiling.share * (1 - 1 / zones) / (1 + TOLERANCE), 6)), 1)
    if safe < round(100 * target):
        changes.append(f"lower its CPU target from {target:.0%} to {safe}%")
        spec |= _with_target(hpa, safe)
        target, can_patch = safe / 100, bool(spec)
    unbounded = replace(hpa.spec, metrics=None, target_cpu=round(100 * target), max_replicas=2**31)
    pods = Pods(desired, load.own.ready)
    by_itself = max(wanted_replicas(replace(hpa, spec=unbounded), load.demand, load.now, pods) or 0, desired)

    # The next audit of a manifest will take its new minimum for its size, and its new target for its load.
    is_a_manifest = load.source == "hpa-target"
    sizes = range(by_itself, 4 * by_itself + zones)
    enough = (n for n in sizes if copes(n) and (not is_a_manifest or copes(n, n * target)))
    if not (needed := next(enough, 0)):
        return "Give each pod more CPU.", None
    if needed > by_itself or (is_a_manifest and desired <= hpa.spec.min_replicas):
        changes.append(f"raise its minReplicas from {hpa.spec.min_replicas} to {needed}")
        spec["minReplicas"] = needed
    most = needed if size.at_hpa_maximums else needed + math.ceil(needed / zones)  # as the rule hpa-ceiling asks
    if most > hpa.spec.max_replicas:
        changes.append(f"raise its maxReplicas from {hpa.spec.max_replicas} to {most}")
        spec["maxReplicas"] = most
    if not changes:
        return f"Its HPA is about to scale it to {needed} pods, which is enough. Audit again after that.", None
    fix = f"In HPA {hpa.name}, {listing(changes)}. {_cost(needed, load)}"
    if owner := hpa.metadata.controller:
        return f"{fix} Make the change in {owner.kind} {owner.name}, which owns the HPA.", None
    if not can_patch:
        return f"{fix} No patch is offered, because it would delete the HPA's other metrics.", None
    return fix, Patch({"spec": spec}, target=hpa.ref, replicas=needed)


def _with_target(hpa: HorizontalPodAutoscaler, percent: int) -> dict[str, Any]:
    """Returns the fields that set the CPU target, if a patch can.

    A merge patch replaces the whole list of metrics, and custom metrics are not kept, so it would delete those.
    """
    if hpa.spec.target_cpu:
        return {"targetCPUUtilizationPercentage": percent}
    metrics = hpa.spec.metrics or []
    if not all(metric.resource or metric.container_resource for metric in metrics):
        return {}
    return {"metrics": [_as_json(metric, percent) for metric in metrics]}


def _as_json(metric: Metric, percent: int) -> dict[str, Any]:
    key, found = ("resource", metric.resource) if metric.resource else ("containerResource", metric.container_resource)
    body: dict[str, Any] = msgspec.to_builtins(found)
    target = {"averageUtilization": percent} if metric.cpu else body.get("target", {})
    kind = "Utilization" if "averageUtilization" in target else "AverageValue"
    return {"type": metric.type, key: body | {"target": target | {"type": kind}}}


def _cost(needed: int, load: Load) -> str:
    return f"That costs {plural(needed - load.own.desired, 'more pod')} at this size."
