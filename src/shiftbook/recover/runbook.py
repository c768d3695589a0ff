"""The runbook that undoes what dead runs left, for `recover` and the sweep.

It needs neither Prefect nor local state.
"""

import logging
import time
from contextlib import suppress
from functools import partial

from shiftbook import clock
from shiftbook.changes.comments import drill_that_started
from shiftbook.changes.engine import Engine
from shiftbook.changes.journal import Entry, Journal, Journals
from shiftbook.changes.lock import lock_holder
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.changes.shift import ShiftCluster, shift_kind, taken_over
from shiftbook.clients.connection import Clients
from shiftbook.drill.record import record_of_dead_drill
from shiftbook.durations import format_duration
from shiftbook.errors import ApiError, Exit, Refused, TimedOut
from shiftbook.model.aws import Shift
from shiftbook.model.notices import NOT_RESTORED
from shiftbook.records.dead_drill import moved_pods
from shiftbook.records.unsaved import put_aside, save_unsaved_records
from shiftbook.recover.plan import Recovery, plan_recovery
from shiftbook.runtime.approval import authorize
from shiftbook.runtime.leftovers import note_leftovers
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run, step
from shiftbook.runtime.takeover import convert_drill_to_incident
from shiftbook.runtime.team_steps import warn_of_missing_undos
from shiftbook.runtime.undoing import record_undone, undo_or_keep
from shiftbook.suggested_command import suggest
from shiftbook.waiting import retrying

log = logging.getLogger(__name__)


def recover(run: Run, abandon: bool = False) -> None:
    for problem in run.wrong_settings:
        log.warning("Left out: %s", problem)
    run.connect().check_identity_if_possible()
    if not _recover(run, abandon):
        run.result.steps.append(StepOutcome("Recover", "skipped", ["No dead run was found."]))
    _save_records(run)


def recover_unattended(run: Run) -> None:
    """Recovers without asking anyone. If another run has the lock, it does nothing."""
    with suppress(ApiError, TimedOut):  # a dead drill's shift can be found without Kubernetes
        run.clients.reach_kubernetes()
        if (holder := lock_holder(run.clients.kube)) and holder.run != run.id:
            log.info("The lock belongs to %s. If that run is dead, the next sweep will find its lock expired.", holder)
            return
    run.unattended = True
    _recover(run, abandon=False)
    _save_records(run)


def _save_records(run: Run) -> None:
    """Saves the records that runs could not save, and those of runs that died."""
    if run.dry_run:
        return
    retried = run.step("Save waiting records", partial(save_unsaved_records, run.clients, run.id), retry=False)
    if retried.saved:
        run.result.steps.append(StepOutcome("Save waiting records", "done", retried.saved))
    for problem in retried.problems:
        run.result.note_problem(Exit.REFUSED, problem)


def _recover(run: Run, abandon: bool) -> bool:
    """Undoes what dead runs left. Returns whether there was a dead run."""
    plan = _find_dead_runs(run)
    for exit_code, problem in plan.problems:
        run.result.note_problem(exit_code, problem)
    if not plan.journals:
        run.resolves = [NOT_RESTORED] if plan.has_kubernetes else []
        return False
    if not plan.has_kubernetes:  # so no lock either, but each cancel reads its shift's comment again
        if authorize(run, plan, replan=None, lock=None):
            for engine in run.step("Cancel the shifts", lambda: _cancel_shifts(run, plan), retry=False):
                if engine.taken_over:
                    convert_drill_to_incident(run, engine, engine.taken_over, with_kubernetes=False)
            run.result.note_problem(Exit.NOT_RESTORED, f"Run `{suggest('recover')}` again when Kubernetes answers.")
    elif fresh := authorize(run, plan, lambda: _find_dead_runs(run)):
        run.step("Recover dead runs", lambda: _undo(run, fresh, abandon), retry=False)
        run.resolves = [NOT_RESTORED]
    return True


@step("Find dead runs")
def _find_dead_runs(run: Run) -> Recovery:
    clients = run.clients
    try:
        clients.reach_kubernetes()
        if not (run.lock and run.lock.acquired):
            retrying(lambda: _wait_for_lock_to_expire(clients, run.id), clients.timing.retry, retries=1)
        journals = retrying(lambda: read_journals_and_marks(clients), clients.timing.retry, retries=1)
    except (ApiError, TimedOut) as error:
        return _plan(clients, _shifts_with_no_journal(clients, []), str(error))
    return _plan(clients, _shifts_with_no_journal(clients, journals.readable), journals)


