from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.inputs.eksctl import parse_config
from shiftbook.model.snapshot import Snapshot
from shiftbook.orchestration.flows import run_flow
from shiftbook.runtime.applying import apply_and_keep, undo_journals
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.plan import Plan, UndoPlan
from shiftbook.runtime.reading import (
    kept_journals,
    managed_node_groups,
    preflight,
    read_again,
)
from shiftbook.runtime.run import Run
from shiftbook.upgrade.node_repair_plan import plan_repair, plan_unrepair, repair_flags, wanted_repair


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

        def plan_for(snapshot: Snapshot) -> Plan:
            return plan_repair(snapshot, managed_node_groups(run), wanted, run.clients.name)

        if plan := authorize(run, plan_for(preflight(run, zones_needed=0)), lambda: plan_for(read_again(run))):
            apply_and_keep(run, "node-repair", plan)  # which waits for each update, and reads it back

    return run_flow(
        "node-repair", _step_back if undo else configure, cluster, region, dry_run=dry_run, yes=yes, reason=reason
    )


def _step_back(run: Run) -> None:
    def plan_for(_: Snapshot) -> UndoPlan:
        return plan_unrepair(kept_journals(run, "node-repair"), run.result.cluster)

    if plan := authorize(run, plan_for(preflight(run, zones_needed=0)), lambda: plan_for(read_again(run))):
        undo_journals(run, plan.journals, "Undo node repair")
