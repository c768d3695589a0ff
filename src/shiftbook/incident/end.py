"""The `incident end` runbook. If it cannot finish, the hold stays for the next `incident end`."""

import logging
import time
from contextlib import suppress
from datetime import datetime
from functools import partial

from shiftbook import clock
from shiftbook.changes.incident import IncidentShift
from shiftbook.changes.journal import AnyChange
from shiftbook.changes.last_ended import note_ended
from shiftbook.changes.observations import update_observations
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.changes.registration import RegisterLoadBalancer
from shiftbook.changes.zone import still_away, wait_for_late_cordon
from shiftbook.clients.connection import Clients
from shiftbook.durations import format_duration
from shiftbook.errors import (
    ApiError,
    Displaced,
    Exit,
    NoGo,
    Refused,
    ShiftbookError,
    TimedOut,
    describe_error,
)
from shiftbook.hold.checks import reverted, unsettled, workloads_of
from shiftbook.hold.runbook import (
    inherit_journals,
    is_released,
    release_hold,
)
from shiftbook.incident.final_check import check_end
from shiftbook.incident.plan import EndPlan, plan_end
from shiftbook.incident.record import incident_record
from shiftbook.incident.situation import add_zone_health, find_shifts
from shiftbook.incident.timeline import approvals_as_events, note, open_timeline, write_timeline
from shiftbook.incident.write_up import draft_write_up, write_up
from shiftbook.model.aws import Zone, resource_name
from shiftbook.model.incident import Hold, IncidentReport, TimelineEvent
from shiftbook.model.notices import EXPIRED, EXPIRING, zone_trouble
from shiftbook.rebalance.offer import offer
from shiftbook.records.unsaved import put_aside
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.ending import cleaning_up
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run, step
from shiftbook.runtime.team_steps import warn_of_missing_undos
from shiftbook.suggested_command import suggest
from shiftbook.text import listing
from shiftbook.waiting import wait_until

log = logging.getLogger(__name__)


def end_incident(run: Run, force: bool, now: bool, rebalance: bool, clients: Clients | None = None) -> None:
    run.connect(clients)
    run.notifies, run.result.summary = "incident", "Nothing was changed."
    began, replan = clock.now(), partial(_plan, run, force)
    # The lock comes later, since the shift can be cancelled without it. With --yes, the plan has not waited.
    if not (plan := authorize(run, replan(), None if run.yes else replan, lock=None)):
        return

    report = open_timeline(run, plan)
    run.result.summary = f"The incident on {run.clients.name} is not over."
    is_over = False
    try:
        with cleaning_up(run):
            if is_over := _return_and_release(run, plan, report, now, began):
                _close_incident(run, plan, report)
                _offer_rebalance(run, plan, report, asked_for=rebalance)
    finally:
        check_end(run, plan.zone, released=is_over)


def _return_and_release(run: Run, plan: EndPlan, report: IncidentReport, now: bool, began: datetime) -> bool:
    """Brings the zone back and releases the hold. Returns whether all of the hold was released."""
    try:
        _restore_zone(run, plan, report, spacing=0 if now else run.settings.timing.shift_spacing)
    except BaseException as error:
        _keep_hold(run, report, since=began)
        if not isinstance(error, ShiftbookError):
            raise
        if isinstance(error, Displaced):  # by another end, perhaps. The final check says how things stand
            report.warnings.append(str(error))
        else:
            run.result.note_problem(Exit.REFUSED, str(error))
        return False
    finally:
        write_timeline(run, report)
    return is_released(run)


def _close_incident(run: Run, plan: EndPlan, report: IncidentReport) -> None:
    had_changes = any(journal.changed_the_cluster for journal in plan.found.journals or ())
    released = "the hold released" if had_changes else "nothing else had to be put back"
    back = f"{listing(map(str, plan.zones))} {'are' if plan.zones[1:] else 'is'} back"
    run.result.summary = f"The incident on {run.clients.name} is over: {back}, and {released}."
    run.resolves = [*(zone_trouble(zone.name or zone.id) for zone in plan.zones), EXPIRED, EXPIRING]
    if registered := [c.name for c in plan.changes if isinstance(c, RegisterLoadBalancer)]:
        again = f"To have that done before the next incident, run `{suggest('onboard')}`."
        report.warnings.append(f"The incident had to register {listing(registered)} with ARC, and undid it. {again}")


