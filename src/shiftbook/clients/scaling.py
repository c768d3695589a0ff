"""A cluster's self-managed Auto Scaling groups, each of which ARC shifts apart from the cluster."""

from collections.abc import Mapping
from typing import Any

from shiftbook.clients.arc import Arc
from shiftbook.clients.aws import Aws
from shiftbook.errors import BadInput, NotFound
from shiftbook.model.aws import ALL, ScalingGroup, is_group

_POLICY = "AvailabilityZoneImpairmentPolicy"


def self_managed_groups(aws: Aws, cluster: str) -> list[Mapping[str, Any]]:
    paginator = aws.autoscaling.get_paginator("describe_auto_scaling_groups")
    pages = paginator.paginate(Filters=[{"Name": "tag-key", "Values": [f"kubernetes.io/cluster/{cluster}"]}])
    return [
        group for page in pages for group in page["AutoScalingGroups"] if "eks:nodegroup-name" not in tags_of(group)
    ]


def tags_of(group: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in group.get("Tags", [])}


class ScalingGroups:
    def __init__(self, aws: Aws, arc: Arc, cluster: str) -> None:
        self._aws, self._arc, self._cluster = aws, arc, cluster

    def find(self, wanted: list[str]) -> list[ScalingGroup]:
        groups = self._all() if wanted else []
        if unknown := sorted(set(wanted).difference([ALL], *((group.name, group.arn) for group in groups))):
            raise BadInput(f"Setting auto_scaling_groups: {self._cluster} has no self-managed group {unknown[0]!r}.")
        return [self._arc.fill_in(group) for group in groups if {ALL, group.name, group.arn}.intersection(wanted)]

    def among(self, registered: list[str], wanted: list[str]) -> list[str]:
        """The ARNs of those in `wanted`. Only ALL needs a call."""
        known = sorted(filter(is_group, registered))
        ours = [group.arn for group in self._all() if not group.why_never] if known and ALL in wanted else []
        return [arn for arn in known if arn in ours or {arn, arn.partition("/")[2]}.intersection(wanted)]

    def is_registered(self, arn: str) -> bool:
        if not (group := next((group for group in self._all() if group.arn == arn), None)):
            raise NotFound(f"Cluster {self._cluster} has no self-managed group {arn}.")
        return group.registered

    def set_registered(self, arn: str, enabled: bool, on_failed_checks: Any, has_balancer: bool) -> None:
        self._aws.autoscaling.update_auto_scaling_group(
            AutoScalingGroupName=arn.partition("/")[2],
            AvailabilityZoneImpairmentPolicy={
                "ZonalShiftEnabled": enabled,
                "ImpairedZoneHealthCheckBehavior": on_failed_checks,
            },
            SkipZonalShiftValidation=has_balancer,
        )

    def _all(self) -> list[ScalingGroup]:
        return [
            ScalingGroup(
                name=group["AutoScalingGroupName"],
                arn=group["AutoScalingGroupARN"],
                type="group",
                zones=sorted(group["AvailabilityZones"]),
                registered=group.get(_POLICY, {}).get("ZonalShiftEnabled", False),
                has_balancer=any(group.get(key) for key in ("TargetGroupARNs", "LoadBalancerNames", "TrafficSources")),
                on_failed_checks=group.get(_POLICY, {}).get("ImpairedZoneHealthCheckBehavior", ""),
            )
            for group in self_managed_groups(self._aws, self._cluster)
        ]
