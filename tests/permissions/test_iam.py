"""IAM that cannot be reached or believed, and denials as each service words them."""

import json
from pathlib import Path

import pytest

from support.commands import run_here
from support.holds import register_all
from support.roles import become, refused


@pytest.mark.timeout(90)
def test_where_iam_cannot_be_reached_the_role_is_unchecked(registered):
    registered.configure(timing={"request_timeout": "2s"})
    registered.fault("iam:*", "hangs", times=999)
    ran = registered.run("audit", "--format", "json")
    assert ran.code == 1, ran.text
    assert [skipped["rule"] for skipped in ran.json["skipped"]] == ["karpenter-iam"]
    ran = registered.do("onboard", "--dry-run")
    assert ran.code == 0, ran.text
    assert "role is unchecked" in ran.err


def test_a_denial_that_may_be_the_simulators_own_does_not_block_onboarding(bench):
    bench.switch(conditional_scp=True)
    bench.configure(timing={"rollout_timeout": "20s"})
    ran = bench.do("onboard")
    assert ran.code == 0, ran.text
    assert bench.karpenter_setting() == "true"
    assert "role is unchecked" in ran.err


@pytest.mark.parametrize("action", ["arc-zonal-shift:GetManagedResource", "eks:DescribeCluster"])
def test_an_scp_that_denies_one_action_is_believed_and_no_grant_is_offered(bench, action):
    bench.switch(scp_denies=[action])
    bench.configure(karpenter={"add_permission": True})
    ran = bench.do("onboard")
    assert ran.code == 3, ran.text
    assert bench.writes() == []
    assert f"may not call {action}" in ran.problems
    assert "no grant to the role will help" in ran.problems
    (line,) = [one for one in bench.run("doctor", "audit", "--format", "json").json["lines"] if one["check"] == "IAM"]
    assert line["result"] == "fail"
    assert line["detail"] == f"A service control policy (SCP) denies {action}."
    assert "Grant" not in line["cure"]


def test_the_doctor_simulates_each_action_on_its_own_type_of_resource(bench):
    become(bench, "drill", drill={"fis_role_arn": "arn:aws:iam::123456789012:role/fis"})
    (line,) = [one for one in bench.run("doctor", "drill", "--format", "json").json["lines"] if one["check"] == "IAM"]
    assert line["result"] == "pass", line
    assert "fis:StopExperiment" in str(bench.calls("SimulatePrincipalPolicy"))


def test_a_denial_is_known_by_its_code(registered):
    registered.configure(watch={"events": True})
    registered.fault("events:*", "denied", times=999)
    ran = registered.run("audit", "--format", "json")
    assert "events DescribeRule (AccessDeniedException)" in json.dumps(ran.json), ran.text


def test_the_audit_may_look_at_load_balancers_that_are_not_opted_in(bench):
    register_all(bench)
    become(bench, "audit")
    assert bench.run("init", "--dry-run").code == 0
    assert refused(bench) == []


def test_the_fis_role_has_a_policy_and_a_trust_policy(capfd):
    Path("shiftbook.toml").write_text('cluster = "prod"\nregion = "eu-west-1"\naccount = "111122223333"')
    printed = run_here(capfd, "permissions", "fis", "--format", "json").json
    (scoped,) = [one for one in printed["iam"]["Statement"] if "arc-zonal-shift:StartZonalShift" in one["Action"]]
    assert "arn:aws:eks:eu-west-1:111122223333:cluster/prod" in json.dumps(scoped["Condition"])
    assert printed["trust"]["Statement"][0]["Principal"] == {"Service": "fis.amazonaws.com"}


@pytest.mark.parametrize(("region", "partition"), [("eusc-de-east-1", "aws-eusc"), ("us-iso-east-1", "aws-iso")])
def test_the_partition_is_botocores(capfd, region, partition):
    Path("shiftbook.toml").write_text(f'cluster = "prod"\nregion = "{region}"')
    assert f"arn:{partition}:eks:{region}:" in run_here(capfd, "permissions", "drill", "--only", "iam").out
