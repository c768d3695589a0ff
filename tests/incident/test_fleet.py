"""One command for every cluster in the Region."""

import json
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import boto3
import pytest

from shiftbook.errors import BadInput
from shiftbook.incident.fleet_zone import is_in_region, zone_id_for
from shiftbook.runtime.outbox import waiting
from shiftbook.sandbox import ACCOUNT, CLUSTER, CLUSTER_ARN
from support.bench import ID_A, ID_B, ZONE_A, ZONE_B, start_sandbox
from support.builders import settings
from support.holds import hours_left
from support.pagers import Team
from support.waiting import eventually

STORED = {"cluster": CLUSTER, "region": "us-west-2", "cluster_arn": CLUSTER_ARN, "zones": {ZONE_A: ID_A, ZONE_B: ID_B}}
IRELAND = {"region": "eu-west-1", "zones": {"eu-west-1a": "euw1-az1"}, "profile": "never-used"}
LOGGED_OUT = STORED | {"profile": "missing"}


def fleet_of(**tables):
    return {name: settings(**table) for name, table in tables.items()}


def test_a_name_must_be_the_same_zone_in_every_account():
    swapped = STORED | {"zones": {ZONE_A: ID_B}}
    assert zone_id_for(fleet_of(one=STORED, two=STORED, eu=IRELAND), f" {ZONE_A.upper()}") == ID_A
    assert zone_id_for(fleet_of(one=STORED, two=swapped), ID_B) == ID_B
    with pytest.raises(BadInput, match=f"ambiguous.*{ID_B} for two and {ID_A} for one"):
        zone_id_for(fleet_of(one=STORED, two=swapped), ZONE_A)
    with pytest.raises(BadInput, match="No cluster of the fleet has a zone"):
        zone_id_for(fleet_of(one=STORED, eu=IRELAND), "ap-south-1a")


def test_a_name_that_cannot_be_looked_up_is_refused_unless_a_neighbour_in_that_account_knows_it():
    unknown, account = LOGGED_OUT | {"zones": {}}, {"account": ACCOUNT}
    with pytest.raises(BadInput, match=f"{ID_A} for one and unknown for two"):
        zone_id_for(fleet_of(one=STORED, two=unknown), ZONE_A)
    assert zone_id_for(fleet_of(one=STORED | account, two=unknown | account), ZONE_A) == ID_A


def test_the_region_is_known_from_what_init_stored_with_no_call():
    fleet = fleet_of(one=STORED, two=LOGGED_OUT | {"zones": {}}, eu=IRELAND)
    assert [name for name, own in fleet.items() if is_in_region(own, "usw2-az3", fleet)] == ["one", "two"]


@pytest.fixture
def second(registered, tmp_path):
    """Another account, with its own cluster. Each is reached through a profile."""
    with ExitStack() as stack:
        sandbox = stack.enter_context(start_sandbox(tmp_path))
        endpoints = {"one": registered.sandbox.started.aws, "two": sandbox.started.aws}
        keys = "".join(f"{key.lower()} = {os.environ[key]}\n" for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"))
        profiles = (f"[profile {name}]\nendpoint_url = {url}\n{keys}" for name, url in endpoints.items())
        (config := tmp_path / "aws-config").write_text("".join(profiles))
        os.environ["AWS_CONFIG_FILE"] = str(config)
        del os.environ["AWS_ENDPOINT_URL"]
        eks, sandbox.arc = (boto3.client(name, endpoint_url=endpoints["two"]) for name in ("eks", "arc-zonal-shift"))
        eks.update_cluster_config(name=CLUSTER, zonalShiftConfig={"enabled": True})
        eventually(lambda: sandbox.arc.list_managed_resources()["items"])
        yield sandbox


def rows(ran):
    return {row["name"]: row["exit_code"] for row in ran.json["clusters"]}


def test_the_page_names_a_cluster_that_was_not_shifted(registered):
    team, not_onboarded = Team(registered), STORED | {"cluster": f"{CLUSTER}-new", "cluster_arn": f"{CLUSTER_ARN}-new"}
    registered.configure(cluster=None, clusters={"one": STORED, "two": not_onboarded}, notify={"urls": team.urls})
    assert rows(registered.do("incident", "start", "--all", "--zone", ID_A)) == {"one": 0, "two": 3}
    (message,) = team.messages()
    assert f"[two] WARNING: Cluster {CLUSTER}-new was not shifted. ARC does not know" in message


@pytest.mark.slow
def test_one_question_one_page_and_one_table(registered, second):
    def shifts():
        return [len(bench.shifts()), len(second.arc.list_zonal_shifts()["items"])]

    bench, team = registered, Team(registered)
    tables = {"one": STORED | {"profile": "one"}, "two": STORED | {"profile": "two"}, "eu": IRELAND}
    shared = {"cluster": None, "hold": {"raise_floors": ["shop/strict"]}}
    bench.configure(**shared, clusters=tables | {"broken": LOGGED_OUT})
    starting = ("incident", "start", "--all", "--zone", ZONE_A)
    assert bench.do("incident", "start", "--zone", ZONE_A).code == 2  # --all is never implied here

    for answer in (lambda command: command.type("n"), lambda command: command.send(signal.SIGINT)):
        asking = bench.start(*starting)
        assert "WARNING: broken failed or took too long" in asking.said("Type y or n")
        answer(asking)
        assert asking.finish().code == 3
        assert shifts() == [0, 0]

    # The second cluster's ARC fails until the first is done, which it must not delay.
    asking = bench.start(*starting)
    assert f"Shift 2 clusters away from {ID_A}" in asking.said("Type y or n")
    second.control(
        "switches", faults=[{"call": "arc-zonal-shift:StartZonalShift", "error": "throttled", "times": 9999}]
    )
    asking.type("y")
    eventually(lambda: bench.deployment("strict")["spec"]["replicas"] == 8)
    assert shifts() == [1, 0]
    second.control("switches", faults=[])
    ran = asking.finish()
    assert ran.code == 2, ran.text
    assert ran.err.count("Type y or n") == 1
    assert shifts() == [1, 1]
    table = ran.out.partition(f"Shifted away from {ID_A}: 2 of 3 clusters.")[2].split("\n")
    assert [line.split()[:2] for line in table if line][1:] == [["one", "0"], ["two", "0"], ["broken", "2"]]
    for record in (json.loads(Path(path).read_text()) for path in waiting()):
        assert sum("Scale shop/strict" in line["message"] for line in record["log"]) <= 1  # each log is its own

    bench.configure(**shared, clusters=tables, notify={"urls": team.urls})
    assert rows(bench.do(*starting)) == {"one": 0, "two": 0}
    assert team.pages == [("trigger", f"zone-{ZONE_A}")]
    (message,) = team.messages()
    assert [f"[{name}] Cluster sandbox is shifted" in message for name in ("one", "two")] == [True, True]

    assert bench.do("incident", "end", "--all", "--zone", ID_B).code == 3  # no incident is on that zone
    extended = bench.do("incident", "extend", "--all", "--zone", ID_A, "--expires", "6h", "--shorten")
    assert rows(extended) == {"one": 0, "two": 0}
    assert hours_left(bench) == [6]
    ended = bench.do("incident", "end", "--all", "--zone", ID_A, "--now")
    assert rows(ended) == {"one": 0, "two": 0}, ended.text
    assert shifts() == [0, 0], ended.text
    assert bench.deployment("strict")["spec"]["replicas"] == 6
    assert len(team.messages("The incident is over on 2 of 2 clusters")) == 1
    assert team.pages[1] == ("resolve", f"zone-{ZONE_A}")
