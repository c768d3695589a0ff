"""The tasks that change a cluster. Each is a whole run, with its own id, lock, journal and clean-up."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import boto3
from prefect import task
from prefect.cache_policies import NO_CACHE

from shiftbook import flags
from shiftbook.drill.plan import Via, drill_request
from shiftbook.drill.rebalance_offer import offer_rebalance
from shiftbook.drill.reporter import report_as_a_drill
from shiftbook.drill.runbook import drill_zone
from shiftbook.errors import Refused
from shiftbook.incident import extend, fence
from shiftbook.incident.events import end_with_event, start_with_event
from shiftbook.incident.shifter import Shifter, ShiftRequest
from shiftbook.model.drill_report import Depth
from shiftbook.orchestration.restarts import task_keeps_yes
from shiftbook.orchestration.run import new_run, supervised
from shiftbook.rebalance.plan import Method
from shiftbook.rebalance.runbook import rebalance_zones
from shiftbook.recover import runbook
from shiftbook.runtime.reading import preflight
from shiftbook.runtime.run import Run
from shiftbook.settings import GivenSettings, resolve_settings
from shiftbook.tasks.reading import check_choice, usable_settings
from shiftbook.tasks.results import Result


@task(cache_policy=NO_CACHE, persist_result=False)
def drill(
    *,
    zone: flags.Zone = None,
    duration: flags.Duration = None,
    via: flags.Via = None,
    depth: flags.Depth = None,
    hold: flags.Hold = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    settings: GivenSettings = None,
    session: boto3.Session | None = None,
) -> Result:
    """Shift away from one zone, measure what happens, and restore everything."""
    with _transaction("drill", settings, session=session, dry_run=dry_run, yes=yes, reason=reason) as run:
        check_choice("via", via or "shift", Via)
        check_choice("depth", "shift" if depth is None else depth, Depth)
        report_as_a_drill(run)
        request = drill_request(run.settings, zone, duration, via, hold=hold, depth=depth)
        run.result.depth = request.depth  # for the record of a drill that is skipped
        drill_zone(run, preflight(run), request)
        if request.depth != "shift":
            offer_rebalance(run)
    return run.result


@task(cache_policy=NO_CACHE, persist_result=False)
def start_incident(
    *,
    zone: flags.FailingZone,
    reason: flags.Why = None,
    expires: flags.Expires = None,
    now: flags.Now = False,
    replace: flags.Replace = False,
    dry_run: flags.DryRun = False,
    yes: flags.ShiftAtOnce = False,
    settings: GivenSettings = None,
    session: boto3.Session | None = None,
) -> Result:
    """Shift away from a failing zone and hold the cluster. Both outlive the flow, until the incident is ended."""
    request = ShiftRequest(zone, reason or "", expires, now, replace)
    with _transaction("incident-start", settings, session=session, dry_run=dry_run, yes=yes, reason=reason) as run:
        start_with_event(run, Shifter.connect(run.settings, request, run.id, session))
    return run.result


@task(cache_policy=NO_CACHE, persist_result=False)
def extend_incident(
    *,
    expires: flags.Expires = None,
    shorten: flags.Shorten = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    settings: GivenSettings = None,
    session: boto3.Session | None = None,
) -> Result:
    """Move the expiry of the incident's shift."""
    with _transaction("incident-extend", settings, session=session, dry_run=dry_run, yes=yes, reason=reason) as run:
        extend.extend_incident(run, expires, shorten)
    return run.result


@task(cache_policy=NO_CACHE, persist_result=False)
def fence_incident(
    *,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    settings: GivenSettings = None,
    session: boto3.Session | None = None,
) -> Result:
    """Mark the shifted zone's stopped nodes as out of service, so that StatefulSets' pods are replaced."""
    with _transaction("incident-fence", settings, session=session, dry_run=dry_run, yes=yes, reason=reason) as run:
        fence.fence_zone(run)
    return run.result


@task(cache_policy=NO_CACHE, persist_result=False)
def end_incident(
    *,
    force: flags.Force = False,
    now: flags.Now = False,
    rebalance: flags.Rebalance = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    settings: GivenSettings = None,
    session: boto3.Session | None = None,
) -> Result:
    """Bring the zone back, release the hold, and write the timeline."""
    with _transaction("incident-end", settings, session=session, dry_run=dry_run, yes=yes, reason=reason) as run:
        end_with_event(run, force, now, rebalance)
    return run.result


@task(cache_policy=NO_CACHE, persist_result=False)
def rebalance(
    *,
    method: flags.Method = "evict",
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    settings: GivenSettings = None,
    session: boto3.Session | None = None,
) -> Result:
    """Move pods, within their PDBs, until workloads are spread over the zones again."""
    with _transaction("rebalance", settings, session=session, dry_run=dry_run, yes=yes, reason=reason) as run:
        check_choice("method", method, Method)
        rebalance_zones(run, preflight(run), method)
    return run.result


@task(cache_policy=NO_CACHE, persist_result=False)
def recover(
    *,
    abandon: bool = False,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    settings: GivenSettings = None,
    session: boto3.Session | None = None,
) -> Result:
    """Restore whatever a run that died had changed."""
    with _transaction("recover", settings, session=session, dry_run=dry_run, yes=yes, reason=reason) as run:
        runbook.recover(run, abandon)
    return run.result


@contextmanager
def _transaction(name: str, given: GivenSettings, **options: Any) -> Iterator[Run]:
    if threading.current_thread() is not threading.main_thread():
        raise Refused(
            f"Shiftbook's {name} task was not started. Call it directly, from the main thread, and not with .submit() "
            "or .map(): a cancel is a signal, which reaches only that thread, so the task could not stop cleanly."
        )
    settings, wrong = (resolve_settings(given), []) if name in ("drill", "rebalance") else usable_settings(given)
    options["yes"] = options["yes"] and task_keeps_yes(name)
    # A flow that has been cancelled may call these two to clean up.
    is_clean_up = name in ("incident-end", "recover")
    with supervised(run := new_run(name, settings, wrong_settings=wrong, **options), stop_on_cancel=not is_clean_up):
        yield run
    if run.stopped_by:  # the signal was for the whole flow, and not only for this task
        signal.raise_signal(signal.Signals[run.stopped_by])
