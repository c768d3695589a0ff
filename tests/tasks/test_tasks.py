"""The public tasks, in flows that a user might write."""

import os
import runpy
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

import boto3
import pytest
import yaml
from prefect import Task, flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import CancelledRun, FailedRun
from prefect.flow_engine import run_flow

from shiftbook import tasks
from shiftbook.errors import BadInput, Refused
from shiftbook.flows.audit import audit
from shiftbook.flows.drill import drill
from shiftbook.orchestration.server import using
from shiftbook.sandbox import ACCESS_KEY, REGION
from shiftbook.sandbox.loading import packaged
from shiftbook.sandbox.programs import find_programs
from shiftbook.settings import load_settings
from support.bench import ID_A, PAUSES, ROOT, ZONE_A, ZONE_B
from support.commands import run_here
from support.deployments import start_run
from support.drills import template
from support.holds import fail_zone, hours_left
from support.roles import make_role
from support.waiting import eventually

DEMO = packaged("demo.yaml")
WRITERS = {
    "drill": {},
    "start_incident": {"zone": ZONE_A, "reason": "a"},
    "extend_incident": {},
    "fence_incident": {},
    "end_incident": {},
    "rebalance": {},
    "recover": {},
}


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.fixture
def in_prefect(registered, prefect):
    with using(prefect, is_local=True):
        yield registered


def test_what_is_public_is_a_task_that_is_never_cached():
    public = [getattr(tasks, name) for name in tasks.__all__]
    assert {(type(task), task.persist_result, task.retries) for task in public} == {(Task, False, 0)}


def test_the_audit_and_the_forecast_give_what_the_commands_print(capfd):
    snapshot = tasks.take_snapshot.fn(paths=[DEMO])
    found, printed = tasks.audit.fn(snapshot), run_here(capfd, "audit", "--from", DEMO, "--format", "json")
    assert found.exit_code == 1
    assert [f.message for f in found.findings] == [f["message"] for f in printed.json["findings"]]
    assert tasks.audit.fn(snapshot, settings={"audit": {"fail_on": "never"}}).exit_code == 0

    scaled = tasks.forecast.fn(snapshot, zone=ZONE_A, scenario="shift", scale={"shop/strict": 12})
    (strict,) = [found for found in scaled.workloads if found.name == "strict"]
    assert (strict.desired, strict.surviving, strict.zone, strict.scenario) == (12, 4, ZONE_A, "shift")


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        (tasks.audit, {"fail_on": "severe"}, "fail_on cannot be 'severe'"),
        (tasks.forecast, {"scenario": "flood"}, "one of: shift, outage, removed"),
        (
            tasks.audit,
            {"settings": {"audit": {"fail_in": "high"}}},
            "from the `settings` argument.*did you mean fail_on",
        ),
    ],
)
def test_a_bad_argument_is_named(task, arguments, message):
    with pytest.raises(BadInput, match=message):
        task.fn(tasks.take_snapshot.fn(paths=[DEMO]), **arguments)


def test_an_empty_list_of_files_is_not_taken_for_the_live_cluster():
    with pytest.raises(BadInput, match="is empty"):
        tasks.take_snapshot.fn(paths=[])


@pytest.mark.parametrize("name", WRITERS)
def test_a_task_that_writes_is_refused_off_the_main_thread(name):
    with ThreadPoolExecutor() as others, pytest.raises(Refused, match="reaches only that thread"):
        others.submit(getattr(tasks, name).fn, **WRITERS[name]).result()


def test_a_session_and_settings_take_the_place_of_the_environment(registered):
    role = make_role(registered.iam, registered.eks, "from-a-session", ["system:masters"])
    session, settings = boto3.Session(ACCESS_KEY, ACCESS_KEY, region_name="eu-west-1"), load_settings()
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "SHIFTBOOK_CONFIG"):
        del os.environ[name]
    given = {"session": session, "settings": settings}

    assert tasks.take_snapshot.fn(**given).cluster.region == REGION
    unasked = tasks.start_incident.fn(zone=ZONE_A, reason="packet loss", **given)
    assert unasked.exit_code == 3
    assert "yes=True" in unasked.approvals[0].reason
    assert registered.shifts() == []
    started = tasks.start_incident.fn(zone=ZONE_A, reason="packet loss", yes=True, **given)
    assert started.exit_code == 0
    assert started.incident.shifted is True
    assert len(registered.shifts()) == 1
    assert [shift.zone_id for shift in tasks.status.fn(**given).shifts] == [ID_A]
    given["settings"] = settings.model_copy(update={"role_arn": role})
    ended = tasks.end_incident.fn(now=True, yes=True, **given)
    assert ended.exit_code == 0
    assert registered.calls("CancelZonalShift")[0]["role"] == role
    assert [task.fn(yes=True, **given).exit_code for task in (tasks.rebalance, tasks.recover)] == [0, 0]
    assert session.region_name == "eu-west-1"
    assert session.get_credentials().method == "explicit"


