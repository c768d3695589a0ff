"""The checks of what the deeper drills need."""

from shiftbook.sandbox import ACCOUNT
from support.account import engage_safety_lever, power_settings
from support.roles import become, make_role, printed_fis_role, refused

DEEPER = ("Evacuation", "Power", "FIS role", "Safety lever")


def doctor(bench):
    found = bench.run("doctor", "drill", "--format", "json").json
    return {line["check"]: line for line in found["lines"]}, found["not_set_up"]


def test_the_printed_roles_pass_and_nothing_is_checked_that_is_not_set_up(registered):
    lines, not_set_up = doctor(registered)
    assert not lines.keys() & {*DEEPER}
    assert {"evacuation", "power"} <= {*not_set_up}

    opt_ins = {"cut_subnets": ["subnet-0a"], "rds_clusters": ["orders"], "cache_groups": ["carts"]}
    wanted = power_settings(registered, power=opt_ins, drill={"depth": "evacuate"})
    wanted["drill"]["fis_role_arn"] = printed_fis_role(registered, wanted)
    become(registered, "drill", **wanted)
    lines, _ = doctor(registered)
    assert [lines[check] for check in (*DEEPER, "IAM", "RBAC") if lines[check]["result"] != "pass"] == []
    assert "kms" not in lines["FIS role"]["detail"]
    assert [call for call in refused(registered) if call.startswith(("fis:", "iam:"))] == []


def test_each_thing_that_would_refuse_a_deeper_drill_fails_its_line(registered):
    bare = make_role(registered.iam, registered.eks, "not-for-fis", [])
    wanted = power_settings(registered, drill={"fis_role_arn": bare, "depth": "evacuate"}) | {"alarms": []}
    become(registered, "audit", **wanted)
    engage_safety_lever(registered)
    lines, _ = doctor(registered)
    assert [lines[check]["result"] for check in DEEPER] == ["fail"] * 4
    assert "needs a stop alarm" in lines["Power"]["detail"]
    assert "does not allow fis.amazonaws.com" in lines["FIS role"]["detail"]
    assert "ec2:InjectApiError, ec2:StartInstances and ec2:StopInstances" in lines["FIS role"]["detail"]

    registered.configure(**power_settings(registered, drill={"fis_role_arn": f"arn:aws:iam::{ACCOUNT}:role/gone"}))
    assert "does not exist" in doctor(registered)[0]["FIS role"]["detail"]