def _restore_zone(run: Run, plan: EndPlan, report: IncidentReport, spacing: float) -> None:
    has_journals = plan.found.journals is not None and _take_journals(run, report)
    if plan.overruled is not None:
        for held in _holds(run, plan):
            held.overruled = list(dict.fromkeys([*(held.overruled or ()), *plan.overruled]))
    _cancel(run, plan, "Cancel the shift", plan.cluster, spacing, report)
    if has_journals and (plan.releases or plan.balancers):
        _wait_for_zone(run, plan.zone, report)
    _cancel(run, plan, "Return load balancers", plan.balancers, 0, report)
    if not (plan.releases and has_journals):
        raise Refused(plan.steps[-1].left_to_you or "The incident's journal cannot be written.")
    _refuse_if_shifted_again(run)
    _put_draft_aside(run, plan, report)
    _wait_for_workloads(run, release_hold(run), report)
    ending = "The incident is over." if is_released(run) else "Not everything is restored."
    report.timeline.append(TimelineEvent(ending))
    try:
        report.write_up, *report.earlier_write_ups = run.step("Write it up", partial(write_up, run, plan), retry=False)
    except Exception as error:  # nothing here may spoil an end
        lacks = "lacks the last minutes" if report.write_up else "has only the timeline"
        report.warnings.append(f"The write-up {lacks}. {describe_error(error)}")
    with suppress(ShiftbookError):  # the next write-up may then repeat some of this one
        zones = [zone.name for zone in plan.zones]
        update_observations(run.clients, lambda record: record.after_an_incident(zones, clock.now()))


def _holds(run: Run, plan: EndPlan) -> list[Hold]:
    """Returns two copies of each hold: one is saved if the end stops early, and the other is written up."""
    journals = [*(engine.journal for engine in run.engines), *(plan.found.journals or ())]
    return [journal.hold for journal in journals if journal.hold]


def _put_draft_aside(run: Run, plan: EndPlan, report: IncidentReport) -> None:
    """Stores a draft of the write-up, which `recover` saves if this run dies.

    The release deletes the journals that the write-up comes from.
    """
    with suppress(Exception):  # the write-up proper reports it, and nothing here may stop the release
        report.write_up, *report.earlier_write_ups = draft_write_up(run, plan)
    report.timeline.sort(key=lambda event: event.at)
    put_aside(run.clients, incident_record(run))


def _plan(run: Run, force: bool) -> EndPlan:
    found = add_zone_health(run, find_shifts(run))
    if found.zone:
        plan = plan_end(found, found.zone, force)
        plan.notes = [*plan.notes, *warn_of_missing_undos(run.settings, plan.changes)]
        return plan
    if found.journals is None:
        raise NoGo(found.concerns[0])
    if (journals := read_journals_and_marks(run.clients)).unreadable:
        raise NoGo(f"No incident was found, but one may be in a journal. {journals.unreadable[0]}")
    if journals.that_are("running"):
        raise NoGo(f"There is no incident. If a run died while undoing its changes, run `{suggest('recover')}`.")
    other = [f"Cluster {run.clients.name} has {shift}, which no incident started." for shift in found.others[:1]]
    raise NoGo(" ".join(["There is no incident.", *other]))


def _take_journals(run: Run, report: IncidentReport) -> bool:
    """Takes the lock and the journals, and adds their events to the timeline. Returns whether that worked."""
    try:
        journals = [
            engine.journal for engine in run.step("Take the lock", partial(inherit_journals, run, by_force=True))
        ]
        for line in reverted(run.clients, journals[::-1]):
            note(report, line)
    except ApiError as error:
        run.result.note_problem(Exit.NOT_RESTORED, str(error))
        return False
    for journal in journals:
        if journal.hold:
            opened = f"Hold opened by {journal.flow} run {journal.run} ({journal.owner}): {journal.hold.reason}"
            report.timeline += [
                TimelineEvent(opened, journal.started),
                *journal.moments,
                *approvals_as_events(journal.approvals),
            ]
    return True


