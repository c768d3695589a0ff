"""Everything that ties a pod's place to other pods. Each is a count of some pods over some topology."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from shiftbook.forecast.cohorts import Cohort, LabelIndex, Match, narrowed
from shiftbook.forecast.nodes import EVERY_NODE, WHOLE_CLUSTER
from shiftbook.forecast.volumes import Volumes
from shiftbook.model.labels import ZONE, ZONE_KEYS
from shiftbook.model.podspec import PodSpec, PodTerm, Port, Spread

Kind = Literal["affinity", "anti-affinity", "spread", "port", "exclusive-claim"]


class Constraint(NamedTuple):
    kind: Kind
    match: Match
    key: str
    counts_itself: bool = False
    spread: Spread | None = None
    about: str = ""  # the port, the claim, or whose anti-affinity it is


class Constraints:
    def __init__(
        self, cohorts: list[Cohort], index: LabelIndex, volumes: Volumes, namespaces: dict[str, dict[str, str]]
    ) -> None:
        self._index, self._volumes, self._namespaces = index, volumes, namespaces
        self._of: dict[Cohort, list[Constraint]] = {}
        self._on_port: dict[tuple[str, int], list[tuple[str, Cohort]]] = defaultdict(list)
        self._clashes: dict[tuple[str, int, str], Match] = {}
        repelling: dict[tuple[Match, str], list[Cohort]] = defaultdict(list)
        for cohort in cohorts:
            for port in _host_ports(cohort.spec):
                self._on_port[port.protocol, port.host_port].append((port.host_ip, cohort))
            for term in cohort.spec.anti_affinity.required:
                repelling[self.matched_by(cohort, term), term.topology_key].append(cohort)

        self._repelled: dict[Cohort, list[Constraint]] = defaultdict(list)
        for (match, key), owners in repelling.items():
            theirs = Constraint("anti-affinity", Match(owners), key, about=str(owners[0].owner))
            mutual = set(owners) if set(owners) <= set(match.cohorts) else ()  # their own term covers these
            for cohort in match.cohorts:
                if cohort not in mutual:
                    self._repelled[cohort].append(theirs)

    def of(self, cohort: Cohort) -> list[Constraint]:
        if cohort not in self._of:
            self._of[cohort] = list(self._find(cohort))
        return self._of[cohort]

    def _find(self, cohort: Cohort) -> Iterator[Constraint]:
        yield from self._affinity(cohort)
        for claim in (pin.claim for pin in self._volumes.pins(cohort) if pin.exclusive):
            users = Match(self._volumes.users[cohort.namespace, claim])
            yield Constraint("exclusive-claim", users, WHOLE_CLUSTER, about=claim)
        for term in cohort.spec.anti_affinity.required:
            yield Constraint("anti-affinity", self.matched_by(cohort, term), term.topology_key)
        yield from self._repelled.get(cohort, ())
        yield from (self.spread(cohort, spread) for spread in cohort.spec.topology_spread_constraints if spread.hard)
        for port in _host_ports(cohort.spec):
            yield Constraint("port", self._clashing(port), EVERY_NODE, about=str(port.host_port))

    def zone_preferences(self, cohort: Cohort) -> Iterator[Constraint]:
        """Yields the soft rules that keep the cohort's pods in different zones, as if they were hard."""
        for spread in cohort.spec.topology_spread_constraints:
            if not spread.hard and spread.topology_key in ZONE_KEYS:
                yield self.spread(cohort, spread)
        for term in (weighted.pod_affinity_term for weighted in cohort.spec.anti_affinity.preferred):
            if term.topology_key in ZONE_KEYS:
                yield Constraint("spread", self.matched_by(cohort, term), term.topology_key, True, Spread(ZONE))

    def spread(self, cohort: Cohort, spread: Spread) -> Constraint:
        selector = narrowed(spread.label_selector, cohort.labels, spread.match_label_keys, [])
        # Unlike everywhere else, an empty selector counts no pods here.
        match = self._index.match([cohort.namespace], None if selector and selector.empty else selector)
        counts_itself = bool(selector and selector.matches(cohort.labels))
        return Constraint("spread", match, spread.topology_key, counts_itself, spread)

    def matched_by(self, cohort: Cohort, term: PodTerm) -> Match:
        namespaces = term.namespaces
        if chooser := term.namespace_selector:
            namespaces = namespaces + [name for name, labels in self._namespaces.items() if chooser.matches(labels)]
        elif not namespaces:
            namespaces = [cohort.namespace]
        selector = narrowed(term.label_selector, cohort.labels, term.match_label_keys, term.mismatch_label_keys)
        return self._index.match(namespaces, selector)

    def _affinity(self, cohort: Cohort) -> list[Constraint]:
        """Returns the constraints of a required pod affinity. A pod counts only if it matches every term."""
        if not (terms := cohort.spec.pod_affinity.required):
            return []
        match, *others = (self.matched_by(cohort, term) for term in terms)
        for other in others:
            also = set(other.cohorts)
            match = Match([found for found in match.cohorts if found in also])
        return [Constraint("affinity", match, term.topology_key, cohort in match.cohorts) for term in terms]

    def _clashing(self, port: Port) -> Match:
        if (key := (port.protocol, port.host_port, port.host_ip)) not in self._clashes:
            users = self._on_port[port.protocol, port.host_port]
            clashing = (c for ip, c in users if ip == port.host_ip or {ip, port.host_ip} & {"", "0.0.0.0"})
            self._clashes[key] = Match(list(dict.fromkeys(clashing)))
        return self._clashes[key]


def _host_ports(spec: PodSpec) -> list[Port]:
    sidecars = [container for container in spec.init_containers if container.restart_policy == "Always"]
    return [port for container in spec.containers + sidecars for port in container.ports if port.host_port]
