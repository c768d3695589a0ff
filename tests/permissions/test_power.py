"""Only a cluster whose settings allow a power interruption gives any role the rights to one."""

import json
from pathlib import Path

from support.commands import run_here

CLUSTER = 'cluster = "prod"\nregion = "eu-west-1"\naccount = "111122223333"\n'
WITH_A_ROLE = f'{CLUSTER}drill.fis_role_arn = "arn:aws:iam::111122223333:role/fis"\n'
ALLOWED = f"{WITH_A_ROLE}power.allow = true\n"


def printed(capfd, role, text):
    Path("shiftbook.toml").write_text(text)
    return run_here(capfd, "permissions", role, "--only", "iam")


def test_nothing_of_a_power_interruption_is_granted_unless_it_is_allowed(capfd):
    for role, right in (("drill", "action/aws:ec2:stop-instances"), ("fis", "ec2:StopInstances")):
        assert right not in printed(capfd, role, f'{WITH_A_ROLE}power.rds_clusters = ["orders"]').out
        assert right in printed(capfd, role, ALLOWED).out
    assert "ec2:StopInstances" not in printed(capfd, "drill", ALLOWED).out


def test_the_incident_role_can_end_an_interruption_and_not_start_one(capfd):
    policy = printed(capfd, "incident", ALLOWED).out
    assert all(f"fis:{action}" in policy for action in ("StopExperiment", "DeleteExperimentTemplate"))
    assert not any(action in policy for action in ("StartExperiment", "CreateExperimentTemplate", "PassRole"))


def test_the_fis_role_reaches_only_the_clusters_instances_and_what_the_settings_name(capfd):
    def statement(action, text):
        return next((one for one in printed(capfd, "fis", text).json["Statement"] if action in one["Action"]), None)

    assert "kubernetes.io/cluster/prod" in json.dumps(statement("ec2:StopInstances", ALLOWED)["Condition"])
    for action, setting, resource in (
        ("rds:FailoverDBCluster", 'rds_clusters = ["Orders"]', ":cluster:orders"),
        ("elasticache:InterruptClusterAzPower", 'cache_groups = ["carts"]', ":replicationgroup:carts"),
        ("ec2:ReplaceNetworkAclAssociation", 'cut_subnets = ["subnet-0a"]', ":subnet/subnet-0a"),
    ):
        assert statement(action, ALLOWED) is None
        assert statement(action, f"{ALLOWED}power.{setting}")["Resource"][-1].endswith(resource)


def test_the_drill_role_is_not_printed_with_the_right_to_pass_any_role(capfd):
    ran = printed(capfd, "drill", f"{CLUSTER}power.allow = true")
    assert ran.code == 2
    assert "set drill.fis_role_arn" in ran.err
    assert printed(capfd, "fis", f"{CLUSTER}power.allow = true").code == 0
