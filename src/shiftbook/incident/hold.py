"""Taking the cluster over, holding it, and letting it go. Incidents and `watch` share these."""

import logging
from contextlib import suppress
from datetime import datetime
from functools import partial

from shiftbook.changes.engine import Engine
from shiftbook.changes.journal import AnyChange, Journal, read_journals
from shiftbook.changes.journal_validation import could_be_ours
from shiftbook.changes.records import fail_pending_updates
from shiftbook.changes.workloads import CordonNode
from shiftbook.changes.zone import cordon_again, cordoned_before
from shiftbook.clients.collect import read_cluster
from shiftbook.clients.conditions import read_hold_targets
from shiftbook.errors import Conflict, Displaced, Exit, NotFound, ShiftbookError, Transient
from shiftbook.model.aws import Zone
from shiftbook.model.incident import Hold, TimelineEvent
from shiftbook.model.objects import Objects
from shiftbook.plans.gitops import target_of
from shiftbook.plans.hold import Earlier, HoldSteps, plan_hold
from shiftbook.plans.plan import Step
from shiftbook.plans.roles import of_a_hold
from shiftbook.report.result import Outcome
from shiftbook.runtime.applying import make
from shiftbook.runtime.run import Run, step
from shiftbook.text import listing
from shiftbook.waiting import retrying

log = logging.getLogger(__name__)

_RETRIES = 3  # the other changes are waiting


def inherit(run: Run, by_force: bool) -> list[Engine]:
    """The lock, and every journal that is not an onboarding's to keep, oldest first. Nothing is undone yet."""
    run.acquire_lock(by_force)
    fail_pending_updates(run.clients.kube, "journal", run.id)
    journals, run.engines = read_journals(run.clients), []
    for problem in journals.unreadable:
        log.warning("%s", problem)
    for journal in reversed(journals.readable):
        if journal.state != "kept":
            run.adopt(journal).finished = True
    return run.engines


def take_over(run: Run, flow: str, wanted: Hold, shifted: datetime, by_force: bool) -> Engine:
    """The journal of the hold. Any run that it displaces is held with it, so the values from before that survive."""
    engines = inherit(run, by_force)
    same = (e for e in engines if e.journal.flow == flow and e.journal.hold and e.journal.hold.zone == wanted.zone)
    own = next(same, None) or run.journal(flow)
    if hold := own.journal.hold:
        hold.whole, hold.soak, hold.complete = hold.whole or wanted.whole, hold.soak or wanted.soak, False
        own.journal.approvals += [a for a in run.result.approvals if a not in own.journal.approvals]
    else:
        changes = (entry.change for engine in engines for entry in engine.journal.entries)
        drained = {change.node for change in changes if isinstance(change, CordonNode)}
        wanted.cordoned = [n for n in cordoned_before(run.clients.kube, wanted.zone.name, shifted) if n not in drained]
        own.journal.hold = wanted
    displaced = [engine for engine in engines if engine is not own and engine.journal.state == "running"]
    own.journal.moments += [TimelineEvent(f"Took over from {e.journal.flow} run {e.journal.run}.") for e in displaced]
    own.save_as_held()
    for engine in displaced:
        engine.save_as_held()
    for engine in (engine for engine in engines if not engine.journal.hold):  # an earlier try may have been cut short
        engine.cancel_shifts(taken_over=wanted.zone)
        engine.undo([entry for entry in engine.journal.to_undo if isinstance(entry.change, CordonNode)])
    return own


def read_objects(run: Run) -> Objects:
    return read_cluster(run.clients.kube, run.settings.timing.retry)


def plan_from(run: Run, objects: Objects, zone: Zone, held: list[Journal], hold: Hold | None = None) -> HoldSteps:
    """`held` is oldest first."""
    here: list[AnyChange] = []
    others: list[AnyChange] = []
    for journal in held:
        changes = [entry.change for entry in journal.entries if entry.state in ("begun", "made")]
        (here if journal.hold and journal.hold.zone == zone else others).extend(changes)
    hold_targets = retrying(
        partial(read_hold_targets, run.clients, run.settings, objects), run.settings.timing.retry, _RETRIES
    )
    excused, whole = (hold.cordoned, hold.whole) if hold else ([], True)
    return plan_hold(objects, hold_targets, run.settings.hold, zone.name, run.id, Earlier(here, others), excused, whole)


