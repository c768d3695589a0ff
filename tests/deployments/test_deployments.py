import os
import signal
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from support.bench import ROOT
from support.deployments import finished, forget_deployments, start_run
from support.waiting import eventually

pytestmark = pytest.mark.xdist_group("deployments")

UNSCHEDULED = dict.fromkeys(["drill", "audit", "sweep"], "off")


def test_prefect_yaml_is_generated_from_the_specs():
    from shiftbook.deployments.specs import prefect_yaml

    assert (ROOT / "prefect.yaml").read_text() == prefect_yaml()


def test_prefect_deploy_registers_every_flow(bench, prefect):
    bench.prefect.post("/work_pools/", json={"name": "shiftbook", "type": "process"})
    environment = os.environ | {"PREFECT_API_URL": prefect}
    subprocess.run(
        ["prefect", "--no-prompt", "deploy", "--all"], cwd=ROOT, env=environment, check=True, capture_output=True
    )
    deployments = bench.prefect.post("/deployments/filter", json={}).json()
    forget_deployments(bench)
    flows = [
        "audit",
        "capacity",
        "drill",
        "lifecycle",
        "node_repair",
        "offboard",
        "onboard",
        "rebalance",
        "sweep",
        "upgrade_check",
    ]
    entrypoints = [f"{name}.{name}" for name in flows] + [
        f"incident.incident_{step}" for step in ("start", "extend", "end")
    ]
    assert {d["name"] for d in deployments if d["schedules"]} == {f"shiftbook-{n}" for n in ("audit", "drill", "sweep")}
    assert sorted(d["entrypoint"] for d in deployments) == sorted(f"shiftbook.flows.{name}" for name in entrypoints)


def test_a_served_drill_pauses_is_approved_and_ends_its_shift_when_cancelled(registered, prefect):
    registered.configure(schedules=UNSCHEDULED)
    server = registered.start("serve")
    found = eventually(lambda: registered.prefect.get("/deployments/name/drill/shiftbook-drill").json().get("id"))
    registered.prefect.post(f"/deployments/{found}/create_flow_run", json={"parameters": {"duration": "10m"}})

    run = registered.paused_run()
    assert registered.run("approve", "--reason", "weekly").code == 0
    eventually(registered.cordoned)
    registered.prefect.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
    eventually(lambda: not registered.shifts())
    eventually(lambda: registered.flow_run(run)["state_type"] == "CANCELLED")
    assert (registered.shifts(), len(registered.shifts("CANCELED"))) == ([], 1)
    eventually(lambda: not registered.journals())
    assert "weekly" in registered.artifacts(run)["shift-approval"]

    server.send(signal.SIGINT)
    assert "Traceback" not in server.finish().text


def serve(bench, **settings):
    bench.configure(**settings)
    bench.start("serve")
    bench.callback(forget_deployments, bench)
    return eventually(lambda: bench.prefect.get("/deployments/name/sweep/shiftbook-sweep").json().get("id"))


def run_deployment(bench, name, **parameters):
    return finished(bench, start_run(bench, name, f"shiftbook-{name}", **parameters))


def test_a_drill_fires_from_its_schedule_and_is_approved_through_the_api(registered, prefect):
    forget_deployments(registered)
    daily = f"0 {(datetime.now(UTC).hour + 12) % 24} * * *"
    serve(registered, schedules=UNSCHEDULED | {"drill": daily, "timezone": "Asia/Kolkata"}, drill={"duration": "6s"})
    (schedule,) = registered.prefect.get("/deployments/name/drill/shiftbook-drill").json()["schedules"]
    assert (schedule["schedule"]["timezone"], schedule["parameters"]) == ("Asia/Kolkata", {"scheduled": True})
    coming = {"flow_runs": {"state": {"type": {"any_": ["SCHEDULED"]}}}, "sort": "EXPECTED_START_TIME_ASC"}
    first = eventually(lambda: registered.prefect.post("/flow_runs/filter", json=coming).json())[0]["id"]
    its_time_has_come = {"type": "SCHEDULED", "state_details": {"scheduled_time": str(datetime.now(UTC))}}
    registered.prefect.post(f"/flow_runs/{first}/set_state", json={"state": its_time_has_come, "force": True})
    run = registered.paused_run()
    assert registered.flow_run(run)["auto_scheduled"]
    registered.prefect.post(
        f"/flow_runs/{run}/resume",
        json={"run_input": {"decision": "approve", "approver": "on-call", "reason": "weekly"}},
    )
    assert finished(registered, run)["state_type"] == "COMPLETED"
    artifacts = registered.artifacts(run)
    assert {"audit", "shift-plan", "shift-approval", "drill-report"} <= artifacts.keys()
    assert "](data:image/svg+xml;base64," in artifacts["drill-report"]


def test_a_late_drill_is_skipped_an_unattended_one_runs_and_the_sweep_recovers(registered, prefect):
    forget_deployments(registered)
    serve(registered, schedules=UNSCHEDULED, drill={"approval": False, "duration": "6s"})
    yesterday = {"type": "SCHEDULED", "state_details": {"scheduled_time": str(datetime.now(UTC) - timedelta(days=1))}}
    late = run_deployment(registered, "drill", scheduled=True, state=yesterday)
    assert (late["state_name"], "late" in late["state"]["message"], registered.writes()) == ("Skipped", True, [])

    on_time = run_deployment(registered, "drill", scheduled=True)
    assert on_time["state_type"] == "COMPLETED"
    assert "by the settings" in registered.artifacts(on_time["id"])["shift-approval"]

    registered.shift(comment="shiftbook drill 00000000-dead")
    assert (run_deployment(registered, "sweep")["state_type"], registered.shifts()) == ("COMPLETED", [])
