from functools import partial
from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.orchestration.flows import run_flow
from shiftbook.upgrade.runbook import check_before_upgrade


@flow(persist_result=False)
def upgrade_check(
    *,
    replace: flags.ReplacedGroups = None,
    zones: flags.Zones = None,
    cluster_config: flags.ClusterConfig = None,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
) -> State[Any]:
    """Find pods that would have no node in their volume's zone once nodes are replaced. It changes nothing."""

    runbook = partial(check_before_upgrade, replace=replace or (), zones=zones or (), cluster_config=cluster_config)
    return run_flow("upgrade-check", runbook, cluster, region)
