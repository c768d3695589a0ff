from typing import Any

from prefect import State, flow

from shiftbook.flows.parameters import Cluster, FailOn, Region
from shiftbook.tasks.audit import fail_on_findings, read_snapshot, run_audit
from shiftbook.tasks.conduct import conduct
from shiftbook.tasks.run import Run


@flow(persist_result=False)
def audit(*, fail_on: FailOn = None, cluster: Cluster = None, region: Region = None) -> State[Any]:
    """Forecast the loss of each zone, and publish the findings. It changes nothing."""

    def runbook(run: Run) -> None:
        found = run_audit(run, read_snapshot(run))
        fail_on_findings(run, found, fail_on or run.settings.audit.fail_on)

    return conduct(runbook, cluster=cluster, region=region, dry_run=False, yes=False, reason=None)
