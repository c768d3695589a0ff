"""Karpenter's answer to the pods that are left Pending, zone by zone."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from shiftbook.forecast.cohorts import Cohort
from shiftbook.forecast.nodes import WHOLE_CLUSTER, bits
from shiftbook.forecast.pools import Pool
from shiftbook.forecast.reasons import Reason
from shiftbook.forecast.resources import ATTACHED
from shiftbook.forecast.scheduler_state import Filter, SchedulerState
from shiftbook.model.labels import ZONE_KEYS
from shiftbook.text import listing

_ANY_NODE_HAS = ("cpu", "memory", "pods", "ephemeral-storage")
_STILL_FILLING = 16  # how many of a pool's newest nodes in a zone are tried before another is launched


@dataclass
class _NewNode:
    room: Counter[str]
    kept_apart: set[object] = field(default_factory=set)


class Launcher:
    def __init__(self, scheduler: SchedulerState) -> None:
        self._scheduler, self._nodes, self._pools = scheduler, scheduler.cluster.nodes, scheduler.cluster.pools
        self.obstacles: dict[Cohort, Reason] = {}
        self._offers: dict[Cohort, list[tuple[Pool, str]]] = {}
        self._new: dict[tuple[Pool, str], list[_NewNode]] = defaultdict(list)
        self._arrivals: Counter[str] = Counter()
        # A node counts against its pool's limits for as long as it is listed, dead or not.
        limited = (pool for pool in self._pools if pool.limits)
        self._used = {pool: self._nodes.capacity(pool.members & scheduler.present) for pool in limited}

    def __call__(self, cohort: Cohort) -> int | None:
        offers = self._offers_for(cohort)
        filters = self._scheduler.filters(cohort)[1]
        for one in filters:
            if not offers:
                return None
            if not (offers := [(pool, zone) for pool, zone in offers if self._passes(cohort, one, zone)]):
                self._blame(cohort, one)
        by_host = any(one.constraint.key not in ZONE_KEYS for one in filters)
        for pool, zone in sorted(offers, key=lambda offer: (-offer[0].spec.weight, self._arrivals[offer[1]])):
            if self._within_limits(pool, zone, cohort, by_host):
                self._arrivals[zone] += 1
                self.obstacles.pop(cohort, None)
                return self._nodes.launched[zone]
            self.obstacles[cohort] = Reason("limit", f"NodePool {pool.ref} is at its limit.", about=pool.ref)
        return None

    def _offers_for(self, cohort: Cohort) -> list[tuple[Pool, str]]:
        if cohort not in self._offers:
            by_volumes, spec = self._scheduler.cluster.reach(cohort)[0], cohort.spec
            self._offers[cohort] = [
                (pool, zone)
                for pool in self._pools
                if self._has_the_hardware(pool, cohort) and not spec.scheduling_gates
                for zone in pool.zones
                if zone != self._scheduler.zone
                and by_volumes >> self._nodes.launched[zone] & 1
                and pool.takes(spec, zone)
            ]
            if not self._offers[cohort]:
                self.obstacles[cohort] = Reason("no-pool", "No NodePool can launch a node for it in another zone.")
        return self._offers[cohort]

    def _has_the_hardware(self, pool: Pool, cohort: Cohort) -> bool:
        special = [n for n in cohort.requests if n not in _ANY_NODE_HAS and not n.startswith(ATTACHED)]
        nodes = self._nodes.nodes
        offered = all(any(name in nodes[n].status.allocatable for n in bits(pool.members)) for name in special)
        return (offered or not pool.members) and pool.smallest_node_for(cohort.requests) is not None

    def _passes(self, cohort: Cohort, one: Filter, zone: str) -> bool:
        constraint, node = one.constraint, self._nodes.launched[zone]
        if constraint.key not in (*ZONE_KEYS, WHOLE_CLUSTER):  # a new node is empty
            return constraint.kind != "affinity" or (constraint.counts_itself and not one.tally.above(0))
        if not one.allowed() >> node & 1:
            return False
        if not constraint.spread:
            return True
        scheduler = self._scheduler
        everywhere = scheduler.tally(constraint.match, constraint.key, scheduler.present, with_terminating=False)
        counts = [everywhere.at(self._nodes.launched[counted]) for counted in self._counted_zones(cohort, one)]
        least = min(counts) if len(counts) >= (constraint.spread.min_domains or 1) else 0
        return everywhere.at(node) + constraint.counts_itself - least <= constraint.spread.max_skew

    def _counted_zones(self, cohort: Cohort, one: Filter) -> dict[str, Pool]:
        """Karpenter's zones come from NodePools, so they include the lost one, and any with no subnet."""
        spread = one.constraint.spread
        assert spread
        zones: dict[str, Pool] = {}
        for pool in self._pools:
            if spread.node_taints_policy != "Honor" or cohort.spec.tolerates(pool.spec.template.spec.taints):
                zones |= dict.fromkeys(pool.zones + pool.without_subnet, pool)
        honoured = spread.node_affinity_policy == "Honor"
        return {zone: pool for zone, pool in zones.items() if not honoured or pool.selects_zone(cohort.spec, zone)}

    def _blame(self, cohort: Cohort, one: Filter) -> None:
        kind, text = one.constraint.kind, "New nodes would not help."
        if kind == "spread":
            counted = self._counted_zones(cohort, one)
            phantoms = {zone: pool.ref for zone, pool in counted.items() if zone in pool.without_subnet}
            still = [f"{zone} (NodePool {pool} lists it, with no subnet)" for zone, pool in phantoms.items()]
            still += [zone for zone in counted if zone == self._scheduler.zone]
            text = f"Karpenter launches no more, since it counts {listing(still)} for spread." if still else text
        self.obstacles[cohort] = Reason(kind, text)

    def _within_limits(self, pool: Pool, zone: str, cohort: Cohort, by_host: bool) -> bool:
        if not pool.limits:
            return True
        need = Counter({name: cohort.requests[name] for name in ("cpu", "memory")})
        nodes = self._new[pool, zone]
        fitting = (n for n in nodes[-_STILL_FILLING:] if need <= n.room and cohort.owner not in n.kept_apart)
        if not (node := next(fitting, None)):
            size = pool.smallest_node_for(cohort.requests) or Counter()
            size.update({name: amount for name, amount in cohort.requests.items() if name not in _ANY_NODE_HAS})
            if any(self._used[pool][name] + size[name] > limit for name, limit in pool.limits.items() if size[name]):
                return False
            self._used[pool] += size
            nodes.append(node := _NewNode(size - pool.overhead))
        node.room -= need
        node.kept_apart |= {cohort.owner} if by_host else set()
        return True
