import re
from pathlib import Path

from shiftbook import clock
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.inputs.files import read_objects
from shiftbook.settings import Settings
from shiftbook.zone_health.next_steps import cannot_help
from support.bench import ZONE_A, ZONE_B, ZONE_C
from support.outages import EVERYTHING, instance, vpc_of


def one_of_each(bench):
    vpc, subnets = vpc_of(bench)
    instances = [
        instance(vpc, "single", ZONE_A),
        instance(vpc, "standby", ZONE_A, MultiAZ=True, SecondaryAvailabilityZone=ZONE_B),
        instance(vpc, "primary", ZONE_A, ReadReplicaDBInstanceIdentifiers=["replica"]),
        instance(vpc, "replica", ZONE_B, ReadReplicaSourceDBInstanceIdentifier="primary"),
        instance("vpc-other", "elsewhere", ZONE_A),
    ]
    clusters = []
    for name, zones in {"aurora": [ZONE_A, ZONE_A, ZONE_C], "huddled": [ZONE_B, ZONE_B]}.items():
        instances += [instance(vpc, f"{name}-{n}", zone, DBClusterIdentifier=name) for n, zone in enumerate(zones)]
        members = [{"DBInstanceIdentifier": f"{name}-{n}", "IsClusterWriter": not n} for n in range(len(zones))]
        everywhere = {"Engine": "aurora-postgresql", "AvailabilityZones": list(subnets)}
        clusters.append({"DBClusterIdentifier": name, "DBClusterMembers": members, **everywhere})
    caches = {"sessions-1": (ZONE_A, "primary"), "sessions-2": (ZONE_B, "replica")}
    members = [{"CacheClusterId": c, "PreferredAvailabilityZone": z, "CurrentRole": r} for c, (z, r) in caches.items()]
    shards = [{"NodeGroupId": "0001", "NodeGroupMembers": members}]
    cache_clusters = [{"CacheClusterId": cache, "ReplicationGroupId": "sessions"} for cache in caches]
    cache_clusters.append({"CacheClusterId": "memo", "CacheNodes": [{"CustomerAvailabilityZone": ZONE_C}]})
    brokers = {"ClientSubnets": list(subnets.values()), "InstanceType": "kafka.m5.large"}
    domain = {"DomainId": "123456789012/logs", "DomainName": "logs", "ClusterConfig": {}}
    domain["ARN"] = "arn:aws:es:us-west-2:123456789012:domain/logs"
    system = {"FileSystemId": "fs-0123abcd", "LifeCycleState": "available"}
    about = {"OwnerId": "123456789012", "CreationToken": "t", "CreationTime": 1, "NumberOfMountTargets": 1}
    about |= {"SizeInBytes": {"Value": 1}, "PerformanceMode": "generalPurpose", "Tags": []}
    target = {"MountTargetId": "fsmt-0123abcd", "SubnetId": subnets[ZONE_B], "AvailabilityZoneName": ZONE_B}
    lists = {
        "rds:DescribeDBInstances DBInstances": instances,
        "rds:DescribeDBClusters DBClusters": clusters,
        "elasticache:DescribeCacheSubnetGroups CacheSubnetGroups": [{"CacheSubnetGroupName": "g", "VpcId": vpc}],
        "elasticache:DescribeCacheClusters CacheClusters": [c | {"CacheSubnetGroupName": "g"} for c in cache_clusters],
        "elasticache:DescribeReplicationGroups ReplicationGroups": [
            {"ReplicationGroupId": "sessions", "AutomaticFailover": "enabled", "NodeGroups": shards}
        ],
        "kafka:ListClustersV2 ClusterInfoList": [
            {"ClusterName": "events", "Provisioned": {"BrokerNodeGroupInfo": brokers, "NumberOfBrokerNodes": 3}}
        ],
        "es:ListDomainNames DomainNames": [{"DomainName": "logs"}],
        "es:DescribeDomains DomainStatusList": [domain | {"VPCOptions": {"VPCId": vpc, "AvailabilityZones": [ZONE_C]}}],
        "elasticfilesystem:DescribeFileSystems FileSystems": [system | about],
        "elasticfilesystem:DescribeMountTargets MountTargets": [system | target | {"VpcId": vpc}],
    }
    answer_with(bench, lists)


def answer_with(bench, lists):
    """Each key is a call, and the member of its answer that holds the list."""
    bench.switch(answers={name.split()[0]: {name.split()[1]: found} for name, found in lists.items()})


