"""What a power interruption hits, leaves out and refuses."""

import json
from datetime import timedelta

import botocore.session
import msgspec
import pytest
from botocore.validate import validate_parameters
from msgspec.structs import replace

from shiftbook.clients.runner import zones_in_cluster
from shiftbook.drill.power_plan import plan_power
from shiftbook.model.conditions import AlarmState, Conditions
from shiftbook.model.kube import Node
from shiftbook.model.labels import NODE_POOL, ZONE
from shiftbook.model.power import CACHE_TAG
from shiftbook.model.power_targets import Ec2Instance, LaunchGroup, PowerTargets, Runner, StoreToFail, SubnetToCut
from support.builders import NOW, ZONES, app, karpenter, settings, snapshot

ROLE = "arn:aws:iam::123456789012:role/fis"
OWN = {"kubernetes.io/cluster/prod": "owned"}
GROUP = LaunchGroup("system", "arn:aws:autoscaling:r:1:autoScalingGroup:u:autoScalingGroupName/system", ["a", "b"])
SUBNET = SubnetToCut("subnet-a1", "arn:aws:ec2:r:1:subnet/subnet-a1", "a", "10.0.0.0/24")
DATABASE = StoreToFail("orders", "arn:aws:rds:r:1:cluster:orders", ["a"])
CACHE = StoreToFail("carts", "arn:aws:elasticache:r:1:replicationgroup:carts", ["a", "b"], tags={CACHE_TAG: "carts"})


def alarm(name="errors", state="OK", role="outcome"):
    return AlarmState(name, role, state, f"arn:aws:cloudwatch:r:123456789012:alarm:{name}")


def node(name, zone="a", pool="default", provider=None, labels=None, address=""):
    about = {"name": name, "labels": {ZONE: zone} | ({NODE_POOL: pool} if pool else {}) | (labels or {})}
    spec = {"providerID": provider or f"aws:///{zone}/i-{name}"}
    return msgspec.convert({"metadata": about, "spec": spec, "status": {"addresses": [{"address": address}]}}, Node)


def running(one, **fields):
    return replace(Ec2Instance(one.instance, one.zone, "running", OWN), **fields)


NODES = [node("a1"), node("a2", pool=None), node("b1", "b")]


def plan(nodes=NODES, alarms=None, power=None, role=ROLE, picture=None, now=NOW, seconds=600, **found):
    usual = {"instances": [running(one) for one in nodes], "groups": [GROUP], "lever": ("disengaged", "")}
    conditions = Conditions(
        now=now, alarms=[alarm()] if alarms is None else alarms, power_targets=PowerTargets(**usual | found)
    )
    picture = picture or snapshot(nodes=nodes, karpenter=karpenter(role="arn:aws:iam::123456789012:role/karpenter"))
    values = settings(power={"allow": True} | (power or {}), drill={"fis_role_arn": role})
    return plan_power(picture, conditions, values, ZONES[0], "run", seconds)


def actions(step):
    return json.loads(step.snippet)["actions"]


def stopped(step):
    targets = json.loads(step.snippet)["targets"].values()
    arns = (arn for target in targets if target["resourceType"] == "aws:ec2:instance" for arn in target["resourceArns"])
    return sorted(arn.rpartition("/")[2] for arn in arns)


def test_the_template_stops_the_zones_own_instances_and_starts_them_by_itself():
    step = plan(seconds=601)
    template = json.loads(step.snippet)
    assert not step.blocked
    assert template == step.changes[0].template
    assert stopped(step) == ["i-a1", "i-a2"]
    assert list(template["actions"]) == ["stop-instances-1", "refuse-karpenter-launches-1", "refuse-group-launches-1"]
    assert template["actions"]["stop-instances-1"]["parameters"] == {
        "startInstancesAfterDuration": "PT11M",
        "completeIfInstancesTerminated": "true",
    }
    assert template["experimentOptions"]["emptyTargetResolutionMode"] == "fail"
    assert template["stopConditions"] == [{"source": "aws:cloudwatch:alarm", "value": alarm().arn}]
    notes = " ".join(step.notes)
    assert "$3.30" in notes  # three actions for 11 minutes
    assert "Karpenter and Auto Scaling may terminate the stopped instances, with their local data" in notes


def test_a_target_has_at_most_five_arns_and_an_experiment_ten_actions():
    fits = plan([node(f"a{number}") for number in range(40)])
    assert not fits.blocked
    assert len(set(stopped(fits))) == 40
    assert {len(target["resourceArns"]) for target in json.loads(fits.snippet)["targets"].values()} == {1, 5}
    assert "needs 11 actions for 41 instances" in plan([node(f"a{number}") for number in range(41)]).blocked


