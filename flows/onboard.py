from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.onboard.runbook import check_registered, onboard_cluster
from shiftbook.orchestration.flows import run_flow
from shiftbook.runtime.reading import preflight
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def onboard(
    *,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Register the cluster with ARC, make Karpenter follow shifts, and set up practice runs."""

    def runbook(run: Run) -> None:
        onboard_cluster(run, preflight(run))
        if not run.dry_run:
            run.release_lock()
            check_registered(run)

    return run_flow("onboard", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
