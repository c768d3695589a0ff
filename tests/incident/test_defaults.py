"""The night as a new user has it: with the file that `init` writes, and nothing turned on."""

import os
import shlex
import tomllib
from contextlib import contextmanager
from pathlib import Path

import pytest

from shiftbook.sandbox import CLUSTER, CLUSTER_ARN, settling
from shiftbook.sandbox.loading import packaged
from shiftbook.settings import Settings
from support.account import findings, scaling_group, subnets
from support.bench import DEFAULTS, ID_A, ID_B, ZONE_A, ZONE_B, Bench, start_sandbox
from support.drills import deploy, start_drill
from support.holds import DEPLOYMENTS, autoscaler, define, end, everything, register_all, start
from support.pagers import Team
from support.shared import outside_file
from support.waiting import eventually

OWN_TAG = [{"Key": "elbv2.k8s.aws/cluster", "Value": CLUSTER}]


def use_inits_file(bench, *urls):
    """Only the waits are shorter, and through variables, so that the file stays as it was written."""
    timing = tomllib.loads(Path(os.environ["SHIFTBOOK_CONFIG"]).read_text())["timing"]
    del os.environ["SHIFTBOOK_CONFIG"]
    assert bench.run("init", "--cluster", CLUSTER).code == 0
    os.environ.update({f"SHIFTBOOK_TIMING__{key.upper()}": value for key, value in timing.items()})
    os.environ.update(SHIFTBOOK_EVIDENCE__PATIENCE="60s", SHIFTBOOK_INCIDENT__FORECAST_BUDGET="120s")
    os.environ.update({"SHIFTBOOK_NOTIFY__URLS": " ".join(urls)} if urls else {})


def shifted(bench):
    return sorted(shift["resourceIdentifier"] for shift in bench.shifts())


def started(bench):
    return [call["arguments"]["resourceIdentifier"] for call in bench.calls("StartZonalShift")]


def balancer_of(bench):
    return bench.elb.describe_load_balancers()["LoadBalancers"][0]


def new_balancer(bench, name, tags=OWN_TAG):
    (created,) = bench.elb.create_load_balancer(Name=name, Subnets=subnets(bench), Tags=tags)["LoadBalancers"]
    bench.callback(bench.elb.delete_load_balancer, LoadBalancerArn=created["LoadBalancerArn"])
    return created


def serving(bench, app, namespace="shop"):
    """Ready pods outside the second zone."""
    first, _, third, _ = bench.spread(app, namespace)
    return first + third


def test_the_sandbox_is_no_kinder_than_a_users_first_day(bench):
    sandboxes = Settings.model_validate(tomllib.loads((bench.sandbox.folder / "shiftbook.toml").read_text()))
    del os.environ["SHIFTBOOK_CONFIG"]
    written = bench.run("init", "--cluster", CLUSTER, "--dry-run").out
    inits = Settings.model_validate(tomllib.loads(written))
    may_differ = {"timing": True, "watch": {"poll", "soak"}, "drill": {"duration"}, "karpenter": {"add_permission"}}
    may_differ |= {"power": {"shift_after"}}
    assert sandboxes.model_dump(exclude=may_differ) == inits.model_dump(exclude=may_differ)
    assert sandboxes.notify.is_declined == inits.notify.is_declined is False
    assert inits.cluster_resources == [balancer_of(bench)["LoadBalancerArn"]]
    assert [line for line in ("\n[notify]\n#", "\n[hold]\n#", "\n# records = ") if line not in written] == []
    assert sorted(path.name for path in packaged("settings.toml").parent.glob("*.toml")) == ["settings.toml"]


