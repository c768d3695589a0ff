"""The node repair runbook."""

from shiftbook.clients.groups import read_groups
from shiftbook.model.groups import NodeGroup
from shiftbook.model.snapshot import Snapshot
from shiftbook.runtime.applying import apply_and_keep
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.plan import Plan, UndoPlan
from shiftbook.runtime.reading import kept_journals, preflight, read_again
from shiftbook.runtime.run import Run, step
from shiftbook.runtime.undoing import undo_kept_journals
from shiftbook.upgrade.node_repair_plan import Wanted, plan_repair, plan_unrepair


def configure_node_repair(run: Run, wanted: Wanted) -> None:
    def plan_for(snapshot: Snapshot) -> Plan:
        return plan_repair(snapshot, managed_node_groups(run), wanted, run.clients.name)

    if plan := authorize(run, plan_for(preflight(run, zones_needed=0)), lambda: plan_for(read_again(run))):
        apply_and_keep(run, "node-repair", plan)  # this waits for each update, and reads it back


def undo_node_repair(run: Run) -> None:
    def plan_for(_: Snapshot) -> UndoPlan:
        return plan_unrepair(kept_journals(run, "node-repair"), run.result.cluster)

    if plan := authorize(run, plan_for(preflight(run, zones_needed=0)), lambda: plan_for(read_again(run))):
        undo_kept_journals(run, plan.journals, "Undo node repair")


@step("Read the node groups")
def managed_node_groups(run: Run) -> list[NodeGroup]:
    return read_groups(run.clients.aws, run.clients.eks, run.clients.name, managed_only=True)
