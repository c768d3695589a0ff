"""Making room by evicting pods of lower priority."""

from itertools import islice
from random import Random
from typing import NamedTuple

from shiftbook.forecast.cohorts import Cohort, Member
from shiftbook.forecast.nodes import Mask, bits
from shiftbook.forecast.scheduler_state import SchedulerState

_CANDIDATES = 8  # on a large cluster the scheduler, too, looks at only some nodes


class Eviction(NamedTuple):
    cost: tuple[int, ...]
    node: int
    victims: list[Member]


class Preemptor:
    def __init__(self, scheduler: SchedulerState, chance: Random | None) -> None:
        self._scheduler, self._chance = scheduler, chance
        self._hopeless: dict[tuple[int, int], Mask] = {}  # by priority and demand: too small even when cleared

    def choose(self, cohort: Cohort) -> Eviction | None:
        scheduler = self._scheduler
        if cohort.priority <= scheduler.cluster.lowest_priority or cohort.spec.preemption_policy == "Never":
            return None
        mask, filters = scheduler.filters(cohort)
        for one in filters:
            lower = any(other.priority < cohort.priority for other in one.constraint.match.cohorts)
            if one.constraint.kind == "affinity" or not lower:
                mask &= one.allowed()
        mask &= ~self._hopeless.get((cohort.priority, cohort.demand), 0)
        if scheduler.scenario != "shift":
            mask &= ~scheduler.lost  # a victim there would never finish terminating
        options = filter(None, (self._on(cohort, node) for node in bits(mask)))
        found = list(islice(options, None if mask.bit_count() <= 100 else _CANDIDATES))
        if self._chance:
            self._chance.shuffle(found)
        return min(found, key=lambda eviction: eviction.cost, default=None)

    def _on(self, cohort: Cohort, node: int) -> Eviction | None:
        """Returns the eviction that makes room on the node, or None.

        Like the scheduler, it lifts every pod of lower priority, and puts back as many as leave room, the most
        important first.
        """
        scheduler = self._scheduler
        lesser = [member for member in scheduler.residents(node) if member.cohort.priority < cohort.priority]
        cleared = scheduler.free[node] + sum(member.cohort.demand for member in lesser)
        if (cleared - cohort.demand) & cohort.borrow_bits != cohort.borrow_bits:
            need = (cohort.priority, cohort.demand)
            self._hopeless[need] = self._hopeless.get(need, 0) | 1 << node
            return None

        def fits() -> bool:
            return scheduler.fits(cohort, node) and bool(scheduler.allowed(cohort) >> node & 1)

        for member in lesser:
            scheduler.lift(member)
        victims, protected = lesser, set()
        if possible := fits():
            if self._chance:
                self._chance.shuffle(lesser)
            lesser.sort(key=lambda member: -member.cohort.priority)
            victims, protected = [], self._over_budget(lesser)
            for member in sorted(lesser, key=lambda member: member not in protected):
                scheduler.put_back(member)
                if not fits():
                    scheduler.lift(member)
                    victims.append(member)
        for member in victims:
            scheduler.put_back(member)
        if not (possible and victims):
            return None
        priorities = [member.cohort.priority for member in victims]
        cost = (len(protected.intersection(victims)), max(priorities), len(victims), sum(priorities))
        return Eviction(cost, node, victims)

    def _over_budget(self, members: list[Member]) -> set[Member]:
        """Returns the pods whose eviction would exceed a PDB, which the scheduler tries to avoid.

        What a PDB allows by then is unknown, so a trial may take it as spent.
        """
        left: dict[str, int] = {}
        over = set()
        for member in members:
            for budget in self._scheduler.cluster.budgets_of.get(member.cohort, ()):
                key, allowed = str(budget.ref), budget.status.disruptions_allowed
                left.setdefault(key, self._chance.randint(0, allowed + 1) if self._chance else allowed)
                left[key] -= 1
                over |= {member} if left[key] < 0 else set()
        return over
