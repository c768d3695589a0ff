"""`incident start`, `extend` and `end` with --all: a zone fails for every cluster in its Region at once."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from shiftbook.cli.options import Target
from shiftbook.cli.servers import send_outbox
from shiftbook.clients.connection import Clients
from shiftbook.errors import BadInput, Exit, NoGo, ShiftbookError
from shiftbook.incident.events import end_with_event, start_with_event
from shiftbook.incident.extend import extend_incident
from shiftbook.incident.fleet_report import describe_incidents, incident_answer
from shiftbook.incident.fleet_zone import is_in_region, why_no_incident, why_not_to_start, zone_id_for
from shiftbook.incident.shifter import Shifter, ShiftRequest
from shiftbook.render.fleet import ClusterResult, fleet_json, worst_code
from shiftbook.runtime import console
from shiftbook.runtime.fleet import FleetMember, FleetRun, ask_once, run_on_each
from shiftbook.runtime.notifications import notify_fleet
from shiftbook.runtime.offline import run_offline
from shiftbook.runtime.run import Run
from shiftbook.runtime.terminal import Terminal
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggesting_for
from shiftbook.text import plural


class FleetCommand(NamedTuple):
    flow: str
    why_not: Callable[[Clients, str], str]  # given the zone's id, says why a cluster needs no run
    runbook: Callable[[Run, Clients, str], None]
    has_succeeded: Callable[[Run], bool]
    question: str  # with {clusters} and {zone}
    headline: str  # likewise


def run_on_fleet(
    command: FleetCommand,
    fleet: list[Target],
    zone: str | None,
    parameters: Mapping[str, object],
    dry_run: bool,
    yes: bool,
    reason: str | None,
    format: str,
) -> Exit:
    members = {target.cluster or "": FleetMember(target.cluster or "") for target in fleet}
    settings: dict[str, Settings] = {}
    wrong: dict[str, list[str]] = {}
    for target, member in zip(fleet, members.values(), strict=True):
        try:
            with suggesting_for(member.name):
                settings[member.name], wrong[member.name] = target.usable_settings()
        except ShiftbookError as error:
            member.error, member.exit_code = str(error), error.exit_code
    if not settings:
        raise BadInput(next(iter(members.values())).error)
    zone_id = zone_id_for(settings, zone) if zone else ""

    def work(member: FleetMember) -> None:
        own = settings.get(member.name)
        if not own or (zone_id and not is_in_region(own, zone_id, settings)):
            return
        clients = Clients(own)
        if why := command.why_not(clients, zone_id):
            member.note = why
            return
        member.run = FleetRun(
            command.flow, own, member=member, dry_run=dry_run, yes=yes, reason=reason, wrong_settings=wrong[member.name]
        )
        with run_offline(member.run, **parameters, yes=yes, reason=reason):
            command.runbook(member.run, clients, zone_id)

    patience = 3 * max(one.incident.forecast_budget for one in settings.values())
    timeout = min(one.timing.approval_timeout for one in settings.values())
    question = command.question.format(clusters="{}", zone=zone_id)
    ask = partial(ask_once, list(members.values()), Terminal(format), question, patience, timeout)
    notices = _Notices(command, zone_id)

    def report_early() -> None:
        notices.send(list(members.values()), [member.run for member in members.values() if member.run])
        send_outbox()

    run_on_each(list(members.values()), work, None if yes or dry_run else ask, report_early)

    involved = [member for member in members.values() if member.run or member.note or member.error]
    if not involved:
        raise BadInput(f"No cluster of the fleet is in the Region of {zone_id}.")
    if not any(member.run or member.error for member in involved):
        raise NoGo(" ".join(["Nothing was changed.", *(f"{member.name}: {member.note}" for member in involved)]))
    return _close(notices, involved, dry_run, as_json=format == "json")


class _Notices:
    """The fleet's notification. After an early one, the end sends another only if a cluster has news."""

    def __init__(self, command: FleetCommand, zone_id: str) -> None:
        self._command, self._zone_id = command, zone_id
        self._told: object = None
        self.warnings: list[str] = []

    def headline(self, members: list[FleetMember], runs: list[Run]) -> str:
        succeeded, tried = sum(map(self._command.has_succeeded, runs)), sum(bool(m.run or m.error) for m in members)
        return self._command.headline.format(clusters=f"{succeeded} of {plural(tried, 'cluster')}", zone=self._zone_id)

    def send(self, members: list[FleetMember], runs: list[Run]) -> None:
        failures = [f"[{member.name}] WARNING: {member.error}" for member in members if member.error]
        news = failures, [(run.result.headline, len(run.result.problems)) for run in runs]
        if news != self._told:
            self._told = news
            self.warnings += notify_fleet(runs, self.headline(members, runs), failures)


def _close(notices: _Notices, members: list[FleetMember], dry_run: bool, as_json: bool) -> Exit:
    """Sends one notification, and shows one table."""
    runs = [member.run for member in members if member.run and member.finished.is_set()]
    if not dry_run:
        notices.send(members, runs)
    headline, warnings = notices.headline(members, runs), notices.warnings
    answers = {member.name: _answer_of(member) for member in members}
    results = {run.result.cluster: run.result for run in runs}
    shown = "This was a dry run, so nothing was changed." if dry_run else headline
    document = describe_incidents(shown, answers, results, {m.name: m.documents for m in members}, warnings)
    console.report(fleet_json(answers), document, as_json)
    if as_json:
        console.tell(" ".join([shown, *(f"WARNING: {warning}" for warning in warnings)]))
    with suppress(KeyboardInterrupt):
        if not dry_run and not any(run.stopped_by for run in runs):
            send_outbox()
    return worst_code(answers)


def _answer_of(member: FleetMember) -> ClusterResult:
    if member.error:
        return ClusterResult(member.exit_code, error=member.error)
    return (
        incident_answer(member.run.result)
        if member.run
        else ClusterResult(Exit.FINE, [member.note], headline=member.note)
    )


def starting(request: ShiftRequest) -> FleetCommand:
    def runbook(run: Run, clients: Clients, zone_id: str) -> None:
        start_with_event(run, Shifter(clients, replace(request, zone=zone_id), run.id))

    return FleetCommand(
        "incident-start",
        why_not_to_start,
        runbook,
        _is_shifted,
        question="Shift {clusters} away from {zone}, as the plans above say",
        headline="Shifted away from {zone}: {clusters}.",
    )


def extending(expires: str | None, shorten: bool) -> FleetCommand:
    return FleetCommand(
        "incident-extend",
        why_no_incident,
        lambda run, clients, _: extend_incident(run, expires, shorten, clients),
        _is_shifted,
        question="Move the expiry on {clusters}, as the plans above say",
        headline="The shift's expiry was moved on {clusters}.",
    )


def ending(force: bool, now: bool, rebalance: bool) -> FleetCommand:
    return FleetCommand(
        "incident-end",
        why_no_incident,
        lambda run, clients, _: end_with_event(run, force, now, rebalance, clients),
        lambda run: bool(run.resolves) and run.result.exit_code != Exit.NOT_RESTORED,
        question="End the incident on {clusters}, as the plans above say",
        headline="The incident is over on {clusters}.",
    )


def _is_shifted(run: Run) -> bool:
    return bool(run.result.incident and run.result.incident.shifted)
