"""Each no-go keeps the shift from starting, and each guard ends it."""

import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from shiftbook.changes.journal import Journals, parse_journal
from shiftbook.runtime.plan import unfinished_runs
from shiftbook.sandbox import CLUSTER
from support.bench import ROOT, ZONE_A, ZONE_B
from support.drills import APPS, deploy, put_alarm, start_drill
from support.holds import THROUGH_THE_PROXY, through_a_proxy
from support.servers import Site
from support.waiting import eventually

ALARMS = [{"name": "errors"}, {"name": "deploying", "role": "blocking"}]


def firing(name):
    def arrange(bench):
        for alarm in ALARMS:
            put_alarm(bench, alarm["name"], "ALARM" if alarm["name"] == name else "OK")
        bench.configure(alarms=ALARMS)

    return arrange


def blocked_date(bench):
    bench.configure(practice={"blocked_dates": [f"{datetime.now(UTC) + timedelta(days=n):%Y-%m-%d}" for n in (0, 1)]})


def cluster_update(bench):
    bench.switch(update_delay=600)
    bench.eks.update_cluster_config(name=CLUSTER, logging={"clusterLogging": []})


def node_group_update(bench):
    bench.switch(node_groups_updating=True)


def unhealthy_zone(bench):
    node = bench.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_B}")[0]["metadata"]["name"]
    path = f"/api/v1/nodes/{node}/status"
    bench.callback(bench.patch, path, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    bench.patch(path, {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}})


def failing_probe(bench):
    bench.configure(probes=[{"name": "home", "url": "http://127.0.0.1:9/?token=hunter2"}])


def surge_that_would_preempt(bench):
    """The scale-up needs the whole of every healthy node."""
    bench.create("/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": "vip"}, "value": 10})
    deploy(bench, "hog", 0, cpu="3900m", priorityClassName="vip")
    pods = bench.items("/api/v1/nodes", labelSelector=f"karpenter.sh/nodepool,topology.kubernetes.io/zone={ZONE_B}")
    deploy(bench, "small", 1, cpu="100m", nodeSelector={"kubernetes.io/hostname": pods[0]["metadata"]["name"]})
    bench.configure(workloads={"shop/hog": {"scale_to": 6, "expected": True}, "shop/small": {}})


@pytest.mark.parametrize(
    ("arrange", "message"),
    [
        (firing("errors"), "The outcome alarm errors is firing"),
        (firing("deploying"), "The blocking alarm deploying is firing"),
        (blocked_date, "is a blocked date"),
        (cluster_update, "Cluster sandbox is UPDATING"),
        (node_group_update, "Node group system is UPDATING"),
        (unhealthy_zone, "us-west-2b looks unhealthy"),
        (failing_probe, "Probe home is failing: Connection refused"),
        (surge_that_would_preempt, "The forecast has shop/small fall to 0"),
    ],
)
def test_a_no_go_is_a_skipped_run(registered, arrange, message):
    arrange(registered)
    registered.forget_calls()
    ran = registered.do("drill", "--zone", ZONE_A)
    assert ran.code == 3
    assert ran.json["outcome"] == "skipped"
    assert registered.writes() == []
    assert message in ran.problems
    assert "hunter2" not in ran.text
    assert registered.states[-1].name == "Skipped"


def test_an_alarm_that_fires_while_the_approval_waits_is_a_no_go(registered):
    firing(None)(registered)
    command = registered.start("drill", "--format", "json")
    command.said("Type y or n")
    put_alarm(registered, "errors", "ALARM")
    command.type("y")
    assert command.finish().json["outcome"] == "skipped"
    assert registered.calls("StartZonalShift") == []


def test_an_outcome_alarm_ends_the_drill_whatever_the_spacing(registered):
    put_alarm(registered, "errors")
    registered.configure(alarms=ALARMS[:1], timing={"shift_spacing": "1h"})
    before = registered.state()
    command = start_drill(registered, duration="2h")
    put_alarm(registered, "errors", "ALARM")
    ran = command.finish()
    assert ran.code == 1
    assert ran.json["outcome"] == "aborted"
    assert registered.state() == before
    assert "outcome alarm errors fired" in ran.problems


def test_a_workload_below_its_minimum_ends_the_shift_with_no_wait_for_a_poll(registered):
    deploy(registered, "pair", 2)
    registered.configure(drill={"grace": "1s"}, timing={"poll": "1h"})
    start_drill(registered)
    stuck = {"strategy": {"type": "Recreate", "rollingUpdate": None}, "template": {"spec": {"schedulerName": "none"}}}
    registered.patch(f"{APPS}/shop/deployments/pair", {"spec": stuck})
    eventually(lambda: not sum(registered.spread("pair")[:-1]))
    (record,) = eventually(lambda: list((registered.folder / "records").rglob("*.json")))
    assert json.loads(record.read_text())["outcome"] == "aborted"
    assert registered.shifts() == []


