"""The FIS stand-in, driven through boto3 as any client would."""

import json

import pytest
from botocore.exceptions import ClientError

from shiftbook.sandbox import ACCOUNT, CLUSTER, FIS_ROLE_ARN, KARPENTER_ROLE_ARN, REGION
from shiftbook.sandbox.copy.sanitize import sanitize
from support.account import add_node, engage_safety_lever, instance_states, outcome_alarm, stores_to_fail, subnets
from support.bench import ALARM, ID_A, ZONE_A, ZONE_B, ZONE_C
from support.drills import deploy
from support.waiting import eventually

EC2 = f"arn:aws:ec2:{REGION}:{ACCOUNT}"
STOP = "aws:ec2:stop-instances"
NO_CAPACITY = {"duration": "PT5M", "availabilityZoneIdentifiers": ID_A, "percentage": "100"}


def step(action, key, kind, parameters, /, **selection):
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
    return {node["spec"]["providerID"].rpartition("/")[2]: node["metadata"]["name"] for node in nodes}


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


def test_a_copied_node_keeps_its_instance_or_is_given_one():
    def provider(name, labels=None, **spec):
        about = {"name": name, "labels": {"topology.kubernetes.io/zone": ZONE_A} | (labels or {})}
        node = {"apiVersion": "v1", "kind": "Node", "metadata": about, "spec": spec}
        return sanitize(node, follows_shifts=False)["spec"].get("providerID")

    assert provider("one", providerID="aws:///us-west-2a/i-0abc") == "aws:///us-west-2a/i-0abc"
    assert provider("one").startswith("aws:///us-west-2a/i-")
    assert provider("one") != provider("two")
    assert provider("one", {"eks.amazonaws.com/compute-type": "fargate"}) is None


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


def test_karpenter_gets_no_capacity_in_the_zone_only_while_its_role_is_a_target(bench):
    def errors():
        events = bench.items("/api/v1/namespaces/default/events", fieldSelector="reason=InsufficientCapacityError")
        return {event["metadata"]["name"] for event in events}

    def ask_for_a_node(name):
        selector = {"topology.kubernetes.io/zone": ZONE_A, "karpenter.sh/nodepool": "default"}
        deploy(bench, name, 0, nodeSelector=selector, containers=[whole_node])
        bench.scale(name, 3)  # the zone has two of Karpenter's nodes

    whole_node, before = {"name": "app", "image": "app", "resources": {"requests": {"cpu": "3"}}}, errors()
    experiment = start(bench, {"refuse": refuse(KARPENTER_ROLE_ARN)})
    reaches(bench, "running")
    ask_for_a_node("refused")
    eventually(lambda: errors() - before)
    assert len(nodes_of(bench, ZONE_A)) == 3

    bench.empty("refused")
    bench.client("fis").stop_experiment(id=experiment)
    reaches(bench, "stopped")
    start(bench, {"refuse": refuse(FIS_ROLE_ARN)})
    reaches(bench, "running")
    ask_for_a_node("launched")
    eventually(lambda: len(nodes_of(bench, ZONE_A)) > 3)


def test_an_interruption_queue_turns_a_stop_into_a_termination(bench):
    bench.switch(interruption_queue=True, eviction_delay=3600)
    managed, first, second = nodes_of(bench, ZONE_C)
    lenient = stop([managed, first], completeIfInstancesTerminated="true")
    start(bench, {"lenient": lenient, "strict": stop([second])})
    wanted = {managed: "stopped", first: "terminated", second: "terminated"}
    eventually(lambda: wanted.items() <= instance_states(bench, ZONE_C).items())
    bench.age_experiments(300)
    assert statuses(reaches(bench, "failed")) == {"lenient": "completed", "strict": "failed"}
    assert instance_states(bench, ZONE_C)[managed] == "running"

    bench.reset()
    eventually(lambda: instance_states(bench, ZONE_C) == dict.fromkeys(wanted, "running"))


def test_a_spot_instance_fails_its_action_and_the_others_are_undone(bench):
    bench.switch(eviction_delay=3600)
    usual, *_ = before = nodes_of(bench, ZONE_A)
    add_node(bench, "cheap", ZONE_A, **{"karpenter.sh/capacity-type": "spot"})
    (spot,) = eventually(lambda: instance_states(bench, ZONE_A).keys() - before.keys())
    start(bench, {"usual": stop([usual]), "spot": stop([spot])})
    assert statuses(reaches(bench, "failed")) == {"usual": "stopped", "spot": "failed"}
    assert set(instance_states(bench, ZONE_A).values()) == {"running"}


