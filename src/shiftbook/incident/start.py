"""`incident start`. It fails static: whatever ends the run, the shift and the hold stay."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from shiftbook import clock
from shiftbook.changes.engine import Engine
from shiftbook.changes.journal import Entry, read_journals
from shiftbook.durations import format_duration, format_time
from shiftbook.errors import Exit, ShiftbookError, ShiftEnded, TimedOut, Transient, describe_error
from shiftbook.hold.checks import floors_not_followed, reverted
from shiftbook.hold.expiry import is_watched
from shiftbook.hold.plan import HoldSteps
from shiftbook.hold.runbook import (
    hold_cluster,
    open_hold,
    plan_hold_from,
    read_objects,
    save_as_held,
)
from shiftbook.incident.briefing import NO_REASON, assess_leaving, brief_after_the_shift, default_reason
from shiftbook.incident.final_check import check_start, shifted_until
from shiftbook.incident.other_resources import OtherResources, find_others
from shiftbook.incident.plan import SortedOthers, plan_start, sort_others
from shiftbook.incident.report import describe_assessment
from shiftbook.incident.shift import ShiftStarter
from shiftbook.incident.shift_decision import ShiftDecision
from shiftbook.incident.situation import open_report
from shiftbook.model.aws import resource_name
from shiftbook.model.incident import Hold, IncidentReport, TimelineEvent
from shiftbook.model.notices import EXPIRED, zone_trouble
from shiftbook.render.document import Document, Heading, Styled
from shiftbook.runtime.applying import continue_on_error
from shiftbook.runtime.approval import authorize, in_advance
from shiftbook.runtime.ending import cleaning_up
from shiftbook.runtime.interrupts import outliving_the_terminal
from shiftbook.runtime.plan import short_shift
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run, step
from shiftbook.suggested_command import suggest
from shiftbook.text import sentence
from shiftbook.waiting import RETRIES, read_with_timeout, start_reading, wait_until, writing_in_background
from shiftbook.zone_health.reading import HealthReading

log = logging.getLogger(__name__)

_KEDA_TIMEOUT = 30  # seconds. An HPA looks every 15


def start_incident(run: Run, starter: ShiftStarter) -> None:
    run.connect(starter.clients)
    run.notifies, run.result.summary = "incident", f"Cluster {run.clients.name} was not shifted."
    report, decision = open_report(run, starter.zone), None
    report.reason = starter.request.reason or NO_REASON
    report.warnings += short_shift(starter.minutes * 60, run.settings)

    with starter.explaining_a_log_out(), _offering_the_command(run, starter):
        if (run.dry_run or not run.yes) and not (decision := _ask(run, starter, report)):
            return
    with cleaning_up(run), outliving_the_terminal():
        with starter.explaining_a_log_out(), _offering_the_command(run, starter):
            _shift(run, starter, decision, report)
        _hold(run, starter, report)
    check_start(run, report)


@contextmanager
def _offering_the_command(run: Run, starter: ShiftStarter) -> Iterator[None]:
    """If ARC could not be reached, the run ends with the command that shifts the cluster from another machine."""
    try:
        yield
    except BaseException:
        if starter.is_out_of_reach and not starter.is_shifted:
            run.result.summary, run.trouble = starter.not_shifted_yet, zone_trouble(run.zone)
            advice = "Run this command again, or run the AWS CLI command below from a machine that can reach ARC."
            run.result.steps.append(StepOutcome("Shift the cluster", "left-to-you", [advice], starter.aws_command))
        raise


def _reach_kubernetes(run: Run, starter: ShiftStarter, others: OtherResources) -> None:
    """While it does not answer, what needs only ARC is finished. Then it is tried for as long as any step is."""
    timing = run.settings.timing
    try:
        return run.clients.reach_kubernetes()
    except (Transient, TimedOut) as error:
        failure: ShiftbookError = error
    if starter.has_ended():
        raise failure
    with suppress(ShiftbookError):  # it is done again, and reported, later
        others.shift(None, with_kubernetes=False)
    _check_expiry(run, starter, after=timing.poll)
    deadline = clock.monotonic() + (patience := timing.retry * 2**RETRIES)
    said = "%s The shift is in place. Trying for %s more to hold the cluster. Ctrl-C leaves the shift as it is."
    log.warning(said, failure, format_duration(patience))
    while clock.monotonic() < deadline and not starter.has_ended():
        try:
            return run.clients.reach_kubernetes()
        except (Transient, TimedOut) as error:
            failure = error
            time.sleep(timing.poll)
    raise failure


def _hold(run: Run, starter: ShiftStarter, report: IncidentReport) -> None:
    reachable, journal, others = False, None, OtherResources(run, starter, report)
    with continue_on_error(run, "hold the cluster, or forecast. Run this again when you can"):
        _reach_kubernetes(run, starter, others)
        reachable = True
    if reachable:
        with continue_on_error(run, "hold the cluster. Run this again when you can"):
            journal = _open_journal(run, starter)
    if not journal and starter.has_ended():
        return
    with continue_on_error(run, "shift every load balancer"):
        others.shift(journal, with_kubernetes=reachable)
    cluster, planned = None, None
    if reachable:
        with continue_on_error(run, "finish the hold. Run this again when you can"):
            cluster = read_objects(run)
            if journal:
                planned = hold_cluster(run, journal, cluster, reapply=True)
                _check_hold(run, planned)
    with continue_on_error(run, "check the load balancers"):
        others.finish()

    health_reading = HealthReading(run.clients)
    _check_expiry(run, starter, after=run.settings.timing.poll)
    with continue_on_error(run, "forecast"):
        brief_after_the_shift(run, health_reading, cluster, report, journal, planned)
    _record_the_reason(run, starter, health_reading, report, journal)
    with continue_on_error(run, "finish the journal"):
        _warn_if_unwatched(run, starter, report, with_kubernetes=reachable)
        if journal and not journal.lock.lost:
            _journal_shifts(run, journal, starter, report.timeline)


def _ask(run: Run, starter: ShiftStarter, report: IncidentReport) -> ShiftDecision | None:
    """What to do about the cluster's shift, once that is approved. There is no lock: the shift waits for nothing."""
    decision, balancers = starter.plan_cluster(), starter.plan_balancers()
    finding = start_reading(partial(_preview_others, run, starter, balancers or []))
    held = _preview(run, starter, report) if decision.action != "refuse" else None
    plan_for = partial(plan_start, balancers=balancers, others=finding.result(), spacing=starter.spacing, hold=held)
    plan = authorize(run, plan_for(decision), lambda: plan_for(starter.plan_cluster()), lock=None)
    return plan.move if plan else None


