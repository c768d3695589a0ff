"""Asks every source about the zones, side by side. A source that fails or hangs is unknown, and delays no other."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from shiftbook import clock
from shiftbook.changes.observations import observations_or_error
from shiftbook.clients import metrics
from shiftbook.clients.aws_health import open_issues
from shiftbook.clients.collect import balancer_hostnames
from shiftbook.clients.connection import Clients
from shiftbook.clients.instances import read_instances, status_checks
from shiftbook.clients.network import zonal_gateways
from shiftbook.clients.node_ports import local_node_ports
from shiftbook.errors import ApiError, ShiftbookError, describe_error
from shiftbook.model import signals
from shiftbook.model.conditions import DrillSignals
from shiftbook.model.shiftables import LOAD_BALANCER
from shiftbook.model.signals import Metrics, Reading, Readings, Sources
from shiftbook.settings.schema import Query
from shiftbook.waiting import outcomes, read_with_timeout, retrying, start_reading
from shiftbook.zone_health import suspect

_TARGET_MARGIN, _INSTANCE_MARGIN = 0.3, 0.1  # by which a zone's share of failures must pass another's

_Comparison = Callable[..., Readings]  # takes the source's name, the minutes, and `now`


class ZoneSignals:
    """The reads of every source outside the cluster. They start when this object is made."""

    def __init__(self, clients: Clients, seconds: float | None = None) -> None:
        wanted = clients.settings.evidence
        self._clients, self._seconds = clients, min(wanted.patience, seconds or wanted.patience)
        self._deadline = clock.monotonic() + self._seconds
        self._zone_ids = self._start(lambda: clients.settings.zones or clients.aws.zone_ids())
        reads: dict[str, Callable[[], Readings]] = {}
        if "load-balancers" in wanted.sources:
            self._balancers = self._start(self._find_balancers)
            reads |= {signals.ERRORS: self._errors, signals.LATENCY: self._latency, signals.TARGETS: self._targets}
        reads |= {signals.NAT: self._nat} if "nat" in wanted.sources else {}
        reads |= {signals.STATUS_CHECKS: self._status_checks} if "ec2" in wanted.sources else {}
        reads |= {signals.AWS_HEALTH: self._aws_health} if "aws-health" in wanted.sources else {}
        reads |= {signals.AUTOSHIFTS: self._autoshifts}
        reads |= {signals.QUERY + query.name: partial(self._query, query) for query in wanted.queries}
        self._reads = {source: self._start(read) for source, read in reads.items()}

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - clock.monotonic(), 0)

    def sources(self) -> Sources:
        """Waits for the answers, and returns each source's readings, or why it could not be read."""
        answers = outcomes(self.seconds_left, "it", list(self._reads.values()))
        return {
            source: describe_error(answer) if isinstance(answer, BaseException) else answer
            for source, answer in zip(self._reads, answers, strict=True)
        }

    def _start(self, read: Callable[[], Any]) -> Any:
        return start_reading(partial(retrying, read, self._clients.timing.retry, retries=1))

    def _find_balancers(self) -> list[Mapping[str, Any]]:
        """Returns the load balancers in front of the cluster, even those that the settings opt out of shifts."""
        clients, hostnames = self._clients, set[str]()
        with suppress(ShiftbookError):  # the load balancers are then found by their tags alone
            hostnames = read_with_timeout(self._seconds / 3, "Kubernetes", lambda: balancer_hostnames(clients.kube))
        return clients.balancers.described(clients.settings.listed(LOAD_BALANCER), hostnames)[0]

    def _compare_balancers(
        self, source: str, kind: str, measure: metrics.Measure, compare: _Comparison
    ) -> list[tuple[str, Readings]]:
        subjects = {
            found["LoadBalancerName"]: [
                (zone["ZoneName"], {**whole, "AvailabilityZone": zone["ZoneName"]})
                for zone in found["AvailabilityZones"]
            ]
            for found in self._balancers.result()
            if found["Type"] == kind and (whole := metrics.dimensions_of(found["LoadBalancerArn"]))
        }
        found = metrics.read_metrics(self._clients.aws, measure, subjects)
        return [(name, _readings_of(source, one, compare)) for name, one in found.items()]

    def _errors(self) -> Readings:
        requests, flows = (partial(suspect.compare_rates, rate=rate) for rate in (suspect.REQUESTS, suspect.FLOWS))
        compare = partial(self._compare_balancers, signals.ERRORS)
        return suspect.the_worst(
            [
                *compare("application", metrics.ALB_TARGET_ERRORS, requests),
                *compare("application", metrics.ALB_OWN_ERRORS, suspect.compare_own_errors),
                *compare("network", metrics.NLB_RESETS, flows),
            ]
        )

    def _latency(self) -> Readings:
        by_balancer = self._compare_balancers(
            signals.LATENCY, "application", metrics.ALB_LATENCY, suspect.compare_latency
        )
        return suspect.the_worst(by_balancer)

    def _targets(self) -> Readings:
        balancers, health_of = self._balancers.result(), self._clients.balancers.target_health
        described = [health_of(balancer["LoadBalancerArn"]) for balancer in balancers]
        ids = {one["Target"]["Id"] for found in described for one in found if _is_instance(one)}
        zone_of = {name: instance.zone for name, instance in read_instances(self._clients.aws, ids).items()}
        local_ports = None
        with suppress(ShiftbookError):  # instance targets are then unknown
            patience = self._seconds / 3
            local_ports = read_with_timeout(patience, "Kubernetes", self._local_ports) if ids else {}
        return suspect.the_worst(
            (balancer["LoadBalancerName"], _compare_targets(balancer, found, zone_of, local_ports))
            for balancer, found in zip(balancers, described, strict=True)
        )

    def _local_ports(self) -> dict[int, set[str]]:
        return local_node_ports(self._clients.kube)

    def _nat(self) -> Readings:
        gateways = zonal_gateways(self._clients.aws, self._clients.cluster.vpc)
        places = [(zone, {"NatGatewayId": gateway}) for gateway, zone in gateways.items()]
        found = metrics.read_metrics(self._clients.aws, metrics.NAT_DROPS, {"": places})[""]
        return _readings_of(signals.NAT, found, partial(suspect.compare_rates, rate=suspect.PACKETS))

    def _status_checks(self) -> Readings:
        counts = status_checks(self._clients.aws)
        return suspect.compare_counts(signals.STATUS_CHECKS, counts, "instances fail one", _INSTANCE_MARGIN)

    def _aws_health(self) -> Readings:
        return suspect.interpret_aws_health(open_issues(self._clients.aws), self._zone_ids.result())

    def _autoshifts(self) -> Readings:
        away = self._clients.arc.region_autoshifts()
        return {
            zone: Reading(signals.AUTOSHIFTS, "unhealthy", "AWS has an autoshift away from the zone", stands_out=True)
            if zone_id in away
            else Reading(signals.AUTOSHIFTS, "healthy", "none")
            for zone, zone_id in self._zone_ids.result().items()
        }

    def _query(self, query: Query) -> Readings:
        """Runs one of the team's queries. Any label of a series may give its zone, by name or id."""
        series, values = self._clients.prometheus.query(query.query), defaultdict(list)
        names = {alias: zone for zone, zone_id in self._zone_ids.result().items() for alias in (zone, zone_id)}
        for one in series:
            if len(zones := {names[value] for value in one.labels.values() if value in names}) == 1:
                values[zones.pop()].append(one.value)
        if not values:
            raise ApiError("No series has one zone's name or id in its labels." if series else "It has no data.")
        return suspect.compare_query(signals.QUERY + query.name, query, values, self._zone_ids.result())


