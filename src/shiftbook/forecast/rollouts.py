"""Whether workloads can roll out a new template while a zone is away."""

from collections.abc import Mapping

from msgspec.structs import replace

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.launches import GUESSED
from shiftbook.forecast.outlook import forecast
from shiftbook.forecast.scheduler_state import Scenario
from shiftbook.model.kube import Ref, Workload
from shiftbook.model.objects import Objects, by_kind
from shiftbook.model.podspec import PodSpec

_SCENARIOS: tuple[Scenario, ...] = ("shift", "outage")  # the zone may yet fail outright


def stuck_rollouts(
    objects: Objects, zone: str, specs: Mapping[Ref, PodSpec], scale: Mapping[Ref, int]
) -> dict[Ref, str]:
    """Returns the rollouts that would not finish, each with the reason. The rest are shown to finish together."""
    stuck = {w.ref: why for w in objects.workloads if w.ref in specs and (why := does_not_roll(w))}
    while trying := {ref: spec for ref, spec in specs.items() if ref not in stuck}:
        if not (unfinished := _unfinished(objects, zone, trying, scale)):
            break
        last = max(unfinished)  # one at a time, since the others may fit without it
        stuck[last] = unfinished[last]
    return stuck


def does_not_roll(workload: Workload) -> str:
    strategy = workload.spec.strategy or workload.spec.update_strategy
    if workload.spec.paused:
        return "Its rollouts are paused."
    if strategy and strategy.type == "Recreate":
        return "Its strategy is Recreate, which stops every pod first."
    if strategy and (strategy.type == "OnDelete" or (strategy.rolling_update and strategy.rolling_update.partition)):
        return "Its update strategy would leave pods as they are."
    return ""


def _unfinished(objects: Objects, zone: str, specs: Mapping[Ref, PodSpec], scale: Mapping[Ref, int]) -> dict[Ref, str]:
    workloads = [w.with_pod_spec(specs[w.ref]) if w.ref in specs else w for w in objects.workloads]
    pods = [pod for pod in objects.pods if pod.workload not in specs]
    rolled = replace(objects, by_kind=objects.by_kind | by_kind(workloads) | {"Pod": [*pods]})
    cluster, unfinished = Cluster(rolled, scale), {}
    for scenario in _SCENARIOS:
        for ref, outlook in forecast(cluster, zone, scenario).workloads.items():
            if ref in specs and outlook.with_launches < outlook.desired:
                counts = f"{outlook.with_launches} of {outlook.desired} pods would run."
                unfinished[ref] = " ".join([counts, *outlook.explanation])
            # A hold asks only Kubernetes, so it never knows the sizes in a pool that is empty.
            elif ref in specs and (doubts := [why for why in outlook.launch_assumptions if why != GUESSED]):
                unfinished[ref] = " ".join(["The forecast is not certain.", *doubts])
    if unfinished or not cluster.quotas:
        return unfinished
    # A Deployment starts a new pod before it stops an old one.
    surge = {ref: cluster.groups[ref].desired + 1 for ref in specs if ref.kind == "Deployment"}
    outlooks = forecast(Cluster(rolled, {**scale, **surge}), zone, "shift", trials=None).workloads
    return {ref: reason.text for ref in surge for reason in outlooks[ref].reasons if reason.cause == "quota"}
