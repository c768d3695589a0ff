"""EC2 instances, and the snapshots of volumes."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

from shiftbook.clients.aws import Aws, chunks

_VALUES_PER_FILTER = 200
_CHECKS = ("SystemStatus", "InstanceStatus", "AttachedEbsStatus")


class Instance(NamedTuple):
    state: str
    zone: str


def read_instances(aws: Aws, ids: Iterable[str]) -> dict[str, Instance]:
    found = describe_instances(aws, ids)
    return {one["InstanceId"]: Instance(one["State"]["Name"], one["Placement"]["AvailabilityZone"]) for one in found}


def describe_instances(aws: Aws, ids: Iterable[str]) -> list[Any]:
    reservations = by_filter(aws, "describe_instances", "Reservations", "instance-id", ids)
    return [instance for reservation in reservations for instance in reservation["Instances"]]


def subnets_cut_by_fis(aws: Aws, subnets: list[str]) -> dict[str, str]:
    """Returns each of those subnets that has a network ACL of FIS's, and that ACL's id."""
    acls = by_filter(aws, "describe_network_acls", "NetworkAcls", "association.subnet-id", subnets)
    theirs = (acl for acl in acls if any(tag["Key"].lower() == "managedbyfis" for tag in acl.get("Tags", [])))
    cut = {one["SubnetId"]: acl["NetworkAclId"] for acl in theirs for one in acl["Associations"]}
    return {subnet: acl for subnet, acl in cut.items() if subnet in subnets}


def status_checks(aws: Aws) -> dict[str, tuple[int, int]]:
    """Returns, by zone, how many instances fail a status check, and how many run.

    It counts all of the account's instances, so that it needs no Kubernetes.
    """
    found = aws.pages("ec2", "describe_instance_status", "InstanceStatuses", PaginationConfig={"PageSize": 1000})
    failing = (one for one in found if any(one.get(check, {}).get("Status") == "impaired" for check in _CHECKS))
    impaired = Counter(one["AvailabilityZone"] for one in failing)
    return {zone: (impaired[zone], count) for zone, count in Counter(one["AvailabilityZone"] for one in found).items()}


def newest_snapshots(aws: Aws, volumes: Iterable[str]) -> dict[str, tuple[str, datetime]]:
    found = by_filter(aws, "describe_snapshots", "Snapshots", "volume-id", volumes, OwnerIds=["self"])
    usable = sorted((one for one in found if one["State"] == "completed"), key=lambda one: one["StartTime"])
    return {one["VolumeId"]: (one["SnapshotId"], one["StartTime"]) for one in usable}


def by_filter(aws: Aws, operation: str, key: str, name: str, values: Iterable[str], **more: Any) -> list[Any]:
    """Returns the items that match one of the values.

    Naming a deleted item would fail the call, and a filter does not.
    """
    return [
        item
        for batch in chunks(sorted(set(values)), _VALUES_PER_FILTER)
        for item in aws.pages("ec2", operation, key, Filters=[{"Name": name, "Values": batch}], **more)
    ]