@pytest.mark.parametrize(("harm", "message"), [({"status": 503}, "(status 503)"), ({"delay": 2.1}, "95th percentile")])
def test_a_probe_over_its_budget_ends_the_drill(registered, harm, message):
    site = registered.enter_context(Site())
    probe = {
        "name": "home",
        "url": f"http://{site.address}/",
        "every": "0.1s",
        "window": "3s",
    }
    registered.configure(probes=[probe], drill={"baseline": "1s"})
    command = start_drill(registered)
    vars(site).update(harm)
    ran = command.finish()
    assert ran.code == 1
    assert ran.json["outcome"] == "aborted"
    assert registered.shifts() == []
    assert ran.check("probe home")["result"] == "fail"
    assert message in ran.problems


def test_an_outcome_alarm_that_loses_its_data_ends_the_drill_unless_it_is_sparse(registered):
    alarms = [{"name": "rare", "sparse": True}, {"name": "deploying", "role": "blocking"}, {"name": "errors"}]
    for alarm in alarms:
        put_alarm(registered, alarm["name"], "OK" if alarm["name"] == "errors" else "INSUFFICIENT_DATA")
    registered.configure(alarms=alarms, drill={"grace": "1s"})
    command = start_drill(registered, duration="20s")
    put_alarm(registered, "errors", "INSUFFICIENT_DATA")
    ran = command.finish()
    assert ran.code == 3, ran.text
    assert registered.shifts() == []
    assert "alarm errors has no data" in ran.problems
    assert ran.json["drill"]["cut_short"]


def test_alarms_that_cannot_be_read_end_the_drill(registered):
    put_alarm(registered, "errors")
    registered.configure(alarms=ALARMS[:1], drill={"grace": "1s"})
    command = start_drill(registered)
    registered.fault("monitoring:DescribeAlarms", "denied", times=999)
    ran = command.finish()
    assert ran.code == 3
    assert registered.shifts() == []
    assert "was blind for 1s" in ran.problems


@pytest.fixture
def proxy(registered):
    return through_a_proxy(registered)


@pytest.mark.fault
def test_with_kubernetes_gone_the_shift_is_still_cancelled(registered, proxy):
    registered.configure(kubernetes=THROUGH_THE_PROXY, drill={"grace": "1s"})
    command = start_drill(registered)
    proxy.cut = True
    eventually(lambda: not registered.shifts())
    proxy.cut = False
    assert "was blind for 1s" in command.finish().problems


def test_dropped_watches_come_back_and_leave_a_gap_on_record(registered, proxy):
    registered.configure(kubernetes=THROUGH_THE_PROXY)
    command = start_drill(registered)
    proxy.cut = True
    command.said("Lost sight of /api/v1/pods")
    proxy.cut = False
    registered.scale("flexible", 7)
    command.said("shop/flexible: 7 of 7 Ready")
    ran = command.time_is_up()
    assert ran.code == 3
    assert ran.check("watches")["result"] == "unknown"
    assert ran.workload("flexible")["ready"] == 7


@pytest.mark.fault
def test_an_alarm_ends_the_shift_while_the_drill_is_stuck_in_a_call_to_kubernetes(registered, proxy):
    put_alarm(registered, "errors")
    stuck_for_good = {"drill": {"drain_node": True, "grace": "1h"}, "timing": {"request_timeout": "1h"}}
    registered.configure(kubernetes=THROUGH_THE_PROXY, alarms=ALARMS[:1], **stuck_for_good)
    deploy(registered, "stays", 18)
    spec = {"selector": {"matchLabels": {"app": "stays"}}, "maxUnavailable": 0}
    registered.create(
        "/apis/policy/v1/namespaces/shop/poddisruptionbudgets", {"metadata": {"name": "stays"}, "spec": spec}
    )
    command = start_drill(registered)
    command.said("Evict pod shop/stays")
    proxy.frozen = True
    eventually(lambda: time.time() - registered.calls("GetManagedResource")[-1]["at"] > 2)  # its loop has stopped
    put_alarm(registered, "errors", "ALARM")
    eventually(lambda: not registered.shifts())
    proxy.frozen = False
    assert command.finish().json["outcome"] == "aborted"


def test_the_cancel_is_sent_when_one_of_arcs_lists_fails_and_the_record_does_not_wait_for_the_zone(registered):
    registered.configure(drill={"grace": "1s"})
    command = start_drill(registered)
    registered.switch(uncordon_delay=600)
    registered.fault("arc-zonal-shift:GetManagedResource", "throttled", times=9999)
    eventually(lambda: not registered.shifts())
    registered.switch(faults=[])
    eventually(lambda: list((registered.folder / "records").rglob("*.json")))
    registered.switch(uncordon_delay=0)
    assert "was blind" in command.finish().problems


def test_a_run_that_prefect_starts_again_does_not_overwrite_its_own_journal():
    dead = parse_journal((ROOT / "tests/data/journal-v1.json").read_text())
    assert "shiftbook recover" in unfinished_runs(Journals([dead], []), ours=[])[0]
    assert unfinished_runs(Journals([dead], []), ours=[dead.name]) == []
