"""The write-up of a dead zone, against what the test itself saw."""

import time
from collections import defaultdict
from datetime import datetime
from pathlib import Path

import pytest

from shiftbook.sandbox import settling
from support.bench import RECORDS, ZONE_A, ZONE_B, ZONE_C, Bench, start_sandbox
from support.drills import deploy, evict
from support.holds import end, fail_zone, start
from support.shared import outside_file
from support.waiting import eventually

ZONE = "topology.kubernetes.io/zone"
pytestmark = [pytest.mark.slow, pytest.mark.sandbox]


def zones_of(bench):
    """Returns, for each workload, the zones in which it has a running pod."""
    zone_of = {node["metadata"]["name"]: node["metadata"]["labels"][ZONE] for node in bench.items("/api/v1/nodes")}
    found = defaultdict(set)
    for pod in bench.items("/api/v1/pods"):
        about, owner = pod["metadata"], pod["metadata"]["ownerReferences"][0]
        if owner["kind"] in ("ReplicaSet", "StatefulSet") and pod["status"]["phase"] == "Running":
            name = owner["name"].removesuffix(f"-{about['labels'].get('pod-template-hash')}")
            found[f"{about['namespace']}/{name}"].add(zone_of[pod["spec"]["nodeName"]])
    return found


def only_in(bench, zone):
    return {name for name, zones in zones_of(bench).items() if zones == {zone}}


def drifter(bench, name):
    """One replica, which would rather be in the first zone."""
    there = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [ZONE_A]}]}
    wish = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": there}]}
    deploy(bench, name, 1, affinity={"nodeAffinity": wish})


def an_outage_that_leaves_no_trace(bench):
    """The evicted pod is gone at once, so only the stream of events shows this one."""
    deploy(bench, "search", 1)
    (pod,) = bench.items("/api/v1/namespaces/shop/pods", labelSelector="app=search")
    started = datetime.fromisoformat(pod["status"]["startTime"])
    eventually(lambda: time.time() > started.timestamp() + 1)  # Kubernetes' times have whole seconds
    bench.switch(start_delay=1.5)
    evict(bench, pod["metadata"]["name"])
    eventually(lambda: "shop/search" in str(bench.kube.find(f"{RECORDS}/observations")))
    bench.switch(start_delay=0)


def an_outage(bench, zone, evict_after, watched, replaced=()):
    """The incident starts only once those are `replaced`, so that no look sees them down."""
    bench.register()
    if watched:
        bench.configure(watch={"look": "8s"})
        bench.start("watch").said("Watching sandbox")
        eventually(lambda: len(bench.calls("ListAutoshifts")) > 1)  # its second look
    fail_zone(bench, zone, evict_after)
    eventually(lambda: all(zones_of(bench)[name] - {zone} for name in replaced), timeout=evict_after + 120)
    start(bench, zone=zone)
    if watched:
        an_outage_that_leaves_no_trace(bench)
    settling.heal(bench.sandbox)
    ended = end(bench)
    assert ended.code == 0, ended.err
    assert ended.json["incident"]["write_up"]["cut_short"] is False
    return ended.json["incident"]["write_up"]


def seconds_down(written):
    down = (spell for spell in written["spells"] if spell["state"] == "down")
    times = {spell["name"]: map(datetime.fromisoformat, (spell["until"], spell["since"])) for spell in down}
    return {name: (until - since).total_seconds() for name, (until, since) in times.items()}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("watched", [False, True])
@pytest.mark.parametrize("evict_after", [5, pytest.param(300, marks=pytest.mark.waits)])
def test_an_outage_that_was_over_before_anyone_looked(tmp_path, capfd, request, evict_after, watched):
    if evict_after == 300 and not request.config.getoption("--all-faults"):
        pytest.skip("it waits out Kubernetes' real five minutes, so it needs --all-faults")
    with start_sandbox(tmp_path) as sandbox, Bench(sandbox, tmp_path, capfd) as bench:
        drifter(bench, "cart")
        expected = only_in(bench, ZONE_A)
        written = an_outage(bench, ZONE_A, evict_after, watched, replaced=["shop/cart"])
        down = seconds_down(written)
        assert expected >= {"shop/cart", "shop/ledger"}
        assert down.keys() == expected | ({"shop/search"} if watched else set())
        assert evict_after - 2 <= down["shop/cart"] <= down["shop/ledger"]
        assert ("may be missing" in Path(written["report"]).read_text()) == (not watched)
        fixes = " ".join(fix for _, fix in written["to_fix"])
        assert {name for name, _ in written["to_fix"]} >= expected
        assert [zone for zone in (ZONE_B, ZONE_C) if f"With {zone}" in fixes] == []


def test_the_storefront(tmp_path, capfd):
    dump = outside_file("cases/storefront/cluster.json")
    with start_sandbox(tmp_path, [dump]) as sandbox, Bench(sandbox, tmp_path, capfd) as bench:
        expected = only_in(bench, ZONE_B)
        written = an_outage(bench, ZONE_B, 5, watched=False, replaced=["shop/paymentservice"])
        assert len(expected) >= 6
        assert seconds_down(written).keys() >= expected
