"""The data stores in a VPC, with one reader for each service."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any

from shiftbook.clients.aws import Aws, chunks
from shiftbook.clients.connection import Clients
from shiftbook.clients.network import zones_of_subnets
from shiftbook.errors import describe_error
from shiftbook.model.data_stores import KIND, DataStore
from shiftbook.model.kube import Ref
from shiftbook.model.objects import NotJudged, Objects
from shiftbook.waiting import read_side_by_side, retrying

_DOMAINS_PER_CALL = 5
# AWS lists a store in one of these states with its zone, although it serves nothing. Each service has its own words.
_NOT_SERVING = {"stopped", "stopping", "failed", "restore-error", "inaccessible-encryption-credentials"}
_NOT_SERVING |= {"deleting", "deleted", "deletion_in_progress", "create-failed", "creation_failed"}
_ID = "DBInstanceIdentifier"
_OWN_STORAGE = ("mysql", "postgres")  # the other clusters' engines share one volume, which spans zones


def read_data_stores(clients: Clients, seconds: float) -> tuple[list[DataStore], list[NotJudged]]:
    """Returns the VPC's data stores, and the kinds that could not be read in time."""
    services, stores, gaps = clients.settings.data_stores, [], []

    def read(service: str) -> list[DataStore]:
        return retrying(lambda: list(_READERS[service](clients.aws, clients.cluster.vpc)), clients.timing.retry, 1)

    answers = read_side_by_side(seconds, "AWS", [partial(read, service) for service in services])
    for service, answer in zip(services, answers, strict=True):
        if isinstance(answer, list):
            stores += answer
        else:
            why = describe_error(answer)
            gaps.append(NotJudged(Ref(KIND, "", service), f"Stores of this kind could not be read. {why}"))
    return stores, gaps


def with_data_stores(objects: Objects, found: tuple[list[DataStore], list[NotJudged]]) -> None:
    objects.data_stores, objects.not_judged = found[0], objects.not_judged + found[1]


def _command(aws: Aws, *words: str) -> str:
    return shlex.join(["aws", *words, "--region", aws.region])


def _is_serving(status: str | None) -> bool:
    return (status or "").lower() not in _NOT_SERVING


def _rds(aws: Aws, vpc: str) -> Iterator[DataStore]:
    listed = aws.pages("rds", "describe_db_instances", "DBInstances")
    serving = (one for one in listed if "AvailabilityZone" in one and _is_serving(one.get("DBInstanceStatus")))
    instances = {one[_ID]: one for one in serving}
    here = {name: one for name, one in instances.items() if one.get("DBSubnetGroup", {}).get("VpcId") == vpc}
    for one in (one for one in here.values() if not one.get("DBClusterIdentifier")):
        store, source = _rds_instance(aws, one, instances), one.get("ReadReplicaSourceDBInstanceIdentifier")
        store.replica_of = f"rds/{source}" if source in here else ""
        yield store
    if any(one.get("DBClusterIdentifier") for one in here.values()):
        for cluster in aws.pages("rds", "describe_db_clusters", "DBClusters"):
            members = [m | here[name] for m in cluster.get("DBClusterMembers", []) if (name := m[_ID]) in here]
            if members:
                yield _rds_cluster(aws, cluster, members)


def _rds_instance(aws: Aws, instance: Mapping[str, Any], instances: Mapping[str, Any]) -> DataStore:
    name, zone, command = instance[_ID], instance["AvailabilityZone"], ""
    replicas = (instances[one] for one in instance.get("ReadReplicaDBInstanceIdentifiers", []) if one in instances)
    elsewhere = [replica for replica in replicas if replica["AvailabilityZone"] != zone]
    zones = {zone, *(replica["AvailabilityZone"] for replica in elsewhere)}
    if instance.get("MultiAZ"):
        zones.add(instance.get("SecondaryAvailabilityZone", "another zone"))
        command = _command(aws, "rds", "reboot-db-instance", "--db-instance-identifier", name, "--force-failover")
    elif elsewhere:
        command = _command(aws, "rds", "promote-read-replica", "--db-instance-identifier", elsewhere[0][_ID])
    return DataStore("rds", name, sorted(zones), True, zone, bool(instance.get("MultiAZ")), command)


