from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.drill.external_shift import observe_shift
from shiftbook.drill.plan import drill_request
from shiftbook.drill.rebalance_offer import offer_rebalance
from shiftbook.drill.reporter import report_as_a_drill
from shiftbook.drill.runbook import drill_zone
from shiftbook.orchestration.flows import keep_to_the_schedule, run_flow
from shiftbook.runtime.reading import (
    preflight,
)
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def drill(
    *,
    zone: flags.Zone = None,
    duration: flags.Duration = None,
    via: flags.Via = None,
    depth: flags.Depth = None,
    observe: flags.Observe = False,
    hold: flags.Hold = False,
    scheduled: flags.Scheduled = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Shift away from one zone, measure what happens, and restore everything."""

    def runbook(run: Run) -> None:
        report_as_a_drill(run)
        request = drill_request(run.settings, zone, duration, via, observe, hold, depth)
        run.result.depth = None if observe else request.depth  # for the record of a drill that is skipped
        if scheduled:
            keep_to_the_schedule(run)
        if observe:
            observe_shift(run, request.seconds if duration else None)
        else:
            drill_zone(run, preflight(run), request)
            if request.depth != "shift":
                offer_rebalance(run)

    return run_flow("drill", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