def signals_for_a_drill(clients: Clients) -> DrillSignals:
    """Reads the sources, without the autoshifts: a drill asks ARC about those itself, and more often."""
    zone_signals, earlier = ZoneSignals(clients), observations_or_error(clients)
    return DrillSignals(
        {name: found for name, found in zone_signals.sources().items() if name != signals.AUTOSHIFTS}, earlier
    )


def _readings_of(source: str, found: Metrics, compare: _Comparison) -> Readings:
    unread = {zone: Reading(source, "unknown", why, gap="unread") for zone, why in found.unread.items()}
    return compare(source, found.minutes, now=clock.now()) | unread


def _is_instance(described: Mapping[str, Any]) -> bool:
    return bool(described["Target"]["Id"].startswith("i-"))


def _compare_targets(
    balancer: Mapping[str, Any],
    described: list[Mapping[str, Any]],
    zone_of: Mapping[str, str],
    local_ports: Mapping[int, set[str]] | None,
) -> Readings:
    """Compares the zones' shares of unhealthy targets. A target that is starting or leaving counts neither way.

    ELB gives a zone only for an IP address, so `zone_of` has the zones of the instances.
    """
    zones = [zone["ZoneName"] for zone in balancer["AvailabilityZones"]]
    if local_ports is None and any(map(_is_instance, described)):
        why = "without Kubernetes, it is not known which nodes should pass the check"
        return {zone: Reading(signals.TARGETS, "unknown", why, gap="unread") for zone in zones}
    failing, working = Counter[str](), Counter[str]()
    for found in described:
        target, state, reason = found["Target"], found["TargetHealth"]["State"], found["TargetHealth"].get("Reason")
        if _is_instance(found) and target["Id"] not in (local_ports or {}).get(target.get("Port"), [target["Id"]]):
            continue
        zone = zone_of.get(target["Id"]) or target.get("AvailabilityZone", "")
        if state in ("unhealthy", "unhealthy.draining") or reason == "Target.InvalidState":  # a stopped instance
            failing[zone] += 1
        elif state == "healthy":
            working[zone] += 1
    counts = {zone: (failing[zone], failing[zone] + working[zone]) for zone in zones}
    return suspect.compare_counts(signals.TARGETS, counts, "targets are unhealthy", _TARGET_MARGIN)
