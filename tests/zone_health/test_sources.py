"""The sources of evidence, against the awkward answers that AWS gives."""

import pytest

from shiftbook.sandbox import CLUSTER
from support.account import subnets
from support.bench import ID_B, ZONE_A, ZONE_B
from support.drills import deploy
from support.holds import fail_zone, register_all, start
from support.outages import EVERYTHING, states, vpc_of
from support.waiting import eventually

ERRORS, TARGETS = "load balancer errors", "target health"


def status(bench):
    return bench.run("status", "--format", "json").json


def new_balancer(bench, name, kind):
    tags = [{"Key": "elbv2.k8s.aws/cluster", "Value": CLUSTER}]
    (created,) = bench.elb.create_load_balancer(Name=name, Type=kind, Subnets=subnets(bench), Tags=tags)[
        "LoadBalancers"
    ]
    bench.callback(bench.elb.delete_load_balancer, LoadBalancerArn=created["LoadBalancerArn"])
    return created["LoadBalancerArn"]


def nlb_with(bench, target_type, targets, port=80):
    """Returns the ARN of its target group."""
    wanted = {"Name": "ingress", "Protocol": "TCP", "Port": port, "VpcId": vpc_of(bench)[0], "TargetType": target_type}
    group = bench.elb.create_target_group(**wanted)["TargetGroups"][0]["TargetGroupArn"]
    bench.callback(bench.elb.delete_target_group, TargetGroupArn=group)
    bench.elb.register_targets(TargetGroupArn=group, Targets=[{"Id": target, "Port": port} for target in targets])
    forward = [{"Type": "forward", "TargetGroupArn": group}]
    balancer = new_balancer(bench, "ingress", "network")
    bench.elb.create_listener(LoadBalancerArn=balancer, Protocol="TCP", Port=80, DefaultActions=forward)
    return group


def instances(bench):
    return [node["spec"]["providerID"].rpartition("/")[2] for node in bench.items("/api/v1/nodes")]


def target_states(bench, group):
    found = bench.elb.describe_target_health(TargetGroupArn=group)["TargetHealthDescriptions"]
    return [one["TargetHealth"]["State"] for one in found]


def test_nodes_that_fail_a_local_services_check_on_purpose_are_no_trouble(bench):
    bench.configure(**EVERYTHING)
    deploy(bench, "ingress", 1)
    spec = {"type": "NodePort", "externalTrafficPolicy": "Local", "selector": {"app": "ingress"}}
    service = {"metadata": {"name": "ingress"}, "spec": spec | {"ports": [{"port": 80}]}}
    port = bench.create("/api/v1/namespaces/shop/services", service)["spec"]["ports"][0]["nodePort"]
    group = nlb_with(bench, "instance", instances(bench), port)
    eventually(lambda: sorted(target_states(bench, group)) == ["healthy"] + ["unhealthy"] * 8)
    assert states(status(bench), TARGETS) == ["healthy"] * 3


@pytest.mark.parametrize("state", ["unused", "unhealthy.draining"])
def test_stopped_and_draining_targets_have_failed(bench, state):
    bench.configure(**EVERYTHING)
    group = nlb_with(bench, "instance", instances(bench))
    drains = {"Key": "target_health_state.unhealthy.draining_interval_seconds", "Value": "300"}
    keeps = {"Key": "target_health_state.unhealthy.connection_termination.enabled", "Value": "false"}
    bench.elb.modify_target_group_attributes(TargetGroupArn=group, Attributes=[drains, keeps])
    bench.switch(instances_stop=state == "unused")
    fail_zone(bench, ZONE_A)
    bench.callback(fail_zone, bench, None)
    assert target_states(bench, group).count(state) == 3
    assert states(status(bench), TARGETS) == ["unhealthy", "healthy", "healthy"]


def test_errors_by_zone(bench):
    register_all(bench)
    bench.configure(**EVERYTHING, load_balancers=None)
    new_balancer(bench, "web", "application")
    bench.switch(gray_zone=ZONE_B)
    assert status(bench)["suspect"] == ZONE_B

    bench.switch(failing_metrics=["HTTPCode_Target_5XX_Count", "TCP_Target_Reset_Count"])
    assert states(status(bench), ERRORS) == ["unknown"] * 3

    bench.switch(gray_zone=None, failing_metrics=[])
    assert start(bench).code == 0
    shifted = status(bench)
    assert states(shifted, ERRORS) == ["unknown", "healthy", "healthy"]
    assert shifted["suspect"] is None


def test_aws_health_gives_the_zone_only_in_the_details(bench):
    bench.configure(**EVERYTHING)
    arn = "arn:aws:health:us-west-2::event/EC2/AWS_EC2_OPERATIONAL_ISSUE/"
    public = {"arn": f"{arn}1", "eventTypeCode": "AWS_EC2_OPERATIONAL_ISSUE", "eventScopeCode": "PUBLIC"}
    own = {"arn": f"{arn}2", "eventTypeCode": "AWS_EBS_VOLUME_LOST", "eventScopeCode": "ACCOUNT_SPECIFIC"}
    details = {"event": public, "eventDescription": {"latestDescription": f"One zone ({ID_B}) has lost power."}}
    answers = {"DescribeEvents": {"events": [public, own]}, "DescribeEventDetails": {"successfulSet": [details]}}
    bench.switch(answers={f"health:{call}": answer for call, answer in answers.items()})
    assert states(status(bench), "AWS Health") == ["healthy", "unhealthy", "healthy"]