def test_a_gray_zone(bench):
    register_all(bench)
    team, balancer = Team(bench), balancer_of(bench)["LoadBalancerArn"]
    use_inits_file(bench, *team.urls)
    before = everything(bench)
    dns_in_the_zone = bench.spread("kube-dns", "kube-system", label="k8s-app")[1]  # the scheduler's choice
    settling.turn_gray(bench.sandbox, ZONE_B)
    bench.switch(cordon_delay=2)  # a pod that is added before the cordon may land in the bad zone
    bench.forget_calls()

    ran = bench.do("incident", "start", "--zone", ZONE_B)
    assert ran.code == 0, ran.text
    calls = [call["call"] for call in bench.calls()]
    last_shift = len(calls) - calls[::-1].index("arc-zonal-shift:StartZonalShift")
    assert {call.partition(":")[0] for call in calls[:last_shift]} == {"arc-zonal-shift"}
    assert started(bench) == [balancer, CLUSTER_ARN]
    for shift in bench.shifts():
        assert round((shift["expiryTime"] - shift["startTime"]).total_seconds() / 3600) == 72
        assert "load balancer errors: 15.00% of flows are reset" in shift["comment"]
    eventually(lambda: [serving(bench, "flexible"), serving(bench, "strict")] == [6, 6])
    assert bench.spread("flexible")[1] == bench.spread("strict")[1] == 2
    assert bench.deployment("coredns", "kube-system")["spec"]["replicas"] == 2 + dns_in_the_zone

    (message,) = team.messages()
    warnings = [f"WARNING: {line}" for line in ran.json["incident"]["warnings"]]
    assert [line for line in warnings if line in ran.err and line in message] == warnings != []
    assert "Reason: load balancer errors" in message
    assert "These counts leave out the pods that the hold has just added." in ran.text
    assert team.pages == [("trigger", f"zone-{ZONE_B}")]
    eventually(bench.all_ready)
    (left,) = (zone for zone in bench.run("status", "--format", "json").json["zones"] if zone["name"] == ZONE_B)
    assert left["if_left"] in ("all fine", "short: karpenter/karpenter")  # it has no Service, and may be in any zone
    assert bench.do("incident", "start", "--zone", ZONE_B).code == 0
    assert bench.deployment("flexible")["spec"]["replicas"] == 8

    settling.heal(bench.sandbox)
    ended = end(bench)
    assert ended.code == 0, ended.text
    assert everything(bench) == before
    assert ended.json["incident"]["write_up"]["reason"].startswith("load balancer errors")
    assert team.pages[-1] == ("resolve", f"zone-{ZONE_B}")


@pytest.mark.slow
@pytest.mark.sandbox
def test_a_gray_zone_on_a_copy_of_the_storefront(tmp_path, capfd):
    dump = outside_file("cases/storefront/cluster.json")
    with start_sandbox(tmp_path, [dump]) as sandbox, Bench(sandbox, tmp_path, capfd) as bench:
        use_inits_file(bench)
        assert bench.do("onboard").code == 0
        settling.turn_gray(sandbox, ZONE_B)
        ran = bench.do("incident", "start", "--zone", ZONE_B)
        assert ran.code == 0, ran.text
        assert len(bench.shifts()) == 2
        assert "Nobody was notified" in ran.err
        # Of the others, default/web has no Service, and the rest have one replica, hold data or have no pod there.
        scaled = [change["change"] for change in ran.json["changes"] if change["change"].startswith("Scale")]
        assert "Scale argocd/argocd-repo-server from 2 to 3" in scaled
        assert {change.split()[1] for change in scaled} <= {"argocd/argocd-repo-server", "argocd/argocd-server"}
        assert "zookeeper/zk gets no more pods" in " ".join(ran.steps["Raise the floors"]["notes"])
        assert f"WARNING: Traffic still goes to {ZONE_B} for 7 workloads with no pod in another zone" in ran.err
        eventually(bench.all_ready)
        briefing = bench.run("incident", "start", "--zone", ZONE_B, "--dry-run").text
        assert f"1 pod still running in {ZONE_B}, where traffic still goes" in briefing
        shift = bench.run("forecast", "--zone", ZONE_B, "--scenario", "shift", "--format", "json").json
        assert [w["surviving"] for w in shift["workloads"] if w["name"] == "argocd-repo-server"] == [2]

        settling.heal(sandbox)
        assert end(bench).code == 0
        assert bench.deployment("argocd-repo-server", "argocd")["spec"]["replicas"] == 2


def test_what_was_created_since_init_is_registered_and_shifted_after_the_cluster(bench):
    register_all(bench)
    first = balancer_of(bench)["LoadBalancerArn"]
    use_inits_file(bench)
    os.environ["SHIFTBOOK_HOLD__RAISE_FLOORS"] = "[]"
    later, group = new_balancer(bench, "later")["LoadBalancerArn"], scaling_group(bench, "workers")
    before = everything(bench)
    bench.switch(balancer_registration_delay=1.5)
    eventually(lambda: len(bench.arc.list_managed_resources()["items"]) == 2)
    bench.forget_calls()

    asking = bench.start("incident", "start", "--zone", ZONE_A)
    assert "Register load balancer later with ARC" in asking.said("Type y or n")
    asking.type("y")
    ran = asking.finish()
    assert ran.code == 0, ran.text
    assert ran.err.count("Type y or n") == 1
    assert started(bench)[:2] == [first, CLUSTER_ARN]
    assert sorted(started(bench)[2:]) == sorted([later, group])
    assert "held" not in ran.text + bench.run("status").out

    ended = end(bench)
    assert ended.code == 0, ended.text
    assert everything(bench) == before
    assert "nothing else had to be put back" in ended.json["summary"]


@contextmanager
def known_only_by_its_host_name(bench):
    arns = [balancer_of(bench)["LoadBalancerArn"]]
    bench.elb.remove_tags(ResourceArns=arns, TagKeys=[OWN_TAG[0]["Key"]])
    yield balancer_of(bench)["LoadBalancerName"]
    bench.elb.add_tags(ResourceArns=arns, Tags=OWN_TAG)


