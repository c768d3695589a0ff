import re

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


def test_a_denied_read_is_not_judged(bench):
    bench.configure(data_stores=["rds", "msk"])
    bench.fault("kafka:*", "denied", times=9)
    gaps = bench.run("audit", "--format", "json").json["not_judged"]
    assert [(gap["kind"], gap["name"]) for gap in gaps] == [("DataStore", "msk")]
