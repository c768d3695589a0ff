"""What a released version offers keeps working."""

import json

import pytest

from shiftbook.sandbox import CLUSTER_ARN
from support.bench import ID_A, RECORDS, ROOT, ZONE_A
from support.holds import end, everything
from support.surface import surface
from support.waiting import eventually

DATA = ROOT / "tests/data"


@pytest.fixture(scope="module")
def offered():
    return surface()


@pytest.mark.xdist_group("surface")
@pytest.mark.parametrize("part", ["commands", "flows", "settings", "json"])
def test_nothing_that_was_released_is_gone(offered, part):
    released = json.loads((DATA / "released.json").read_text())[part]
    assert len(released) > 100
    assert sorted(set(released) - set(offered[part])) == []


def test_an_incident_that_the_last_release_started_can_be_ended(registered):
    """The records, the comment and the change are those that its `incident start` left in a sandbox."""
    bench, left = registered, json.loads((DATA / "incident-43c77e4.json").read_text())
    before = everything(bench)
    shift = bench.shift(ID_A, left["comment"])
    bench.scale("flexible", 8)
    if not bench.kube.find("/api/v1/namespaces/shiftbook"):
        bench.kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": "shiftbook"}})
    for record in left["records"]:
        bench.kube.send("POST", RECORDS, json.loads(json.dumps(record).replace(left["shift"], shift)))
    eventually(bench.cordoned)

    status = bench.run("status", "--format", "json").json
    assert status["arn"] == CLUSTER_ARN
    assert status["journals"][0]["state"] == "held"
    assert status["reverted"] == []
    assert bench.do("incident", "extend").code == 0
    ended = end(bench)
    assert ended.code == 0, ended.text
    assert ended.json["incident"]["zone"]["name"] == ZONE_A
    assert everything(bench) == before


def test_a_run_that_the_last_release_left_in_the_outbox_is_delivered(bench, prefect):
    from shiftbook.runtime.outbox import folder, waiting

    stored = json.loads((DATA / "incident-43c77e4.json").read_text())["outbox"]
    folder().mkdir(parents=True, exist_ok=True)
    (folder() / "run.json").write_text(json.dumps(stored))
    assert bench.do("offboard").code == 0
    assert waiting() == []
    this_run = {"flow_runs": {"idempotency_key": {"any_": [stored["run"]]}}}
    (told,) = bench.prefect.post("/flow_runs/filter", json=this_run).json()
    assert told["state"]["message"] == f"{stored['message']} It began at 2026-12-27 12:13:24 UTC."
    assert bench.artifacts(told["id"]).keys() == {artifact["key"] for artifact in stored["artifacts"]}
