"""What the rules judge: the snapshot, and its forecast for every zone and scenario."""

from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from shiftbook.forecast.certainty import MOST_TRIALS
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.outlook import Forecast, Outlook, forecast
from shiftbook.forecast.reasons import Cause, Reason
from shiftbook.forecast.scheduler_state import SCENARIOS, Scenario
from shiftbook.model.kube import Ref, Workload
from shiftbook.model.snapshot import Snapshot
from shiftbook.rules.quorum import Quorum, quorum_of
from shiftbook.settings import Settings


class Loss(NamedTuple):
    """One workload, when one zone is lost in one way."""

    zone: str
    scenario: Scenario
    outlook: Outlook
    reason: Reason

    @property
    def summary(self) -> str:
        outlook = self.outlook
        when = f"With {self.zone} down" if self.scenario == "outage" else f"With the nodes of {self.zone} deleted"
        reasons = [reason for reason in outlook.reasons if self.reason in (reason, *outlook.obstacles)]
        texts = [reason.text for reason in reasons[:2] + outlook.obstacles[:1]]
        unsure = [] if outlook.certain else ["The counts are not certain."]
        return " ".join([f"{when}, it has {outlook.with_launches} of {outlook.desired} pods.", *texts, *unsure])


class Evidence:
    def __init__(self, cluster: Cluster, settings: Settings, with_certainty: bool = True) -> None:
        self.cluster, self.objects, self.settings = cluster, cluster.objects, settings
        self.workloads: dict[Ref, Workload] = {workload.ref: workload for workload in self.objects.workloads}
        self.zones = [] if "Pod" in self.objects.unread else [zone.name for zone in self.objects.node_zones]
        self.notes: list[str] = []
        self._trials = MOST_TRIALS if with_certainty else None

    @cached_property
    def forecasts(self) -> dict[Scenario, dict[str, Forecast]]:
        return {
            scenario: {zone: forecast(self.cluster, zone, scenario, self._trials) for zone in self.zones}
            for scenario in SCENARIOS
        }

    @property
    def outage(self) -> dict[str, Forecast]:
        return self.forecasts["outage"]

    @property
    def aws(self) -> Snapshot:
        assert isinstance(self.objects, Snapshot), "a rule that needs AWS says so"
        return self.objects

    @cached_property
    def judged(self) -> list[Ref]:
        """Those that run today. Placeholders, with their negative priority, are there to be lost."""
        return [
            ref
            for ref, group in self.cluster.groups.items()
            if group.reported and group.desired and any(m.ready and m.cohort.priority >= 0 for m in group.members)
        ]

    @cached_property
    def only_zone(self) -> dict[Ref, str]:
        outlooks = ((zone, found.workloads) for zone, found in self.outage.items())
        return {ref: zone for zone, workloads in outlooks for ref in self.judged if not workloads[ref].surviving}

    @cached_property
    def quorums(self) -> dict[Ref, Quorum]:
        groups = (self.cluster.groups[ref] for ref in self.judged)
        found = {group.ref: quorum_of(group, self.annotation(group.ref, "quorum"), self.settings) for group in groups}
        return {ref: quorum for ref, quorum in found.items() if quorum}

    @cached_property
    def pinned_claims(self) -> dict[Ref, dict[str, list[str]]]:
        """By workload and zone."""
        found: dict[Ref, dict[str, list[str]]] = {}
        for cohort in self.cluster.cohorts:
            for pin in self.cluster.volumes.pins(cohort) if cohort.members else ():
                if len(pin.zones) == 1 and self.cluster.groups[cohort.owner].reported:
                    found.setdefault(cohort.owner, {}).setdefault(pin.zones[0], []).append(pin.claim)
        return found

    def minimum(self, ref: Ref) -> int:
        return self.quorums[ref].size if ref in self.quorums else 1

    def annotation(self, ref: Ref, name: str) -> str:
        """From the workload or, where an operator owns that, from its pods."""
        key, workload = f"shiftbook/{name}", self.workloads.get(ref)
        own = (workload.spec.template.metadata.annotations | workload.metadata.annotations) if workload else {}
        return own.get(key) or self._pod_annotations.get(ref, {}).get(key, "")

    def losses(self, *causes: Cause) -> dict[Ref, list[Loss]]:
        """For each workload that stays short for one of these causes, the worst first."""
        found: dict[Ref, list[Loss]] = defaultdict(list)
        for cause in causes:
            for loss in self._losses[cause]:
                found[loss.outlook.ref].append(loss)
        return {ref: sorted(losses, key=lambda loss: loss.outlook.with_launches) for ref, losses in found.items()}

    @cached_property
    def _losses(self) -> dict[Cause, list[Loss]]:
        losses = defaultdict(list)
        for scenario in ("outage", "removed"):
            for zone, found in self.forecasts[scenario].items():
                for outlook in (found.workloads[ref] for ref in self.judged):
                    for reason in _root_causes(outlook) if outlook.with_launches < outlook.desired else ():
                        losses[reason.cause].append(Loss(zone, found.scenario, outlook, reason))
        return losses

    @cached_property
    def _pod_annotations(self) -> dict[Ref, dict[str, str]]:
        annotated = (pod for pod in self.objects.pods if pod.metadata.annotations)
        return {pod.workload or pod.ref: pod.metadata.annotations for pod in annotated}


def zones_of(losses: list[Loss]) -> list[str]:
    return sorted({loss.zone for loss in losses})


def _root_causes(outlook: Outlook) -> list[Reason]:
    """Where new nodes would have helped, the cause is whatever stops them."""
    stopped = [reason for reason in outlook.obstacles if reason.cause != "no-pool"]
    if stopped and stopped[0].cause == "karpenter-down":
        return [reason for reason in outlook.reasons if reason.cause not in ("room", "port", "taints")]
    cured_by_nodes = ("room", "port", "taints", "selector", "spread", "anti-affinity")
    return [reason for reason in outlook.reasons if not stopped or reason.cause not in cured_by_nodes] + stopped
