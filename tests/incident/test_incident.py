import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from shiftbook.changes.marks import MARK
from shiftbook.sandbox import CLUSTER_ARN
from support.bench import ID_A, ID_B, PAUSES, ROOT, ZONE_A, ZONE_B, ZONE_C
from support.drills import deploy, descheduler, put_alarm, start_drill, suspended
from support.holds import (
    APPLICATIONS,
    DEPLOYMENTS,
    FLUX,
    HOLD,
    HPAS,
    SCALED,
    THEIRS,
    end,
    everything,
    fail_zone,
    furnish,
    hours_left,
    practice_run,
    set_aside,
    skew,
    start,
    through_a_proxy,
)
from support.servers import Site
from support.waiting import eventually

_SPREAD = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
CONFIRMING = "arc-zonal-shift:UpdateZonalShift"
STORED = {"cluster_arn": CLUSTER_ARN, "zones": {ZONE_A: ID_A, ZONE_B: ID_B}}


def shifts(bench):
    """ARC's list of shifts leaves out an autoshift that has no id."""
    autoshifts = bench.arc.get_managed_resource(resourceIdentifier=CLUSTER_ARN)["autoshifts"]
    listed = [(shift["shiftType"], shift["awayFrom"]) for shift in bench.shifts()]
    return listed + [("ZONAL_AUTOSHIFT", shift["awayFrom"]) for shift in autoshifts]


def test_the_whole_hold_and_its_release(registered):
    furnish(registered)
    registered.configure(hold=HOLD)
    before = everything(registered)
    assert start(registered, "--dry-run").code == 0
    assert registered.writes() == []

    ran = start(registered)
    assert ran.code == 0
    assert suspended(registered) == [True, True]
    assert hours_left(registered) == [72]
    plain, moved = registered.deployment("plain"), registered.deployment("critical")["spec"]["template"]["spec"]
    assert plain["spec"]["replicas"] == 2
    assert plain["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/reconcile"] == "disabled"
    assert [hpa["spec"]["minReplicas"] for hpa in registered.items(HPAS)] == [2, 2]
    assert registered.items(SCALED)[0]["spec"]["minReplicaCount"] == 2
    annotations = registered.items(APPLICATIONS)[0]["metadata"]["annotations"]
    assert annotations == {"argocd.argoproj.io/skip-reconcile": "true", MARK: annotations[MARK]}
    assert moved["nodeSelector"] == {"capacity-purpose": "n1-odcr"}
    assert moved["tolerations"][0] == THEIRS
    eventually(
        lambda: (
            [pod["spec"].get("nodeName") for pod in registered.items("/api/v1/pods", labelSelector="app=critical")]
            == ["reserved"]
        )
    )

    registered.forget_calls()
    assert start(registered).code == 0
    assert [write for write in registered.writes() if "/namespaces/shiftbook/" not in write] == [CONFIRMING]
    assert "expiresIn" not in registered.calls("UpdateZonalShift")[0]["arguments"]
    assert "holding the cluster" in registered.do("drill").problems

    registered.forget_calls()
    ended = end(registered)
    assert ended.code == 0
    assert everything(registered) == before
    undone = [
        write.split("?")[0] for write in registered.writes() if write.startswith("patch") and "/shiftbook/" not in write
    ]
    last_written = list(dict.fromkeys(path.rpartition(" ")[2] for path in reversed(undone)))
    assert set(last_written[:2]) == {f"{DEPLOYMENTS}/plain", f"{APPLICATIONS}/shop"}
    timeline = Path(ended.json["report"]).read_text()
    told = ["is shifted away", "Scale shop/plain from 1 to 2", "Cancelled the shift", "back in service", "is over"]
    assert re.search(".*".join(told), timeline, re.S)


