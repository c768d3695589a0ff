"""Things that an ordinary AWS account has, and the sandbox's starts without."""

import os

from shiftbook.sandbox import CLUSTER
from shiftbook.sandbox.cluster.nodes import USUAL, new_node, zone_labels
from support.roles import make_role


def subnets(bench):
    return bench.eks.describe_cluster(name=CLUSTER)["cluster"]["resourcesVpcConfig"]["subnetIds"]


def scaling_group(bench, name, zones=3, **more):
    """A self-managed node group. Returns its ARN."""
    scaling = bench.client("autoscaling")
    scaling.create_launch_configuration(LaunchConfigurationName=name, ImageId="ami-12c6146b", InstanceType="m6i.xlarge")
    bench.callback(scaling.delete_launch_configuration, LaunchConfigurationName=name)
    scaling.create_auto_scaling_group(
        AutoScalingGroupName=name,
        LaunchConfigurationName=name,
        MaxSize=1,
        VPCZoneIdentifier=",".join(subnets(bench)[:zones]),
        Tags=[{"Key": f"kubernetes.io/cluster/{CLUSTER}", "Value": "owned"}],
        **{"MinSize": 0} | more,
    )
    bench.callback(scaling.delete_auto_scaling_group, AutoScalingGroupName=name, ForceDelete=True)
    (group,) = scaling.describe_auto_scaling_groups(AutoScalingGroupNames=[name])["AutoScalingGroups"]
    return group["AutoScalingGroupARN"]


def registered_group(bench, name):
    scaling_group(bench, name)
    policy = {"ZonalShiftEnabled": True, "ImpairedZoneHealthCheckBehavior": "IgnoreUnhealthy"}
    scaling = bench.client("autoscaling")
    scaling.update_auto_scaling_group(AutoScalingGroupName=name, AvailabilityZoneImpairmentPolicy=policy)


def add_node(bench, name, zone, **labels):
    """Only pods that tolerate the taint `apart` go there."""
    node = new_node(USUAL, zone_labels(zone, "") | labels, [{"key": "apart", "effect": "NoSchedule"}])
    node["metadata"]["name"] = node["metadata"]["labels"]["kubernetes.io/hostname"] = name
    del node["metadata"]["labels"]["topology.k8s.aws/zone-id"]
    bench.create("/api/v1/nodes", node)


def use_profile(bench, text):
    """In place of the sandbox's variables, and with a home of its own."""
    (config := bench.folder / "aws-config").write_text(f"[profile me]\n{text}\n")
    os.environ.update(AWS_CONFIG_FILE=str(config), AWS_PROFILE="me", HOME=str(bench.folder))
    del os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]


def temporary_keys(bench):
    """As `aws configure export-credentials` prints them."""
    role = make_role(bench.iam, bench.eks, "on-call", ["system:masters"])
    given = bench.client("sts").assume_role(RoleArn=role, RoleSessionName="me")["Credentials"]
    return {
        "AWS_ACCESS_KEY_ID": given["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": given["SecretAccessKey"],
        "AWS_SESSION_TOKEN": given["SessionToken"],
        "AWS_CREDENTIAL_EXPIRATION": given["Expiration"].isoformat(),
    }


def findings(bench, *rules):
    found = bench.run("audit", "--format", "json").json["findings"]
    return {(finding["rule"], finding["name"]): finding for finding in found if finding["rule"] in rules}
