import json
import os
import re
from pathlib import Path

import pytest

from shiftbook.doctor import checkup
from shiftbook.sandbox import ACCOUNT, CLUSTER, CLUSTER_ARN
from support.account import temporary_keys
from support.bench import ID_A, ID_B, ZONE_A
from support.commands import run_here
from support.drills import put_alarm
from support.holds import register_all, through_a_proxy, with_a_dead_address
from support.roles import become
from support.servers import DEAD, Site
from support.waiting import eventually

NO_SWEEP = {"schedules": {"sweep": "off"}}


def doctor(bench, *arguments):
    ran = bench.run("doctor", *arguments, "--format", "json")
    assert all(line["cure"] for line in ran.json["lines"] if line["result"] != "pass")
    return ran, {line["check"]: line for line in ran.json["lines"]}


def troubles(lines):
    return {name: line["result"] for name, line in lines.items() if line["result"] != "pass"}


def test_a_ready_machine_passes_and_nothing_is_written(bench):
    register_all(bench)
    put_alarm(bench, "errors", "ALARM")
    site = bench.enter_context(Site())
    ready = {
        "load_balancers": ["*"],
        "cluster_arn": CLUSTER_ARN,
        "zones": {ZONE_A: ID_A},
        "alarms": [{"name": "errors"}],
    }
    become(bench, "incident", **ready, **NO_SWEEP, notify={"urls": [f"json://{site.address}"]})
    bench.forget_calls()
    ran, lines = doctor(bench)
    assert ran.code == 0, ran.text
    assert troubles(lines) == {}
    assert ran.json["not_set_up"] == ["Prefect", "guards", "sweep or watch"]
    assert len(lines) == 13
    writes = {write for write in bench.writes() if "selfsubjectaccessreviews" not in write}
    assert writes == {"sts:AssumeRole"}
    assert site.posts == []

    site.status = 500
    ran, lines = doctor(bench, "all", "--notify")
    assert ran.code == 1, ran.text
    assert troubles(lines) == {"RBAC": "fail", "IAM": "fail", "Notifications": "fail"}
    assert "may not create" in lines["RBAC"]["detail"]
    assert "eks:UpdateClusterConfig" in lines["IAM"]["detail"]
    assert len(site.posts) == 3  # one message, tried three times
    assert site.address not in ran.text


def test_what_has_rotted_fails_each_with_its_own_line(bench):
    Path("a-file").touch()
    rotten = {"zones": {ZONE_A: ID_B}, "alarms": [{"name": "gone"}], "records": "a-file/records"}
    with_a_dead_address(bench, **rotten, drill={"duration": "soon"}, timing={"request_timeout": "3s"})
    bench.switch(role_lifetime=610, conditional_scp=True)
    os.environ.update(temporary_keys(bench))
    ran, lines = doctor(bench)
    failed = ["Settings", "Credentials", "Registration", f"Kubernetes at {DEAD}", "Stored ids", "Alarms", "Records"]
    assert troubles(lines) == dict.fromkeys([*failed, "Sweep or watch"], "fail") | {"IAM": "unknown"}, ran.text
    assert ran.code == 1
    assert lines["Kubernetes at 127.0.0.1"]["result"] == "pass"


def test_what_cannot_be_told_is_no_pass(bench):
    bench.fault("iam:*", "denied", times=99)
    ran = bench.run("doctor", "audit")
    assert ran.code == 3, ran.text
    assert "Not known to be ready for audit" in ran.out


def test_a_wrong_clock_fails_and_a_watcher_passes(registered):
    registered.start("watch")
    eventually(lambda: registered.kube.find("/apis/coordination.k8s.io/v1/namespaces/shiftbook/leases/watch"))
    ran = registered.start("doctor", "--format", "json", CLOCK_AHEAD="-120").finish()
    assert troubles({line["check"]: line for line in ran.json["lines"]}) == {"Clock": "fail"}, ran.text


