"""What the sandbox's AWS account contains at the start, and lookups in moto for the other stand-ins."""

import json
from fnmatch import fnmatchcase
from typing import Any

import botocore.session
from moto.backends import get_backend
from moto.ec2.models.availability_zones_and_regions import RegionsAndZonesBackend, Zone

from shiftbook.clients.aws import Aws
from shiftbook.sandbox import ACCOUNT, CLUSTER, CLUSTER_ARN, FIS_ROLE, KARPENTER_ROLE, REGION


class Account:
    def __init__(self, zone_ids: dict[str, str], groups: dict[str, list[str]]) -> None:
        """Creates the account. `groups` are the managed node groups, with the zone of each of their nodes."""
        self._aws = aws = Aws(REGION, 120, botocore.session.Session())
        self.zone_ids = zone_ids
        self.vpc = vpc = aws.ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
        self._subnets = []
        for index, zone in enumerate(zone_ids):
            created = aws.ec2.create_subnet(VpcId=vpc, AvailabilityZone=zone, CidrBlock=f"10.0.{index * 32}.0/19")
            self._subnets.append(created["Subnet"]["SubnetId"])
        self.subnets = dict(zip(zone_ids, self._subnets, strict=True))
        group = aws.ec2.create_security_group(GroupName="nodes", Description="nodes", VpcId=vpc)["GroupId"]
        aws.ec2.create_tags(
            Resources=[group, *self._subnets], Tags=[{"Key": "karpenter.sh/discovery", "Value": CLUSTER}]
        )
        aws.eks.create_cluster(
            name=CLUSTER,
            version="1.34",
            roleArn=self._role("sandbox-cluster", "eks.amazonaws.com"),
            resourcesVpcConfig={"subnetIds": self._subnets},
        )
        node_role = self._role("sandbox-node", "ec2.amazonaws.com")
        for name, zones in groups.items():
            aws.eks.create_nodegroup(
                clusterName=CLUSTER,
                nodegroupName=name,
                subnets=[subnet for zone, subnet in self.subnets.items() if zone in zones],
                nodeRole=node_role,
                scalingConfig={"minSize": len(zones), "desiredSize": len(zones), "maxSize": 2 * len(zones)},
            )
        # As on a cluster set up before zonal shift: it may describe the cluster, but not ask ARC.
        self._role(KARPENTER_ROLE, "pods.eks.amazonaws.com")
        allow = {"Effect": "Allow", "Action": "eks:DescribeCluster", "Resource": CLUSTER_ARN}
        aws.iam.put_role_policy(RoleName=KARPENTER_ROLE, PolicyName="controller", PolicyDocument=_policy(allow))
        self._role(FIS_ROLE, "fis.amazonaws.com")
        services = ("arc-zonal-shift", "autoscaling", "ec2", "elasticache", "kms", "rds", "tag")
        faults = {"Effect": "Allow", "Action": [f"{service}:*" for service in services], "Resource": "*"}
        aws.iam.put_role_policy(RoleName=FIS_ROLE, PolicyName="faults", PolicyDocument=_policy(faults))
        aws.cloudwatch.put_metric_data(Namespace="Shop", MetricData=[{"MetricName": "ErrorRate", "Value": 0}])

    def register_cluster(self) -> None:
        self._aws.eks.update_cluster_config(name=CLUSTER, zonalShiftConfig={"enabled": True})

    def let_karpenter_ask_arc(self) -> None:
        allow = {"Effect": "Allow", "Action": "arc-zonal-shift:GetManagedResource", "Resource": "*"}
        self._aws.iam.put_role_policy(RoleName=KARPENTER_ROLE, PolicyName="arc", PolicyDocument=_policy(allow))

    def create_load_balancer(self, name: str, auto_mode: bool) -> str:
        """Creates one as the Load Balancer Controller would, with a target in each zone. Returns its host name."""
        elb, tag = self._aws.elb, "eks:eks-cluster-name" if auto_mode else "elbv2.k8s.aws/cluster"
        (balancer,) = elb.create_load_balancer(
            Name=name, Type="network", Subnets=self._subnets, Tags=[{"Key": tag, "Value": CLUSTER}]
        )["LoadBalancers"]
        created = elb.create_target_group(Name=name, Protocol="TCP", Port=80, VpcId=self.vpc, TargetType="ip")
        group = created["TargetGroups"][0]["TargetGroupArn"]
        elb.register_targets(
            TargetGroupArn=group, Targets=[{"Id": f"10.0.{index * 32}.4"} for index in range(len(self._subnets))]
        )
        elb.create_listener(
            LoadBalancerArn=balancer["LoadBalancerArn"],
            Protocol="TCP",
            Port=80,
            DefaultActions=[{"Type": "forward", "TargetGroupArn": group}],
        )
        return balancer["DNSName"]

    def _role(self, name: str, service: str) -> str:
        trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": service}}
        return self._aws.iam.create_role(RoleName=name, AssumeRolePolicyDocument=_policy(trust))["Role"]["Arn"]


