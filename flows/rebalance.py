from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.orchestration.flows import run_flow
from shiftbook.rebalance.runbook import rebalance_zones
from shiftbook.runtime.reading import preflight
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def rebalance(
    *,
    method: flags.Method = "evict",
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Move pods, within their PDBs, until workloads are spread over the zones again."""

    def runbook(run: Run) -> None:
        rebalance_zones(run, preflight(run), method)

    return run_flow("rebalance", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
