"""The smallest change that lets a workload carry its traffic without a zone. `proof.py` then tries it."""

import math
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
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural

_MOSTLY_ALONE = 0.8  # of a Service's pods. A workload with this share, as beside a canary, is sized by itself

Fix = tuple[str, Patch | None]


def fix_overload(forecasts: ClusterForecasts, ref: Ref, load: Load) -> Fix:
    """Returns the fix in words, with its cost in pods, and its patch. `load` is the one without the worst zone."""
    own, shared, sizer = load.own, load.shared, _Sizer(forecasts, ref, load)
    if own.ready < _MOSTLY_ALONE * shared.ready:
        needed = math.ceil(round(load.now * shared.ready / load.ceiling.share, 6))
        lack = f"The workloads behind its Service need {needed} pods outside any one zone, and have {shared.surviving}."
        return f"{lack} Give them more pods, or lower their HPAs' targets.", None
    if own.ready < own.desired and sizer.copes(own.desired):
        lack = f"Only {own.ready} of its {own.desired} pods are Ready at this size, and all of them would be enough."
        return f"{lack} `{suggest('forecast')}` says why the others cannot run.", None
    if sizer.copes(own.ready, in_one_zone=0):
        fix = patches.instead_of_a_spread(forecasts, ref) or "Give it a zone spread that is ScheduleAnyway."
        return f"The workload has enough pods, if they are evenly spread. {fix}", patches.spread_out(forecasts, ref)
    if load.hpa:
        return sizer.change_hpa(load.hpa)
    needed = sizer.fewest_pods(own.desired + 1)
    if ref.kind != "Deployment" or ref not in forecasts.workloads:
        return f"Run {needed} pods, if it can be scaled, or give each pod more CPU. {sizer.cost(needed)}", None
    if sizer.is_resized:  # a fixed number would keep the peak's pods all day
        return f"Run {needed} replicas at this size, as an HPA could. {sizer.cost(needed)}", None
    return f"Run {needed} replicas. {sizer.cost(needed)}", Patch({"spec": {"replicas": needed}}, replicas=needed)


class _Sizer:
    def __init__(self, forecasts: ClusterForecasts, ref: Ref, load: Load) -> None:
        cluster, self._load = forecasts.cluster, load
        by_volumes, selected, tolerated = cluster.reach(cluster.groups[ref].members[0].cohort)
        self._zones = max(len(cluster.nodes.zones_in(by_volumes & selected & tolerated)), 2)
        self._size = forecasts.objects.size
        self.is_resized = ref in cluster.resized
        self._can_be_tried = ref.kind in ("Deployment", "StatefulSet", "Rollout")

    def copes(self, pods: int, load: float | None = None, in_one_zone: int | None = None) -> bool:
        """Returns whether so many pods are enough without a zone: for the same traffic, or each at `load`.

        Added pods are taken to go to the emptier zones. The proof finds out whether they do.
        """
        own, demand = self._load.own, self._load.demand.in_pods if load is None else pods * load
        serving = pods - max(math.ceil(pods / self._zones), own.ready - own.surviving if in_one_zone is None else 0)
        return serving > 0 and not self._load.ceiling.is_passed_by(demand / serving)

    def fewest_pods(self, least: int) -> int:
        return next(filter(self.copes, count(least)))

    def cost(self, needed: int) -> str:
        return f"That costs {plural(needed - self._load.own.desired, 'more pod')} at this size."

    def change_hpa(self, hpa: HorizontalPodAutoscaler) -> Fix:
        """Lowers the target, so that the fix holds at any traffic. Raises the minimum where whole pods need that."""
        load, spec, changes = self._load, dict[str, Any](), list[str]()
        least, most = ("minReplicaCount", "maxReplicaCount") if hpa.is_kedas else ("minReplicas", "maxReplicas")
        target, desired, can_patch = round(100 * (target_load(hpa, load.demand) or 0)), load.own.desired, True
        if not target:  # it scales on something else, and its pods are taken to grow in step with that
            needed = self.fewest_pods(desired + 1)
            if self.is_resized or desired > hpa.spec.min_replicas:
                changes.append(f"lower its targets by {math.ceil(100 - 100 * desired / needed)}%")
                can_patch = False
            else:
                spec["minReplicas"] = needed
        else:
            lowered, by_itself, needed = self._target_and_pods(hpa, target)
            if lowered < target:
                changes.append(f"lower its CPU target from {target}% to {lowered}%")
                spec |= _with_target(hpa, lowered)
                can_patch = bool(spec)
            # The next audit of a manifest takes its minimum for its size.
            if needed > by_itself or (load.source == "hpa-target" and not self.is_resized):
                spec["minReplicas"] = needed
        if "minReplicas" in spec:
            changes.append(f"raise its {least} from {hpa.spec.min_replicas} to {needed}")
        # The rule hpa-ceiling wants room for as many pods again as one zone has.
        maximum = needed if self._size.at_hpa_maximums else needed + math.ceil(needed / self._zones)
        if maximum > hpa.spec.max_replicas:
            changes.append(f"raise its {most} from {hpa.spec.max_replicas} to {maximum}")
            spec["maxReplicas"] = maximum
        if not changes:
            return f"Its HPA is about to scale it to {needed} pods, which is enough. Audit again after that.", None
        owner = hpa.metadata.controller or next((o for o in hpa.metadata.owner_references if hpa.is_kedas), None)
        where = f"{owner.kind} {owner.name}" if owner else f"HPA {hpa.name}"
        fix = f"In {where}, {listing(changes)}. {self.cost(needed)}"
        if owner or not (can_patch and self._can_be_tried):
            return fix, None
        return fix, Patch({"spec": spec}, target=hpa.ref, replicas=needed)

    def _target_and_pods(self, hpa: HorizontalPodAutoscaler, target: int) -> tuple[int, int, int]:
        """Returns the new target in percent, the pods that the HPA then wants, and the pods that are needed."""
        load, desired = self._load, self._load.own.desired
        # The load drifts up to the tolerance above the target before the HPA acts.
        safe = math.floor(round(100 * load.ceiling.share * (1 - 1 / self._zones) / (1 + TOLERANCE), 6))
        for percent in range(max(min(safe, target), 1), 0, -1):
            unbounded = replace(hpa, spec=replace(hpa.spec, metrics=None, target_cpu=percent, max_replicas=2**31))
            pods = max(wanted_replicas(unbounded, load.demand, load.now, Pods(desired, load.own.ready)) or 0, desired)
            # The next audit takes the new target for the load of a manifest, and for that of a workload at a peak.
            is_at_target = load.source == "hpa-target" or self.is_resized
            sizes = range(pods, 4 * pods + self._zones)
            enough = (n for n in sizes if self.copes(n) and (not is_at_target or self.copes(n, percent / 100)))
            needed = next(enough, 0)
            # A higher minimum would keep the peak's pods all day, so at a peak the target alone must do.
            if needed and (not self.is_resized or (needed == pods and self.copes(desired, percent / 100))):
                return percent, pods, needed
        return percent, pods, self.fewest_pods(pods)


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
