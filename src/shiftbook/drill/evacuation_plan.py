"""Plans an evacuation: which of the zone's pods are evicted, and why the others stay. Pure."""

from msgspec import Struct

from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.aws import Zone
from shiftbook.model.drill_report import LeftInZone
from shiftbook.runtime.plan import Step


class Evacuation(Struct):
    step: Step  # with an EvictPod for each pod
    left: list[LeftInZone]


def plan_evacuation(today: ClusterForecasts, zone: Zone) -> Evacuation:
    raise NotImplementedError
