"""The `incident` commands. They use no Prefect, which gets the record afterwards."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from shiftbook import clock, flags
from shiftbook.cli.options import FROM_SETTINGS, Format, Target
from shiftbook.cli.servers import send_outbox
from shiftbook.errors import BadInput, Exit, Refused, ShiftbookError
from shiftbook.runtime.interrupts import Interrupted, interruptible_once, outliving_the_terminal
from shiftbook.suggested_command import suggest

if TYPE_CHECKING:
    from shiftbook.runtime.run import Run
    from shiftbook.settings import Settings

log = logging.getLogger(__name__)


AllInRegion = Annotated[bool, Parameter(name="--all", help="Every cluster of the fleet in that zone's Region.")]
AllWithIncident = Annotated[bool, Parameter(name="--all", help="Every cluster of the fleet that has an incident.")]
OnlyZone = Annotated[str | None, Parameter(help="With --all, only the incidents on this zone.")]


def start(
    *,
    zone: flags.FailingZone,
    reason: flags.Why = None,
    expires: flags.Expires = None,
    now: flags.Now = False,
    replace: flags.Replace = False,
    dry_run: flags.DryRun = False,
    yes: flags.ShiftAtOnce = False,
    everything: AllInRegion = False,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Shift away from a failing zone, and hold the cluster there."""
    from shiftbook.incident.shift import shift_at_once
    from shiftbook.incident.shifter import Shifter, ShiftRequest

    request = ShiftRequest(zone, reason or "", expires, now, replace)
    given = {"zone": zone, "expires": expires, "now": now, "replace": replace}
    if everything:
        from shiftbook.cli.incident_fleet import run_on_fleet, starting

        return run_on_fleet(starting(request), target.fleet(True), zone, given, dry_run, yes, reason, format)
    began, started, (settings, wrong) = clock.monotonic(), clock.now(), target.usable_settings()
    shifter = Shifter.connect(settings, request, str(uuid.uuid4()))

    @contextmanager
    def open_run() -> Iterator[Run]:
        options = {"id": shifter.run, "dry_run": dry_run, "yes": yes, "reason": reason}
        with _offline("incident-start", settings, wrong, format, given, **options) as run:
            run.began, run.result.started = began, started
            yield run

    with outliving_the_terminal() if yes else nullcontext():
        try:
            with interruptible_once():
                try:
                    if yes and not dry_run:
                        shift_at_once(shifter)
                finally:  # only now, since these are slow to import
                    from shiftbook.incident.events import start_with_event
                    from shiftbook.incident.shift_report import open_incident, reporting_the_shift
        except Interrupted:
            advice = f"see `{suggest('status')}`, or run this again."
            raise Refused(f"Interrupted. A shift that has started stays: {advice}") from None
        except ShiftbookError:
            with open_run() as run, reporting_the_shift(run, shifter, open_incident(run, shifter)):
                raise  # into a run, so that the failure has a record, a notification and an exit code
        else:
            with open_run() as run:
                start_with_event(run, shifter)
    return run.result.exit_code


def extend(
    *,
    expires: flags.Expires = None,
    shorten: flags.Shorten = False,
    everything: AllWithIncident = False,
    zone: OnlyZone = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Move the expiry of the incident's shift."""
    from shiftbook.incident.extend import extend_incident

    given = {"expires": expires, "shorten": shorten}
    if _is_for_all(everything, zone):
        from shiftbook.cli.incident_fleet import extending, run_on_fleet

        return run_on_fleet(extending(expires, shorten), target.fleet(True), zone, given, dry_run, yes, reason, format)
    settings, wrong = target.usable_settings()
    with _offline("incident-extend", settings, wrong, format, given, dry_run=dry_run, yes=yes, reason=reason) as run:
        extend_incident(run, expires, shorten)
    return run.result.exit_code


def fence(
    *,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Mark the shifted zone's stopped nodes as out of service, so that StatefulSets' pods are replaced."""
    from shiftbook.incident.fence import fence_zone

    settings, wrong = target.usable_settings()
    with _offline("incident-fence", settings, wrong, format, {}, dry_run=dry_run, yes=yes, reason=reason) as run:
        fence_zone(run)
    return run.result.exit_code


def end(
    *,
    force: flags.Force = False,
    now: flags.Now = False,
    rebalance: flags.Rebalance = False,
    everything: AllWithIncident = False,
    zone: OnlyZone = None,
    dry_run: flags.DryRun = False,
    yes: flags.Yes = False,
    reason: flags.Reason = None,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Bring the zone back, release the hold, and write the incident up."""
    from shiftbook.incident.events import end_with_event

    given = {"force": force, "now": now, "rebalance": rebalance}
    if _is_for_all(everything, zone):
        from shiftbook.cli.incident_fleet import ending, run_on_fleet

        return run_on_fleet(
            ending(force, now, rebalance), target.fleet(True), zone, given, dry_run, yes, reason, format
        )
    settings, wrong = target.usable_settings()
    with _offline("incident-end", settings, wrong, format, given, dry_run=dry_run, yes=yes, reason=reason) as run:
        end_with_event(run, force, now, rebalance)
    return run.result.exit_code


def _is_for_all(everything: bool, zone: str | None) -> bool:
    if zone and not everything:
        raise BadInput(
            "--zone chooses among the clusters of --all. One cluster has only one incident, so leave it out."
        )
    return everything


@contextmanager
def _offline(
    flow: str, settings: Settings, wrong: list[str], format: str, parameters: Mapping[str, object], **options: Any
) -> Iterator[Run]:
    from shiftbook.clients.connection import cluster_name
    from shiftbook.runtime.offline import run_offline
    from shiftbook.runtime.run import Run
    from shiftbook.runtime.terminal import Terminal

    cluster_name(settings)
    run = Run(flow, settings, terminal=Terminal(format), wrong_settings=wrong, **options)
    run.report_early = send_outbox
    with run_offline(run, **parameters, yes=run.yes, reason=run.reason):
        yield run
    with suppress(KeyboardInterrupt):
        if not run.dry_run and (run.stopped_by or not send_outbox()):
            log.info("Prefect gets the record of this run from the next command that reaches it.")