@pytest.mark.parametrize(
    ("about_the_node", "about_its_instance", "why"),
    [
        ({}, {"is_spot": True}, "Spot"),
        ({}, {"has_instance_store_root": True}, "instance store"),
        ({}, {"state": "stopped"}, "no running instance"),
        ({}, {"zone": "b"}, "no running instance"),
        ({}, {"id": "i-another"}, "no running instance"),
        ({}, {"tags": {"kubernetes.io/cluster/theirs": "owned"}}, "may not be this cluster's own"),
        ({"labels": {"eks.amazonaws.com/compute-type": "fargate"}}, {}, "Fargate"),
        ({"provider": "eks-hybrid:///r/prod/mi-1"}, {}, "hybrid"),
    ],
)
def test_what_cannot_be_stopped_is_left_out_and_not_tested(about_the_node, about_its_instance, why):
    usual, odd = node("a1"), node("odd", **about_the_node)
    step = plan([usual, odd], instances=[running(usual), running(odd, **about_its_instance)])
    assert not step.blocked
    assert stopped(step) == ["i-a1"]
    assert step.changes[1].nodes == ["a1"]
    (gap,) = step.changes[1].not_tested
    assert "(odd)" in gap
    assert why in gap
    assert f"WARNING: {gap}" in step.notes


def test_an_action_with_no_target_is_left_out_and_the_plan_says_so():
    bare = plan(picture=snapshot(nodes=NODES), groups=[replace(GROUP, zones=["b"])])
    assert list(actions(bare)) == ["stop-instances-1"]
    assert "has no Karpenter" in " ".join(bare.notes)
    assert "No Auto Scaling group of the cluster uses a" in " ".join(bare.notes)

    picture = snapshot(nodes=NODES, karpenter=karpenter(role=None))
    out_of_reach = plan(picture=picture, groups=[replace(GROUP, has_launch_template=False)])
    assert list(actions(out_of_reach)) == ["stop-instances-1"]
    of_karpenter, of_the_group = out_of_reach.changes[1].not_tested
    assert "karpenter.role_arn" in of_karpenter
    assert "launch template" in of_the_group


OPT_INS = {"cut_subnets": ["subnet-a1"], "rds_clusters": ["Orders"], "cache_groups": ["carts"]}


def test_opt_ins_are_added_and_the_plan_lists_who_else_uses_a_subnet():
    shared = replace(SUBNET, instances=["i-a1", "i-bastion"], other_users=["Interface for NAT Gateway nat-1"])
    step = plan(power=OPT_INS, subnets=[shared], databases=[DATABASE], caches=[CACHE])
    assert not step.blocked
    assert list(actions(step))[3:] == ["cut-subnets-1", "fail-over-databases-1", "interrupt-cache-1"]
    assert actions(step)["cut-subnets-1"]["parameters"] == {"duration": "PT2M", "scope": "all"}
    assert (
        "WARNING: the cut of subnet-a1 also hits: Interface for NAT Gateway nat-1 and instance i-bastion." in step.notes
    )
    assert "$4.30" in " ".join(step.notes)
    shape = botocore.session.Session().get_service_model("fis").operation_model("CreateExperimentTemplate").input_shape
    validate_parameters(json.loads(step.snippet) | {"clientToken": "token"}, shape)