def _cancel(
    run: Run, plan: EndPlan, name: str, shifts: list[IncidentShift], spacing: float, report: IncidentReport
) -> None:
    active = {shift.id: shift for shift in plan.found.ours}
    for shift in shifts:
        age = (clock.now() - active[shift.id].started).total_seconds() if shift.id in active else spacing
        if (left := min(spacing - age, spacing)) > 0:
            log.info("Waiting %s: EKS can mishandle a quicker cancel. --now skips it.", format_duration(left))
            time.sleep(left)
        run.step(f"{name}: {resource_name(shift.arn)}", partial(shift.undo, run.clients))
        line = (
            f"Cancelled the shift of {resource_name(shift.arn)} away from {shift.zone}."
            if shift.id in active
            else f"The shift of {resource_name(shift.arn)} away from {shift.zone} had ended already."
        )
        note(report, line)
        for held in _holds(run, plan) if shift.id in active else ():
            held.cancelled[shift.id] = clock.now()
        run.result.steps.append(StepOutcome(name, "undone", [line]))
        for entry in (entry for engine in run.engines for entry in engine.journal.entries if entry.change == shift):
            entry.state = "undone"


@step("Wait for the zone")
def _wait_for_zone(run: Run, zone: Zone, report: IncidentReport) -> None:
    clients, timing, zone = run.clients, run.settings.timing, zone if zone.name else run.clients.zone(zone.id)
    cordoned = [name for engine in run.engines if engine.journal.hold for name in engine.journal.hold.cordoned]

    def obstacle() -> str | None:
        run.acquire_lock()  # confirms that the lock is still this run's
        if again := next((s for s in clients.arc.active_shifts(clients.arn) if s.zone_id == zone.id), None):
            raise Refused(f"The cluster now has {again}.")
        return still_away(clients.kube, zone.name, cordoned)

    note_ended(clients.kube, "shift")
    wait_for_late_cordon(clients, zone, cordoned)
    log.info("Waiting for the cluster to show %s back. Ctrl-C is safe: run this again later.", zone.name)
    wait_until(f"{zone.name} to return", obstacle, timing.zone_timeout, timing.poll)
    note(report, f"The cluster shows {zone.name} back in service.")


@step("Check that no shift has started")
def _refuse_if_shifted_again(run: Run) -> None:
    if shifts := run.clients.arc.active_shifts(run.clients.arn):
        raise Refused(f"The cluster now has {shifts[0]}.")


def _wait_for_workloads(run: Run, undone: list[AnyChange], report: IncidentReport) -> None:
    def wait() -> None:
        timing, touched = run.settings.timing, workloads_of(run.clients, undone)
        wait_until(
            "workloads to settle",
            lambda: listing(f"{ref}: {why}" for ref, why in unsettled(run.clients, touched).items()),
            timing.rollout_timeout,
            timing.poll,
        )

    if undone:
        released = listing((change.describe_undo() for change in undone), most=20)
        report.timeline.append(TimelineEvent(f"Released the hold: {released}."))
    try:
        run.step("Wait for the workloads", wait, retry=False)
    except (TimedOut, ApiError) as error:
        report.warnings.append(str(error))


def _keep_hold(run: Run, report: IncidentReport, since: datetime) -> None:
    held = [engine for engine in run.engines if engine.journal.hold and engine.journal.state == "held"]
    with suppress(ShiftbookError):
        for engine in held[-1:]:
            engine.journal.moments += [event for event in report.timeline if event.at >= since]
        for engine in held:
            engine.save_as_held()


def _offer_rebalance(run: Run, ended: EndPlan, report: IncidentReport, asked_for: bool) -> None:
    """Offers a rebalance. --yes alone does not accept it, and neither a no nor a failure fails the run."""
    run.release_lock()  # the question may stay open for long
    if unhealthy := listing(zone for zone, health in ended.found.health.items() if health.state == "unhealthy"):
        later = f"When all zones are healthy, run `{suggest('rebalance')}`."
        report.warnings.append(f"No rebalance is offered, because it could move pods into {unhealthy}. {later}")
        return
    only_show = not (run.yes and asked_for) and (run.yes or run.is_one_of_many)
    report.warnings += filter(None, [offer(run, only_show).warning])
