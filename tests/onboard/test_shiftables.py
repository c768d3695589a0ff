"""Load balancers and Auto Scaling groups, which move with the cluster."""

import pytest

from shiftbook.sandbox import CLUSTER, CLUSTER_ARN
from support.account import findings, scaling_group, subnets
from support.bench import ALARM, ID_A, ZONE_A
from support.holds import end, register_all, start

CROSS_ZONE = "load_balancing.cross_zone.enabled"


@pytest.fixture
def balancer(bench):
    return bench.elb.describe_load_balancers()["LoadBalancers"][0]


def configured(bench):
    listed = bench.arc.list_managed_resources()["items"]
    return {found["arn"]: (found["practiceRunStatus"], found["zonalAutoshiftStatus"]) for found in listed}


def test_practice_and_autoshift_cover_all_that_is_opted_in(bench, balancer):
    group, arn = scaling_group(bench, "workers"), balancer["LoadBalancerArn"]
    common = {"load_balancers": ["*"], "karpenter": {"enable": False}}
    bench.configure(**common, alarms=[ALARM], practice={"autoshift": True})
    before = bench.state()
    ran = bench.do("onboard")
    assert ran.code == 0, ran.text
    assert len(ran.json["approvals"]) == 3
    assert configured(bench) == dict.fromkeys([CLUSTER_ARN, arn], ("ENABLED", "ENABLED"))

    bench.arc.update_zonal_autoshift_configuration(resourceIdentifier=arn, zonalAutoshiftStatus="DISABLED")
    status = bench.run("status", "--format", "json")
    assert status.code == 1
    assert [balancer["LoadBalancerName"] in line for line in status.json["mismatches"]] == [True]
    assert list(findings(bench, "shifts-apart")) == [("shifts-apart", balancer["LoadBalancerName"])]

    bench.configure(**common, auto_scaling_groups=["workers"])  # with no alarms, they follow the cluster's
    assert bench.do("onboard").code == 0
    assert configured(bench) == dict.fromkeys([CLUSTER_ARN, arn, group], ("ENABLED", "ENABLED"))
    assert bench.run("status").code == 0
    assert bench.do("offboard").code == 0
    assert bench.state() == before


def test_an_nlbs_preconditions_are_checked_before_the_plan(bench, balancer):
    def cross_zone(on_the_balancer, on_the_group):
        attributes = [{"Key": CROSS_ZONE, "Value": on_the_balancer}]
        bench.elb.modify_load_balancer_attributes(LoadBalancerArn=balancer["LoadBalancerArn"], Attributes=attributes)
        attributes = [{"Key": CROSS_ZONE, "Value": on_the_group}]
        bench.elb.modify_target_group_attributes(TargetGroupArn=group["TargetGroupArn"], Attributes=attributes)

    (group,) = bench.elb.describe_target_groups(LoadBalancerArn=balancer["LoadBalancerArn"])["TargetGroups"]
    bench.callback(cross_zone, "false", "use_load_balancer_configuration")
    bench.configure(load_balancers=["*"], karpenter={"enable": False})
    cross_zone("true", "false")
    bench.forget_calls()
    ran = bench.do("onboard")
    assert ran.code == 3, ran.text
    assert bench.writes() == []
    assert CROSS_ZONE in ran.problems
    cross_zone("true", "true")
    ran = bench.do("onboard", "--dry-run")
    assert ran.code == 0, ran.text
    assert "connection termination" in ran.err


@pytest.mark.parametrize(("fails_open", "code", "result"), [(False, 0, "pass"), (True, 1, "fail")])
def test_target_health_shows_whether_a_shift_took_hold(bench, balancer, fails_open, code, result):
    register_all(bench)
    bench.configure(load_balancers=["*"], objectives={"endpoints": "1m"})
    bench.switch(balancers_fail_open=fails_open)
    ran = bench.do("drill", "--zone", ZONE_A)
    assert ran.code == code, ran.text
    assert ran.check(f"load balancer {balancer['LoadBalancerName']}")["result"] == result
    warnings = start(bench).json["incident"]["warnings"]
    assert any("failing open" in warning for warning in warnings) == fails_open