@pytest.mark.timeout(60)
def test_it_ends_although_everything_hangs(registered, monkeypatch):
    monkeypatch.setattr(checkup, "PATIENCE", 2)
    through_a_proxy(registered, records="s3://records/shiftbook").frozen = True
    registered.fault("*", "hangs", times=999)
    ran, lines = doctor(registered, "all")
    assert ran.code == 1, ran.text
    assert lines["ARC"]["result"] == "fail"
    assert lines["RBAC"]["result"] == "unknown"
    assert {name for name, line in lines.items() if line["result"] == "pass"} == {"Settings"}


def test_a_fleet_gives_a_failure_first(registered):
    fleet = {"good": {"cluster": CLUSTER}, "other": {"cluster": CLUSTER, "account": "111122223333"}}
    registered.configure(cluster=None, clusters=fleet, **NO_SWEEP)
    ran = registered.run("doctor", "--format", "json")
    assert ran.code == 1, ran.text
    assert [one["exit_code"] for one in ran.json["clusters"]] == [0, 1]


def test_the_report_has_shapes_and_evidence_and_no_names(bench):
    register_all(bench)
    put_alarm(bench, "checkout-errors")
    bench.configure(load_balancers=["*"], alarms=[{"name": "checkout-errors"}])
    bench.switch(cordon_taints=False)
    bench.shift(ID_A, "a private remark")
    eventually(lambda: len(bench.cordoned()) == 3)
    bench.run("doctor", "--report", "report.json")
    report = json.loads(text := Path("report.json").read_text())
    private = [ACCOUNT, CLUSTER, "checkout", "k8s-shop", "private remark", "us-west", "usw2", r"\d+\.\d+\.\d+\.\d+"]
    assert re.findall("|".join(private), text) == []
    shapes = [
        one for answer in report["answers"]["arc-zonal-shift GetManagedResource"] for one in answer["zonalShifts"]
    ]
    assert [(one["shiftType"], one["comment"]) for one in shapes] == [("ZONAL_SHIFT", "<string>")]
    evidence = {one["id"]: one["evidence"] for one in report["assumptions"]}
    asked = ("cordon-taint", "target-override", "autoshift-unlisted", "cordon-lag")
    assert [evidence[name] for name in asked] == ["disagrees", "agrees", "none seen", "needs a drill"]


def test_the_flow_fails_and_notifies_when_nothing_runs_a_schedule(registered, prefect):
    from shiftbook.cli.run_flow import launch_flow

    site = registered.enter_context(Site())
    only_this = {"drill": "off", "audit": "off", "sweep": "off", "doctor": "0 9 * * *"}
    table = {"cluster": None, "clusters": {"rotting": {"cluster": CLUSTER}}}
    registered.configure(**table, schedules=only_this, notify={"urls": [f"json://{site.address}"]})
    flow = registered.prefect.post("/flows/", json={"name": "doctor"}).json()["id"]
    schedules = [{"schedule": {"cron": "0 9 29 2 *"}, "active": True}]
    deployment = {"name": "shiftbook-doctor-rotting", "flow_id": flow, "schedules": schedules, "tags": ["rotting"]}
    created = registered.prefect.post("/deployments/", json=deployment).json()
    registered.callback(registered.prefect.delete, f"/deployments/{created['id']}")

    result = launch_flow("doctor", local=False, cluster="rotting")
    assert result.exit_code == 1, result.problems
    assert len(result.problems) == 1, result.problems
    assert len(site.posts) == 1, result.problems
    assert "Nothing is there to run the doctor" in site.posts[0]
    assert "Not ready for incident" in registered.artifacts(result.run)["doctor"]


@pytest.mark.parametrize("text", ["", "cluster = "])
def test_settings_that_do_not_load_are_a_failing_line(capfd, text):
    Path("shiftbook.toml").write_text(text)
    ran = run_here(capfd, "doctor", "--format", "json")
    assert ran.code == 1
    assert [(line["check"], line["result"]) for line in ran.json["lines"]] == [("Settings", "fail")]
