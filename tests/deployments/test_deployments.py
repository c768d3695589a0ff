import os
import signal
import subprocess

from support.bench import ROOT, eventually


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
    for deployment in deployments:
        bench.prefect.delete(f"/deployments/{deployment['id']}")
    flows = ["audit", "drill", "lifecycle", "offboard", "onboard", "rebalance"]
    assert sorted(d["entrypoint"] for d in deployments) == [f"shiftbook.flows.{name}.{name}" for name in flows]


def test_a_served_drill_pauses_is_approved_and_ends_its_shift_when_cancelled(registered):
    server = registered.start("serve")
    found = eventually(lambda: registered.prefect.get("/deployments/name/drill/shiftbook-drill").json().get("id"))
    registered.prefect.post(f"/deployments/{found}/create_flow_run", json={"parameters": {"duration": "10m"}})

    run = registered.paused_run()
    assert registered.run("approve", "--reason", "weekly").code == 0
    eventually(registered.cordoned)
    registered.prefect.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
    eventually(lambda: registered.flow_run(run)["state_type"] == "CANCELLED")
    assert (registered.shifts(), len(registered.shifts("CANCELED"))) == ([], 1)
    eventually(lambda: not registered.journals())
    assert "weekly" in registered.artifacts(run)["shift-approval"]

    server.process.send_signal(signal.SIGINT)
    assert "Traceback" not in server.finish().text
