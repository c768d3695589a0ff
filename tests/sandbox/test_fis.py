"""The FIS stand-in, driven through boto3 as any client would."""

import pytest
from botocore.exceptions import ClientError

from shiftbook.sandbox import ACCOUNT, CLUSTER, FIS_ROLE_ARN, KARPENTER_ROLE_ARN, REGION
from support.account import engage_safety_lever, instance_states, outcome_alarm
from support.bench import ALARM, ID_A, ZONE_A
from support.waiting import eventually

EC2 = f"arn:aws:ec2:{REGION}:{ACCOUNT}"
STOP = "aws:ec2:stop-instances"
NO_CAPACITY = {"duration": "PT5M", "availabilityZoneIdentifiers": ID_A, "percentage": "100"}


def step(action, key, kind, parameters, **selection):
    return {"actionId": action, "parameters": parameters}, key, {"resourceType": kind, **selection}


def stop(instances, **parameters):
    arns = [f"{EC2}:instance/{name}" for name in instances]
    parameters["startInstancesAfterDuration"] = "PT5M"
    return step(STOP, "Instances", "aws:ec2:instance", parameters, resourceArns=arns)


def refuse(role):
    action = "aws:ec2:api-insufficient-instance-capacity-error"
    return step(action, "Roles", "aws:iam:role", NO_CAPACITY, resourceArns=[role])


def start(bench, steps, **template):
    fis = bench.client("fis")
    usual = {
        "description": "test",
        "roleArn": FIS_ROLE_ARN,
        "stopConditions": [{"source": "none"}],
        "actions": {name: action | {"targets": {key: name}} for name, (action, key, _) in steps.items()},
        "targets": {name: target | {"selectionMode": "ALL"} for name, (_, _, target) in steps.items()},
    }
    created = fis.create_experiment_template(**usual | template)["experimentTemplate"]
    return fis.start_experiment(experimentTemplateId=created["id"])["experiment"]["id"]


def reaches(bench, status):
    """Waits for the newest experiment to have the status, and returns it."""
    return eventually(lambda: (found := bench.experiments()[-1])["state"]["status"] == status and found)


def statuses(experiment):
    return {name: action["state"]["status"] for name, action in experiment["actions"].items()}


def nodes_of(bench, zone):
    """The zone's nodes by their instance's id. The first is the node group's, and the others are Karpenter's."""
    nodes = bench.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={zone}")
    return dict(sorted((node["spec"]["providerID"].rpartition("/")[2], node["metadata"]["name"]) for node in nodes))


def test_the_nodes_are_in_ec2_as_they_would_be_on_aws(bench):
    ec2, (managed, launched, _) = bench.client("ec2"), nodes_of(bench, ZONE_A)
    (reservation,) = ec2.describe_instances(InstanceIds=[managed, launched])["Reservations"]
    tags = {one["InstanceId"]: {t["Key"]: t["Value"] for t in one["Tags"]} for one in reservation["Instances"]}
    group = bench.eks.describe_nodegroup(clusterName=CLUSTER, nodegroupName="system")["nodegroup"]
    name = group["resources"]["autoScalingGroups"][0]["name"]
    assert (tags[managed]["aws:autoscaling:groupName"], tags[managed]["eks:cluster-name"]) == (name, CLUSTER)
    assert (tags[launched]["karpenter.sh/nodepool"], tags[launched]["eks:eks-cluster-name"]) == ("default", CLUSTER)
    scaling = bench.client("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=[name])
    assert managed in [one["InstanceId"] for one in scaling["AutoScalingGroups"][0]["Instances"]]

    (subnet,) = {one["SubnetId"] for one in reservation["Instances"]}
    assert ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0]["AvailabilityZone"] == ZONE_A
    users = ec2.describe_network_interfaces(Filters=[{"Name": "subnet-id", "Values": [subnet]}])["NetworkInterfaces"]
    assert {one["Attachment"]["InstanceId"] for one in users if "Attachment" in one} == {*nodes_of(bench, ZONE_A)}
    assert sorted(one["Description"].split()[0] for one in users if one["Description"]) == ["Amazon", "ELB"]
    with pytest.raises(ClientError, match=r"InvalidInstanceID\.NotFound"):
        ec2.describe_instances(InstanceIds=["i-0123456789abcdef0"])


def test_only_the_targets_stop_and_fis_starts_them_again_by_itself(bench):
    bench.switch(eviction_delay=3600)
    first, second, spared = nodes = nodes_of(bench, ZONE_A)
    start(bench, {"stop": stop([first, second]), "refuse": refuse(KARPENTER_ROLE_ARN)})
    assert statuses(reaches(bench, "running")) == {"stop": "running", "refuse": "running"}
    eventually(lambda: bench.unreachable() == sorted([nodes[first], nodes[second]]))
    assert instance_states(bench, ZONE_A) == {first: "stopped", second: "stopped", spared: "running"}
    bench.age_experiments(300)
    action = reaches(bench, "completed")["actions"]["stop"]
    assert action["state"]["status"] == "completed"
    assert action["startTime"] <= action["endTime"]
    eventually(lambda: not bench.unreachable() and bench.all_ready())


def test_a_stopped_experiment_keeps_its_fault_until_it_has_cleaned_up(bench):
    bench.switch(eviction_delay=3600, experiment_stop_delay=3600)
    fis, (instance, *_) = bench.client("fis"), nodes_of(bench, ZONE_A)
    experiment = start(bench, {"stop": stop([instance])})
    reaches(bench, "running")
    assert fis.stop_experiment(id=experiment)["experiment"]["state"]["status"] == "stopping"
    assert instance_states(bench, ZONE_A)[instance] == "stopped"
    bench.switch(experiment_stop_delay=0)
    assert statuses(reaches(bench, "stopped")) == {"stop": "stopped"}
    assert instance_states(bench, ZONE_A)[instance] == "running"
    with pytest.raises(ClientError, match="final state"):
        fis.stop_experiment(id=experiment)


def test_an_alarm_stops_an_experiment_and_fails_the_next(bench):
    alarm = [{"source": "aws:cloudwatch:alarm", "value": outcome_alarm(bench)}]
    start(bench, {"refuse": refuse(KARPENTER_ROLE_ARN)}, stopConditions=alarm)
    reaches(bench, "running")
    bench.cloudwatch.set_alarm_state(AlarmName=ALARM["name"], StateValue="ALARM", StateReason="test")
    assert "stop condition" in reaches(bench, "stopped")["state"]["reason"]
    start(bench, {"refuse": refuse(KARPENTER_ROLE_ARN)}, stopConditions=alarm)
    assert statuses(reaches(bench, "failed")) == {"refuse": "cancelled"}


def test_the_safety_lever_stops_an_experiment_and_cancels_the_next(bench):
    start(bench, {"refuse": refuse(KARPENTER_ROLE_ARN)})
    reaches(bench, "running")
    engage_safety_lever(bench)
    assert "safety lever" in reaches(bench, "stopped")["state"]["reason"]
    assert bench.client("fis").get_safety_lever(id="default")["safetyLever"]["state"]["status"] == "engaged"
    start(bench, {"refuse": refuse(KARPENTER_ROLE_ARN)})
    assert statuses(reaches(bench, "cancelled")) == {"refuse": "cancelled"}
