"""The reads that a power interruption needs beyond a snapshot."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from shiftbook.clients.aws import Aws, chunks
from shiftbook.clients.connection import Clients
from shiftbook.clients.instances import by_filter, describe_instances
from shiftbook.clients.runner import find_runner
from shiftbook.clients.scaling import self_managed_groups, tags_of
from shiftbook.errors import ApiError, LoggedOut
from shiftbook.model.power_targets import Ec2Instance, LaunchGroup, PowerTargets, StoreToFail, SubnetToCut
from shiftbook.model.snapshot import Snapshot
from shiftbook.waiting import retrying

_GROUPS_PER_CALL = 50
_RETRIES = 2


def read_power_targets(clients: Clients, snapshot: Snapshot) -> PowerTargets:
    """Reads what it may. The rest is recorded as unread, so that the plan can give every reason to refuse at once."""
    aws, power, targets = clients.aws, clients.settings.power, PowerTargets()
    reads: dict[str, Callable[[], object]] = {
        "instances": partial(_instances, aws, snapshot),
        "groups": partial(_groups, clients),
        "subnets": partial(_subnets, aws, power.cut_subnets),
        "databases": lambda: list(_databases(aws, power.rds_clusters)),
        "caches": lambda: list(_caches(aws, power.cache_groups)),
        "lever": clients.fis.safety_lever,
        "interruptions": partial(clients.fis.interruptions_of, clients.name),
        "runner": partial(find_runner, clients, snapshot),
    }
    for part, read in reads.items():
        try:
            setattr(targets, part, retrying(read, clients.timing.retry, _RETRIES))
        except LoggedOut:
            raise
        except ApiError as error:
            targets.unread[part] = str(error)
    return targets


def _instances(aws: Aws, snapshot: Snapshot) -> list[Ec2Instance]:
    return [
        Ec2Instance(
            id=one["InstanceId"],
            zone=one["Placement"]["AvailabilityZone"],
            state=one["State"]["Name"],
            tags=tags_of(one),
            is_spot=one.get("InstanceLifecycle") == "spot",
            has_instance_store_root=one.get("RootDeviceType") == "instance-store",
        )
        for one in describe_instances(aws, (node.instance for node in snapshot.nodes if node.instance))
    ]


def _groups(clients: Clients) -> list[LaunchGroup]:
    resources = (group.get("resources") or {} for group in clients.eks.node_groups())
    names = [one["name"] for found in resources for one in found.get("autoScalingGroups", [])]
    describe = partial(clients.aws.pages, "autoscaling", "describe_auto_scaling_groups", "AutoScalingGroups")
    managed = [group for batch in chunks(names, _GROUPS_PER_CALL) for group in describe(AutoScalingGroupNames=batch)]
    by_name = {one["AutoScalingGroupName"]: one for one in (*managed, *self_managed_groups(clients.aws, clients.name))}
    return [
        LaunchGroup(name, one["AutoScalingGroupARN"], one["AvailabilityZones"], not one.get("LaunchConfigurationName"))
        for name, one in sorted(by_name.items())
    ]


def _subnets(aws: Aws, ids: list[str]) -> list[SubnetToCut]:
    subnets = {
        one["SubnetId"]: SubnetToCut(
            one["SubnetId"], one["SubnetArn"], one["AvailabilityZone"], one.get("CidrBlock", "")
        )
        for one in by_filter(aws, "describe_subnets", "Subnets", "subnet-id", ids)
    }
    for interface in by_filter(aws, "describe_network_interfaces", "NetworkInterfaces", "subnet-id", subnets):
        subnet = subnets[interface["SubnetId"]]
        if instance := interface.get("Attachment", {}).get("InstanceId"):
            subnet.instances.append(instance)
        else:
            subnet.other_users.append(interface.get("Description") or interface["NetworkInterfaceId"])
    return list(subnets.values())


def _named(listed: list[Any], key: str, names: list[str]) -> list[Any]:
    """Returns the items with those names. RDS and ElastiCache store a name in lower case, however it was given."""
    return [one for one in listed if one[key].lower() in map(str.lower, names)]


def _databases(aws: Aws, names: list[str]) -> Iterator[StoreToFail]:
    if not names:
        return
    instances = aws.pages("rds", "describe_db_instances", "DBInstances")
    zones = {one["DBInstanceIdentifier"]: one.get("AvailabilityZone", "") for one in instances}
    for cluster in _named(aws.pages("rds", "describe_db_clusters", "DBClusters"), "DBClusterIdentifier", names):
        members = cluster.get("DBClusterMembers", [])
        writers = [zones.get(one["DBInstanceIdentifier"], "") for one in members if one.get("IsClusterWriter")]
        yield StoreToFail(cluster["DBClusterIdentifier"], cluster["DBClusterArn"], writers, len(members) > 1)


def _caches(aws: Aws, names: list[str]) -> Iterator[StoreToFail]:
    if not names:
        return
    read = partial(aws.pages, "elasticache")
    for group in _named(read("describe_replication_groups", "ReplicationGroups"), "ReplicationGroupId", names):
        members = (one for shard in group.get("NodeGroups", []) for one in shard.get("NodeGroupMembers", []))
        zones = sorted({one.get("PreferredAvailabilityZone", "") for one in members})
        tags = tags_of({"Tags": read("list_tags_for_resource", "TagList", ResourceName=group["ARN"])})
        yield StoreToFail(group["ReplicationGroupId"], group["ARN"], zones, group.get("MultiAZ") == "enabled", tags)
