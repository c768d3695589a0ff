"""What a HorizontalPodAutoscaler (HPA) scales on, and what it last measured. Older API versions are read too."""

from typing import NamedTuple

from msgspec import field

from shiftbook.model.labels import Object
from shiftbook.model.quantities import Quantity, milli


class MetricValue(Object):
    type: str = ""
    average_utilization: int | None = None
    average_value: Quantity | None = None

    def __post_init__(self) -> None:
        milli(self.average_value or 0)  # so that a bad quantity is reported with its place


class ResourceMetric(Object):
    name: str = ""
    container: str = ""
    target: MetricValue | None = None
    current: MetricValue | None = None
    target_average_utilization: int | None = None  # these two are autoscaling/v2beta1's
    target_average_value: Quantity | None = None

    def __post_init__(self) -> None:
        if self.target_average_utilization or self.target_average_value:
            self.target = MetricValue("", self.target_average_utilization, self.target_average_value)
            self.target_average_utilization = self.target_average_value = None


class Metric(Object):
    """One of an HPA's metrics. Of a custom or an external metric, only the type is kept."""

    type: str = ""
    resource: ResourceMetric | None = None
    container_resource: ResourceMetric | None = None

    @property
    def cpu(self) -> ResourceMetric | None:
        found = self.resource or self.container_resource
        return found if found and found.name == "cpu" else None


DEFAULT_CPU_TARGET = 80  # percent. The API server gives it to an HPA that names no metric
DEFAULT_METRIC = Metric("Resource", ResourceMetric("cpu", target=MetricValue("Utilization", DEFAULT_CPU_TARGET)))


class ScalingRules(Object):
    select_policy: str = "Max"
    tolerance: Quantity | None = None

    def __post_init__(self) -> None:
        milli(self.tolerance or 0)


class Behavior(Object):
    scale_up: ScalingRules | None = None
    scale_down: ScalingRules | None = None


class AutoscalerStatus(Object):
    current_metrics: list[Metric] | None = None
    current_cpu: int | None = field(name="currentCPUUtilizationPercentage", default=None)  # autoscaling/v1's


class CpuLevel(NamedTuple):
    """An HPA's target, or its reading, for the CPU of the average pod."""

    container: str  # empty for the whole pod
    percent: int | None  # of the request
    millicores: int | None

    def of(self, request: int) -> float:
        """Returns the level in millicores, for a pod or a container with this request."""
        return request * self.percent / 100 if self.percent is not None else self.millicores or 0


def cpu_levels(metrics: list[Metric], percent_in_v1: int | None) -> list[CpuLevel]:
    """Returns the CPU levels in an HPA's spec or status. Those of the whole pod come first."""
    levels = [] if percent_in_v1 is None else [CpuLevel("", percent_in_v1, None)]
    for cpu in filter(None, (metric.cpu for metric in metrics)):
        value = cpu.target or cpu.current or MetricValue()
        millicores = None if value.average_value is None else milli(value.average_value)
        if value.average_utilization is not None or millicores is not None:
            levels.append(CpuLevel(cpu.container, value.average_utilization, millicores))
    return sorted(levels, key=lambda level: level.container)
