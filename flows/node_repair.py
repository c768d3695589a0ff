from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.inputs.eksctl import parse_config
from shiftbook.orchestration.flows import run_flow
from shiftbook.runtime.run import Run
from shiftbook.upgrade.node_repair import configure_node_repair, undo_node_repair
from shiftbook.upgrade.node_repair_plan import repair_flags, wanted_repair


@flow(persist_result=False)
def node_repair(
    *,
    nodegroup: flags.NodeGroups = None,
    enable: flags.Enable = None,
    max_unhealthy_percentage: flags.MaxUnhealthyShare = None,
    max_unhealthy_count: flags.MaxUnhealthyCount = None,
    max_parallel_percentage: flags.MaxParallelShare = None,
    max_parallel_count: flags.MaxParallelCount = None,
    cluster_config: flags.ClusterConfig = None,
    undo: flags.Undo = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Set how EKS repairs the nodes of managed node groups, or undo the last such change."""
    limits = max_unhealthy_percentage, max_unhealthy_count, max_parallel_percentage, max_parallel_count

    def configure(run: Run) -> None:
        config = parse_config(cluster_config) if cluster_config else None
        wanted = wanted_repair(repair_flags(enable, *limits), config, run.settings.node_repair, nodegroup or ())

        configure_node_repair(run, wanted)

    return run_flow(
        "node-repair", undo_node_repair if undo else configure, cluster, region, dry_run=dry_run, yes=yes, reason=reason
    )
