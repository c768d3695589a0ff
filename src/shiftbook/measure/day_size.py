"""How large the cluster is today, as a share of its observed peak. Pure."""

from collections.abc import Collection, Mapping

from shiftbook.model.drill_report import DaySize
from shiftbook.model.kube import Ref
from shiftbook.model.objects import Objects


def day_size(objects: Objects, serving: Collection[Ref], has_prometheus: bool) -> DaySize:
    """Compares the CPU use of the workloads that are behind a Service, or else their replicas.

    CPU use comes first, since a workload with no HPA has as many pods at night as at its peak.
    """
    if not (peak := objects.peak):
        why = "The peak was not read." if has_prometheus else "A peak needs prometheus.url in the settings."
        return DaySize(why_unknown=objects.why_no_peak or why)
    cpu = [{one.workload: sum(one.cpu.values()) for one in usage} for usage in (objects.usage, peak.usage)]
    replicas = {workload.ref: workload.spec.replicas for workload in objects.pod_makers}
    if (share := _share(cpu[0], cpu[1], serving)) is not None:
        return DaySize(share, "cpu", peak.at)
    if (share := _share(replicas, dict(peak.replicas), serving or replicas)) is not None:
        return DaySize(share, "pods", peak.at)
    return DaySize(why_unknown="None of today's workloads ran at the peak.")


def _share(today: Mapping[Ref, float], then: Mapping[Ref, float], among: Collection[Ref]) -> float | None:
    both = [ref for ref in among if ref in today and ref in then]
    total = sum(then[ref] for ref in both)
    return round(sum(today[ref] for ref in both) / total, 3) if total else None