def _plan(clients: Clients, made_up: list[Journal], stored: Journals | str) -> Recovery:
    running = [] if isinstance(stored, str) else stored.that_are("running")
    taken = {
        journal.name: str(why)
        for journal in made_up + running
        if (why := taken_over(clients, [entry.change for entry in journal.to_undo]))
    }
    plan = plan_recovery(clients.name, made_up, stored, taken)
    plan.notes += warn_of_missing_undos(clients.settings, plan.changes)
    return plan


def _cancel_shifts(run: Run, plan: Recovery) -> list[Engine]:
    """Cancels the dead runs' shifts, and returns an engine for each journal.

    The run does not adopt the journals, so that a signal stops a recovery instead of starting it again.
    """
    assert run.lock
    engines = [Engine(run.clients, run.lock, journal) for journal in plan.journals]
    for engine in engines:
        engine.cancel_shifts()
    return engines


def _undo(run: Run, plan: Recovery, abandon: bool) -> None:
    engines, advice = _cancel_shifts(run, plan), f"To finish, run `{suggest('recover')}` again."

    def report(engine: Engine, entries: list[Entry]) -> None:
        _note_dead_drill(run, engine.journal)
        record_undone(run, plan.steps[engines.index(engine)].name, entries)
        if abandoned := [str(entry) for entry in entries if entry.state == "abandoned"]:
            run.result.steps.append(StepOutcome("Abandoned", "left-to-you", abandoned))
        # No pod should be moved back into a zone that an incident has left.
        if engine.journal.flow == "drill" and not engine.taken_over and (moved := moved_pods(engine.journal)):
            run.result.steps.append(StepOutcome("Rebalance", "left-to-you", [moved]))

    try:
        for journal in plan.journals:
            _note_dead_drill(run, journal)  # now, since the undo deletes the journal
            journal.approvals += run.result.approvals
        undo_or_keep(run, engines, report, abandon)
        advice = f"Clear the cause and run `{suggest('recover')}` again, or leave things as they are with --abandon."
    finally:
        with run.interrupts.deferred():
            run.release_lock()
            note_leftovers(run, engines[::-1], advice)


def _note_dead_drill(run: Run, journal: Journal) -> None:
    """Puts aside a record of a dead drill. Marks with no journal, and late writes, are not drills."""
    if journal.flow == "drill" and not journal.run.startswith("marks-") and not journal.run.endswith("-late"):
        put_aside(run.clients, record_of_dead_drill(run, journal))


def _wait_for_lock_to_expire(clients: Clients, own_run: str) -> None:
    """Waits for a dead run's lock to expire. Raises Refused if it is renewed, as a live run's is."""
    if (first := lock_holder(clients.kube)) is None:
        return
    left = max((first.expires - clock.now()).total_seconds(), 0)
    log.info("Run %s has the lock. If that run is dead, the lock expires in %s.", first.run, format_duration(left))
    while holder := lock_holder(clients.kube):
        if holder != first:
            if holder.run == own_run:  # as after Resume
                raise Refused("This run's first process is alive and has the lock. It puts back what it changed.")
            raise Refused(f"The lock belongs to {holder}, which is alive. There is nothing to recover from it.")
        time.sleep(min(clients.timing.poll, 1))


def _shifts_with_no_journal(clients: Clients, journals: list[Journal]) -> list[Journal]:
    """Returns made-up journals for the drills that only their ARC comments show. It needs only ARC."""
    shifts = [(run, shift) for shift in clients.arc.all_active_shifts() if (run := drill_that_started(shift))]
    on_cluster = {run: shift for run, shift in shifts if shift.resource == clients.arn}

    def entry(run: str, shift: Shift) -> Entry:
        kind = ShiftCluster if shift.resource == clients.arn else shift_kind(shift.resource)
        zone = clients.zone_as_known(shift.zone_id)
        return Entry(kind(shift.resource.split(":", 5)[-1], shift.resource, zone, run, minutes=5))

    return [
        Journal(
            run=run,
            flow="drill",
            cluster=clients.arn,
            owner="unknown",
            started=found.started,
            entries=[entry(run, shift) for its_run, shift in shifts if its_run == run and shift is not found]
            + [entry(run, found)],
        )
        for run, found in on_cluster.items()
        if run.split()[0] not in {journal.run for journal in journals}
    ]
