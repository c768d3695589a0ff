"""The data stores in a VPC: one short reader for each service."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from shiftbook.clients.aws import Aws
from shiftbook.clients.connection import Clients
from shiftbook.clients.network import zones_of_subnets
from shiftbook.errors import describe_error
from shiftbook.model.data_stores import KIND, DataStore
from shiftbook.model.kube import Ref
from shiftbook.model.objects import NotJudged, Objects
from shiftbook.waiting import read_side_by_side, retrying

_DOMAINS_PER_CALL = 5


def read_data_stores(clients: Clients, seconds: float) -> tuple[list[DataStore], list[NotJudged]]:
    """And the kinds that could not be read in that time."""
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


def _rds(aws: Aws, vpc: str) -> Iterator[DataStore]:
    everyone = aws.pages("rds", "describe_db_instances", "DBInstances")
    placed = (one for one in everyone if one.get("DBSubnetGroup", {}).get("VpcId") == vpc and "AvailabilityZone" in one)
    here = {one["DBInstanceIdentifier"]: one for one in placed}
    zone_of = {one["DBInstanceIdentifier"]: one.get("AvailabilityZone", "") for one in everyone}
    for name, one in here.items():
        if one.get("DBClusterIdentifier") or one.get("ReadReplicaSourceDBInstanceIdentifier") in here:
            continue
        zone, standby = one["AvailabilityZone"], one.get("SecondaryAvailabilityZone", "another zone")
        replicas = [r for r in one.get("ReadReplicaDBInstanceIdentifiers", []) if zone_of.get(r, zone) != zone]
        zones, command = {zone, *(zone_of[replica] for replica in replicas)}, ""
        if one.get("MultiAZ"):
            zones.add(standby)
            command = _command(aws, "rds", "reboot-db-instance", "--db-instance-identifier", name, "--force-failover")
        elif replicas:
            command = _command(aws, "rds", "promote-read-replica", "--db-instance-identifier", replicas[0])
        yield DataStore("rds", name, sorted(zones), True, zone, bool(one.get("MultiAZ")), command)
    if any(one.get("DBClusterIdentifier") for one in here.values()):
        for cluster in aws.pages("rds", "describe_db_clusters", "DBClusters"):
            if members := [m for m in cluster.get("DBClusterMembers", []) if m["DBInstanceIdentifier"] in here]:
                yield _rds_cluster(aws, cluster, members, zone_of)


def _rds_cluster(aws: Aws, cluster: Mapping[str, Any], members: list[Any], zone_of: dict[str, str]) -> DataStore:
    """Its own AvailabilityZones are where instances could go, and not where they are."""
    name, ranked = cluster["DBClusterIdentifier"], sorted(members, key=lambda m: m.get("PromotionTier", 15))
    zones = {member["DBInstanceIdentifier"]: zone_of[member["DBInstanceIdentifier"]] for member in ranked}
    writer = next((zones[m["DBInstanceIdentifier"]] for m in members if m.get("IsClusterWriter")), "")
    target = next((instance for instance, zone in zones.items() if zone != writer), "")
    to = [] if cluster.get("Engine") in ("mysql", "postgres") else ["--target-db-instance-identifier", target]
    command = _command(aws, "rds", "failover-db-cluster", "--db-cluster-identifier", name, *to) if target else ""
    return DataStore("rds", name, sorted(set(zones.values())), bool(writer), writer, True, command)


def _elasticache(aws: Aws, vpc: str) -> Iterator[DataStore]:
    read = partial(aws.pages, "elasticache")
    subnets = read("describe_cache_subnet_groups", "CacheSubnetGroups")
    if not (ours := {group["CacheSubnetGroupName"] for group in subnets if group.get("VpcId") == vpc}):
        return
    caches = read("describe_cache_clusters", "CacheClusters", ShowCacheNodeInfo=True)
    caches = [cache for cache in caches if cache.get("CacheSubnetGroupName") in ours]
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
    target = next((cache for cache, zone in zones.items() if zone != writer), "")
    if is_automatic:
        how = ["test-failover", "--node-group-id", shard["NodeGroupId"]]
    else:
        how = ["modify-replication-group", "--primary-cluster-id", target, "--apply-immediately"]
    command = _command(aws, "elasticache", *how, "--replication-group-id", name) if target else ""
    part = shard["NodeGroupId"] if len(group["NodeGroups"]) > 1 else ""
    return DataStore("elasticache", name, sorted(set(zones.values())), True, writer, is_automatic, command, part)


def _msk(aws: Aws, vpc: str) -> Iterator[DataStore]:
    clusters = aws.pages("kafka", "list_clusters_v2", "ClusterInfoList")
    zone_of = zones_of_subnets(aws, vpc) if clusters else {}
    for cluster in clusters:
        subnets = cluster.get("Provisioned", {}).get("BrokerNodeGroupInfo", {}).get("ClientSubnets", [])
        subnets += [s for config in cluster.get("Serverless", {}).get("VpcConfigs", []) for s in config["SubnetIds"]]
        if zones := {zone_of[subnet] for subnet in subnets if subnet in zone_of}:
            yield DataStore("msk", cluster["ClusterName"], sorted(zones))


def _opensearch(aws: Aws, vpc: str) -> Iterator[DataStore]:
    names = [domain["DomainName"] for domain in aws.pages("opensearch", "list_domain_names", "DomainNames")]
    for start in range(0, len(names), _DOMAINS_PER_CALL):
        batch = names[start : start + _DOMAINS_PER_CALL]
        for domain in aws.pages("opensearch", "describe_domains", "DomainStatusList", DomainNames=batch):
            if (network := domain.get("VPCOptions", {})).get("VPCId") == vpc:
                yield DataStore("opensearch", domain["DomainName"], sorted(network["AvailabilityZones"]))


def _efs(aws: Aws, vpc: str) -> Iterator[DataStore]:
    """It is reached only through its mount targets, of which a One Zone file system has one."""
    for system in aws.pages("efs", "describe_file_systems", "FileSystems"):
        targets = aws.pages("efs", "describe_mount_targets", "MountTargets", FileSystemId=system["FileSystemId"])
        if zones := {target["AvailabilityZoneName"] for target in targets if target.get("VpcId") == vpc}:
            yield DataStore("efs", system["FileSystemId"], sorted(zones))


_READERS: dict[str, Callable[[Aws, str], Iterator[DataStore]]] = {
    "rds": _rds,
    "elasticache": _elasticache,
    "msk": _msk,
    "opensearch": _opensearch,
    "efs": _efs,
}
