"""`status`, `incident` and `watch` give one answer on a zone's health."""

import json
import re
import shlex
from pathlib import Path

import pytest

from shiftbook.sandbox import settling
from support.bench import ID_A, RECORDS, ZONE_A, ZONE_B, ZONE_C
from support.holds import end, fail_zone, skew, start
from support.outages import EVERYTHING
from support.pagers import Team
from support.prometheus import running_prometheus
from support.waiting import eventually

THROTTLED = {"call": "monitoring:GetMetricData", "error": "throttled", "times": 10_000}


@pytest.fixture
def gray(registered):
    """The load balancer is not shifted, so it goes on showing how each zone is."""
    registered.configure(**EVERYTHING)
    settling.turn_gray(registered.sandbox, ZONE_A)
    return registered


@pytest.fixture
def errors(registered, tmp_path):
    """Sets what the evidence query gives for each zone."""
    with running_prometheus(tmp_path) as metrics:
        query = {"name": "errors", "query": "error_share", "max": 0.01}
        registered.configure(prometheus={"url": metrics.url}, evidence={"queries": [query]})
        zones = (ZONE_A, ZONE_B, ZONE_C)
        yield lambda *values: metrics.set(
            *(f'error_share{{zone="{z}"}} {v}' for z, v in zip(zones, values, strict=False))
        )


def wait_for_looks(bench):
    looks = len(bench.calls("DescribeEvents"))
    eventually(lambda: len(bench.calls("DescribeEvents")) > looks + 3)


def test_the_end_is_refused_while_the_source_that_showed_trouble_cannot_be_read(registered):
    registered.configure(**EVERYTHING)
    assert start(registered).code == 0
    settling.turn_gray(registered.sandbox, ZONE_A)
    assert f"{ZONE_A} looks unhealthy: load balancer errors" in end(registered).problems

    registered.switch(faults=[THROTTLED])
    refused = end(registered)
    assert refused.code == 3
    assert f"{ZONE_A} still counts as unhealthy" in refused.problems
    status = registered.run("status")
    assert status.code == 1, status.text
    assert f"{ZONE_A} still counts as unhealthy" in status.out

    forced = end(registered, "--force")
    assert forced.code == 0, forced.text
    assert "still counts as unhealthy" in forced.json["incident"]["write_up"]["overruled"][0]
    assert "--force" in registered.run("history").out
    assert registered.run("status").code == 0  # a person has had the last word


def test_watch_keeps_its_hold_while_that_source_cannot_be_read(gray):
    watcher = gray.start("watch")
    shift = gray.shift(ID_A)
    watcher.said("Observing a shift")
    eventually(lambda: gray.kube.find(f"{RECORDS}/observations"))
    gray.switch(faults=[THROTTLED])
    gray.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: not gray.cordoned())
    wait_for_looks(gray), wait_for_looks(gray)  # longer than the soak
    assert [journal["state"] for journal in gray.journals()] == ["held"]
    gray.switch(faults=[], gray_zone=None)
    eventually(lambda: not gray.journals())


def test_a_query_past_its_limit(registered, errors):
    errors(0.001, 0.001, 0.001)
    assert start(registered).code == 0
    for values in [(0.9, 0.02, 0.02), (0.9,)]:
        errors(*values)
        refused = end(registered)
        assert refused.code == 3, refused.text
        assert "query errors: 0.9" in refused.problems
    errors(0.001, 0.001, 0.001)
    assert end(registered).code == 0

    errors(0.9, 0.001, 0.001)
    fail_zone(registered, ZONE_B)
    registered.callback(fail_zone, registered, None)
    status = registered.run("status")
    assert "It is safe to leave" not in status.out
    assert f"{ZONE_A} is in trouble too" in status.out


def test_status_says_what_leaving_would_stop(gray):
    status = gray.run("status")
    assert re.search(rf"If you leave {ZONE_A}, \d workloads? will be down: [^.]*shop/ledger", status.out), status.out
    assert status.code == 1
    assert "safe to leave" not in status.out


def test_an_incident_that_moved_to_another_zone_ends_for_both(gray):
    assert start(gray).code == 0
    skew(gray)
    gray.switch(gray_zone=ZONE_B)
    (command,) = [line for line in gray.run("status").out.splitlines() if "shiftbook incident start" in line]
    moved = gray.do(*shlex.split(command)[1:], "--now")
    assert moved.code == 0, moved.text

    gray.switch(gray_zone=ZONE_A)
    refused = end(gray)
    assert refused.code == 3
    assert len(gray.journals()) == 2
    assert f"{ZONE_A} looks unhealthy" in refused.problems
    assert f"--zone {ZONE_A} --replace" in refused.problems

    forced = end(gray, "--force", "--rebalance")
    assert f"could move pods into {ZONE_A}" in " ".join(forced.json["incident"]["warnings"])
    assert not [write for write in gray.writes() if "eviction" in write]
    incidents = gray.run("history", "--format", "json").json["incidents"]
    assert sorted(one["zone"]["name"] for one in incidents) == [ZONE_A, ZONE_B]
    by_zone = {one["zone"]["name"]: one["periods"] for one in incidents}
    assert by_zone[ZONE_A][0]["until"] <= by_zone[ZONE_B][0]["since"]
    assert Path(incidents[0]["report"]).read_text().count("What to fix") == 2


def test_a_closed_incident_is_no_news_to_watch_and_no_onset_for_the_next(gray):
    start(gray)
    settling.heal(gray.sandbox)
    first = end(gray).json["incident"]["write_up"]
    team = Team(gray)
    gray.configure(**EVERYTHING, notify={"urls": team.urls}, watch={"look": "0.3s"})
    watcher = gray.start("watch")
    wait_for_looks(gray)
    assert team.messages() == []
    watcher.kill()

    settling.turn_gray(gray.sandbox, ZONE_A)
    start(gray)
    second = end(gray, "--force").json["incident"]["write_up"]
    assert second["onset"]["since"] >= first["ended"], json.dumps(second)


def test_watch_tells_again_of_a_zone_that_a_forced_end_has_sent_traffic_back_to(gray):
    team = Team(gray)
    gray.configure(**EVERYTHING, notify={"urls": team.urls}, watch={"look": "1s"})
    gray.start("watch")
    eventually(lambda: team.messages("looks unhealthy"))
    start(gray)
    assert end(gray, "--force").code == 0
    eventually(lambda: len(team.messages(f"{ZONE_A} looks unhealthy, in cluster")) == 2)
    assert team.messages("has recovered") == []


def test_after_replace_a_workload_needs_only_the_pods_that_it_had_at_first(registered):
    registered.configure(hold={"raise_floors": ["shop/flexible"]})
    assert start(registered).code == 0
    eventually(registered.all_ready)
    moved = start(registered, "--replace", "--now", zone=ZONE_B)
    assert "of its 8 pods" not in moved.problems
    assert [journal["hold"]["replicas_before"] for journal in registered.journals()] == [
        {"Deployment shop/flexible": 6}
    ] * 2
    assert end(registered).code == 0