def _rds_cluster(aws: Aws, cluster: Mapping[str, Any], members: list[Any]) -> DataStore:
    """Returns the cluster, with its members' zones. Its own AvailabilityZones are only where instances could go."""
    name, shares_storage = cluster["DBClusterIdentifier"], cluster.get("Engine") not in _OWN_STORAGE
    zones = {m[_ID]: m["AvailabilityZone"] for m in sorted(members, key=lambda m: m.get("PromotionTier", 15))}
    writer = next((member for member in members if member.get("IsClusterWriter")), None)
    writer_zone = writer["AvailabilityZone"] if writer else ""
    store = DataStore("rds", name, sorted(set(zones.values())), bool(writer), writer_zone)
    store.has_regional_data = shares_storage
    if len(store.zones) > 1:
        target = next(instance for instance, zone in zones.items() if zone != writer_zone)
        to = ["--target-db-instance-identifier", target] if shares_storage else []
        store.command = _command(aws, "rds", "failover-db-cluster", "--db-cluster-identifier", name, *to)
    elif shares_storage:
        store.command = _new_instance_elsewhere(aws, cluster, writer or members[0])
    return store


def _new_instance_elsewhere(aws: Aws, cluster: Mapping[str, Any], like: Mapping[str, Any]) -> str:
    name, subnets = cluster["DBClusterIdentifier"], like["DBSubnetGroup"].get("Subnets", [])
    zones = {subnet["SubnetAvailabilityZone"]["Name"] for subnet in subnets} or set(
        cluster.get("AvailabilityZones", [])
    )
    zone = min(zones - {like["AvailabilityZone"]}, default="ANOTHER_ZONE")
    flags = {
        "--db-cluster-identifier": name,
        "--db-instance-identifier": f"{name[:40].rstrip('-')}-{zone}",  # an identifier has at most 63 characters
        "--engine": cluster.get("Engine", "ENGINE"),
        "--db-instance-class": like.get("DBInstanceClass", "CLASS"),
        "--availability-zone": zone,
    }
    return _command(aws, "rds", "create-db-instance", *chain.from_iterable(flags.items()))


def _elasticache(aws: Aws, vpc: str) -> Iterator[DataStore]:
    read = partial(aws.pages, "elasticache")
    subnets = read("describe_cache_subnet_groups", "CacheSubnetGroups")
    if not (ours := {group["CacheSubnetGroupName"] for group in subnets if group.get("VpcId") == vpc}):
        return
    caches = read("describe_cache_clusters", "CacheClusters", ShowCacheNodeInfo=True)
    caches = [c for c in caches if c.get("CacheSubnetGroupName") in ours and _is_serving(c.get("CacheClusterStatus"))]
    for cache in (cache for cache in caches if not cache.get("ReplicationGroupId")):
        if zones := {node["CustomerAvailabilityZone"] for node in cache.get("CacheNodes", [])}:
            yield DataStore("elasticache", cache["CacheClusterId"], sorted(zones))
    for group in read("describe_replication_groups", "ReplicationGroups"):
        if any(cache.get("ReplicationGroupId") == group["ReplicationGroupId"] for cache in caches):
            yield from (
                _shard(aws, group, shard) for shard in group.get("NodeGroups", []) if shard.get("NodeGroupMembers")
            )


def _shard(aws: Aws, group: Mapping[str, Any], shard: Mapping[str, Any]) -> DataStore:
    name, members, is_automatic = (
        group["ReplicationGroupId"],
        shard["NodeGroupMembers"],
        group.get("AutomaticFailover") == "enabled",
    )
    zones = {member["CacheClusterId"]: member["PreferredAvailabilityZone"] for member in members}
    writer = next((zones[m["CacheClusterId"]] for m in members if m.get("CurrentRole") == "primary"), "")
    elsewhere, command = [cache for cache, zone in zones.items() if zone != writer], ""
    # AWS names no primary in cluster mode. And it picks the new primary itself, which could be in the same zone.
    if writer and is_automatic and 0 < len(elsewhere) == len(zones) - 1:
        how = ["test-failover", "--node-group-id", shard["NodeGroupId"]]
        command = _command(aws, "elasticache", *how, "--replication-group-id", name)
    elif writer and not is_automatic and elsewhere:
        how = ["modify-replication-group", "--primary-cluster-id", elsewhere[0], "--apply-immediately"]
        command = _command(aws, "elasticache", *how, "--replication-group-id", name)
    part = shard["NodeGroupId"] if len(group["NodeGroups"]) > 1 else ""
    return DataStore("elasticache", name, sorted(set(zones.values())), True, writer, is_automatic, command, part)


def _msk(aws: Aws, vpc: str) -> Iterator[DataStore]:
    clusters = [c for c in aws.pages("kafka", "list_clusters_v2", "ClusterInfoList") if _is_serving(c.get("State"))]
    zone_of = zones_of_subnets(aws, vpc) if clusters else {}
    for cluster in clusters:
        subnets = cluster.get("Provisioned", {}).get("BrokerNodeGroupInfo", {}).get("ClientSubnets", [])
        subnets += [s for config in cluster.get("Serverless", {}).get("VpcConfigs", []) for s in config["SubnetIds"]]
        if zones := {zone_of[subnet] for subnet in subnets if subnet in zone_of}:
            yield DataStore("msk", cluster["ClusterName"], sorted(zones))