def test_it_asks_once_and_no_answer_means_no(registered):
    asking = registered.start("incident", "start", "--zone", ID_A, "--reason", "packet loss")
    assert "is shifted away: 1 workload stops" in asking.said("Type y or n")
    assert asking.finish().code == 3
    assert registered.writes() == []

    asking = registered.start("incident", "start", "--zone", ID_A, "--reason", "packet loss")
    asking.said("Type y or n")
    asking.type("y")
    ran = asking.finish()
    assert ran.code == 0
    assert ran.err.count("Type y or n") == 1
    assert shifts(registered) == [("ZONAL_SHIFT", ID_A)]
    assert "Neither `watch` nor the sweep is running" in ran.out


def test_the_forecast_does_not_outlast_its_budget(registered):
    through_a_proxy(registered, incident={"forecast_budget": "0.3s"}).frozen = True
    ran = start(registered, "--dry-run")
    assert ran.code == 0
    assert "There is no forecast" in ran.err
    assert ran.steps["Shift the cluster"]["status"] == "planned"


def test_with_what_init_stores_only_arc_is_called_before_the_shift(registered):
    (balancer,) = registered.elb.describe_load_balancers()["LoadBalancers"]
    registered.configure(load_balancers=[balancer["LoadBalancerName"]], **STORED)
    assert registered.do("onboard").code == 0
    registered.configure(load_balancers=[balancer["LoadBalancerName"], "gone"], cluster_resources=[], **STORED)
    down = ("sts:GetCallerIdentity", "eks:DescribeCluster", "ec2:DescribeAvailabilityZones")
    registered.switch(faults=[{"call": call, "error": "denied", "times": 99} for call in down])
    registered.forget_calls()

    ran = start(registered)
    calls = [call["call"] for call in registered.calls()]
    assert {call.partition(":")[0] for call in calls[: calls.index("sts:GetCallerIdentity")]} == {"arc-zonal-shift"}
    started = [call["arguments"]["resourceIdentifier"] for call in registered.calls("StartZonalShift")]
    assert ran.code == 3
    assert started == [balancer["LoadBalancerArn"], CLUSTER_ARN]
    assert "has no load balancer 'gone'" in ran.problems
    assert len(registered.run("status", "--format", "json").json["shifts"]) == 2
    assert registered.do("recover").code == 3
    assert end(registered, "--force").code == 4
    assert registered.shifts() == []


def test_a_wrong_setting_elsewhere_does_not_stop_it_and_prefect_is_never_imported(registered, prefect):
    path = Path(os.environ["SHIFTBOOK_CONFIG"])
    path.write_text(
        path.read_text() + "rebalance = {max_evictions = -1}\nnonsense = 1\nobjectives = {floor = 'soon'}\n"
    )
    arguments = ["incident", "start", "--zone", ZONE_A, "--reason", "née\n" + "é" * 200, "--yes"]
    script = "import sys; from shiftbook.cli import run, servers; servers._DELIVERY_SECONDS = 300"  # on a busy machine
    script += f"; code = run({arguments!a}); print(code, *sys.modules)"
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    code, *modules = ran.stdout.splitlines()[-1].split()
    assert code == "0"
    assert ran.stdout.count("Left out") == 3
    assert "prefect" not in modules
    assert ": née éé" in registered.shifts()[0]["comment"]
    assert "Prefect gets the record" not in ran.stderr
    assert not list(Path(os.environ["SHIFTBOOK_HOME"], "outbox").glob("*.json"))


@pytest.mark.parametrize("zone_id", [ID_A, ID_B])
def test_a_practice_run_never_blocks_it(registered, zone_id):
    practice_run(registered, zone_id)
    eventually(lambda: len(registered.cordoned()) >= 3)
    cordoned_at = time.time()
    eventually(lambda: time.time() > cordoned_at + 1.1)  # long enough for EKS's cordons to pass for a person's
    registered.fault("arc-zonal-shift:CancelPracticeRun", "denied")
    assert start(registered).code == 0
    assert shifts(registered) == [("ZONAL_SHIFT", ID_A)]
    assert end(registered).code == 0
    assert registered.cordoned() == []


def test_a_shift_made_blind_is_said_to_be(registered):
    reads = ("arc-zonal-shift:GetManagedResource", "arc-zonal-shift:ListZonalShifts")
    registered.switch(faults=[{"call": call, "error": "throttled", "times": 8} for call in reads])
    ran = start(registered)
    assert ran.code == 3
    assert len(registered.calls("StartZonalShift")) == 1
    assert "may override an autoshift" in ran.problems