def test_opt_ins_in_other_zones_are_left_out_with_a_note():
    elsewhere = {"databases": [replace(DATABASE, zones=["b"])], "caches": [replace(CACHE, zones=["b"])]}
    step = plan(power=OPT_INS, subnets=[replace(SUBNET, zone="b")], **elsewhere)
    assert not step.blocked
    assert actions(step) == actions(plan())
    assert all(name in " ".join(step.notes) for name in ("subnet-a1", "orders", "carts"))


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"power": {"allow": False}}, "set power.allow = true"),
        ({"role": None}, "set drill.fis_role_arn"),
        ({"alarms": []}, "needs a stop alarm"),
        ({"alarms": [alarm(role="blocking")]}, "needs a stop alarm"),
        ({"alarms": [alarm(), alarm("x", role="blocking")], "power": {"stop_alarms": ["x"]}}, "names x, but only"),
        ({"alarms": [alarm(state="INSUFFICIENT_DATA")]}, "errors is in INSUFFICIENT_DATA"),
        ({"alarms": [AlarmState("errors", "outcome", "MISSING")]}, "errors does not exist"),
        ({"alarms": [alarm(name) for name in "abcdef"]}, "at most 5 stop alarms"),
        ({"instances": []}, "no instance in a that FIS can stop"),
        ({"lever": ("engaging", "A freeze")}, 'lever is engaging ("A freeze")'),
        ({"lever": ("", ""), "unread": {"lever": "Denied."}}, "Could not read FIS's safety lever. Denied."),
        ({"instances": [], "unread": {"instances": "Denied."}}, "Could not read the cluster's instances"),
        ({"unread": {"runner": "Denied."}}, "Could not read the zone of this machine"),
        ({"runner": Runner({"a": "node a1", "b": "node b1"})}, "seems to be in a, on node a1"),
        ({"runner": Runner(may_be_in_cluster=True)}, "its zone cannot be told"),
        ({"interruptions": ["EXP1"]}, "--id EXP1"),
        ({"seconds": 13 * 3600}, "at most 12 hours"),
        ({"power": {"cut_subnets": ["subnet-0"]}}, "power.cut_subnets names subnet-0"),
        ({"power": {"rds_clusters": ["odrers"]}}, "power.rds_clusters names odrers"),
        ({"power": {"cache_groups": ["crats"]}}, "power.cache_groups names crats"),
        ({"subnets": [SUBNET], "runner": Runner({}, ["10.0.0.9", "fd00::1"])}, "10.0.0.9 is in the range of subnet-a1"),
        ({"databases": [replace(DATABASE, can_fail_over=False)]}, "no reader"),
        ({"caches": [replace(CACHE, can_fail_over=False)]}, "Multi-AZ"),
        ({"caches": [replace(CACHE, tags={})]}, "--tags Key=shiftbook/cache-group,Value=carts"),
    ],
)
def test_each_refusal(given, reason):
    assert reason in plan(**given).blocked


def test_a_runner_in_another_zone_and_a_choice_among_many_alarms_are_fine():
    many = [alarm(name, "OK" if name == "c" else "INSUFFICIENT_DATA") for name in "abcdef"]
    step = plan(alarms=many, power={"stop_alarms": ["c"]}, runner=Runner({"b": "node b1"}))
    assert not step.blocked
    assert [stop["value"] for stop in json.loads(step.snippet)["stopConditions"]] == [alarm("c").arn]


def test_every_reason_is_given_at_once_and_the_template_is_still_shown():
    picture = snapshot(nodes=NODES)
    picture.cluster.auto_mode = True
    step = plan(picture=picture, power={"allow": False}, role=None, alarms=[], unread={"lever": "AccessDenied."})
    assert step.blocked.startswith("This cluster's settings do not allow")
    assert all(part in step.blocked for part in ("fis_role_arn", "Auto Mode", "stop alarm", "safety lever"))
    assert "AccessDenied" not in step.blocked
    assert stopped(step) == ["i-a1", "i-a2"]


def test_an_approval_outlives_karpenters_nodes_and_nothing_else():
    def described(*arguments, **given):
        return [change.describe() for change in plan(*arguments, **given).changes]

    assert described([*NODES[1:], *(node(f"new{n}") for n in range(7))], now=NOW + timedelta(hours=1)) == described()
    for changed in (
        described([*NODES, node("a3", pool="gpu")]),
        described([*NODES, node("a3", pool=None)]),
        described(alarms=[alarm("another")]),
        described(role=f"{ROLE}-2"),
        described(databases=[DATABASE]),
        described(subnets=[SUBNET]),
        described(caches=[CACHE]),
        described(groups=[]),
        described(seconds=1200),
    ):
        assert changed != described()


@pytest.mark.parametrize(("zones", "is_lost"), [("a", True), ("ab", False)])
def test_a_prefect_server_that_would_stop_is_a_warning(zones, is_lost):
    nodes, server = [node("a"), node("b", "b")], app("server", zones)
    for pod in server[1]:
        pod.metadata.labels["app.kubernetes.io/name"] = "prefect-server"
    step = plan(nodes, picture=snapshot(server, nodes=nodes))
    assert not step.blocked
    assert ("every pod of the Prefect server" in " ".join(step.notes)) == is_lost


@pytest.mark.parametrize(
    ("hostname", "addresses", "is_a_pod", "zones"),
    [
        ("laptop", ["192.168.1.5"], False, {}),
        ("b", [], False, {"b": "node b"}),
        ("other", ["10.0.0.2"], False, {"b": "node b"}),
        ("other", ["10.1.0.1"], True, {"a": "pod shop/job-00"}),
        ("job-00", [], True, {"a": "pod shop/job-00"}),
        ("job-00", [], False, {}),
    ],
)
def test_the_runner_is_found_by_its_name_or_its_address(hostname, addresses, is_a_pod, zones):
    job = app("job", "a")
    job[1][0].status.pod_ip = "10.1.0.1"
    picture = snapshot(job, nodes=[node("a", address="10.0.0.1"), node("b", "b", address="10.0.0.2")])
    assert zones_in_cluster(picture, hostname, addresses, is_a_pod) == zones
