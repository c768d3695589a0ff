from functools import partial
from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.audit.runbook import audit_cluster
from shiftbook.orchestration.flows import run_flow


@flow(persist_result=False)
def audit(
    *, fail_on: flags.FailOn = None, peak: flags.Peak = None, cluster: flags.Cluster = None, region: flags.Region = None
) -> State[Any]:
    """Forecast the loss of each zone, and publish the findings. It changes nothing."""

    return run_flow("audit", partial(audit_cluster, fail_on=fail_on, peak=peak or ()), cluster, region)