def test_an_autoshift_is_joined_on_its_zone_and_refuses_another(registered):
    descheduler(registered)
    practice_run(registered, ID_B)
    registered.arc.update_zonal_autoshift_configuration(resourceIdentifier=CLUSTER_ARN, zonalAutoshiftStatus="ENABLED")
    registered.sandbox.control("autoshift", zone_id=ID_A)
    registered.forget_calls()

    refused = start(registered, "--replace", zone=ZONE_B)
    assert refused.code == 3
    assert registered.writes() == []
    assert f"--zone {ID_A}" in refused.problems
    joined = start(registered)
    assert joined.code == 0
    assert suspended(registered) == [True, True]
    assert "until AWS ends its autoshift" in joined.err
    assert end(registered, "--force").code == 3
    assert registered.do("incident", "extend").code == 3
    assert shifts(registered) == [("ZONAL_AUTOSHIFT", ID_A)]
    assert suspended(registered) == [True, True]

    registered.sandbox.control("autoshift", zone_id=None)
    assert end(registered).code == 0
    assert suspended(registered) == [False, False]
    assert registered.calls("CancelZonalShift") == []


def test_an_autoshift_that_comes_later_keeps_the_hold(registered):
    descheduler(registered)
    practice_run(registered, ID_A)
    registered.arc.update_zonal_autoshift_configuration(resourceIdentifier=CLUSTER_ARN, zonalAutoshiftStatus="ENABLED")
    start(registered)
    registered.sandbox.control("autoshift", zone_id=ID_A)
    assert end(registered).code == 4
    assert shifts(registered) == [("ZONAL_AUTOSHIFT", ID_A)]
    assert suspended(registered) == [True, True]


def test_someones_shift_is_joined_or_replaced_only_when_asked(registered):
    registered.shift(ID_B)
    registered.forget_calls()
    refused = start(registered)
    assert refused.code == 3
    assert registered.writes() == []
    assert "--replace" in refused.problems
    assert start(registered, "--replace", zone="usw2-az9").code == 2
    assert shifts(registered) == [("ZONAL_SHIFT", ID_B)]
    assert start(registered, zone=ZONE_B).code == 0
    assert registered.shifts()[0]["comment"] == "by hand"
    assert "cancel-zonal-shift" in end(registered).problems

    moved = start(registered, "--replace")
    assert moved.code == 0
    assert shifts(registered) == [("ZONAL_SHIFT", ID_A)]
    assert "need 1s between" in moved.err
    assert end(registered).code == 0
    assert registered.journals() == []


def test_an_expiry_that_a_drill_cuts_is_put_back(registered):
    shift = registered.shift(ID_A, "shiftbook drill 1")
    proxy = through_a_proxy(registered)
    proxy.frozen = True  # so that it waits for Kubernetes, between its takeover and its check
    command = registered.start("incident", "start", "--zone", ZONE_A, "--reason", "packet loss", "--yes")
    command.said("taken over")
    registered.arc.update_zonal_shift(zonalShiftId=shift, expiresIn="5m")
    proxy.frozen = False
    assert command.finish().code == 0
    assert hours_left(registered) == [72]


def test_a_shift_that_arc_does_not_list_yet_is_still_ended(registered):
    registered.switch(listing_delay=600)
    assert start(registered).code == 0
    assert end(registered).code == 0
    registered.switch(listing_delay=0)
    assert registered.shifts() == []