def test_an_incident_is_seen_extended_and_fenced_through_tasks(registered):
    assert tasks.status.fn().shifts == []
    assert [task.fn(yes=True).exit_code for task in (tasks.extend_incident, tasks.fence_incident)] == [3, 3]
    assert tasks.start_incident.fn(zone=ZONE_A, expires="1h", yes=True).exit_code == 0
    found = tasks.status.fn(settings={"drill": {"duration": "soon"}})
    assert ([shift.zone_id for shift in found.shifts], found.journals[0].state) == ([ID_A], "held")
    assert (found.exit_code, "drill.duration" in found.unknown[0]) == (3, True)

    assert tasks.extend_incident.fn(expires="9h", dry_run=True).exit_code == 0
    assert hours_left(registered) == [1]
    assert tasks.extend_incident.fn(expires="9h", yes=True).exit_code == 0
    assert tasks.extend_incident.fn(expires="2h", yes=True).exit_code != 0
    assert hours_left(registered) == [9]
    assert tasks.extend_incident.fn(expires="2h", shorten=True, yes=True).exit_code == 0
    assert hours_left(registered) == [2]

    fail_zone(registered, ZONE_A)
    assert tasks.status.fn().exit_code == 1
    fenced = tasks.fence_incident.fn(yes=True)
    assert (fenced.exit_code, fenced.summary.startswith("Fenced 3 nodes")) == (0, True), fenced.message
    fail_zone(registered, None)
    assert tasks.end_incident.fn(now=True, yes=True).exit_code == 0


@pytest.mark.parametrize("depth", ["deep", "", "Power"])
def test_a_drill_of_an_unknown_depth_does_not_start(depth):
    result = tasks.drill.fn(depth=depth, yes=True)
    assert result.exit_code == 2
    assert "It is one of: shift, evacuate, power." in result.message


def test_the_example_that_gates_a_deployment(in_prefect):
    os.environ["PATH"] += os.pathsep + str(find_programs(None))
    gated, path = example("gate_deployment")["gated_deployment"], "/apis/apps/v1/namespaces/shop/deployments/gated"

    def manifest(**placement):
        spec = {
            "replicas": 3,
            "selector": {"matchLabels": {"app": "gated"}},
            "template": template("gated", **placement),
        }
        about = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "gated", "namespace": "shop"}}
        Path("app.yaml").write_text(yaml.safe_dump(about | {"spec": spec}))
        return "app.yaml"

    with pytest.raises(RuntimeError, match="shop/gated"):
        gated(manifest(nodeSelector={"topology.kubernetes.io/zone": ZONE_A}))
    assert in_prefect.kube.find(path) is None
    spread = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"}
    gated(manifest(topologySpreadConstraints=[spread | {"labelSelector": {"matchLabels": {"app": "gated"}}}]))
    assert in_prefect.kube.send("DELETE", path)["status"] == "Success"


@pytest.mark.xdist_group("game day")
def test_the_example_that_drills_twice_between_steps_of_its_own(in_prefect):
    before = in_prefect.state()
    ended = example("game_day")["game_day"]([ZONE_A, ZONE_B], "1s", return_state=True)
    assert ended.is_completed()
    assert in_prefect.state() == before
    first, second = (shift["comment"] for shift in in_prefect.shifts("CANCELED"))
    assert first != second
    assert len(in_prefect.run("history", "--format", "json").json["drills"]) == 2

    def names():
        return [task["name"] for task in in_prefect.task_runs(str(ended.state_details.flow_run_id))]

    eventually(lambda: sum(name.startswith("announce") for name in names()) == 4)
    assert [names().count(step) for step in ("Pre-flight", "Shift the cluster", "Cancel the shift")] == [2, 2, 2]


