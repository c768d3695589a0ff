"""With a zone already dead, whether its Nodes are still there or not."""

import pytest

from shiftbook.model.labels import ZONE
from shiftbook.zone_health.next_steps import cannot_help
from support.builders import NOW
from support.clusters import audited, deployment, nodes, stateful_set, thing


def without_a(*workloads, nodes_deleted):
    lost = {"type": "Ready", "status": "Unknown", "lastTransitionTime": "2027-01-05T09:53:00Z"}
    machines = nodes()
    dead = [node for node in machines if node["metadata"]["labels"][ZONE] == "a"]
    for node in dead:
        node["status"] = node["status"] | {"conditions": [lost]}
    for pod in (part for parts in workloads for part in parts if part["kind"] == "Pod"):
        if pod["spec"].get("nodeName") in [node["metadata"]["name"] for node in dead]:
            pod["status"]["conditions"] = [lost | {"status": "False"}]
            if nodes_deleted:
                pod["spec"] = pod["spec"] | {"nodeName": ""}
                pod["status"]["phase"] = "Pending"
    return [[node for node in machines if not (nodes_deleted and node in dead)], *workloads]


@pytest.mark.parametrize(("nodes_deleted", "how"), [(False, "is down"), (True, "has no node left")])
def test_the_database_is_down_and_its_finding_stays(nodes_deleted, how):
    parts = stateful_set("postgres", "a", volumes="a"), stateful_set("zk", "a b c", volumes="a b c")
    found = audited(*without_a(*parts, nodes_deleted=nodes_deleted), workloads={"shop/zk": {"minimum": 2}})
    assert found.present.headline(NOW) == (
        f"a {how}. DOWN: shop/postgres, 0 of 1, for 7 min. SHORT: shop/zk, 2 of 3, for 7 min."
    )
    assert ("volume-pinned", "high") in [(f.rule, f.severity) for f in found.findings if f.subject.name == "postgres"]
    steps = {stuck.workload: stuck.next_step for stuck in cannot_help(found.forecasts, "a", {}, NOW)}
    assert steps["shop/postgres"][:17] == "Wait for the zone"
    assert steps["shop/zk"][:13] == "Nothing to do"


def test_a_lost_quorum_is_down_although_a_pod_is_ready():
    parts = without_a(stateful_set("zk", "a a c", volumes="a a c"), nodes_deleted=False)
    (zk,) = audited(*parts, workloads={"shop/zk": {"minimum": 2}}).present.workloads
    assert zk.state == "down"
    assert zk.ready == 1
    assert zk.why[:17] == "Its minimum is 2."


def test_on_an_ordinary_day_there_is_no_headline():
    assert audited(nodes(), deployment("web", "a b c!")).present.headline(NOW) == ""


@pytest.mark.parametrize(("zones", "state", "step"), [("abc", "short", "Nothing to do"), ("aac", "down", "Wait")])
def test_a_set_with_no_ready_pod_still_counts_in_its_quorum(zones, state, step):
    sets = [
        stateful_set(f"zk-{number}", zone, volumes=zone, annotations={"shiftbook/quorum": "majority"})
        for number, zone in enumerate(zones)
    ]
    for pod in (part for parts in sets for part in parts if part["kind"] == "Pod"):
        pod["metadata"]["labels"] = pod["metadata"]["labels"] | {"of": "zk"}
    found = audited(*without_a(*sets, nodes_deleted=False), [thing("Service", "zk", spec={"selector": {"of": "zk"}})])
    assert found.present.workloads[0].state == state
    assert cannot_help(found.forecasts, "a", {}, NOW)[0].next_step.startswith(step)