def registration_check(bench):
    lines = bench.run("doctor", "--format", "json").json["lines"]
    return next(line["result"] for line in lines if line["check"] == "Registration")


def test_one_that_may_be_shared_is_shifted_only_if_listed_and_is_never_left_in_silence(bench):
    register_all(bench)
    name = bench.enter_context(known_only_by_its_host_name(bench))
    bench.configure(load_balancers=None)
    assert registration_check(bench) == "fail"
    assert list(findings(bench, "load-balancer-not-listed")) == [("load-balancer-not-listed", name)]
    assert f'# load_balancers = [\n#     "{name}",\n# ]' in bench.run("init", "--dry-run").out
    ran = bench.run("incident", "start", "--zone", ZONE_A, "--yes")
    assert ran.code == 3
    assert shifted(bench) == [CLUSTER_ARN]
    assert f"WARNING: Load balancer {name} is NOT shifted. Clients still reach it in {ZONE_A}." in ran.out

    for opted_out in ({"load_balancers": []}, {"load_balancers": None, "never_shift": [name]}):
        bench.configure(**opted_out)
        assert start(bench).code == 0
        assert shifted(bench) == [CLUSTER_ARN]
        assert registration_check(bench) == "pass"
        assert findings(bench, "load-balancer-not-listed") == {}
    bench.configure(load_balancers=[name])
    assert start(bench).code == 0
    assert len(shifted(bench)) == 2
    assert registration_check(bench) == "pass"


def test_one_that_is_not_registered_is_a_gap_in_a_drill_and_exit_3_if_it_cannot_be(registered):
    bench, name = registered, balancer_of(registered)["LoadBalancerName"]
    bench.configure(load_balancers=None)
    assert registration_check(bench) == "fail"
    ran = bench.do("drill", "--zone", ZONE_B)
    assert ran.code == 0, ran.text
    assert ran.json["verdict"] == "passed with gaps"
    assert [gap["subject"] for gap in ran.json["gaps"]] == [f"load balancer {name}"]
    assert any("drill --hold" in line for line in ran.json["not_tested"])

    bench.fault("elasticloadbalancing:ModifyLoadBalancerAttributes", "denied")
    ran = start(bench)
    assert ran.code == 3, ran.text
    assert len(ran.json["problems"]) == 1
    assert shifted(bench) == [CLUSTER_ARN]
    assert f"Load balancer {name} is NOT shifted" in ran.problems
    assert start(bench).code == 0
    assert len(shifted(bench)) == 2


def test_a_workload_that_cannot_get_its_pods_back_is_exit_3_each_time(registered):
    bench = registered
    bench.configure(hold={"raise_floors": ["shop/capped"]})
    apart = {"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": {"app": "capped"}}}
    zones = {"key": "topology.kubernetes.io/zone", "operator": "In", "values": [ZONE_A, ZONE_B]}
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    affinity = {"podAntiAffinity": {required: [apart]}}
    affinity["nodeAffinity"] = {required: {"nodeSelectorTerms": [{"matchExpressions": [zones]}]}}
    deploy(bench, "capped", 2, affinity=affinity)
    autoscaler(bench, "capped")
    for ran in (start(bench), start(bench)):
        assert ran.code == 3
        assert f"shop/capped will serve with 1 of its 2 pods outside {ZONE_A}" in ran.problems


def test_a_workload_with_all_its_pods_in_the_zone_is_exit_3_only_if_the_hold_cannot_help(registered):
    bench, others = (
        registered,
        registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone!={ZONE_A}"),
    )
    for cordoned in (True, False):
        for node in others:
            bench.patch(f"/api/v1/nodes/{node['metadata']['name']}", {"spec": {"unschedulable": cordoned}})
        for name in ("capped", "free") if cordoned else ():
            deploy(bench, name, 2)
    autoscaler(bench, "capped")
    bench.configure(hold={"raise_floors": ["shop/capped", "shop/free"]})
    ran = start(bench)
    assert ran.code == 3, ran.text
    assert len(ran.json["problems"]) == 1
    assert "shop/capped will serve with 0 of its 2 pods" in ran.problems
    assert [warning for warning in ran.json["incident"]["warnings"] if "shop/free" in warning] == []


