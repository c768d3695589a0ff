"""The steps that open, apply and release a hold. Incidents and `watch` share them."""

import logging
from collections.abc import Callable
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from shiftbook.changes.engine import Engine
from shiftbook.changes.journal import AnyChange, Journal, Journals, key_of
from shiftbook.changes.journal_validation import could_be_ours
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.changes.records import fail_pending_updates
from shiftbook.changes.registration import RegisterLoadBalancer
from shiftbook.changes.steps import RunTeamStep
from shiftbook.changes.workloads import CordonNode
from shiftbook.changes.zone import cordoned_before
from shiftbook.clients.collect import read_cluster
from shiftbook.clients.conditions import read_hold_targets
from shiftbook.errors import Conflict, Exit, NotFound, TimedOut
from shiftbook.hold.checks import no_longer_applied
from shiftbook.hold.plan import Earlier, HoldSteps, plan_hold
from shiftbook.model.aws import Zone
from shiftbook.model.incident import Hold, TimelineEvent
from shiftbook.model.kube import Node
from shiftbook.model.objects import Objects
from shiftbook.permissions.roles import of_a_hold
from shiftbook.runtime.applying import apply_step, report_results
from shiftbook.runtime.plan import Step
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run, step
from shiftbook.runtime.undoing import reopen_journals, undo_journals
from shiftbook.text import listing
from shiftbook.waiting import retrying, wait_until

log = logging.getLogger(__name__)

_RETRIES = 3  # few, since the other changes are waiting
_LEAST_CORDON_WAIT = 10  # seconds


def inherit_journals(run: Run, by_force: bool) -> list[Engine]:
    """Takes the lock, and returns every journal of temporary changes, oldest first. It undoes nothing."""
    run.acquire_lock(by_force)
    fail_pending_updates(run.clients.kube, "journal", run.id)
    journals, run.engines = read_journals_and_marks(run.clients), []
    for problem in journals.unreadable:
        log.warning("%s", problem)
    for journal in reversed(journals.readable):
        if journal.is_temporary and journal.state != "kept":
            run.adopt(journal).finished = True
        elif journal.state != "kept":
            _keep(run, journal)
    return run.engines


def _keep(run: Run, journal: Journal) -> None:
    """Keeps an unfinished onboarding or spare capacity, since undoing it during an outage would do harm."""
    assert run.lock
    Engine(run.clients, run.lock, journal).keep()
    said = f"The {journal.flow} run {journal.run} had not finished. What it did is kept. Run it again afterwards."
    run.result.steps.append(StepOutcome(f"Keep the {journal.flow} run", "done", [said]))
    _warn(run, said)


def _warn(run: Run, said: str) -> None:
    log.warning("%s", said)
    if run.result.incident:
        run.result.incident.warnings.append(said)


def open_hold(run: Run, flow: str, wanted: Hold, shifted: datetime, by_force: bool) -> Engine:
    """Returns the hold's journal. A displaced run's journal is held too, so that its earlier values survive."""
    engines = inherit_journals(run, by_force)
    same = (e for e in engines if e.journal.flow == flow and e.journal.hold and e.journal.hold.zone == wanted.zone)
    own = next(same, None) or run.journal(flow)
    if hold := own.journal.hold:
        hold.includes_workloads, hold.soak, hold.applied = (
            hold.includes_workloads or wanted.includes_workloads,
            hold.soak or wanted.soak,
            False,
        )
        own.journal.approvals += [a for a in run.result.approvals if a not in own.journal.approvals]
    else:
        changes = (entry.change for engine in engines for entry in engine.journal.entries)
        drained = {change.node for change in changes if isinstance(change, CordonNode)}
        wanted.cordoned = [n for n in cordoned_before(run.clients.kube, wanted.zone.name, shifted) if n not in drained]
        own.journal.hold = wanted
    displaced = [engine for engine in engines if engine is not own and engine.journal.state == "running"]
    own.journal.moments += [TimelineEvent(f"Displaced {e.journal.flow} run {e.journal.run}.") for e in displaced]
    for interruption in (found for engine in displaced for found in engine.interruptions):
        _warn(
            run,
            f"A drill had cut the power of {interruption.zone}, and is now stopped. "
            "That zone looks unhealthy until its instances have started again, which takes some minutes.",
        )
    own.save_as_held()
    for engine in displaced:
        engine.save_as_held()
    for engine in (engine for engine in engines if not engine.journal.hold):  # an earlier try may have been interrupted
        engine.cancel_shifts(except_from=wanted.zone)
        engine.undo([entry for entry in engine.journal.to_undo if isinstance(entry.change, CordonNode)])
    return own


def read_objects(run: Run) -> Objects:
    return read_cluster(run.clients.kube, run.settings.timing.retry)


def plan_hold_from(run: Run, objects: Objects, zone: Zone, held: list[Journal], hold: Hold | None = None) -> HoldSteps:
    """Plans what the hold still lacks, given the journals in `held`, which are oldest first."""
    here: list[AnyChange] = []
    others: list[AnyChange] = []
    for journal in held:
        changes = [entry.change for entry in journal.entries if entry.state in ("begun", "made")]
        (here if journal.hold and journal.hold.zone == zone else others).extend(changes)
    hold_targets = retrying(
        partial(read_hold_targets, run.clients, run.settings, objects), run.settings.timing.retry, _RETRIES
    )
    excused, includes_workloads = (hold.cordoned, hold.includes_workloads) if hold else ([], True)
    return plan_hold(
        objects, hold_targets, run.settings, zone.name, run.id, Earlier(here, others), excused, includes_workloads
    )