def test_auto_modes_are_found_and_classic_ones_are_named(registered):
    def create(client, tag, value=CLUSTER, **arguments):
        return client.create_load_balancer(Subnets=subnets(bench), Tags=[{"Key": tag, "Value": value}], **arguments)

    bench, classic = registered, registered.client("elb")
    (created,) = create(bench.elb, "eks:eks-cluster-name", Name="auto")["LoadBalancers"]
    bench.callback(bench.elb.delete_load_balancer, LoadBalancerArn=created["LoadBalancerArn"])
    listener = {"Protocol": "tcp", "LoadBalancerPort": 80, "InstancePort": 80}
    owned = [{"Key": f"kubernetes.io/cluster/{CLUSTER}", "Value": "owned"}]
    classic.create_load_balancer(LoadBalancerName="old", Listeners=[listener], AvailabilityZones=[ZONE_A], Tags=owned)
    bench.callback(classic.delete_load_balancer, LoadBalancerName="old")
    bench.configure(load_balancers=["*"], karpenter={"enable": False})

    ran = bench.do("onboard")
    assert ran.code == 0
    assert created["LoadBalancerArn"] in configured(bench)
    assert "Classic" in ran.err
    assert list(findings(bench, "load-balancer-cannot-shift")) == [("load-balancer-cannot-shift", "old")]
    ran = start(bench)
    assert ran.code == 3
    assert len(bench.shifts()) == 3
    assert "Load balancer old is NOT shifted" in ran.problems
    bench.configure(load_balancers=["old"])
    assert "Classic" in bench.run("status").out


def test_an_incident_says_when_it_finds_no_load_balancer(registered, balancer):
    tag, arns = {"Key": "elbv2.k8s.aws/cluster", "Value": CLUSTER}, [balancer["LoadBalancerArn"]]
    registered.elb.remove_tags(ResourceArns=arns, TagKeys=[tag["Key"]])
    registered.callback(registered.elb.add_tags, ResourceArns=arns, Tags=[tag])
    for service in registered.items("/api/v1/services"):
        if status := service["status"]["loadBalancer"]:
            path = "/api/v1/namespaces/{namespace}/services/{name}/status".format(**service["metadata"])
            registered.patch(path, {"status": {"loadBalancer": {"ingress": [{"hostname": "elsewhere.test"}]}}})
            registered.callback(registered.patch, path, {"status": {"loadBalancer": status}})
    registered.configure(load_balancers=["*"], auto_scaling_groups=["*"])
    warnings = " ".join(start(registered).json["incident"]["warnings"])
    assert [f'{key} = ["*"] finds none' in warnings for key in ("load_balancers", "auto_scaling_groups")] == [True] * 2


def test_a_self_managed_group_is_audited_registered_and_shifted(bench, balancer):
    (targets,) = bench.elb.describe_target_groups(LoadBalancerArn=balancer["LoadBalancerArn"])["TargetGroups"]
    group = scaling_group(bench, "workers", TargetGroupARNs=[targets["TargetGroupArn"]])
    scaling_group(bench, "zonal", zones=1)
    bench.configure(auto_scaling_groups=None)
    found = findings(bench, "group-launches-in-zone")
    assert {name: finding["severity"] for (_, name), finding in found.items()} == {"workers": "medium", "zonal": "low"}

    bench.configure(auto_scaling_groups=None, load_balancers=None, karpenter={"enable": False})
    before, in_order = bench.state(), [balancer["LoadBalancerArn"], group, CLUSTER_ARN]
    assert bench.do("onboard").code == 0
    assert [name for _, name in findings(bench, "group-launches-in-zone")] == ["zonal"]
    for run in (lambda: [bench.do("drill", "--zone", ZONE_A)], lambda: [start(bench), end(bench)]):
        bench.forget_calls()
        assert {ran.code for ran in run()} == {0}
        started = [call["arguments"] for call in bench.calls("StartZonalShift")]
        assert [(one["resourceIdentifier"], one["awayFrom"]) for one in started] == [(arn, ID_A) for arn in in_order]
        resources = {shift["zonalShiftId"]: shift["resourceIdentifier"] for shift in bench.shifts("CANCELED")}
        cancelled = [resources[call["arguments"]["zonalShiftId"]] for call in bench.calls("CancelZonalShift")]
        assert list(dict.fromkeys(cancelled)) == in_order[::-1]
    assert bench.do("offboard").code == 0
    assert bench.state() == before