def test_a_rollout_is_raised_and_restored(registered):
    bench, path = registered, "/apis/argoproj.io/v1alpha1/namespaces/shop/rollouts"
    define(bench, "argoproj.io", "Rollout")
    bench.callback(
        bench.kube.send, "DELETE", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/rollouts.argoproj.io"
    )
    labels = {"app": "canary", "rollouts-pod-template-hash": "h"}
    spec = bench.kube.send("GET", f"{DEPLOYMENTS}/strict")["spec"] | {
        "replicas": 3,
        "selector": {"matchLabels": labels},
    }
    spec["template"]["metadata"]["labels"] = labels
    spec["template"]["spec"]["topologySpreadConstraints"][0]["labelSelector"] = spec["selector"]
    status = {"observedGeneration": "99", "replicas": 3, "updatedReplicas": 3, "readyReplicas": 3}
    rollout = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "spec": spec, "status": status}
    bench.create(path, rollout | {"metadata": {"name": "canary"}})
    replica_set = {key: spec[key] for key in ("replicas", "selector", "template")}  # as Argo's controller would make it
    bench.create("/apis/apps/v1/namespaces/shop/replicasets", {"metadata": {"name": "canary-h"}, "spec": replica_set})
    eventually(lambda: bench.spread("canary") == [1, 1, 1, 0])
    bench.configure(hold={"raise_floors": ["shop/canary"]})

    ran = start(bench)
    assert ran.code == 0, ran.text
    assert bench.items(path)[0]["spec"]["replicas"] == 4
    ended = end(bench)
    assert ended.code == 0, ended.text
    assert bench.items(path)[0]["spec"]["replicas"] == 3
    assert "labels" not in bench.items(path)[0]["metadata"]


def test_doctor_says_when_the_hold_was_rehearsed_and_what_a_first_day_lacks(registered):
    def lines(*roles):
        return {line["check"]: line for line in bench.run("doctor", *roles, "--format", "json").json["lines"]}

    bench = registered
    bench.configure(hold=DEFAULTS["hold"], notify={"urls": None}, karpenter={"add_permission": False})
    first_day = lines("incident", "onboard")
    assert "never been rehearsed" in first_day["Hold"]["detail"]
    assert [first_day[check]["result"] for check in ("Notifications", "Karpenter")] == ["fail", "fail"]
    assert "Notifications" not in lines("drill")

    bench.configure(hold=DEFAULTS["hold"])
    command = start_drill(bench, "--hold")
    command.said("shop/flexible: 8 of 8 Ready")
    command.said("shop/strict: 8 of 8 Ready")
    eventually(bench.all_ready)
    ran = command.time_is_up()
    assert ran.code == 0, ran.text
    (strict,) = (workload for workload in ran.json["drill"]["workloads"] if workload["name"] == "strict")
    assert [strict[count] for count in ("before", "outside", "after")] == [6, 6, 6]
    assert not any("--hold" in line for line in ran.json["not_tested"])
    later = lines("incident", "onboard")
    assert "last rehearsed with success" in later["Hold"]["detail"]
    assert later["Karpenter"]["result"] == "pass"
    assert "Notifications" not in later


def test_with_arc_out_of_reach_it_gives_the_command_that_shifts(registered):
    bench = registered
    bench.configure(cluster_arn=CLUSTER_ARN, zones={ZONE_A: ID_A, ZONE_B: ID_B})
    bench.fault("arc-zonal-shift:*", "unavailable", times=10_000)
    command = bench.start("incident", "start", "--zone", ZONE_A, "--reason", "it's `bad`; $HOME", "--yes")
    (line,) = (line for line in command.said("is NOT shifted yet").splitlines() if "NOT shifted" in line)
    command.kill()

    bench.switch(faults=[])
    program, service, operation, *flags = shlex.split(line.partition(" run: ")[2])
    given = dict(zip(flags[::2], flags[1::2], strict=True))
    assert program == "aws"
    assert service == "arc-zonal-shift"
    assert operation == "start-zonal-shift"
    assert given["--region"] == "us-west-2"
    assert given["--comment"].endswith("it's `bad`; $HOME")
    bench.arc.start_zonal_shift(
        resourceIdentifier=given["--resource-identifier"],
        awayFrom=given["--away-from"],
        expiresIn=given["--expires-in"],
        comment=given["--comment"],
    )
    assert "was already shifted" in start(bench).err
    assert end(bench).code == 0
    assert bench.shifts() == []


def test_a_run_that_gives_up_on_arc_ends_with_that_command(bench):
    bench.fault("arc-zonal-shift:*", "unavailable", times=10_000)
    ran = start(bench)
    assert ran.code == 3
    assert ran.json["summary"] == "Cluster sandbox is NOT shifted yet. ARC does not answer."
    assert '"$(aws eks describe-cluster' in ran.steps["Shift the cluster"]["snippet"]


def test_a_slow_answer_that_leads_to_a_refusal_is_not_taken_for_silence(registered, monkeypatch):
    monkeypatch.setattr("shiftbook.incident.shifter._SILENCE_BEFORE_WARNING", 0)
    team = Team(registered)
    registered.configure(notify={"urls": team.urls})
    registered.shift(ID_B)
    ran = start(registered)
    assert ran.code == 3, ran.text
    assert ran.json["summary"] == "Cluster sandbox was not shifted."
    assert team.pages == []
