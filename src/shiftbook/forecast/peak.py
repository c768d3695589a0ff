"""Which size of the cluster a forecast is about: what `--peak` means in pods and in load."""

import math
import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from shiftbook.durations import format_time
from shiftbook.errors import BadInput
from shiftbook.forecast.autoscaler import Pods, target_load, wanted_replicas, within_bounds
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.demand import Demand, Demands
from shiftbook.forecast.growth import resized
from shiftbook.forecast.platform import platform_part
from shiftbook.forecast.pod_index import parse_scales
from shiftbook.model.kube import Ref
from shiftbook.model.load import WHOLE_POD, ObservedPeak, Size
from shiftbook.model.objects import Objects
from shiftbook.text import listing, plural

_FACTOR = re.compile(r"(\d{1,3}(?:\.\d{1,3})?) ?x?", re.ASCII)
_CHOICES = "observed, now, hpa, a factor like 1.5x, or a size like shop/web=12"


class PeakRequest:
    """The values of `--peak`. They apply in the order of these fields, in whatever order they were given."""

    def __init__(self, given: Sequence[str]) -> None:
        words = [text.strip().lower() for text in given if "=" not in text]
        self.observed = "observed" in words
        self.hpa = "hpa" in words
        self.factor = 0.0
        self.sizes = [text for text in given if "=" in text]
        for word in (word for word in words if word not in ("observed", "now", "hpa")):
            if not (found := _FACTOR.fullmatch(word)):
                raise BadInput(f"--peak cannot be {word!r}. Give {_CHOICES}.")
            if self.factor or float(found[1]) < 1:
                raise BadInput("--peak takes one factor, of 1 or more.")
            self.factor = float(found[1])
        if self.observed and "now" in words:
            raise BadInput("--peak can start from `observed` or from `now`, but not from both.")


def at_size(objects: Objects, wanted: Sequence[str], only: Collection[Ref] = ()) -> Objects:
    """Returns the cluster grown to the size that `--peak` asks for. With `only`, a factor applies to those alone.

    With no `--peak`, that is the observed peak if there is one. The objects must be `ready_to_forecast`.
    """
    request = PeakRequest(wanted)
    if "Node" in objects.unread or "Pod" in objects.unread:
        return objects
    peak = objects.peak if request.observed or not wanted else None
    if request.observed and not (peak or objects.why_no_peak):
        raise BadInput("--peak observed needs Prometheus. Set prometheus.url, or use --peak hpa or a factor like 1.5x.")
    start = "the size in the manifests" if objects.made_up_nodes else Size().description
    if not peak and objects.why_no_peak and (request.observed or not wanted):
        start += ", because the peak is unknown"
        objects = replace(objects, notes=[*objects.notes, f"The peak is unknown. {objects.why_no_peak}"])
    if not (peak or request.hpa or request.factor > 1 or request.sizes):
        return replace(objects, size=Size(start))

    sizing, steps = _Sizing(objects), []
    if peak:
        sizing.as_observed(peak)
        start = f"the peak of {format_time(peak.at)}"
    if request.hpa:
        sizing.to_hpa_maximums()
        steps.append("each HPA at its maximum")
    if request.factor > 1:
        sizing.multiply(request.factor, only)
        steps += [f"{request.factor:g} times that traffic"] if steps else []
        start = start if steps else f"{request.factor:g} times {start}"
    for ref, count in parse_scales(request.sizes, objects, "--peak").items():
        sizing.set(ref, count)
        steps.append(f"{ref} at {plural(count, 'pod')}")
    description = f"{start}, with {listing(steps, most=4)}" if steps else start
    if steps and start == Size().description:
        description = f"a peak with {listing(steps, most=4)}"
    size = Size(description, is_a_peak=True, at_hpa_maximums=request.hpa)
    objects = replace(objects, size=size, notes=objects.notes + sizing.notes)
    return resized(objects, sizing.replicas, list(sizing.usage.values()))


class _Sizing:
    """Each workload's replicas, and the CPU that they use together."""

    def __init__(self, objects: Objects) -> None:
        demands = Demands(cluster := Cluster(objects))
        self._groups, self.notes = cluster.groups, list[str]()
        self._hpas, self._today = demands.hpas, demands.known
        self.replicas = {workload.ref: workload.spec.replicas for workload in objects.pod_makers}
        self.usage = {ref: demand.usage for ref, demand in self._today.items()}

    def as_observed(self, peak: ObservedPeak) -> None:
        """Takes the peak's replicas and CPU, under today's manifests, so that a fix made since then counts."""
        for ref, then in peak.replicas:
            if today := self.replicas.get(ref):
                hpa = self._hpas.get(ref)
                self.set(ref, within_bounds(hpa, then) if hpa else max(then, today))
        for usage in (usage for usage in peak.usage if self.replicas.get(usage.workload, True) and usage.cpu):
            ref = usage.workload
            self.usage[ref] = usage
            if (hpa := self._hpas.get(ref)) and (today_demand := self._today.get(ref)) and ref in self.replicas:
                count = self.replicas[ref]
                if (demand := Demand(usage, today_demand.pod, count)).request:
                    self.replicas[ref] = max(count, wanted_replicas(hpa, demand, demand.load, Pods(count, count)) or 0)

    def multiply(self, factor: float, only: Collection[Ref]) -> None:
        """Multiplies the pods, up to an HPA's maximum. Where pods cannot be added, those that exist get busier."""
        for ref in (ref for ref in only or self._groups if ref.namespace != "kube-system"):
            group, hpa, count = self._groups[ref], self._hpas.get(ref), self.replicas.get(ref, 0)
            if not group.successors or group.is_a_placeholder or (not hpa and platform_part(ref, group.successors[-1])):
                continue
            is_stateless = ref.kind in ("Deployment", "Rollout") and not group.successors[-1].spec.claims
            if not (count and (hpa or is_stateless)):
                self._multiply_usage(ref, factor)
                continue
            grown = math.ceil(round(count * factor, 6))
            self.set(ref, grown := max(count, min(grown, hpa.spec.max_replicas)) if hpa else grown)
            self._multiply_usage(ref, max(count * factor / grown, 1))

    def to_hpa_maximums(self) -> None:
        for ref, hpa in self._hpas.items():
            if count := self.replicas.get(ref):  # an HPA leaves a workload of zero pods alone
                self.set(ref, max(hpa.spec.max_replicas, count))
        if others := [ref.key for ref in self._hpas if ref not in self.replicas]:
            self.notes.append(f"Not grown, since the input has no pod template for it: {listing(sorted(others))}.")

    def set(self, ref: Ref, count: int) -> None:
        """Sets the replicas. Each pod is as busy as before, or at the HPA's target if that is what makes it grow."""
        before, self.replicas[ref] = self.replicas[ref], count
        if count == before or not (today := self._today.get(ref)):
            return
        serving = today.ready if self.usage[ref] is today.usage else before
        demand = Demand(self.usage[ref], today.pod, serving)
        target = target_load(hpa, demand) if (hpa := self._hpas.get(ref)) and count > before else None
        if target and demand.request and not demand.load:
            self.usage[ref] = replace(demand.usage, cpu={WHOLE_POD: target * demand.pod.requests[WHOLE_POD] * count})
        elif serving and demand.request:
            self._multiply_usage(ref, count / serving * (max(target / demand.load, 1) if target else 1))

    def _multiply_usage(self, ref: Ref, factor: float) -> None:
        if usage := self.usage.get(ref):
            self.usage[ref] = replace(usage, cpu={name: cpu * factor for name, cpu in usage.cpu.items()})
