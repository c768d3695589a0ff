"""Whether a count would be the same whatever order things happened in."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from shiftbook.forecast.cohorts import NO_NODE, Cohort, Group
from shiftbook.forecast.nodes import bits
from shiftbook.forecast.simulation import Simulation

MOST_TRIALS = 40
_ENOUGH_TRIALS = 10
_PLACEMENTS_FOR_TRIALS = 10_000
_ORDER = "The counts depend on the order of scheduling"


def counts(run: Simulation, group: Group) -> tuple[int, int]:
    """Settled and pending."""
    settled = pending = 0
    for pod in run.pods_of(group):
        if pod is not None:
            pending += pod.node == NO_NODE
            settled += (pod.ready or pod.starting) and pod.zone != run.zone
    return settled, pending


def order_assumptions(run: Simulation, most_trials: int = MOST_TRIALS) -> dict[Group, str]:
    """Run it again with other choices. Where few such trials can be afforded, ask for a margin instead."""
    work = len(run.placed) + sum(counts(run, group)[1] for group in run.slots) + len(run.refusals)
    if not work:
        return {}
    size = work + sum(len(group.members) for group in run.cluster.groups.values()) // 20
    trials = min(most_trials, _PLACEMENTS_FOR_TRIALS // size)
    if trials < _ENOUGH_TRIALS:
        return dict.fromkeys(_without_margin(run), "The counts may depend on the order of scheduling.")
    seen: dict[Group, set[tuple[int, int]]] = {}
    for trial in range(trials):
        other = Simulation(run.cluster, run.zone, run.scenario, trial).run()
        for group in run.slots | other.slots:
            seen.setdefault(group, {counts(run, group)}).add(counts(other, group))
    assumptions = {group: _range_of(found) for group, found in seen.items() if len(found) > 1}
    return dict.fromkeys(_open_to_extra_preemption(run), f"{_ORDER}.") | assumptions


def _open_to_extra_preemption(run: Simulation) -> Iterator[Group]:
    """While a preemptor waits for its victims to go, its siblings do not count it, and may preempt needlessly."""
    for cohort in run.preemptors:
        reach, filters = run.scheduler.filters(cohort)
        if filters and sum(pod.cohort is cohort for pod in run.placed) > 1:
            for node in bits(reach):
                yield from (pod.group for pod in run.scheduler.residents(node) if pod.cohort.priority < cohort.priority)


def _range_of(found: set[tuple[int, int]]) -> str:
    least, most = min(found)[0], max(found)[0]
    return f"{_ORDER}: from {least} to {most} may settle." if least < most else f"{_ORDER}."


def _without_margin(run: Simulation) -> Iterator[Group]:
    scheduler = run.scheduler
    moving: dict[Cohort, Counter[str]] = {}  # where its pods went; "" for nowhere
    for placed in run.placed:
        moving.setdefault(placed.cohort, Counter())[placed.zone] += 1
    for group, slots in run.slots.items():
        for successor, pod in zip(group.successors, slots, strict=True):
            if pod is None or pod.node == NO_NODE:
                moving.setdefault(pod.cohort if pod else successor, Counter())[""] += 1

    tight, shaky = {}, set()
    for cohort, went in moving.items():
        if went[""] and cohort in run.refusals:
            shaky |= {other.owner for other in run.cluster.labels.in_namespace[cohort.namespace] if other in moving}
        elif not (reach := scheduler.filters(cohort)[0]):
            continue
        elif _is_tight(run, cohort, went):
            tight[cohort] = reach
        elif reach & scheduler.lost or _is_entangled(run, cohort, went, moving):
            shaky.add(cohort.owner)
    contested, highest = 0, max((cohort.priority for cohort in tight), default=run.cluster.lowest_priority)
    for reach in tight.values():
        contested |= reach
    shaky |= {cohort.owner for cohort in moving if scheduler.filters(cohort)[0] & contested}
    for group in run.cluster.groups.values():
        victim = highest > run.cluster.lowest_priority and any(
            pod.node != NO_NODE and pod.cohort.priority < highest and contested >> pod.node & 1 for pod in group.members
        )
        if group.ref in shaky or victim:
            yield group


def _is_tight(run: Simulation, cohort: Cohort, went: Counter[str]) -> bool:
    """Whether its pods would lack a node each if they came last, in any zone that they went to."""
    scheduler = run.scheduler
    reach, filters = scheduler.filters(cohort)
    if cohort in run.preemptors or (went[""] and scheduler.allowed(cohort)):
        return True
    for one in filters:
        if one.constraint.kind == "port" or (one.constraint.kind == "anti-affinity" and one.tally.size > len(went) + 2):
            reach &= one.allowed()
    start, in_zone = run.placed[-1].node if run.placed else 0, run.cluster.nodes.in_zone
    for zone, count in went.items():
        if zone and len(list(islice(scheduler.with_room(cohort, reach & in_zone[zone], start), count))) < count:
            return True
    return False


def _is_entangled(run: Simulation, cohort: Cohort, went: Counter[str], moving: dict[Cohort, Counter[str]]) -> bool:
    """Whether its rules count pods that others are moving, or could have let more through on the way."""
    filters = run.scheduler.filters(cohort)[1]
    spreads = [one for one in filters if one.constraint.spread]
    for one in filters:
        counted = one.constraint.match.cohorts
        if one.constraint.kind == "affinity" or any(o.owner != cohort.owner and o in moving for o in counted):
            return True
    if len(spreads) > 1 or (went[""] and spreads and len(filters) > 1):
        return True
    for constraint, tally in spreads if went[""] else ():
        # Evictions come one by one, and until the last of them the lost zone is not yet empty.
        leaving = sum(pod in run.scheduler.terminating for other in constraint.match.cohorts for pod in other.members)
        healthy = [count for domain, count in tally.counts.items() if domain != run.zone] or [0]
        if constraint.spread and leaving > 1 and min(healthy) + 1 - (leaving - 1) <= constraint.spread.max_skew:
            return True
    return False
