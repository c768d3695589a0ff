"""The three ways to spread workloads evenly. Each stops if a shift starts."""

import logging
from collections.abc import Callable
from functools import partial

from shiftbook.changes.descheduler import RunDescheduler
from shiftbook.changes.engine import Engine
from shiftbook.changes.journal import AnyChange
from shiftbook.changes.registration import refuse_during_shift
from shiftbook.clients.connection import Clients
from shiftbook.errors import Refused, Transient
from shiftbook.model.kube import WORKLOAD_KINDS, Node, Pod
from shiftbook.model.snapshot import placements
from shiftbook.rebalance.plan import Rebalance, Skewed, format_change, unevenness
from shiftbook.runtime.applying import recording_failure, skip_step
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run
from shiftbook.text import plural
from shiftbook.waiting import retrying, wait_until

log = logging.getLogger(__name__)


def evict_one_by_one(run: Run, engine: Engine, plan: Rebalance) -> None:
    for skewed in plan.skewed:
        if skewed.step.changes:
            _step(run, skewed.step.name, partial(_evict_while_it_helps, run, engine, skewed))
        else:
            skip_step(run, skewed.step)


def restart_a_few_at_a_time(run: Run, engine: Engine, plan: Rebalance) -> None:
    def restart(some: list[Skewed]) -> None:
        for skewed in some:
            _apply(engine, skewed.step.changes[0])
        for skewed in some:
            _report(run, skewed, _counts_once_settled(run.clients, skewed), "by a restart")

    for skewed in (skewed for skewed in plan.skewed if not skewed.step.changes):
        skip_step(run, skewed.step)
    due, size = [skewed for skewed in plan.skewed if skewed.step.changes], run.settings.rebalance.restarts_at_once
    for first in range(0, len(due), size):
        _step(run, f"Restart from {due[first].workload}", partial(restart, due[first : first + size]))


def run_the_descheduler(run: Run, engine: Engine, plan: Rebalance) -> None:
    (change,), clients = plan.changes, run.clients
    assert isinstance(change, RunDescheduler)

    def obstacle() -> str | None:
        refuse_during_shift(clients, clients.arn)  # and the undo then deletes the Job
        if not (job := change.find(clients)) or job.ended == "Failed":
            raise Refused(f"The descheduler's Job {change.job} {'failed' if job else 'is gone'}.")
        return None if job.ended else "it is running"

    def one_pass() -> None:
        _apply(engine, change)
        wait_until("the descheduler", obstacle, clients.timing.rollout_timeout, clients.timing.poll)
        for skewed in plan.skewed:
            _report(run, skewed, _counts_once_settled(clients, skewed), "after one pass of the descheduler")

    _step(run, plan.steps[0].name, one_pass)


def _evict_while_it_helps(run: Run, engine: Engine, skewed: Skewed) -> None:
    counts, evicted, stopped = skewed.counts, 0, ""
    for eviction in skewed.step.changes:
        try:
            evicted += _apply(engine, eviction)
        except Transient as error:
            if error.status != 429:
                raise
            stopped = ". Stopped: its PDB allows no more"
            break
        before, counts = counts, _counts_once_settled(run.clients, skewed)
        if unevenness(counts) >= unevenness(before):
            stopped = ". Stopped: the last one did not help"
            break
    _report(run, skewed, counts, f"with {plural(evicted, 'eviction')}{stopped}")


def _step(run: Run, name: str, work: Callable[[], None]) -> None:
    with recording_failure(run, name):
        run.step(name, work, retry=False)


def _apply(engine: Engine, change: AnyChange) -> bool:
    """Applies the change unless a shift has started. Returns False if someone else had made the change already."""
    check = partial(refuse_during_shift, engine.clients, engine.clients.arn)
    return all(retrying(partial(engine.apply, [change], before_batch=check), engine.clients.timing.retry))


def _report(run: Run, skewed: Skewed, counts: dict[str, int], how: str) -> None:
    summary = f"{format_change(skewed.counts, counts)}, {how}."
    if skewed.would_still_be(counts):
        summary += f" It is still uneven. {skewed.exposure(counts)}".rstrip()
    log.info("%s: %s", skewed.workload, summary)
    skewed.counts = counts
    run.result.steps.append(StepOutcome(skewed.step.name, "done", [summary]))


def _counts_once_settled(clients: Clients, skewed: Skewed) -> dict[str, int]:
    """Returns the Ready pods by zone, once all are Ready. Its TimedOut stops the whole rebalance."""
    kind, namespace, name = skewed.workload
    counts: dict[str, int] = {}

    def obstacle() -> str | None:
        workload, pods = clients.kube.get(WORKLOAD_KINDS[kind], namespace, name), clients.kube.all(Pod, namespace)
        now = placements([workload], pods, {node.name: node.zone for node in clients.kube.all(Node)})[skewed.workload]
        counts.update({zone: now.ready.get(zone, 0) for zone in skewed.counts})
        return f"{now.total} of {now.desired} pods are Ready" if now.total != now.desired else workload.unsettled

    wait_until(f"{skewed.workload} to replace its pods", obstacle, clients.timing.rollout_timeout, clients.timing.poll)
    return counts
