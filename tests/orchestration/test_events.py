"""The Prefect events: which runs leave one, and how they reach the server."""

import json
import runpy
import signal
import time
from contextlib import contextmanager
from datetime import datetime, timedelta
from unittest.mock import patch

import httpx
import msgspec
import pytest
from prefect import flow
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings

from shiftbook import clock, tasks
from shiftbook.cli.servers import send_outbox
from shiftbook.deployments.local import LocalServer
from shiftbook.flows.incident import incident_end
from shiftbook.model.aws import Zone
from shiftbook.orchestration import events
from shiftbook.orchestration.password import read_password
from shiftbook.orchestration.server import using
from shiftbook.records.events import end_event, verdict_event
from shiftbook.runtime import outbox
from shiftbook.runtime.result import Result
from shiftbook.sandbox import CLUSTER, CLUSTER_ARN
from shiftbook.settings import home
from support.bench import ID_A, ROOT, ZONE_A, ZONE_B
from support.drills import start_drill
from support.holds import end, start
from support.servers import Site
from support.waiting import eventually


def waiting():
    return sorted((json.loads(path.read_text()) for path in outbox.waiting_events()), key=lambda one: one["occurred"])


def taken(*labels):
    """Empties the outbox of its events, and returns the name and those labels of each."""
    found = [(one["event"], *(one["resource"][f"shiftbook.{label}"] for label in labels)) for one in waiting()]
    for path in outbox.waiting_events():
        path.unlink()
    return found


def test_an_incident_has_one_start_and_one_end_for_each_zone_and_none_for_what_did_not_happen(registered):
    assert start(registered, "--dry-run").code == 0
    assert end(registered).code == 3
    registered.fault("arc-zonal-shift:StartZonalShift", "denied")
    assert start(registered).code != 0
    assert waiting() == []

    started = start(registered)
    (first,) = waiting()
    assert (first["payload"]["run"], first["payload"]["reason"]) == (started.json["run"], "packet loss")
    assert start(registered).code == 0
    assert start(registered, zone=ZONE_B).code == 3
    assert waiting() == [first]
    assert start(registered, "--replace", "--now", zone=ZONE_B).code == 0
    assert taken("zone") == [("shiftbook.incident.started", ZONE_A), ("shiftbook.incident.started", ZONE_B)]

    assert end(registered, "--dry-run").code == 0
    registered.fault("arc-zonal-shift:CancelZonalShift", "denied")
    assert end(registered).code == 4
    assert waiting() == []
    assert end(registered).code == 0
    assert sorted(taken("zone", "restored")) == [("shiftbook.incident.ended", z, "true") for z in (ZONE_A, ZONE_B)]


def test_each_cluster_of_a_fleet_that_was_shifted_has_its_events(registered):
    one = {"cluster": CLUSTER, "cluster_arn": CLUSTER_ARN, "zones": {ZONE_A: ID_A}}
    not_onboarded = one | {"cluster": f"{CLUSTER}-new", "cluster_arn": f"{CLUSTER_ARN}-new"}
    registered.configure(cluster=None, clusters={"one": one, "two": not_onboarded})
    registered.do("incident", "start", "--all", "--zone", ID_A)
    end(registered, "--all")
    assert taken("cluster") == [("shiftbook.incident.started", "one"), ("shiftbook.incident.ended", "one")]


def test_an_end_that_is_killed_gets_its_event_from_recover(held):
    assert start(held).code == 0
    held.start_and_sleep("incident", "end", "--now", before="deployments/plain").kill()
    held.expire_lock()
    assert taken() == [("shiftbook.incident.started",)]
    assert held.do("recover").code == 0
    assert taken("zone", "restored") == [("shiftbook.incident.ended", ZONE_A, "unknown")]


def test_an_end_that_leaves_a_change_to_recover_says_so_in_its_only_event(held):
    assert start(held).code == 0
    held.scale("plain", 5)  # so the undo finds someone else's value
    assert taken() == [("shiftbook.incident.started",)]
    assert end(held).code == 4
    assert taken("restored") == [("shiftbook.incident.ended", "false")]
    assert end(held).code == 3
    assert held.do("recover", "--abandon").code == 0
    assert waiting() == []


def test_each_verdict_on_a_drill_is_one_event(registered):
    labels = ("zone", "verdict", "depth", "kind")
    assert registered.do("drill", "--zone", ZONE_A, "--dry-run").code == 0
    assert waiting() == []
    assert registered.do("lifecycle", "--zone", ZONE_A).code == 0
    assert taken(*labels) == [("shiftbook.drill.passed-with-gaps", ZONE_A, "passed-with-gaps", "shift", "drill")]

    (stopped := start_drill(registered)).send(signal.SIGINT)  # which stores a draft before its final record
    stopped.finish()
    assert taken(*labels) == [("shiftbook.drill.stopped", ZONE_A, "stopped", "shift", "drill")]

    start_drill(registered).kill()
    registered.expire_lock()
    assert waiting() == []
    assert registered.do("recover").code == 0
    assert taken(*labels) == [("shiftbook.drill.stopped", ZONE_A, "stopped", "shift", "drill")]
    assert registered.do("recover").code == 0
    assert waiting() == []


