"""What each workload should manage in a drill."""

from msgspec import Struct

from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.platform import platform_part
from shiftbook.forecast.spare import is_placeholder
from shiftbook.model.kube import Ref
from shiftbook.settings import WorkloadSettings


class Goal(Struct):
    """What a workload needs, in Ready pods outside the zone. Only a protected workload can stop or fail a drill."""

    protected: bool
    minimum: int
    target: int | None  # None: the other zones' share
    zones: int
    expected: bool
    quorum: int = 0  # its own part of one that is declared, or else guessed
    quorum_guessed_from: str = ""  # empty if the quorum is declared
    platform: bool = False
    placeholder: bool = False  # its pods only reserve room, so losing them is no outage
    preemptible: bool = False  # its priority is negative
    has_volumes: bool = False
    has_volume_in_zone: bool = False  # a zonal one, so not EFS
    max_skew: int = 0  # of its zone spread, if it has one

    def target_for(self, replicas: int) -> int:
        return replicas * (self.zones - 1) // self.zones if self.target is None else self.target

    @property
    def can_fail_drill(self) -> bool:
        return self.protected and not self.expected


def goals_for(forecasts: ClusterForecasts, zone: str, zones: int) -> dict[Ref, Goal]:
    goals = {}
    for ref, workload in forecasts.workloads.items():
        if not (group := forecasts.cluster.groups[ref]).successors:
            continue
        listed, cohort = forecasts.settings.workloads.get(str(ref)), group.successors[0]
        own, preemptible = listed or WorkloadSettings(), cohort.priority < 0
        quorum = forecasts.quorums.get(ref)
        if quorum and quorum.guessed_from and "minimum" in own.model_fields_set:
            quorum = None  # the settings outrank a guess
        votes = forecasts.minimum(ref, zone) if quorum else 0
        is_replicated = workload.spec.replicas >= 2 or (quorum is not None and len(quorum.voters) >= 2)
        goals[ref] = Goal(
            protected=listed is not None or (is_replicated and not preemptible),
            minimum=votes if quorum else own.minimum,
            target=own.floor,
            zones=zones,
            expected=own.expected,
            quorum=votes,
            quorum_guessed_from=quorum.guessed_from if quorum else "",
            platform=platform_part(ref, cohort) is not None,
            placeholder=preemptible and is_placeholder(cohort),
            preemptible=preemptible,
            has_volumes=bool(cohort.spec.claims),
            has_volume_in_zone=zone in forecasts.pinned_claims.get(ref, {}),
            max_skew=cohort.spec.zone_max_skew or 0,
        )
    return goals
