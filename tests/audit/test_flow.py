import pytest

from shiftbook.flows.audit import audit
from shiftbook.orchestration.server import using
from support.bench import PAUSES


@pytest.mark.parametrize(("fail_on", "state"), [("high", "FAILED"), ("critical", "COMPLETED")])
def test_the_flow_publishes_the_audit(bench, prefect, fail_on, state):
    with using(prefect, is_local=True):
        ended = audit(fail_on=fail_on, return_state=True)
    run = str(ended.state_details.flow_run_id)
    assert bench.flow_run(run)["state_type"] == state
    assert "spread-blocks-recovery" in bench.artifacts(run)["audit"]
    assert bench.writes() == []


@pytest.mark.parametrize("command", ["onboard", "drill"])
@PAUSES
def test_it_is_shown_before_the_approval(registered, prefect, command):
    running = registered.start(command)
    run = registered.paused_run()
    description = registered.flow_run(run)["state"]["state_details"]["run_input_keyset"]["description"]
    assert "spread-blocks-recovery" in registered.prefect.get(f"/flow_runs/{run}/input/{description}").text
    assert "spread-blocks-recovery" in running.said("Type y or n")
    running.type("n")
    assert running.finish().code == 3