def own_zones(count: int) -> dict[str, str]:
    """Returns the cluster's zones, and adds a Local Zone that the account has opted in to."""
    zones = RegionsAndZonesBackend.zones[REGION]
    chosen = dict(sorted((zone.name, zone.zone_id) for zone in zones)[:count])
    zones.append(Zone(f"{REGION}-lax-1a", REGION, "usw2-lax1-az1", "local-zone"))
    return chosen


def adopt_zones(given: dict[str, str]) -> dict[str, str]:
    """Makes these the Region's zones, wherever they really are, so that selectors and volumes need no rewriting."""
    everywhere = RegionsAndZonesBackend.zones
    usual = {zone.name: zone.zone_id for zones in everywhere.values() for zone in zones}
    ids = {name: given[name] or usual.get(name, "") for name in given}
    if not all(ids.values()) or len(set(ids.values())) < len(ids):
        ids = {name: given[name] or f"copy-az{number}" for number, name in enumerate(given, 1)}
    everywhere.clear()
    everywhere[REGION] = [Zone(name=name, region_name=REGION, zone_id=zone_id) for name, zone_id in ids.items()]
    return ids


def _policy(statement: dict[str, Any]) -> str:
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


def load_balancers() -> list[str]:
    return sorted(get_backend("elbv2")[ACCOUNT][REGION].load_balancers)


def registered_load_balancers() -> list[str]:
    balancers = get_backend("elbv2")[ACCOUNT][REGION].load_balancers
    return [arn for arn, found in balancers.items() if found.attrs.get("zonal_shift.config.enabled") == "true"]


def find_role(arn: str) -> Any:
    return next((role for role in get_backend("iam")[ACCOUNT]["aws"].roles.values() if role.arn == arn), None)


def decide(role_arn: str, action: str, resource: str, context: dict[str, str]) -> str | None:
    """Returns IAM's decision from a role's own policies, or None for no such role. Only string conditions count."""
    if not (role := find_role(role_arn)):
        return None
    attached = (next(v for v in policy.versions if v.is_default).document for policy in role.managed_policies.values())
    effects = {
        statement["Effect"]
        for document in (*role.policies.values(), *attached)
        for statement in _many(json.loads(document)["Statement"])
        if any(fnmatchcase(action.lower(), pattern.lower()) for pattern in _many(statement.get("Action", [])))
        and any(fnmatchcase(resource, pattern) for pattern in _many(statement.get("Resource", [])))
        and all(
            any(fnmatchcase(context.get(key, ""), pattern) for pattern in _many(patterns)) != ("Not" in operator)
            for operator, tests in statement.get("Condition", {}).items()
            for key, patterns in tests.items()
        )
    }
    return "explicitDeny" if "Deny" in effects else "allowed" if effects else "implicitDeny"


def _many(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