@PAUSES
def test_each_task_of_a_flow_asks_its_own_question_and_submit_is_refused(in_prefect):
    @flow
    def twice():
        refusal = tasks.drill.submit(yes=True).result(raise_on_failure=False)
        return refusal, [tasks.drill(zone=ZONE_A) for _ in range(2)]

    def reject(seen):
        def question():
            run = in_prefect.flow_run(in_prefect.paused_run())
            return (key := run["state"]["state_details"].get("pause_key")) not in (*seen, None) and (run["id"], key)

        run, key = eventually(question)
        form = {"decision": "reject", "approver": f"person {len(seen)}", "reason": "freeze"}
        form["question"] = key.removeprefix("shiftbook-")
        in_prefect.prefect.post(f"/flow_runs/{run}/resume", json={"run_input": form}).raise_for_status()
        return key

    with ThreadPoolExecutor() as others:
        others.submit(lambda: reject([reject([])]))
        refusal, results = twice()
    assert "not with .submit()" in str(refusal)
    assert in_prefect.writes() == []
    assert [(result.exit_code, result.approvals[0].who) for result in results] == [(3, "person 0"), (3, "person 1")]


@PAUSES
def test_a_drill_in_a_flow_that_is_tried_again_asks_first(in_prefect):
    @flow(retries=1)
    def game_day():
        results.append(tasks.drill(zone=ZONE_A, yes=True))
        assert len(results) == 2

    results = []
    in_prefect.configure(timing={"approval_timeout": "1s"})
    game_day()
    assert [result.exit_code for result in results] == [0, 3]
    assert len(in_prefect.calls("StartZonalShift")) == 1


@PAUSES
def test_an_incident_task_needs_no_history_from_prefect_and_asks_after_retry(in_prefect):
    @flow
    def respond():
        return tasks.start_incident(zone=ZONE_A, yes=True)

    def attempt():
        with get_client(sync_client=True) as client:
            return run_flow(respond, flow_run=client.read_flow_run(run))

    bench = in_prefect
    bench.configure(timing={"approval_timeout": "1s"})
    body = {"name": "respond", "flow_id": bench.prefect.post("/flows/", json={"name": "respond"}).json()["id"]}
    deployment = bench.prefect.post("/deployments/", json=body | {"tags": ["respond"]}).json()["id"]
    bench.callback(bench.prefect.delete, f"/deployments/{deployment}")
    run = start_run(bench, "respond", "respond", {"type": "PENDING"})
    with patch.object(SyncPrefectClient, "read_flow_run_states", side_effect=ConnectionError):
        assert attempt().incident.shifted
    assert tasks.end_incident(yes=True, now=True).exit_code == 0

    for state in ({"type": "SCHEDULED", "name": "AwaitingRetry"}, {"type": "PENDING"}):
        bench.prefect.post(f"/flow_runs/{run}/set_state", json={"state": state})
    assert [approval.approved for approval in attempt().approvals] == [False]
    assert bench.shifts() == []


@pytest.mark.fault
@pytest.mark.parametrize("stop", ["SIGTERM", "cancel in Prefect"])
@pytest.mark.xdist_group("game day")
def test_a_users_flow_that_is_stopped_leaves_no_shift_and_does_not_go_on(registered, prefect, stop):
    before = registered.state()
    process = registered.start_python(ROOT / "examples/game_day.py", ZONE_A, ZONE_B)
    eventually(registered.cordoned)
    if stop == "SIGTERM":
        process.send(signal.SIGTERM)
    else:
        running = {"flows": {"name": {"any_": ["game-day"]}}, "sort": "START_TIME_DESC"}
        run = registered.prefect.post("/flow_runs/filter", json=running).json()[0]["id"]
        registered.prefect.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
    assert process.finish().code == -signal.SIGTERM
    assert registered.state() == before
    assert [s["awayFrom"] for s in registered.shifts("CANCELED")] == [ID_A]


def test_flows_give_their_result_as_data_in_every_state(in_prefect):
    passed = audit(fail_on="never")
    assert passed.exit_code == 0
    assert passed.flow == "audit"
    assert passed.steps[0].step == "Audit"
    with pytest.raises(FailedRun, match="finding") as failure:
        audit(fail_on="low")
    assert failure.value.exit_code == 1
    assert failure.value.result.outcome == "failed"

    in_prefect.shift()
    state = drill(yes=True, return_state=True)
    skipped = state.result(raise_on_failure=False)
    assert state.name == "Skipped"
    assert type(skipped) is CancelledRun
    assert skipped.exit_code == 3
    assert "by hand" in skipped.problems[0]
    assert drill(cluster="a/b", return_state=True).result(raise_on_failure=False).exit_code == 2