def _opensearch(aws: Aws, vpc: str) -> Iterator[DataStore]:
    names = [domain["DomainName"] for domain in aws.pages("opensearch", "list_domain_names", "DomainNames")]
    for batch in chunks(names, _DOMAINS_PER_CALL):
        for domain in aws.pages("opensearch", "describe_domains", "DomainStatusList", DomainNames=batch):
            if (network := domain.get("VPCOptions", {})).get("VPCId") == vpc and not domain.get("Deleted"):
                zones = sorted(network["AvailabilityZones"])
                why = _why_two_zones_are_too_few(aws, domain["ClusterConfig"]) if len(zones) == 2 else ""
                yield DataStore("opensearch", domain["DomainName"], zones, lost_quorum=why)


def _why_two_zones_are_too_few(aws: Aws, config: Mapping[str, Any]) -> str:
    """Returns why the domain would lose its master with a zone, or an empty string.

    AWS puts dedicated master nodes in three zones if the Region has three, whatever the domain's own zones.
    """
    if not config.get("DedicatedMasterEnabled"):
        return "The domain has two zones and no dedicated master nodes, so it cannot elect a master if one is lost."
    if len(aws.zone_ids()) < 3:
        return "Most of the domain's master nodes are in one of its two zones, and AWS does not say which."
    return ""


def _efs(aws: Aws, vpc: str) -> Iterator[DataStore]:
    """Yields each file system, with the zones of its mount targets. A One Zone file system has one mount target."""
    for system in aws.pages("efs", "describe_file_systems", "FileSystems"):
        targets = aws.pages("efs", "describe_mount_targets", "MountTargets", FileSystemId=system["FileSystemId"])
        targets = [target for target in targets if _is_serving(target["LifeCycleState"])]
        if zones := {target["AvailabilityZoneName"] for target in targets if target.get("VpcId") == vpc}:
            yield DataStore("efs", system["FileSystemId"], sorted(zones))


def _memorydb(aws: Aws, vpc: str) -> Iterator[DataStore]:
    """Yields each shard.

    AWS does not say which node is its primary. A transaction log keeps its data in several zones.
    """
    subnets = aws.pages("memorydb", "describe_subnet_groups", "SubnetGroups")
    if not (ours := {group["Name"] for group in subnets if group.get("VpcId") == vpc}):
        return
    for cluster in aws.pages("memorydb", "describe_clusters", "Clusters", ShowShardDetails=True):
        if cluster.get("SubnetGroupName") not in ours or not _is_serving(cluster.get("Status")):
            continue
        for shard in (shards := cluster.get("Shards", [])):
            if zones := {node["AvailabilityZone"] for node in shard.get("Nodes", []) if "AvailabilityZone" in node}:
                part = shard["Name"] if len(shards) > 1 else ""
                yield DataStore("memorydb", cluster["Name"], sorted(zones), True, shard=part, has_regional_data=True)


def _mq(aws: Aws, vpc: str) -> Iterator[DataStore]:
    """Yields each broker, with the zones of its subnets.

    AWS does not say which of an active and a standby is active.
    """
    brokers = [one for one in aws.pages("mq", "list_brokers", "BrokerSummaries") if _is_serving(one.get("BrokerState"))]
    zone_of = zones_of_subnets(aws, vpc) if brokers else {}
    for broker in brokers:
        subnets = aws.pages("mq", "describe_broker", "SubnetIds", BrokerId=broker["BrokerId"])
        if zones := {zone_of[subnet] for subnet in subnets if subnet in zone_of}:
            has_a_standby = broker["DeploymentMode"] == "ACTIVE_STANDBY_MULTI_AZ"
            yield DataStore("mq", broker["BrokerName"], sorted(zones), has_writer=has_a_standby)


def _fsx(aws: Aws, vpc: str) -> Iterator[DataStore]:
    """Yields each file system. A Multi-AZ one has two subnets, and AWS does not say which of them serves now."""
    listed = aws.pages("fsx", "describe_file_systems", "FileSystems")
    systems = [system for system in listed if system.get("VpcId") == vpc and _is_serving(system.get("Lifecycle"))]
    zone_of = zones_of_subnets(aws, vpc) if systems else {}
    for system in systems:
        if zones := {zone_of[subnet] for subnet in system.get("SubnetIds", []) if subnet in zone_of}:
            yield DataStore("fsx", system["FileSystemId"], sorted(zones), has_writer=len(zones) > 1)


_READERS: dict[str, Callable[[Aws, str], Iterator[DataStore]]] = {
    "rds": _rds,
    "elasticache": _elasticache,
    "msk": _msk,
    "opensearch": _opensearch,
    "efs": _efs,
    "memorydb": _memorydb,
    "mq": _mq,
    "fsx": _fsx,
}
