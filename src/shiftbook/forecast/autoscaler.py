"""What a HorizontalPodAutoscaler (HPA) does when some of its pods stop serving.

An HPA divides the CPU that all its pods use by its target. The loss of a zone moves load between pods and does not add
any, so the HPA adds no pod. In a shift, the zone's pods idle and pull the average down. In an outage, they have no
metrics, and the HPA counts such pods as idle before it scales up.
"""

import math
from typing import NamedTuple

from shiftbook.forecast.demand import Demand
from shiftbook.model.autoscaling import CpuLevel, ScalingRules
from shiftbook.model.kube import HorizontalPodAutoscaler
from shiftbook.model.load import WHOLE_POD
from shiftbook.model.quantities import milli

TOLERANCE = 0.1  # Kubernetes' default. An HPA does nothing while the average is this close to its target
_ROUNDING = 1e-9


class Pods(NamedTuple):
    """A workload's pods, as its HPA sees them."""

    wanted: int
    serving: int
    idle: int = 0  # Ready, and in no Service's endpoints
    silent: int = 0  # with no metrics


def wanted_replicas(hpa: HorizontalPodAutoscaler, demand: Demand, load: float, pods: Pods) -> int | None:
    """Returns the replicas that the HPA's CPU targets ask for, when each serving pod is asked to carry `load`.

    Returns None if the HPA has no CPU target, or has one for a container that was not measured.
    """
    used = _throttled(demand, load)
    proposals = []
    for target in hpa.cpu_targets:
        if target.container not in used or not (request := demand.pod.requests.get(target.container)):
            return None
        proposals.append(_proposal(hpa, target, used[target.container], request, pods))
    if not proposals:
        return None
    behavior, wanted = hpa.spec.behavior, max(proposals)
    rules = behavior and (behavior.scale_up if wanted > pods.wanted else behavior.scale_down)
    if rules and rules.select_policy == "Disabled":
        wanted = pods.wanted
    return within_bounds(hpa, wanted)


def within_bounds(hpa: HorizontalPodAutoscaler, replicas: int) -> int:
    return max(min(replicas, hpa.spec.max_replicas), hpa.spec.min_replicas, 1)


def target_load(hpa: HorizontalPodAutoscaler, demand: Demand) -> float | None:
    """Returns the HPA's lowest CPU target, as a share of the request."""
    requests = ((target, demand.pod.requests.get(target.container)) for target in hpa.cpu_targets)
    return min((target.of(request) / request for target, request in requests if request), default=None)


def unchecked_metrics(hpa: HorizontalPodAutoscaler) -> list[str]:
    """Returns what the HPA scales on besides CPU, in words."""
    others = (metric for metric in hpa.spec.metrics or () if not metric.cpu)
    custom = "a KEDA metric" if hpa.is_kedas else "a custom metric"
    names = (found.name if (found := one.resource or one.container_resource) else custom for one in others)
    return list(dict.fromkeys(names))


def _throttled(demand: Demand, load: float) -> dict[str, float]:
    """Returns the millicores that one serving pod gets, by container and as a whole."""
    limits, measured = demand.pod.limits, demand.usage.cpu
    scale = load / demand.in_pods if demand.in_pods else 0
    if WHOLE_POD in measured:
        most = min((ceiling.share for ceiling in demand.ceilings if ceiling.kind == "limit"), default=math.inf)
        whole = min(load, most) * demand.request
        containers = [name for name in demand.pod.requests if name != WHOLE_POD]
        return dict.fromkeys([WHOLE_POD, *containers] if len(containers) == 1 else [WHOLE_POD], whole)
    # The HPA rounds each container up to a whole millicore.
    asked = {name: math.ceil(round(cpu * scale, 2)) for name, cpu in measured.items()}
    used = {name: min(cpu, limits.get(name) or math.inf) for name, cpu in asked.items()}
    if demand.request == demand.pod.requests[WHOLE_POD]:
        used[WHOLE_POD] = min(sum(used.values()), limits[WHOLE_POD] or math.inf)
    return used


def _proposal(hpa: HorizontalPodAutoscaler, target: CpuLevel, used: float, request: int, pods: Pods) -> int:
    def ratio(total: float, count: int) -> float:
        """The HPA rounds the average down, to a whole percent or millicore."""
        unit = request / 100 if target.percent is not None else 1
        return math.floor(total / count / unit + _ROUNDING) * unit / target.of(request)

    total, measured = used * pods.serving, pods.serving + pods.idle
    seen = ratio(total, measured)
    if not pods.silent:
        return pods.wanted if _is_tolerated(hpa, seen) else math.ceil(seen * measured - _ROUNDING)
    # The HPA assumes of silent pods whatever argues against the change: idle on the way up, busy on the way down.
    busy = target.of(request) if target.percent is None else max(target.of(request), request)
    counted = measured + pods.silent
    cautious = ratio(total + (0 if seen > 1 else busy * pods.silent), counted)
    proposed = math.ceil(cautious * counted - _ROUNDING)
    if _is_tolerated(hpa, cautious) or (seen > 1) != (cautious > 1) or (cautious > 1) != (proposed > pods.wanted):
        return pods.wanted
    return proposed


def _is_tolerated(hpa: HorizontalPodAutoscaler, ratio: float) -> bool:
    def tolerance(rules: ScalingRules | None) -> float:
        return TOLERANCE if not rules or rules.tolerance is None else milli(rules.tolerance) / 1000

    behavior = hpa.spec.behavior
    down, up = (behavior.scale_down, behavior.scale_up) if behavior else (None, None)
    return 1 - tolerance(down) <= ratio <= 1 + tolerance(up)
