"""`drill --depth power` on the sandbox's control plane, with the stand-in for FIS."""

import signal

import pytest

from support.account import instance_states, power_settings
from support.bench import ALARM, ID_B, ZONE_A
from support.drills import deploy, put_alarm, stop
from support.servers import Site
from support.waiting import eventually

DRILL = ("drill", "--zone", ZONE_A, "--depth", "power", "--duration", "5m", "--format", "json")
DEMO = ("shop/strict", "shop/flexible", "shop/ledger", "kube-system/coredns", "karpenter/karpenter")


@pytest.fixture
def bench(bench):
    """The demo's pods wait for their nodes, since evicted ones could not be put back where they were."""

    def tolerate(pod, seconds):
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
        own = pod["spec"]["tolerations"]
        changed = [one | {"tolerationSeconds": seconds} if "tolerationSeconds" in one else one for one in own]
        bench.patch(path, {"spec": {"tolerations": changed}})

    bench.register()
    bench.switch(eviction_delay=1)
    for pod in bench.items("/api/v1/pods"):
        tolerate(pod, None)
        bench.callback(tolerate, pod, 300)
    return bench


def configure(bench, **more):
    workloads = {name: {"expected": True} for name in DEMO} | more.pop("workloads", {})
    bench.configure(**{"objectives": {"recovery": "10m"}} | power_settings(bench, workloads=workloads, **more))


def assert_the_power_is_back(bench):
    assert [experiment["state"]["status"] for experiment in bench.experiments()] == ["stopped"]
    assert set(instance_states(bench, ZONE_A).values()) == {"running"}
    assert not bench.journals()


def test_the_zone_fails_then_the_shift_follows_and_the_recovery_is_timed(bench):
    soft = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    soft |= {"nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "web"}}}
    deploy(bench, "web", 3, topologySpreadConstraints=[soft])
    site = bench.enter_context(Site())
    probe = {
        "name": "home",
        "url": f"http://{site.address}/",
        "every": "0.05s",
        "window": "0.2s",
        "latency_budget": "1m",
    }
    configure(bench, probes=[probe], drill={"baseline": "0.5s"}, power={"shift_after": "3s"})
    command = bench.start(*DRILL, "--yes")
    command.said("3 nodes not Ready")
    site.status = 503
    command.said("Probe home failed")
    site.status = 200
    command.said("Probe home is good again")
    command.said("shop/web: 3 of 3 Ready, 3 outside the zone")
    command.said("3 of 3 nodes cordoned")
    ran = command.time_is_up()

    assert (ran.code, ran.json["verdict"], ran.json["drill"]["depth"]) == (0, "passed with gaps", "power"), ran.text
    assert [approval["question"].split()[0] for approval in ran.json["approvals"][:2]] == ["Cut", "Really"]
    assert bench.calls("StartZonalShift")[0]["at"] - bench.calls("StartExperiment")[0]["at"] >= 3
    assert bench.calls("StopExperiment")[0]["at"] < bench.calls("CancelZonalShift")[0]["at"]
    recovery = ran.workload("web")["recovery"]
    assert (recovery["result"], recovery["down"]) == ("pass", 0)
    assert 1 <= recovery["short"] <= ran.json["drill"]["seconds"]
    assert [(one["name"], one["good_after"] > 0) for one in ran.json["drill"]["signals"]] == [("probe home", True)]
    assert "saw 3 of 3 nodes fail" in ran.check("detection")["detail"]
    assert_the_power_is_back(bench)


def test_the_stop_alarm_ends_it_before_the_shift_with_a_report(bench):
    configure(bench, power={"shift_after": "5m"})
    command = bench.start(*DRILL, "--yes")
    command.said("3 nodes not Ready")
    put_alarm(bench, ALARM["name"], "ALARM")
    ran = command.finish()
    assert (ran.code, ran.json["verdict"]) == (1, "aborted"), ran.text
    assert ran.check("cordon")["detail"] == "The drill ended before the shift."
    assert not bench.calls("StartZonalShift")
    assert_the_power_is_back(bench)


@pytest.mark.fault
@pytest.mark.parametrize("ending", ["alarm", "signal"])
def test_after_an_early_end_the_shift_stays_until_the_nodes_are_back(bench, ending):
    configure(bench)
    bench.switch(experiment_stop_delay=600)
    command = bench.start(*DRILL, "--yes")
    command.said("3 of 3 nodes cordoned")
    put_alarm(bench, ALARM["name"], "ALARM") if ending == "alarm" else command.send(signal.SIGINT)
    command.said("The shift stays until the nodes")
    assert (len(bench.shifts()), bench.experiments()[0]["state"]["status"]) == (1, "stopping")
    bench.switch(experiment_stop_delay=0)
    ran = command.finish()
    assert (ran.code, bench.shifts()) == (1 if ending == "alarm" else 3, []), ran.text
    assert_the_power_is_back(bench)


@pytest.mark.fault
def test_the_stop_is_sent_although_the_experiment_cannot_be_read(bench):
    configure(bench, power={"shift_after": "5m"})
    command = bench.start(*DRILL, "--yes")
    command.said("3 nodes not Ready")
    bench.fault("fis:GetExperiment", "denied", times=1000)
    assert command.finish().code == 4
    bench.switch(faults=[])
    eventually(lambda: not bench.unreachable())
    assert bench.do("recover").code == 0
    assert_the_power_is_back(bench)


def test_a_probe_ends_it_once_the_recovery_time_has_passed(bench):
    site = bench.enter_context(Site())
    probe = {"name": "home", "url": f"http://{site.address}/", "every": "0.05s", "latency_budget": "1m"}
    slow = {"objectives": {"recovery": "3s"}, "drill": {"baseline": "0.5s"}, "power": {"shift_after": "5m"}}
    configure(bench, probes=[probe], **slow)
    command = bench.start(*DRILL, "--yes")
    command.said("3 nodes not Ready")
    site.status = 503
    ran = command.finish()
    assert (ran.code, ran.check("users' signals")["result"]) == (1, "fail"), ran.text
    assert "more than 3s after the power was cut" in ran.problems
    assert_the_power_is_back(bench)


def test_someone_elses_shift_gives_the_power_back(bench):
    configure(bench, power={"shift_after": "5m"})
    command = bench.start(*DRILL, "--yes")
    command.said("3 nodes not Ready")
    theirs = bench.shift(ID_B)
    ran = command.finish()
    assert (ran.code, [shift["zonalShiftId"] for shift in bench.shifts()]) == (3, [theirs]), ran.text
    assert_the_power_is_back(bench)


def test_watch_says_that_the_failing_zone_is_a_drill(bench):
    site = bench.enter_context(Site())
    configure(bench, power={"shift_after": "5m"}, notify={"urls": [f"json://{site.address}"]}, watch={"look": "0.5s"})
    command = bench.start(*DRILL, "--yes")
    command.said("3 nodes not Ready")
    watcher = bench.start("watch")
    page = eventually(lambda: next((post for post in site.posts if f"{ZONE_A} is down" in post), None))
    stop(watcher), stop(command)
    assert "A drill has cut its power." in page
    assert_the_power_is_back(bench)


def test_a_no_to_the_second_question_changes_nothing(bench):
    configure(bench)
    command = bench.start(*DRILL)
    command.said("Cut the power of sandbox", times=2)
    command.type("yes")
    command.said("Really stop the instances of sandbox", times=2)
    command.type("no")
    eventually(lambda: command.code is not None)
    assert command.finish().code == 3
    assert (bench.calls("CreateExperimentTemplate"), bench.experiments(), bench.journals()) == ([], [], [])