def _preview_others(run: Run, starter: ShiftStarter, first: list[ShiftDecision]) -> SortedOthers | None:
    """Returns those that will not leave before the cluster, or None if the forecast's budget is too short to tell."""
    found, problems = find_others(run.clients, True, run.settings.incident.forecast_budget)
    if problems or not starter.zone.name:
        return None
    return sort_others(found, starter.zone.name, [decision.shift.arn for decision in first])


def _preview(run: Run, starter: ShiftStarter, report: IncidentReport) -> HoldSteps | None:
    """Shows as much of the forecast as its budget allows, and returns the hold if there was time to plan it."""
    briefing: Document = []
    dangers, reasons = list[str](), list[str]()

    def read() -> HoldSteps:
        health_reading = HealthReading(run.clients, budget / 2)
        zone, objects, journals = run.clients.zone(starter.zone.id), read_objects(run), read_journals(run.clients)
        found = assess_leaving(health_reading, objects, zone, journals.replicas_before)
        briefing.extend(describe_assessment(found, zone))
        dangers.extend(found.dangers)
        reasons.append(health_reading.verdict.evidence_summary(zone.name))
        return plan_hold_from(run, objects, zone, journals.that_are("held")[::-1])

    held, budget = None, run.settings.incident.forecast_budget
    try:
        held = run.step("Forecast", lambda: read_with_timeout(budget, "the cluster", read), retry=False)
        run.briefing = briefing
    except Exception as error:  # nothing here may stand in the shift's way
        why = Styled(f"{describe_error(error)} The forecast will follow the shift.", "yellow")
        run.briefing = briefing.copy() or [Heading("There is no forecast"), why]
    starter.request.reason, report.dangers = starter.request.reason or "".join(reasons), dangers.copy()
    run.show("incident-forecast", f"Without {starter.zone}", run.briefing)
    return held


def _shift(run: Run, starter: ShiftStarter, decision: ShiftDecision | None, report: IncidentReport) -> None:
    def shift_away() -> None:
        with starter.writers:
            if countdown := starter.prepare(
                decision
            ):  # which is time to stop a drill; it is done again after the shift
                take_over = partial(_take_over, run, starter, clock.now())
                starter.writers.enter_context(writing_in_background(countdown, "take over", take_over))
            starter.shift_cluster()

    name, result = run.clients.name, run.result
    try:
        run.step("Shift", shift_away, retry=False)
    except BaseException:
        for arn in sorted(starter.unanswered - starter.shifts.keys()):
            unknown = f"{sentence(resource_name(arn))} may be shifted: ARC has not said. See `{suggest('status')}`."
            if arn == run.clients.arn:
                result.summary = unknown
            else:
                result.note_problem(Exit.REFUSED, unknown)
        if starter.events and run.clients.arn not in starter.unanswered:
            advice = f"Wait a minute and run this again, or give up with `{suggest('incident end')}`."
            result.note_problem(
                Exit.REFUSED, f"What is listed above stays, and Shiftbook may have changed the cluster too. {advice}"
            )
        raise
    finally:
        report.timeline = starter.events.copy()
        result.steps += [StepOutcome("Shift", "done", [event.text]) for event in starter.events]
        if starter.shifts and (shift := starter.shifts.get(run.clients.arn)):  # even if a signal came just after it
            report.shifted, report.expires = True, None if shift.is_autoshift else shift.expires
            starter.zone = report.zone = run.clients.zone_as_known(starter.zone.id)
            result.summary = shifted_until(name, starter.zone, shift)
            run.trouble, run.resolves = zone_trouble(starter.zone.name or starter.zone.id), [EXPIRED]
    if starter.blind:
        unseen = "ARC would not list the shifts that there were, so this one may override an autoshift."
        result.note_problem(Exit.REFUSED, f"{unseen} See `{suggest('status')}`.")
    if run.yes:
        result.approvals.append(in_advance(run, f"Shift cluster {name} away from {starter.zone}"))


