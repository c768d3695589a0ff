"""Things that an ordinary AWS account has, and the sandbox's starts without."""

import os

from shiftbook.sandbox import ACCOUNT, CLUSTER, FIS_ROLE_ARN, REGION
from shiftbook.sandbox.cluster.nodes import USUAL, new_node, zone_labels
from support.bench import ALARM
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


def outcome_alarm(bench):
    """Creates the alarm, in the state OK, unless it exists. Returns its ARN."""
    if not (found := bench.cloudwatch.describe_alarms(AlarmNames=[ALARM["name"]])["MetricAlarms"]):
        bench.cloudwatch.put_metric_alarm(
            AlarmName=ALARM["name"],
            Namespace=ALARM["namespace"],
            MetricName=ALARM["metric"],
            Threshold=ALARM["threshold"],
            Statistic="Average",
            Period=60,
            EvaluationPeriods=1,
            ComparisonOperator="GreaterThanThreshold",
        )
        return outcome_alarm(bench)
    return found[0]["AlarmArn"]


def power_settings(bench, **more):
    """Returns what `bench.configure` needs for `drill --depth power`. Tables in `more` are merged into these."""
    outcome_alarm(bench)
    own = {"power": {"allow": True, "shift_after": "1s"}, "drill": {"fis_role_arn": FIS_ROLE_ARN}}
    return {"alarms": [{"name": ALARM["name"]}]} | more | {key: own[key] | more.get(key, {}) for key in own}


def stores_to_fail(bench, zone, other_zone):
    """Adds the RDS cluster `orders` and the ElastiCache group `sessions`, which has the tag Name=sessions.

    Each has its writer in the first zone. Returns the RDS cluster's ARN.
    """
    arn, zones = f"arn:aws:rds:{REGION}:{ACCOUNT}:cluster:orders", (zone, other_zone)
    members = [{"DBInstanceIdentifier": f"orders-{one}", "IsClusterWriter": one == zone} for one in zones]
    cluster = {"DBClusterIdentifier": "orders", "DBClusterArn": arn, "DBClusterMembers": members}
    instances = [{"DBInstanceIdentifier": f"orders-{one}", "AvailabilityZone": one} for one in zones]
    cache = {
        "ReplicationGroupId": "sessions",
        "ARN": f"arn:aws:elasticache:{REGION}:{ACCOUNT}:replicationgroup:sessions",
        "MultiAZ": "enabled",
        "NodeGroups": [{"NodeGroupMembers": [{"PreferredAvailabilityZone": one} for one in zones]}],
        "Tags": [{"Key": "Name", "Value": "sessions"}],
    }
    answers = {
        "rds:DescribeDBClusters": {"DBClusters": [cluster]},
        "rds:DescribeDBInstances": {"DBInstances": instances},
        "elasticache:DescribeReplicationGroups": {"ReplicationGroups": [cache]},
    }
    bench.switch(answers=answers)
    return arn


def engage_safety_lever(bench, status="engaged"):
    bench.client("fis").update_safety_lever_state(id="default", state={"status": status, "reason": "A freeze."})


def instance_states(bench, zone):
    """Returns the state of each instance in the zone, by its id."""
    found = bench.client("ec2").describe_instances(Filters=[{"Name": "availability-zone", "Values": [zone]}])
    return {one["InstanceId"]: one["State"]["Name"] for group in found["Reservations"] for one in group["Instances"]}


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