def test_gitops_that_may_not_be_paused_gets_a_snippet_and_a_revert_is_reported(registered):
    furnish(registered)
    registered.configure(hold=HOLD | {"pause_gitops": False})
    ran = start(registered)
    assert ran.code == 3
    assert "may undo the hold" in ran.problems
    step = ran.steps["Pause GitOps"]
    assert step["status"] == "left-to-you"
    assert "- /spec/minReplicas" in step["snippet"]
    assert "annotate deployment plain kustomize.toolkit.fluxcd.io/reconcile=disabled" in step["snippet"]
    assert registered.deployment("plain")["metadata"]["labels"] == FLUX["labels"] | {MARK: "true"}

    registered.scale("plain", 1)
    assert "Reverted or changed by someone else: Scale shop/plain from 1 to 2" in registered.run("status").out
    registered.configure(hold=HOLD)
    assert start(registered).code == 0
    assert registered.deployment("plain")["spec"]["replicas"] == 2


def test_a_floor_that_keda_does_not_follow_is_not_held(registered):
    furnish(registered, with_keda=False)
    registered.configure(hold={"raise_floors": ["shop/event-scaled"]}, timing={"rollout_timeout": 0.5})
    ran = start(registered)
    assert ran.code == 3
    assert "The minimum of 2 replicas for shop/event-scaled is not in effect. KEDA has not" in ran.problems
    (said,) = registered.run("status", "--format", "json").json["reverted"]
    registered.kubectl(*shlex.split(said.partition("run: kubectl ")[2]))
    assert registered.items(HPAS)[1]["spec"]["minReplicas"] == 2
    registered.scale("event-scaled", 2)
    eventually(lambda: not registered.run("status", "--format", "json").json["reverted"])


def test_a_dead_zone(registered):
    fail_zone(registered, ZONE_A)
    registered.callback(fail_zone, registered, None)
    status = registered.run("status")
    assert re.search(r"us-west-2a looks unhealthy: (\d) of \1 nodes not Ready", status.out)
    assert "shop/ledger." in status.out
    assert f"incident start --zone {ZONE_A}" in status.out
    assert "The other zones look healthy" in status.out
    assert (
        "WARNING: The evidence points at us-west-2a, and not at us-west-2c"
        in start(registered, "--dry-run", zone=ZONE_C).err
    )

    stuck = start(registered).json["incident"]["cannot_help"]
    assert [found["workload"] for found in stuck] == ["shop/ledger"]
    assert "restore in another zone: vol-" in stuck[0]["next_step"]  # and no fence, which would not move it
    assert not [write for write in registered.writes() if write.startswith("delete")]
    refused = end(registered)
    assert refused.code == 3
    assert len(registered.shifts()) == 1
    assert "looks unhealthy" in refused.problems


def test_the_hold_does_not_wait_for_a_descheduler_whose_node_is_gone(registered):
    set_aside(registered, "doomed", "tools")
    on_it = {"nodeSelector": {"capacity-purpose": "tools"}, "tolerations": [{"operator": "Exists"}]}
    deploy(registered, "descheduler", 1, "kube-system", **on_it)
    registered.kube.send("DELETE", "/api/v1/nodes/doomed")
    registered.configure(timing={"rollout_timeout": "20s"})  # Kubernetes takes 40 s or more to remove such a pod
    assert start(registered).code == 0
    assert registered.deployment("descheduler", "kube-system")["spec"]["replicas"] == 0


def test_a_firing_alarm_or_a_slow_zone_keeps_the_hold_and_a_cordon_survives(registered):
    descheduler(registered)
    node = registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_A}")[0]["metadata"][
        "name"
    ]
    cordon = {"spec": {"unschedulable": True}}
    registered.kube.send(
        "PATCH", f"/api/v1/nodes/{node}", cordon, "application/merge-patch+json", fieldManager="kubectl"
    )
    cordoned_at = time.time()
    put_alarm(registered, "errors", "ALARM")
    registered.configure(alarms=[{"name": "errors"}], timing={"zone_timeout": "0.5s"})
    eventually(lambda: time.time() > cordoned_at + 1)
    start(registered)
    eventually(lambda: len(registered.cordoned()) >= 3)
    assert "Alarm errors is firing" in end(registered).problems

    registered.switch(uncordon_delay=600)
    slow = end(registered, "--force")
    assert slow.code == 4
    assert registered.shifts() == []
    assert suspended(registered) == [True, True]
    registered.switch(uncordon_delay=0)
    registered.configure()
    assert end(registered).code == 0
    assert registered.cordoned() == [node]
    assert suspended(registered) == [False, False]


