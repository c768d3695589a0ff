"""The rebalance runbook."""

from shiftbook.errors import Rejected
from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Snapshot
from shiftbook.rebalance.methods import evict_one_by_one, restart_a_few_at_a_time, run_the_descheduler
from shiftbook.rebalance.plan import Method, Rebalance, plan_rebalance
from shiftbook.runtime.applying import decline
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.reading import read_again
from shiftbook.runtime.run import Run
from shiftbook.runtime.undoing import undo_own_journal

_METHODS = {"evict": evict_one_by_one, "restart": restart_a_few_at_a_time, "descheduler": run_the_descheduler}


def rebalance_zones(run: Run, snapshot: Snapshot, method: Method = "evict") -> bool:
    """Plans a rebalance, asks, and applies it. Returns whether it was applied."""
    plan = plan_rebalance(snapshot, run.settings, method, run.id, displaced=displaced_by(run))
    try:
        return apply_rebalance(run, plan)
    except Rejected:
        decline(run, plan)
        return False


def displaced_by(run: Run) -> set[Ref]:
    """Returns the workloads whose pods this run's drill took from the zone."""
    workloads = run.result.drill.workloads if run.result.drill else []
    return {one.ref for one in workloads if one.recovery and one.lowest < one.before}


def apply_rebalance(run: Run, plan: Rebalance) -> bool:
    def plan_again() -> Rebalance:
        return plan_rebalance(read_again(run), run.settings, plan.method, run.id, plan.moved, plan.displaced)

    if fresh := authorize(run, plan, plan_again):
        engine = run.journal("rebalance")
        _METHODS[plan.method](run, engine, fresh)
        undo_own_journal(run, engine, "Clean up")
    if not run.dry_run:
        run.result.still_uneven = [str(one) for one in (fresh or plan).skewed if one.would_still_be(one.counts)]
    return fresh is not None
