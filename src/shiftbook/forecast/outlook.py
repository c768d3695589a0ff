"""The forecast: for one zone and one scenario, what becomes of each workload."""

from collections import Counter

from msgspec import Struct

from shiftbook.forecast.admission import evicted_after
from shiftbook.forecast.assumptions import model_assumptions
from shiftbook.forecast.certainty import MOST_TRIALS, counts, order_assumptions
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import NO_NODE, Group
from shiftbook.forecast.explain import explain
from shiftbook.forecast.launches import Launcher
from shiftbook.forecast.reasons import Reason
from shiftbook.forecast.scheduler_state import Scenario
from shiftbook.forecast.simulation import Simulation
from shiftbook.model.kube import Ref

# Seconds, from Kubernetes' defaults and typical launches. They are not measured on the cluster.
_NODE_GRACE, _PER_NODE, _POD_COLLECTION, _START, _LAUNCH = 50, 10, 60, 20, 90


class Outlook(Struct):
    ref: Ref
    desired: int
    ready: int  # today, in every zone
    surviving: int
    settled: int
    pending: int
    with_launches: int
    reasons: list[Reason]  # why `settled` is short
    obstacles: list[Reason]  # why launches do not make that up
    assumptions: list[str]
    recovery_seconds: int | None  # until `with_launches` is reached; None if nothing comes back

    @property
    def certain(self) -> bool:
        return not self.assumptions

    @property
    def explanation(self) -> list[str]:
        launches = [f"With Karpenter's launches: {self.with_launches}."] if self.with_launches > self.settled else []
        reasons, obstacles = [reason.text for reason in self.reasons], [reason.text for reason in self.obstacles]
        return reasons + launches + obstacles + self.assumptions


class Forecast(Struct):
    zone: str
    scenario: Scenario
    workloads: dict[Ref, Outlook]
    arrivals: Counter[str]  # by zone, the pods that need a new address there


def forecast(cluster: Cluster, zone: str, scenario: Scenario, trials: int | None = MOST_TRIALS) -> Forecast:
    """With `trials` None, nothing is said of whether the order matters."""
    run = Simulation(cluster, zone, scenario).run()
    by_order = {} if trials is None else order_assumptions(run, trials)
    groups = [group for group in cluster.groups.values() if group.reported]
    outlooks = {group.ref: _outlook(run, group, by_order.get(group)) for group in groups}

    obstacles = _launch(run, outlooks) if cluster.pools and any(o.pending for o in outlooks.values()) else {}
    for group in groups:
        outlook = outlooks[group.ref]
        if outlook.settled < outlook.desired and cluster.pools:
            outlook.with_launches = max(counts(run, group)[0], outlook.settled)
            outlook.obstacles = obstacles.get(group, [])
        if outlook.with_launches > outlook.surviving:
            outlook.recovery_seconds = _recovery(run, group, launched=outlook.with_launches > outlook.settled)
    running = (pod for pod in run.placed if pod not in run.scheduler.gone)
    return Forecast(zone, scenario, outlooks, Counter(pod.zone for pod in running if not pod.cohort.spec.host_network))


def _outlook(run: Simulation, group: Group, by_order: str | None) -> Outlook:
    ready = [pod.zone for pod in group.members if pod.ready]
    settled, pending = counts(run, group)
    return Outlook(
        ref=group.ref,
        desired=group.desired,
        ready=len(ready),
        surviving=len(ready) - ready.count(run.zone or ""),
        settled=settled,
        pending=pending,
        with_launches=settled,
        reasons=explain(run, group) if settled < len(group.slots) else [],
        obstacles=[],
        assumptions=list(dict.fromkeys([*([by_order] if by_order else []), *model_assumptions(run, group)])),
        recovery_seconds=None,
    )


def _launch(run: Simulation, outlooks: dict[Ref, Outlook]) -> dict[Group, list[Reason]]:
    """Carry the simulation on with Karpenter. Returns what stops it, for each group that still has Pending pods."""
    karpenter = run.cluster.objects.karpenter
    controller = outlooks.get(karpenter.deployment) if karpenter else None
    launcher, down = Launcher(run.scheduler), None
    if controller and controller.ready and not controller.settled and run.scenario != "shift":
        down = Reason("karpenter-down", "Karpenter itself is down, so no node is launched.")
    else:
        run.launch = launcher
        run.settle()
    obstacles = {}
    for group in run.cluster.groups.values():
        if group.ref in outlooks and outlooks[group.ref].pending:
            waiting = dict.fromkeys(pod.cohort for pod in run.pods_of(group) if pod and pod.node == NO_NODE)
            obstacles[group] = list(dict.fromkeys(filter(None, (down or launcher.obstacles.get(c) for c in waiting))))
    return obstacles


def _recovery(run: Simulation, group: Group, launched: bool) -> int:
    lost = [pod for pod in group.members if pod.zone == run.zone] if run.scenario != "shift" else []
    if lost and run.scenario == "outage":
        noticed = _NODE_GRACE + _PER_NODE * ((run.scheduler.lost & run.scheduler.present).bit_count() - 1)
        noticed += max(evicted_after(cohort.spec) or 0 for cohort in {pod.cohort for pod in lost})
    else:
        noticed = _POD_COLLECTION if lost else 0
    new = sum(pod is not old for pod, old in zip(run.pods_of(group), group.slots, strict=True))
    return noticed + _START * (max(new, 1) if group.controller == "ordered" else 1) + _LAUNCH * launched