def hold_cluster(run: Run, own: Engine, objects: Objects, reapply: bool) -> HoldSteps:
    """With `reapply`, what was held before and has been reverted is applied again."""
    hold = own.journal.hold
    assert hold
    plan = plan_from(run, objects, hold.zone, [engine.journal for engine in run.engines], hold)
    _perform(run, own, plan.gitops)
    for engine in run.engines:
        if engine.journal.hold and engine.journal.hold.zone == hold.zone:
            _finish_earlier(run, engine, reapply)
    for planned in (plan.descheduler, plan.floors, plan.reserved):
        _perform(run, own, planned)
    for why in {plan.floors.left_to_you, plan.reserved.left_to_you} - {""}:
        run.result.note_problem(Exit.REFUSED, f"No workload is held. {why}")
    hold.complete = not any(entry.state == "begun" for entry in own.journal.entries)
    hold.had_nodes = hold.had_nodes or hold.zone.name in objects.zone_of_node.values()
    save(run, own)
    return plan


def save(run: Run, engine: Engine) -> None:
    retrying(engine.save_as_held, run.settings.timing.retry, _RETRIES)


def _perform(run: Run, engine: Engine, planned: Step) -> None:
    def make_all() -> list[str]:
        return [done for change in planned.changes if (done := _try(run, engine, change))]

    done = run.step(planned.name, make_all, retry=False)
    if done:
        engine.journal.moments.append(TimelineEvent(listing((line.rstrip(".") for line in done), most=10) + "."))
    details = [*done, *planned.notes, *filter(None, [planned.skipped, planned.left_to_you])]
    if len(done) < len(planned.changes):
        run.result.steps.append(Outcome(planned.name, "failed", details or ["See below."], planned.snippet))
    elif planned.left_to_you:
        run.result.steps.append(Outcome(planned.name, "left-to-you", details, planned.snippet))
    else:
        run.result.steps.append(Outcome(planned.name, "done" if done else "skipped", details))


def _try(run: Run, engine: Engine, change: AnyChange) -> str | None:
    try:
        return retrying(partial(make, engine, change), run.settings.timing.retry, _RETRIES)
    except ShiftbookError as error:
        if isinstance(error, Displaced) or (isinstance(error, Transient) and not error.status):
            raise  # the rest would fare no better
        run.result.note_problem(Exit.REFUSED, f"Not done: {change.describe()}. {error}")
        return None


def _finish_earlier(run: Run, engine: Engine, reapply: bool) -> None:
    for entry in sorted(engine.journal.entries, key=lambda entry: not entry.change.undone_last):
        change = entry.change
        if type(change) not in of_a_hold(run.settings.hold) or not could_be_ours(change, run.clients.arn):
            continue  # the journal's word alone makes nothing
        if entry.state == "begun":
            _try(run, engine, change)
        elif reapply and entry.state == "made" and (target_of(change) or change.undone_last):
            with suppress(Conflict, NotFound):  # a person's own value stays, and is reported later
                if not retrying(partial(change.is_applied, run.clients), run.settings.timing.retry, _RETRIES):
                    retrying(partial(change.apply, run.clients), run.settings.timing.retry, _RETRIES)
                    log.info("%s, again.", change.describe())
                    engine.journal.moments.append(TimelineEvent(f"{change.describe()}, again: it had been reverted."))


@step("Reopen the journals")
def _reopen(run: Run) -> None:
    for engine in run.engines:
        if (hold := engine.journal.hold) and hold.cordoned:
            cordon_again(run.clients, hold.zone.id, hold.cordoned)
    for engine in sorted(run.engines, key=lambda engine: engine.journal.hold is not None):
        engine.reopen()


def release(run: Run) -> list[AnyChange]:
    """Undoes all that was inherited, newest first and GitOps last. Returns what it undid."""
    engines = run.engines[::-1]
    entries = [entry for engine in engines for entry in engine.journal.to_undo]
    _reopen(run)

    def undo_all() -> None:
        for last in (False, True):
            for engine in engines:
                engine.undo([entry for entry in engine.journal.to_undo if entry.change.undone_last == last])
        for engine in engines:
            engine.close()

    run.step("Release the hold", undo_all, retry=False)
    undone = [entry.change for entry in entries if entry.state == "undone"]
    details = [f"{change.describe_undo()}." for change in undone]
    run.result.steps.append(
        Outcome("Release the hold", "undone" if undone else "skipped", details or ["Nothing was held."])
    )
    return undone


def is_released(run: Run) -> bool:
    return not any(engine.journal.to_undo for engine in run.engines)
