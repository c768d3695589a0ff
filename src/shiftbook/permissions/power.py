"""What the FIS role needs for a power interruption, with only the opt-ins that the settings name."""

from collections.abc import Iterator
from typing import Any

from shiftbook.model import power
from shiftbook.permissions.home import Home
from shiftbook.settings import Settings
from shiftbook.settings.schema import PowerSettings

Json = dict[str, Any]

FOR_ENCRYPTED_VOLUMES = "kms:CreateGrant"
_LAUNCH_ERRORS = [power.REFUSE_ROLE_LAUNCHES, power.REFUSE_GROUP_LAUNCHES]


def power_actions(wanted: PowerSettings) -> list[str]:
    """Returns the FIS actions that a template can have with these settings."""
    opt_ins = {
        power.CUT_SUBNETS: wanted.cut_subnets,
        power.FAIL_OVER_DATABASES: wanted.rds_clusters,
        power.INTERRUPT_CACHE: wanted.cache_groups,
    }
    return [power.STOP_INSTANCES, *_LAUNCH_ERRORS, *(action for action, names in opt_ins.items() if names)]


def cache_arns(wanted: PowerSettings, home: Home) -> list[str]:
    return [home.arn("elasticache", f"replicationgroup:{name.lower()}") for name in wanted.cache_groups]


def power_statements(settings: Settings, home: Home) -> Iterator[Json]:
    wanted = settings.power
    yield _allow("FindInstancesAndGroups", "autoscaling:DescribeAutoScalingGroups ec2:DescribeInstances", ["*"])
    yield _allow(
        "StopOwnInstances",
        "ec2:StartInstances ec2:StopInstances",
        [home.arn("ec2", "instance/*")],
        StringLike={f"aws:ResourceTag/kubernetes.io/cluster/{settings.cluster}": "*"},
    )
    yield _allow(
        "StartEncryptedInstances",
        FOR_ENCRYPTED_VOLUMES,
        [home.arn("kms", "key/*")],
        StringLike={"kms:ViaService": "ec2.*.amazonaws.com"},
        Bool={"kms:GrantIsForAWSResource": "true"},
    )
    # The FIS guide's own example has one statement for each of the two condition keys.
    yield _allow("RefuseLaunches", "ec2:InjectApiError", ["*"], StringEquals={"ec2:FisActionId": _LAUNCH_ERRORS})
    launchers = [
        settings.karpenter.role_arn or home.arn("iam", "role/*"),
        home.arn("autoscaling", "autoScalingGroup:*"),
    ]
    of_targets: Json = {
        "ForAllValues:ArnLike": {"ec2:FisTargetArns": launchers},
        "Null": {"ec2:FisTargetArns": "false"},
    }
    yield _allow("RefuseLaunchesOf", "ec2:InjectApiError", ["*"], **of_targets)
    if wanted.cut_subnets:
        yield from _to_cut_subnets(wanted.cut_subnets, home)
    if wanted.rds_clusters:
        clusters = [home.arn("rds", f"cluster:{name.lower()}") for name in wanted.rds_clusters]
        yield _allow("FindDatabases", "rds:DescribeDBClusters", ["*"])
        yield _allow("FailOverDatabases", "rds:FailoverDBCluster", clusters)
    if wanted.cache_groups:
        yield _allow("FindCaches", "elasticache:DescribeReplicationGroups tag:GetResources", ["*"])
        yield _allow("InterruptCaches", "elasticache:InterruptClusterAzPower", cache_arns(wanted, home))


def _to_cut_subnets(subnets: list[str], home: Home) -> Iterator[Json]:
    """Yields the rights to copy a subnet's network ACL, to swap the copy in, and to swap the original back."""
    acls, vpcs = home.arn("ec2", "network-acl/*"), home.arn("ec2", "vpc/*")
    reads = "DescribeManagedPrefixLists DescribeNetworkAcls DescribeSubnets DescribeVpcs GetManagedPrefixListEntries"
    tagged = {"aws:RequestTag/managedByFIS": "true"}
    yield _allow("FindSubnets", " ".join(f"ec2:{read}" for read in reads.split()), ["*"])
    yield _allow("CreateAcl", "ec2:CreateNetworkAcl", [acls], StringEquals=tagged)
    yield _allow("CreateAclInVpc", "ec2:CreateNetworkAcl", [vpcs])
    yield _allow("TagAcl", "ec2:CreateTags", [acls], StringEquals=tagged | {"ec2:CreateAction": "CreateNetworkAcl"})
    own = {"ec2:ResourceTag/managedByFIS": "true"}
    yield _allow("EditOwnAcl", "ec2:CreateNetworkAclEntry ec2:DeleteNetworkAcl", [acls], StringEquals=own)
    named = [home.arn("ec2", f"subnet/{subnet}") for subnet in subnets]
    yield _allow("SwapAcl", "ec2:ReplaceNetworkAclAssociation", [acls, *named])


def _allow(sid: str, actions: str, resources: list[str], **conditions: Json) -> Json:
    statement = {"Sid": sid, "Effect": "Allow", "Action": actions.split(), "Resource": resources}
    return statement | ({"Condition": conditions} if conditions else {})
