from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.drill.plan import drill_request
from shiftbook.drill.reporter import report_as_a_drill
from shiftbook.drill.runbook import drill_zone, make_plan
from shiftbook.measure.runbook import refresh_outage_forecast
from shiftbook.onboard.runbook import onboard_cluster
from shiftbook.orchestration.flows import run_flow
from shiftbook.rebalance.runbook import rebalance_zones
from shiftbook.runtime.applying import record_unapplied
from shiftbook.runtime.approval import show
from shiftbook.runtime.reading import (
    preflight,
    read_again,
)
from shiftbook.runtime.run import Run
from shiftbook.runtime.undoing import undo_own_journal


@flow(persist_result=False)
def lifecycle(
    *,
    zone: flags.Zone = None,
    duration: flags.Duration = None,
    keep: flags.Keep = False,
    hold: flags.Hold = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Onboard, drill, rebalance and offboard, in one run."""

    def runbook(run: Run) -> None:
        report_as_a_drill(run)
        request = drill_request(run.settings, zone, duration, hold=hold, depth="shift")
        snapshot = preflight(run)
        preview = make_plan(run, snapshot, request, once_onboarded=True)
        if preview.blockers:
            show(run, preview)  # raises NoGo: do not onboard for a drill that cannot start

        onboarding = onboard_cluster(run, snapshot, temporary=not keep)
        if run.dry_run:
            show(run, preview)
            record_unapplied(run, preview)
            return
        drill_zone(run, read_again(run), preview.request)
        if rebalance_zones(run, read_again(run)):
            refresh_outage_forecast(run)
        if not keep:
            undo_own_journal(run, onboarding, "Undo the onboarding")

    return run_flow("lifecycle", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
