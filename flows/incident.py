"""The incident runbook, from the Prefect UI. The commands run the same steps, which are in `shiftbook.incident`."""

from functools import partial
from typing import Any

from prefect import State, flow

from shiftbook import flags
from shiftbook.incident.events import end_with_event, start_with_event
from shiftbook.incident.extend import extend_incident
from shiftbook.incident.fence import fence_zone
from shiftbook.incident.shifter import Shifter, ShiftRequest
from shiftbook.orchestration.flows import run_flow
from shiftbook.runtime.run import Run


@flow(persist_result=False)
def incident_start(
    *,
    zone: flags.FailingZone,
    reason: flags.Why = None,
    expires: flags.Expires = None,
    now: flags.Now = False,
    replace: flags.Replace = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.ShiftAtOnce = False,
) -> State[Any]:
    """Shift away from a failing zone, and hold the cluster until the incident is ended."""

    def runbook(run: Run) -> None:
        request = ShiftRequest(zone, reason or "", expires, now, replace)
        start_with_event(run, Shifter.connect(run.settings, request, run.id))

    return run_flow("incident-start", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)


@flow(persist_result=False)
def incident_extend(
    *,
    expires: flags.Expires = None,
    shorten: flags.Shorten = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Move the expiry of the incident's shift."""
    runbook = partial(extend_incident, expires=expires, shorten=shorten)
    return run_flow("incident-extend", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)


@flow(persist_result=False)
def incident_fence(
    *,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Mark the shifted zone's stopped nodes as out of service, so that StatefulSets' pods are replaced."""
    return run_flow("incident-fence", fence_zone, cluster, region, dry_run=dry_run, yes=yes, reason=reason)


@flow(persist_result=False)
def incident_end(
    *,
    force: flags.Force = False,
    now: flags.Now = False,
    rebalance: flags.Rebalance = False,
    cluster: flags.Cluster = None,
    region: flags.Region = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
) -> State[Any]:
    """Bring the zone back, release the hold, and write the incident up."""
    runbook = partial(end_with_event, force=force, now=now, rebalance=rebalance)
    return run_flow("incident-end", runbook, cluster, region, dry_run=dry_run, yes=yes, reason=reason)