def test_extending_and_the_sweeps_warnings(registered):
    from shiftbook.flows.sweep import sweep

    descheduler(registered)
    site = registered.enter_context(Site())
    registered.configure(notify={"urls": [f"json://{site.address}"], "on": ["warning"]})
    assert "No incident has a shift" in registered.do("incident", "extend").problems
    sweep.fn()
    (warning,) = start(registered).json["incident"]["warnings"]  # and none that the shift is unwatched
    assert warning.startswith(f"Traffic still goes to {ZONE_A}")
    registered.sandbox.control("age", seconds=71.8 * 3600)
    sweep.fn(), sweep.fn()
    assert ["expires in 1" in post for post in site.posts] == [True]
    assert registered.do("incident", "extend", "--expires", "6h").code == 0
    assert hours_left(registered) == [6]
    registered.sandbox.control("age", seconds=7 * 3600)
    sweep.fn()
    assert "no longer shifted" in site.posts[1]
    assert suspended(registered) == [True, True]
    assert "now lasts until" in Path(end(registered).json["report"]).read_text()


def test_the_rebalance_is_offered(registered):
    start(registered)
    skew(registered)
    ended = end(registered, "--rebalance")
    assert ended.code == 0
    assert registered.spread("flexible") == [2, 2, 2, 0]
    assert registered.journals() == []


@PAUSES
def test_from_prefect_with_an_approval(registered, prefect):
    from shiftbook.flows.incident import incident_end, incident_start
    from shiftbook.orchestration.server import using

    def approve():
        run = registered.paused_run()
        answer = {"decision": "approve", "approver": "on call", "reason": "agreed"}
        forms.append(registered.artifacts(run))
        registered.prefect.post(f"/flow_runs/{run}/resume", json={"run_input": answer}).raise_for_status()

    forms = []
    with using(prefect, is_local=True), ThreadPoolExecutor() as others:
        approving = others.submit(approve)
        assert incident_start(zone=ZONE_A, reason="packet loss", return_state=True).is_completed()
        approving.result()
        assert registered.journals()[0]["approvals"][0]["who"] == "on call"
        assert {"incident-forecast", "incident-plan"} <= forms[0].keys()
        assert incident_end(yes=True, now=True, return_state=True).is_completed()
    assert registered.shifts() == []
    assert registered.journals() == []


def test_a_drill_rehearses_the_hold_and_fails_if_it_does_not_take(registered):
    deploy(
        registered, "web", 3, topologySpreadConstraints=[_SPREAD | {"labelSelector": {"matchLabels": {"app": "web"}}}]
    )
    # In a node group, or Karpenter would launch a node in the zone, where a pod of web's could land too.
    deploy(
        registered,
        "plain",
        1,
        nodeSelector={"topology.kubernetes.io/zone": ZONE_A, "eks.amazonaws.com/nodegroup": "system"},
    )
    registered.configure(hold={"raise_floors": ["shop/web", "shop/plain"]})
    before = everything(registered)
    command = start_drill(registered, "--hold")
    command.said("shop/web: 4 of 4 Ready")
    ran = command.time_is_up()
    assert ran.steps["Raise the floors"]["details"] == ["Scale shop/plain from 1 to 2.", "Scale shop/web from 3 to 4."]
    assert ran.code == 1
    assert len(ran.json["problems"]) == 1
    assert everything(registered) == before
    assert "The hold did not work for shop/plain" in ran.problems


def test_the_on_call_page_works_as_written(registered):
    page = (ROOT / "docs/on-call.md").read_text()
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^shiftbook (.*)", page, re.M)]
    assert commands[0] == ["doctor"]
    assert len(commands) >= 6
    registered.configure(schedules={"sweep": "off"})
    for command in commands:
        flags = [] if command in (["doctor"], ["status"]) else ["--yes"]
        ran = registered.run(*command, *flags)
        assert ran.code == 0, ran.text
    assert len(registered.calls("StartZonalShift")) == 1
    assert registered.shifts() == []
