from typing import Any

from prefect import State, flow

from shiftbook import clock, flags
from shiftbook.audit.report import audit_headline
from shiftbook.audit.runbook import run_audit
from shiftbook.orchestration.flows import run_flow
from shiftbook.runtime.reading import read_snapshot
from shiftbook.runtime.result import Outcome
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def audit(*, fail_on: flags.FailOn = None, cluster: flags.Cluster = None, region: flags.Region = None) -> State[Any]:
    """Forecast the loss of each zone, and publish the findings. It changes nothing."""

    def runbook(run: Run) -> None:
        found = run_audit(run, read_snapshot(run))
        run.result.steps.append(Outcome("Audit", "done", [headline := f"{audit_headline(found)}."]))
        run.result.summary = found.present.headline(clock.now())
        if code := found.exit_code(fail_on or run.settings.audit.fail_on):
            run.result.note_problem(code, headline)

    return run_flow("audit", runbook, cluster, region)