def test_stores_are_audited_forecast_and_kept_in_the_snapshot(bench):
    one_of_each(bench)
    bench.configure(**EVERYTHING, audit={"depends_on": {"shop/flexible": ["rds/single"]}})
    assert bench.run("snapshot", "--output", "snapshot.json").code == 0
    audit = bench.run("audit", "--from", "snapshot.json", "--format", "json").json
    alone = {f["name"]: f["zones"] for f in audit["findings"] if f["rule"] == "data-store-single-zone"}
    assert alone == {
        "rds/single": [ZONE_A],
        "rds/primary": [ZONE_A],  # whose replica does not take over by itself
        "rds/huddled": [ZONE_B],
        "elasticache/memo": [ZONE_C],
        "opensearch/logs": [ZONE_C],
        "efs/fs-0123abcd": [ZONE_B],
    }
    assert [f["name"] for f in audit["findings"] if f["rule"] == "dependency-lost"] == ["flexible"]
    forecast = ("forecast", "--from", "snapshot.json", "--zone", ZONE_A)
    assert {
        store["name"]: store["state"] for store in bench.run(*forecast, "--format", "json").json["data_stores"]
    } == {
        "rds/single": "down",
        "rds/primary": "down",
        "rds/standby": "fails over",
        "rds/aurora": "fails over",
        "elasticache/sessions": "fails over",
        "msk/events": "fine",
    }
    assert re.search(r"DOWN +shop/flexible .*depends on rds/single", bench.run(*forecast).out)

    bench.switch(gray_zone=ZONE_A)
    stuck = bench.run("status", "--format", "json").json["cannot_help"]
    assert {
        one["workload"]: one["next_step"].partition(": aws ")[2] for one in stuck if ": aws " in one["next_step"]
    } == {
        name: f"{command} --region us-west-2"
        for name, command in {
            "rds/standby": "rds reboot-db-instance --db-instance-identifier standby --force-failover",
            "rds/primary": "rds promote-read-replica --db-instance-identifier replica",
            "rds/aurora": "rds failover-db-cluster --db-cluster-identifier aurora "
            "--target-db-instance-identifier aurora-2",
            "elasticache/sessions": "elasticache test-failover --node-group-id 0001 --replication-group-id sessions",
        }.items()
    }
    assert bench.writes() == []


def the_awkward_ones(bench):
    vpc, subnets = vpc_of(bench)
    group = {"VpcId": vpc, "Subnets": [{"SubnetAvailabilityZone": {"Name": zone}} for zone in (ZONE_A, ZONE_C)]}
    instances = [
        *(instance(vpc, state, ZONE_A, DBInstanceStatus=state) for state in ("stopped", "failed", "deleting")),
        instance(vpc, "source", ZONE_B, ReadReplicaDBInstanceIdentifiers=["reader", "failed"], MultiAZ=True),
        instance(vpc, "reader", ZONE_A, ReadReplicaSourceDBInstanceIdentifier="source"),
        instance(
            vpc, "lone-1", ZONE_A, DBClusterIdentifier="lone", DBInstanceClass="db.r6g.large", DBSubnetGroup=group
        ),
    ]
    aurora = {"DBClusterIdentifier": "lone", "Engine": "aurora-mysql"}
    aurora["DBClusterMembers"] = [{"DBInstanceIdentifier": "lone-1", "IsClusterWriter": True}]

    def cache(name, *members):
        nodes = [{"CacheClusterId": f"{name}-{n}", "PreferredAvailabilityZone": z} for n, z in enumerate(members)]
        if name != "cluster-mode":  # in which AWS gives no roles
            nodes[0]["CurrentRole"] = "primary"
        shards = [{"NodeGroupId": "0001", "NodeGroupMembers": nodes}]
        return {"ReplicationGroupId": name, "AutomaticFailover": "enabled", "NodeGroups": shards}

    def domain(name, **config):
        about = {"DomainId": name, "DomainName": name, "ARN": f"arn:aws:es:us-west-2:123456789012:domain/{name}"}
        return about | {"ClusterConfig": config, "VPCOptions": {"VPCId": vpc, "AvailabilityZones": [ZONE_A, ZONE_B]}}

    def shard(name, *zones):
        return {"Name": name, "Nodes": [{"AvailabilityZone": zone} for zone in zones]}

    caches = [cache("cluster-mode", ZONE_A, ZONE_B), cache("crowded", ZONE_A, ZONE_A, ZONE_B)]
    shards = [shard("0001", ZONE_A), shard("0002", ZONE_A, ZONE_B)]
    broker = {"BrokerId": "b-1", "BrokerName": "Orders", "DeploymentMode": "SINGLE_INSTANCE", "EngineType": "RABBITMQ"}
    return {
        "rds:DescribeDBInstances DBInstances": instances,
        "rds:DescribeDBClusters DBClusters": [aurora],
        "elasticache:DescribeCacheSubnetGroups CacheSubnetGroups": [{"CacheSubnetGroupName": "g", "VpcId": vpc}],
        "elasticache:DescribeCacheClusters CacheClusters": [one | {"CacheSubnetGroupName": "g"} for one in caches],
        "elasticache:DescribeReplicationGroups ReplicationGroups": caches,
        "es:ListDomainNames DomainNames": [{"DomainName": "no-masters"}, {"DomainName": "masters"}],
        "es:DescribeDomains DomainStatusList": [domain("no-masters"), domain("masters", DedicatedMasterEnabled=True)],
        "memorydb:DescribeSubnetGroups SubnetGroups": [{"Name": "g", "VpcId": vpc}],
        "memorydb:DescribeClusters Clusters": [{"Name": "carts", "SubnetGroupName": "g", "Shards": shards}],
        "mq:ListBrokers BrokerSummaries": [broker],
        "mq:DescribeBroker SubnetIds": [subnets[ZONE_A]],
        "fsx:DescribeFileSystems FileSystems": [
            {"FileSystemId": "fs-0000000000000000a", "VpcId": vpc, "SubnetIds": [subnets[ZONE_A]]},
            {"FileSystemId": "fs-000000000000000ab", "VpcId": vpc, "SubnetIds": [subnets[ZONE_A], subnets[ZONE_B]]},
        ],
    }


