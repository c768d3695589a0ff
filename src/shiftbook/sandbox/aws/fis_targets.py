"""Finds the resources that an FIS target selects."""

import random
from typing import Any

from moto.backends import get_backend

from shiftbook.sandbox import ACCOUNT, REGION
from shiftbook.sandbox.aws import fis_templates as fis
from shiftbook.sandbox.aws.groups import ScalingGroups
from shiftbook.sandbox.aws.instances import Instances
from shiftbook.sandbox.aws.protocol import Json
from shiftbook.sandbox.switches import Switches

Resources = dict[str, Json]  # by ARN, as their own service describes them


class Failure(Exception):
    """Fails an experiment or an action, with this text as the reason."""


class Targets:
    def __init__(
        self, switches: Switches, instances: Instances, groups: ScalingGroups, zone_ids: dict[str, str]
    ) -> None:
        self._switches, self._instances, self._groups, self._zone_ids = switches, instances, groups, zone_ids

    def resolve(self, name: str, target: Json) -> Resources:
        """An ARN that does not exist fails the experiment, whatever the template says about empty targets."""
        kind, arns, tags = target["resourceType"], target.get("resourceArns"), target.get("resourceTags", {})
        known = {arn: {} for arn in arns or ()} if kind == fis.SHIFTABLE else self._all(kind)  # ARC judges its own
        if missing := [arn for arn in arns or () if arn not in known]:
            raise Failure(f"Target {name} names a resource that was not found: {missing[0]}")
        found = [
            arn
            for arn, resource in known.items()
            if (arn in arns if arns else tags.items() <= tags_of(resource).items())
            and all(_at(resource, one["path"].split(".")) & {*one["values"]} for one in target.get("filters", []))
            and self._is_in_zone(resource, target.get("parameters", {}))
        ]
        mode, _, number = target["selectionMode"].rstrip(")").partition("(")
        if mode != "ALL":
            count = int(number) if mode == "COUNT" else len(found) * int(number) // 100
            found = random.sample(found, min(count, len(found)))
        if not arns and len(found) > self._switches.tagged_targets_quota:
            raise Failure(f"Target {name} exceeds the quota of {self._switches.tagged_targets_quota} resources.")
        return {arn: known[arn] for arn in found}

    def zones_in(self, identifiers: str) -> set[str]:
        """Returns the names of the zones in a parameter, which may have names or ids."""
        given = identifiers.split(",")
        return {name for name, zone_id in self._zone_ids.items() if {name, zone_id, "all"} & {*given}}

    def _all(self, kind: str) -> Resources:
        ec2 = f"arn:aws:ec2:{REGION}:{ACCOUNT}"
        match kind:
            case fis.INSTANCE:
                return {f"{ec2}:instance/{one['InstanceId']}": one for one in self._instances.described()}
            case fis.ROLE:
                return {role.arn: {} for role in get_backend("iam")[ACCOUNT]["aws"].roles.values()}
            case fis.GROUP:
                return {group["AutoScalingGroupARN"]: group for group in self._groups.all()}
            case fis.SUBNET:
                subnets = get_backend("ec2")[ACCOUNT][REGION].describe_subnets()
                return {f"{ec2}:subnet/{subnet.id}": _subnet(subnet) for subnet in subnets}
            case fis.DATABASE:
                return {one.get("DBClusterArn", ""): one for one in self._given("rds:DescribeDBClusters", "DBClusters")}
        groups = self._given("elasticache:DescribeReplicationGroups", "ReplicationGroups")
        tags = {"Tags": self._given("elasticache:ListTagsForResource", "TagList")}
        return {group.get("ARN", ""): tags | group for group in groups if group.get("MultiAZ") == "enabled"}

    def _is_in_zone(self, resource: Json, parameters: dict[str, str]) -> bool:
        if zone := parameters.get(fis.ZONE):
            return bool(
                _at(resource, ["NodeGroups", "NodeGroupMembers", "PreferredAvailabilityZone"]) & self.zones_in(zone)
            )
        if zones := parameters.get(fis.WRITER_ZONES):
            writers = {m["DBInstanceIdentifier"] for m in resource.get("DBClusterMembers", []) if m["IsClusterWriter"]}
            return any(
                one["DBInstanceIdentifier"] in writers and one.get("AvailabilityZone") in self.zones_in(zones)
                for one in self._given("rds:DescribeDBInstances", "DBInstances")
            )
        return True

    def _given(self, call: str, key: str) -> list[Json]:
        return list(self._switches.answers.get(call, {}).get(key, []))


def tags_of(resource: Json) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in resource.get("Tags") or resource.get("TagList", [])}


def _subnet(subnet: Any) -> Json:
    zone = {"AvailabilityZone": subnet.availability_zone, "AvailabilityZoneId": subnet.availability_zone_id}
    tags = [{"Key": tag["key"], "Value": tag["value"]} for tag in subnet.get_tags()]
    return {"SubnetId": subnet.id, "VpcId": subnet.vpc_id, "Tags": tags, **zone}


def _at(value: Any, path: list[str]) -> set[str]:
    """Returns the values at a filter's path, which passes through lists."""
    if isinstance(value, list):
        return {found for item in value for found in _at(item, path)}
    if not path:
        return {str(value)}
    return _at(value[path[0]], path[1:]) if isinstance(value, dict) and path[0] in value else set()