def test_the_role_must_trust_fis_and_allow_each_action(bench):
    bench.switch(eviction_delay=3600)
    instance, *_ = nodes_of(bench, ZONE_A)
    start(bench, {"stop": stop([instance])}, roleArn=KARPENTER_ROLE_ARN)
    assert "unable to assume" in reaches(bench, "failed")["state"]["reason"]

    trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"Service": "fis.amazonaws.com"}}
    created = bench.iam.create_role(RoleName="only-stops", AssumeRolePolicyDocument=json.dumps({"Statement": [trust]}))
    bench.callback(bench.iam.delete_role, RoleName="only-stops")
    start(bench, {"stop": stop([instance])}, roleArn=created["Role"]["Arn"])
    assert "ec2:StopInstances" in reaches(bench, "failed")["state"]["reason"]

    own = {"StringEquals": {f"aws:ResourceTag/kubernetes.io/cluster/{CLUSTER}": "owned"}}
    allow = {"Effect": "Allow", "Action": "ec2:StopInstances", "Resource": "*", "Condition": own}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allow]})
    bench.iam.put_role_policy(RoleName="only-stops", PolicyName="stop", PolicyDocument=policy)
    bench.callback(bench.iam.delete_role_policy, RoleName="only-stops", PolicyName="stop")
    start(bench, {"stop": stop([instance])}, roleArn=created["Role"]["Arn"])
    reaches(bench, "running")
    bench.age_experiments(300)
    assert "ec2:StartInstances" in reaches(bench, "failed")["state"]["reason"]
    assert instance_states(bench, ZONE_A)[instance] == "stopped"
    bench.client("ec2").start_instances(InstanceIds=[instance])
    assert instance_states(bench, ZONE_A)[instance] == "running"


def test_an_empty_target_fails_or_is_skipped_but_a_missing_arn_always_fails(bench):
    skip = {"experimentOptions": {"emptyTargetResolutionMode": "skip"}}
    nothing = step(STOP, "Instances", "aws:ec2:instance", {}, resourceTags={"no": "such"})
    start(bench, {"stop": nothing})
    assert "empty set" in reaches(bench, "failed")["state"]["reason"]
    start(bench, {"stop": nothing}, **skip)
    assert statuses(reaches(bench, "completed")) == {"stop": "skipped"}
    start(bench, {"stop": stop(["i-0123456789abcdef0"])}, **skip)
    assert "not found" in reaches(bench, "failed")["state"]["reason"]


def test_the_other_actions_resolve_their_targets_and_go_through_their_states(bench):
    database, cut = stores_to_fail(bench, ZONE_A, ZONE_B), {"duration": "PT2M", "scope": "all"}

    def failover(zone):
        selection = {"resourceArns": [database], "parameters": {"writerAvailabilityZoneIdentifiers": zone}}
        return step("aws:rds:failover-db-cluster", "Clusters", "aws:rds:cluster", {}, **selection)

    kind, tags = "aws:elasticache:replicationgroup", {"resourceTags": {"Name": "sessions"}}
    action, key, target = step(f"{kind}-interrupt-az-power", "ReplicationGroups", kind, {"duration": "PT5M"}, **tags)
    subnet = {"resourceArns": [f"{EC2}:subnet/{subnets(bench)[0]}"]}
    groups = ("aws:ec2:asg-insufficient-instance-capacity-error", "AutoScalingGroups", "aws:ec2:autoscaling-group")
    steps = {
        "cut": step("aws:network:disrupt-connectivity", "Subnets", "aws:ec2:subnet", cut, **subnet),
        "cache": (action | {"startAfter": ["cut"]}, key, target | {"parameters": {"availabilityZoneIdentifier": ID_A}}),
        "groups": step(*groups, NO_CAPACITY, resourceTags={"eks:cluster-name": CLUSTER}),
        "writer": failover(ZONE_A),
        "reader": failover(ZONE_B),
        "switched-off": refuse(KARPENTER_ROLE_ARN),
    }
    bench.switch(skipped_actions=["switched-off"])
    start(bench, steps, experimentOptions={"emptyTargetResolutionMode": "skip"})
    rest = {"groups": "running", "writer": "completed", "reader": "skipped", "switched-off": "skipped"}
    eventually(lambda: statuses(bench.experiments()[0]) == rest | {"cut": "running", "cache": "pending"})
    bench.age_experiments(120)
    eventually(lambda: statuses(bench.experiments()[0]) == rest | {"cut": "completed", "cache": "running"})
    arn = f"arn:aws:elasticache:{REGION}:{ACCOUNT}:replicationgroup:sessions"
    assert bench.client("elasticache").list_tags_for_resource(ResourceName=arn)["TagList"][0]["Value"] == "sessions"