def hold_cluster(
    run: Run, own: Engine, objects: Objects, reapply: bool, before_finishing: Callable[[], None] = lambda: None
) -> HoldSteps:
    """Applies the hold. With `reapply`, it also applies again what someone has reverted.

    The journal says that the hold is complete only after `before_finishing`.
    """
    hold = own.journal.hold
    assert hold
    plan, done = plan_hold_from(run, objects, hold.zone, [engine.journal for engine in run.engines], hold), set[str]()
    if (plan.add_pods.changes or plan.reserved.changes) and _open_nodes(objects.nodes, hold.zone):
        first = plan_hold_from(
            run, objects, hold.zone, [engine.journal for engine in run.engines], replace(hold, includes_workloads=False)
        )
        for planned in (planned for planned in first.steps if planned.changes):  # the descheduler's pause cannot wait
            apply_hold_step(run, own, planned)
            done.add(planned.name)
        _wait_for_cordon(run, hold.zone)
        plan = plan_hold_from(run, read_objects(run), hold.zone, [engine.journal for engine in run.engines], hold)
    for planned in plan.steps:
        if planned.changes or planned.left_to_you or planned.name not in done:
            apply_hold_step(run, own, planned)
        for engine in run.engines if planned is plan.gitops else ():  # only once GitOps cannot revert it again
            if engine.journal.hold and engine.journal.hold.zone == hold.zone:
                _finish_earlier(run, engine, reapply)
    for why in {plan.add_pods.left_to_you, plan.reserved.left_to_you} - {""}:
        run.result.note_problem(Exit.REFUSED, f"No pods were added or moved. {why}")
    if plan.gitops.left_to_you:
        run.result.note_problem(Exit.REFUSED, plan.gitops.left_to_you)
    # After --replace, today's replicas include the pods that the first hold added.
    earlier = Journals([engine.journal for engine in reversed(run.engines)], []).replicas_before
    hold.replicas_before = {ref.key: count for ref, count in plan.replicas_now.items()} | earlier
    hold.had_nodes = hold.had_nodes or hold.zone.name in objects.zone_of_node.values()
    before_finishing()
    begun = (entry.change for entry in own.journal.entries if entry.state == "begun")
    hold.applied = all(isinstance(change, RegisterLoadBalancer | RunTeamStep) for change in begun)  # not the hold's
    save_as_held(run, own)
    return plan


def _open_nodes(nodes: list[Node], zone: Zone) -> list[str]:
    """Returns the zone's nodes on which the scheduler would still place a pod."""
    return [
        node.name for node in nodes if node.zone == zone.name and node.ready and not (node.cordoned or node.fargate)
    ]


@step("Wait for the cordon")
def _wait_for_cordon(run: Run, zone: Zone) -> None:
    """Waits for EKS to cordon the zone. A pod that is added before that may land in the zone."""

    def obstacle() -> str:
        if run.lock and run.lock.lost:
            raise run.lock.lost
        still_open = _open_nodes(run.clients.kube.all(Node), zone)
        return f"{listing(still_open, most=3)} can still get pods" if still_open else ""

    timing = run.settings.timing
    log.info("Waiting for EKS to cordon %s, so that no new pod lands there.", zone.name)
    try:
        wait_until(f"EKS to cordon {zone.name}", obstacle, max(timing.cordon_lag, _LEAST_CORDON_WAIT), timing.poll)
    except TimedOut as error:
        run.result.note_problem(Exit.REFUSED, f"{error} Pods are added all the same, and some may land in that zone.")


def save_as_held(run: Run, engine: Engine) -> None:
    retrying(engine.save_as_held, run.settings.timing.retry, _RETRIES)


def apply_hold_step(run: Run, engine: Engine, planned: Step) -> None:
    """Applies as much of the step as it can, and adds what it did to the incident's timeline."""
    if done := apply_step(run, engine, planned, on_failure="continue"):
        engine.journal.moments.append(TimelineEvent(listing((line.rstrip(".") for line in done), most=10) + "."))


def _finish_earlier(run: Run, engine: Engine, reapply: bool) -> None:
    kinds, arn = of_a_hold(run.settings.hold), run.clients.arn  # a forged journal must not cause a change
    entries = [e for e in engine.journal.entries if type(e.change) in kinds and could_be_ours(e.change, arn)]
    entries.sort(key=lambda entry: not entry.change.undone_last)
    made = [entry.change for entry in entries if reapply and entry.state == "made"]
    gone = set(
        map(key_of, retrying(partial(no_longer_applied, run.clients, made), run.settings.timing.retry, _RETRIES))
    )
    due = [
        entry for entry in entries if entry.state == "begun" or (entry.state == "made" and key_of(entry.change) in gone)
    ]
    for entry in due:
        entry.state = "begun"
    for entry, result in zip(due, engine.apply([entry.change for entry in due], "continue"), strict=True):
        change = entry.change
        if key_of(change) in gone and isinstance(result, Conflict | NotFound):
            entry.state, entry.note = "made", ""  # a person's own value stays, and is reported later
        elif report_results(run, [change], [result]) and key_of(change) in gone:
            engine.journal.moments.append(TimelineEvent(f"{change.describe()}, again: it had been reverted."))


def release_hold(run: Run) -> list[AnyChange]:
    """Undoes every journal that the run inherited. Returns the changes that it undid."""
    reopen_journals(run, engines := run.engines[::-1])
    if not (undone := undo_journals(run, engines, "Release the hold")):
        run.result.steps.append(StepOutcome("Release the hold", "skipped", ["The hold had changed nothing."]))
    return undone


def is_released(run: Run) -> bool:
    return not any(engine.journal.to_undo for engine in run.engines)
