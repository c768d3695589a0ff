"""The sources of evidence, and data stores as AWS describes them."""

from shiftbook.sandbox import CLUSTER
from shiftbook.settings import Settings

EVERYTHING = {
    "evidence": {"sources": Settings().evidence.sources, "patience": "60s"},
    "data_stores": Settings().data_stores,
}


def states(status, source):
    return [next(r["state"] for r in zone["evidence"] if r["source"] == source) for zone in status["zones"]]


def vpc_of(bench):
    subnets = bench.eks.describe_cluster(name=CLUSTER)["cluster"]["resourcesVpcConfig"]["subnetIds"]
    found = bench.client("ec2").describe_subnets(SubnetIds=subnets)["Subnets"]
    return found[0]["VpcId"], {subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in found}


def instance(vpc, name, zone, **more):
    return {"DBInstanceIdentifier": name, "AvailabilityZone": zone, "DBSubnetGroup": {"VpcId": vpc}, **more}


def database(bench, name, zone, standby=None):
    more = {"MultiAZ": True, "SecondaryAvailabilityZone": standby} if standby else {}
    return {"rds:DescribeDBInstances": {"DBInstances": [instance(vpc_of(bench)[0], name, zone, **more)]}}
