"""Where nodes come from, besides Karpenter: node groups, Auto Scaling groups, and capacity reservations."""

from collections.abc import Mapping
from typing import Any

from shiftbook.clients.aws import Aws
from shiftbook.clients.eks import Eks, repair_of
from shiftbook.model.aws import Reservation
from shiftbook.model.groups import NodeGroup
from shiftbook.model.podspec import Taint

_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}
_TEMPLATE = "k8s.io/cluster-autoscaler/node-template/"


def read_reservations(aws: Aws) -> list[Reservation]:
    paginator = aws.ec2.get_paginator("describe_capacity_reservations")
    pages = paginator.paginate(Filters=[{"Name": "state", "Values": ["active"]}])
    return [
        Reservation(
            id=found["CapacityReservationId"],
            zone=found["AvailabilityZone"],
            instance_type=found["InstanceType"],
            match=found.get("InstanceMatchCriteria", "open"),
            count=found["TotalInstanceCount"],
            tags={tag["Key"]: tag["Value"] for tag in found.get("Tags", [])},
        )
        for page in pages
        for found in page["CapacityReservations"]
    ]


def read_groups(aws: Aws, eks: Eks, cluster: str, managed_only: bool = False) -> list[NodeGroup]:
    managed = eks.node_groups()
    theirs = [] if managed_only else _auto_scaling_groups(aws, cluster)
    ids = [subnet for group in managed for subnet in group.get("subnets", [])]
    ids += [subnet for group in theirs for subnet in _subnets_of(group)]
    # As a filter, since naming one that has been deleted would fail the call.
    paginator = aws.ec2.get_paginator("describe_subnets")
    pages = paginator.paginate(Filters=[{"Name": "subnet-id", "Values": sorted(set(ids))}]) if ids else ()
    zones = {subnet["SubnetId"]: subnet["AvailabilityZone"] for page in pages for subnet in page["Subnets"]}
    return [_managed(group, zones) for group in managed] + [_self_managed(group, zones) for group in theirs]


def _auto_scaling_groups(aws: Aws, cluster: str) -> list[Mapping[str, Any]]:
    paginator = aws.autoscaling.get_paginator("describe_auto_scaling_groups")
    pages = paginator.paginate(Filters=[{"Name": "tag-key", "Values": [f"kubernetes.io/cluster/{cluster}"]}])
    return [group for page in pages for group in page["AutoScalingGroups"] if "eks:nodegroup-name" not in _tags(group)]


def _managed(group: Mapping[str, Any], zones: dict[str, str]) -> NodeGroup:
    subnets = {zones[subnet]: subnet for subnet in group.get("subnets", []) if subnet in zones}
    return NodeGroup(
        name=group["nodegroupName"],
        kind="managed",
        zones=sorted(subnets),
        subnets=subnets,
        minimum=group["scalingConfig"]["minSize"],
        size=group["scalingConfig"]["desiredSize"],
        labels=(group.get("labels") or {}) | {"eks.amazonaws.com/nodegroup": group["nodegroupName"]},
        taints=[Taint(t["key"], _EFFECTS[t["effect"]], t.get("value", "")) for t in group.get("taints") or ()] or None,
        repair=repair_of(group),
    )


def _self_managed(group: Mapping[str, Any], zones: dict[str, str]) -> NodeGroup:
    def declared(kind: str) -> dict[str, str]:
        start = f"{_TEMPLATE}{kind}/"
        return {key.removeprefix(start): value for key, value in _tags(group).items() if key.startswith(start)}

    return NodeGroup(
        name=_tags(group).get("alpha.eksctl.io/nodegroup-name", group["AutoScalingGroupName"]),
        kind="self-managed",
        zones=sorted(group["AvailabilityZones"]),
        subnets={zones[subnet]: subnet for subnet in _subnets_of(group) if subnet in zones},
        minimum=group["MinSize"],
        size=group["DesiredCapacity"],
        labels=declared("label"),
        taints=[Taint(key, *reversed(text.split(":")[-2:])) for key, text in declared("taint").items()] or None,
        instances=[instance["InstanceId"] for instance in group.get("Instances", [])],
    )


def _tags(group: Mapping[str, Any]) -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in group.get("Tags", [])}


def _subnets_of(group: Mapping[str, Any]) -> list[str]:
    return [subnet for subnet in group.get("VPCZoneIdentifier", "").split(",") if subnet]