def _record_the_reason(
    run: Run, starter: ShiftStarter, health_reading: HealthReading, report: IncidentReport, journal: Engine | None
) -> None:
    """With no --reason, the evidence is the reason. It is read only after the shift, which never waits for it."""
    opened = journal.journal.hold if journal else None
    if not starter.request.reason:
        is_earlier = opened and not opened.reason.startswith(NO_REASON)
        starter.add_reason(
            opened.reason if opened and is_earlier else default_reason(health_reading.verdict, report.zone)
        )
    if opened and opened.reason.startswith(NO_REASON):
        opened.reason = starter.request.reason
    report.reason = run.result.reason = starter.request.reason


@step("Take the lock, and any journals")
def _open_journal(run: Run, starter: ShiftStarter) -> Engine:
    """Only now, since the shift does not wait for Kubernetes."""
    run.acquire_lock(by_force=True)
    _check_expiry(run, starter, after=0)
    if starter.has_ended():
        raise ShiftEnded("Its shift has ended.")
    own = _take_over(run, starter, starter.shifts[run.clients.arn].started)
    _journal_shifts(run, own, starter)
    return own


def _take_over(run: Run, starter: ShiftStarter, shifted: datetime) -> Engine:
    wanted = Hold(run.clients.zone(starter.zone.id), starter.request.reason or NO_REASON)
    return open_hold(run, "incident", wanted, shifted, by_force=True)


def _journal_shifts(run: Run, own: Engine, starter: ShiftStarter, more: Sequence[TimelineEvent] = ()) -> None:
    journal = own.journal
    assert journal.hold
    known = {getattr(entry.change, "id", None) for entry in journal.entries}
    fresh = [replace(shift, zone=journal.hold.zone) for shift in starter.ours.values() if shift.id not in known]
    journal.entries += [Entry(shift, "made") for shift in fresh]
    for event in (*starter.events, *more):
        if event not in journal.moments:
            journal.moments.append(event)
    save_as_held(run, own)


def _check_expiry(run: Run, starter: ShiftStarter, after: float) -> None:
    if run.lock and run.lock.lost:  # whoever took it may have ended the shift on purpose
        return
    with continue_on_error(run, f"check the expiry of the drill's shift. See `{suggest('status')}`"):
        run.step("Check the expiry", lambda: starter.check_takeovers(after), retry=False)


@step("Check the hold")
def _check_hold(run: Run, held: HoldSteps) -> None:
    if held.gitops.changes or held.gitops.left_to_you:
        time.sleep(run.settings.timing.poll)  # self-healing takes a few seconds
    lagging, timing = partial(floors_not_followed, run.clients, held.floors.changes), run.settings.timing
    with suppress(TimedOut):  # which the next check tells
        wait_until("KEDA", lambda: " ".join(lagging()), min(timing.rollout_timeout, _KEDA_TIMEOUT), timing.poll)
    for line in reverted(run.clients, [engine.journal for engine in reversed(run.engines)]):
        run.result.note_problem(Exit.REFUSED, line)


def _warn_if_unwatched(run: Run, starter: ShiftStarter, report: IncidentReport, with_kubernetes: bool) -> None:
    notify = run.settings.notify
    if not (notify.urls or notify.is_declined):
        report.warnings.append("Nobody was notified, because notify.urls is not set. Tell your team yourself.")
    if not report.expires:
        return
    remedy = f"run `{suggest('incident extend')}`" if run.clients.arn in starter.ours else "have its owner extend it"
    advice = (
        f"At {format_time(report.expires)}, AWS sends traffic back to the zone, even if it is still broken. "
        f"Set a reminder to {remedy} before then."
    )
    if not with_kubernetes:
        report.warnings.append(f"Kubernetes does not answer, so it is unknown if anything watches the shift. {advice}")
    elif not is_watched(run.clients, run.settings):
        report.warnings.append(f"Neither `watch` nor the sweep is running, so nothing will renew the shift. {advice}")
