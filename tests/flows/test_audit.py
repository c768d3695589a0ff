import os
import subprocess
import sys

import pytest


@pytest.mark.parametrize(("fail_on", "state"), [("high", "FAILED"), ("critical", "COMPLETED")])
def test_the_flow_publishes_the_audit(bench, prefect, fail_on, state):
    script = "from shiftbook.flows.audit import audit"
    script += f"; print(audit(fail_on={fail_on!r}, return_state=True).state_details.flow_run_id)"
    environment = os.environ | {"PREFECT_API_URL": prefect}
    run = subprocess.run([sys.executable, "-c", script], env=environment, check=True, capture_output=True, text=True)
    assert bench.flow_run(run.stdout.strip())["state_type"] == state
    assert "spread-blocks-recovery" in bench.artifacts(run.stdout.strip())["audit"]
    assert bench.writes() == []


@pytest.mark.parametrize("command", ["onboard", "drill"])
def test_it_is_shown_before_the_approval(registered, command):
    running = registered.start(command)
    run = registered.paused_run()
    description = registered.flow_run(run)["state"]["state_details"]["run_input_keyset"]["description"]
    assert "spread-blocks-recovery" in registered.prefect.get(f"/flow_runs/{run}/input/{description}").text
    assert "spread-blocks-recovery" in running.said("Type y or n")
    running.type("n")
    assert running.finish().code == 3