def test_each_store_gets_the_fate_and_the_advice_that_aws_documents(bench):
    answer_with(bench, the_awkward_ones(bench))
    bench.configure(data_stores=None, audit={"depends_on": {"shop/flexible": ["rds/reader"]}})
    assert bench.run("snapshot", "--output", "snapshot.json").code == 0
    findings = bench.run("audit", "--from", "snapshot.json", "--format", "json").json["findings"]
    assert {f["name"]: (f["severity"], f["zones"]) for f in findings if f["rule"] == "data-store-single-zone"} == {
        "rds/lone": ("high", [ZONE_A]),
        "opensearch/no-masters": ("high", [ZONE_A, ZONE_B]),
        "memorydb/carts": ("high", [ZONE_A]),
        "mq/orders": ("high", [ZONE_A]),
        "fsx/fs-0000000000000000a": ("high", [ZONE_A]),
    }
    assert [f["name"] for f in findings if f["rule"] == "dependency-lost"] == ["flexible"]

    forecasts = ClusterForecasts(Cluster(read_objects([Path("snapshot.json")])), Settings())
    stuck = {one.workload: f"{one.problem} {one.next_step}" for one in cannot_help(forecasts, ZONE_A, {}, clock.now())}
    expected = {
        "rds/reader": "Send its reads to rds/source",
        "rds/lone": "aws rds create-db-instance --db-cluster-identifier lone --db-instance-identifier lone-us-west-2c "
        "--engine aurora-mysql --db-instance-class db.r6g.large --availability-zone us-west-2c",
        "elasticache/cluster-mode": "Let AWS fail the store over",
        "elasticache/crowded": "Let AWS fail the store over",
        "opensearch/no-masters": "cannot elect a master",
        "memorydb/carts, shard 0001": "Its data is safe in other zones",
        "memorydb/carts, shard 0002": "The writer may be in us-west-2a",
        "mq/orders": "no copy outside",
        "fsx/fs-0000000000000000a": "no copy outside",
        "fsx/fs-000000000000000ab": "The store fails over",
    }
    assert {name for name in stuck if not name.startswith(("shop/", "kube-system/", "karpenter/"))} == expected.keys()
    assert [name for name, text in expected.items() if text not in stuck[name]] == [], stuck


def test_a_denied_read_is_not_judged(bench):
    bench.configure(data_stores=["rds", "msk"])
    bench.fault("kafka:*", "denied", times=9)
    gaps = bench.run("audit", "--format", "json").json["not_judged"]
    assert [(gap["kind"], gap["name"]) for gap in gaps] == [("DataStore", "msk")]