def test_a_shift_that_watch_or_observe_follows_is_labelled_as_observed(registered):
    watcher = registered.start("watch")
    watcher.said("Watching sandbox")
    shift = registered.shift()
    watcher.said("Observing a shift")
    eventually(registered.cordoned)
    observed = registered.run("drill", "--observe", "--duration", "1s", "--format", "json")
    assert taken("zone", "kind") == [(f"shiftbook.drill.{observed.json['verdict']}", ZONE_B, "observed")]
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    (event,) = eventually(waiting)
    assert (event["payload"]["flow"], event["resource"]["shiftbook.kind"]) == ("watch", "observed")


@pytest.mark.parametrize("trouble", [{"status": 500}, {"delay": 5}])
def test_a_run_soon_gives_up_on_a_broken_prefect_and_keeps_its_event(trouble, caplog):
    outbox.add_event(end_event("prod", Zone(ZONE_A, ID_A), clock.now(), True, {}))
    with Site() as site, patch.object(events, "_SENDING_SECONDS", 1):
        vars(site).update(trouble)
        with temporary_settings({"api.url": f"http://{site.address}/api"}):
            began = time.monotonic()
            events.send_events_of("prod")
    assert time.monotonic() - began < 4
    assert len(waiting()) == 1
    assert "stay in the outbox" in caplog.text


@contextmanager
def with_its_own_workers():
    """Prefect has one worker for a process's events, whatever the server. Left behind, it would lose later tests'."""
    EventsWorker.drain_all()
    try:
        yield
    finally:
        EventsWorker.drain_all()
        APILogWorker.drain_all()


@pytest.mark.slow
def test_events_reach_a_real_server_once_and_fire_an_automation(registered):
    """The tests' shared server neither stores events nor runs automations, so this test starts its own."""
    server = LocalServer(home())

    def stored(prefix="shiftbook."):
        found = api.post("/events/filter", json={"filter": {"event": {"prefix": [prefix]}, "order": "ASC"}})
        return found.raise_for_status().json()["events"]

    assert start(registered).code == 0  # with no server
    (started,) = waiting()
    copy = outbox.waiting_events()[0].read_bytes()
    with server.in_use(), using(server.wait(), is_local=True), with_its_own_workers():
        auth = tuple(read_password(home()).split(":"))
        api = registered.enter_context(httpx.Client(base_url=server.api, auth=auth, timeout=60))
        drill = {"name": "weekly", "flow_id": api.post("/flows/", json={"name": "drill"}).json()["id"]}
        deployment = api.post("/deployments/", json=drill).json()["id"]
        example = runpy.run_path(str(ROOT / "examples/pause_drills.py"))
        example["pause_drills_after_a_failure"]("sandbox", "drill/weekly")

        (outbox.folder() / "events/broken.json").write_text("{")
        assert not send_outbox()
        assert [path.name for path in outbox.waiting_events()] == ["broken.json"]
        outbox.waiting_events()[0].unlink()
        (event,) = eventually(stored)
        assert event["resource"] == started["resource"]
        assert datetime.fromisoformat(event["occurred"]) == datetime.fromisoformat(started["occurred"])

        # A second delivery, and a second start from a task, send nothing. Another cluster's event is not for this run.
        outbox.add_event(msgspec.json.decode(copy, type=outbox.Event))
        outbox.add_event(end_event("other", Zone(ZONE_A, ID_A), clock.now(), True, {}))
        with patch.object(httpx.Client, "send", autospec=True, side_effect=httpx.Client.send) as sent:
            for _ in range(2):
                assert flow(lambda: tasks.start_incident(zone=ZONE_A, yes=True), name="respond")().exit_code == 0
        paths = [call.args[1].url.path for call in sent.call_args_list]
        assert (paths.count("/api/events/filter"), paths.count("/api/events")) == (2, 0)
        assert incident_end(now=True, yes=True).exit_code == 0
        assert taken("cluster") == [("shiftbook.incident.ended", "other")]

        # An automation fires on an event that waited for an hour.
        failed = verdict_event(Result(flow="drill", run="earlier", cluster="sandbox", verdict="failed"))
        failed.occurred -= timedelta(hours=1)
        outbox.add_event(failed)
        assert not api.get(f"/deployments/{deployment}").json()["paused"]
        assert send_outbox()
        eventually(lambda: api.get(f"/deployments/{deployment}").json()["paused"])
        eventually(lambda: len(stored()) >= 3)
        names = ["drill.failed", "incident.started", "incident.ended"]
        assert [one["event"] for one in stored()] == [f"shiftbook.{name}" for name in names]
