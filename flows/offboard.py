from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.onboard.offboard import offboard_cluster
from shiftbook.orchestration.flows import run_flow


@flow(persist_result=False)
def offboard(
    *,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Undo what `onboard` and `capacity` did, in the reverse order, and only that."""

    return run_flow("offboard", offboard_cluster, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
