"""Asks every source about the zones, side by side. One that fails or hangs is unknown, and holds nothing up."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from shiftbook import clock
from shiftbook.clients import metrics
from shiftbook.clients.collect import balancer_hostnames
from shiftbook.clients.connection import Clients
from shiftbook.clients.instances import read_instances, status_checks
from shiftbook.clients.network import zonal_gateways
from shiftbook.errors import ApiError, ShiftbookError, describe_error
from shiftbook.model import signals
from shiftbook.model.health import Health
from shiftbook.model.shiftables import LOAD_BALANCER
from shiftbook.model.signals import Minutes, Reading, Readings, Verdict
from shiftbook.plans import suspect
from shiftbook.settings.schema import Query
from shiftbook.waiting import outcomes, read_with_timeout, retrying, start_reading

_TARGET_MARGIN, _INSTANCE_MARGIN = 0.3, 0.1  # by which a zone's share of failures must pass another's


class Look:
    """It starts to read when it is made."""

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
        reads |= {f"query {query.name}": partial(self._query, query) for query in wanted.queries}
        self._reads = {source: self._start(read) for source, read in reads.items()}

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - clock.monotonic(), 0)

    def verdict(self, health: Mapping[str, Health] | None, emptied: Iterable[str] = (), also: str = "") -> Verdict:
        """`health` is None if the cluster could not be read. `emptied` zones have volumes, and no node left."""
        sources: dict[str, Readings | str] = {
            signals.NODES: "The cluster could not be read." if health is None else suspect.judge_nodes(health, emptied)
        }
        answers = outcomes(self.seconds_left, "it", list(self._reads.values()))
        for source, answer in zip(self._reads, answers, strict=True):
            sources[source] = describe_error(answer) if isinstance(answer, BaseException) else answer
        heard_of = (zone for found in sources.values() if not isinstance(found, str) for zone in found)
        zones = {*({*(health or ()), *self._clients.settings.zones} or heard_of), *emptied, also} - {""}
        return suspect.weigh(sorted(zones), sources)

    def _start(self, read: Callable[[], Any]) -> Any:
        return start_reading(partial(retrying, read, self._clients.timing.retry, retries=1))

    def _find_balancers(self) -> list[Mapping[str, Any]]:
        """Those in front of the cluster are evidence, even if the settings opt them out of shifts."""
        clients, hostnames = self._clients, set[str]()
        with suppress(ShiftbookError):  # their tags then have to do
            hostnames = read_with_timeout(self._seconds / 3, "Kubernetes", lambda: balancer_hostnames(clients.kube))
        return clients.balancers.described(clients.settings.listed(LOAD_BALANCER), hostnames)[0]

    def _minutes(self, kind: str, measure: metrics.Measure) -> dict[str, Minutes]:
        subjects = {
            found["LoadBalancerName"]: [
                (zone["ZoneName"], {"LoadBalancer": tail, "AvailabilityZone": zone["ZoneName"]})
                for zone in found["AvailabilityZones"]
            ]
            for found in self._balancers.result()
            if found["Type"] == kind and (tail := found["LoadBalancerArn"].partition(":loadbalancer/")[2])
        }
        return metrics.read_minutes(self._clients.aws, measure, subjects)

    def _errors(self) -> Readings:
        kinds = [("application", metrics.ALB_ERRORS, suspect.REQUESTS), ("network", metrics.NLB_RESETS, suspect.FLOWS)]
        return suspect.the_worst(
            (name, suspect.judge_rates(signals.ERRORS, minutes, rate, clock.now()))
            for kind, measure, rate in kinds
            for name, minutes in self._minutes(kind, measure).items()
        )

    def _latency(self) -> Readings:
        return suspect.the_worst(
            (name, suspect.judge_latency(signals.LATENCY, minutes, clock.now()))
            for name, minutes in self._minutes("application", metrics.ALB_LATENCY).items()
        )

    def _targets(self) -> Readings:
        return suspect.the_worst((one["LoadBalancerName"], self._targets_of(one)) for one in self._balancers.result())

    def _targets_of(self, balancer: Mapping[str, Any]) -> Readings:
        """ELB gives a zone only for an address. One that is starting or draining is neither well nor ill."""
        described = self._clients.balancers.target_health(balancer["LoadBalancerArn"])
        targets = [(found["Target"], found["TargetHealth"]["State"]) for found in described]
        instances = read_instances(self._clients.aws, (t["Id"] for t, _ in targets if t["Id"].startswith("i-")))
        counts = Counter(
            (instances[target["Id"]].zone if target["Id"] in instances else target.get("AvailabilityZone"), state)
            for target, state in targets
        )
        zones = [zone["ZoneName"] for zone in balancer["AvailabilityZones"]]
        failing = {z: (counts[z, "unhealthy"], counts[z, "unhealthy"] + counts[z, "healthy"]) for z in zones}
        return suspect.judge_counts(signals.TARGETS, failing, "targets are unhealthy", _TARGET_MARGIN)

    def _nat(self) -> Readings:
        gateways = zonal_gateways(self._clients.aws, self._clients.cluster.vpc)
        places = [(zone, {"NatGatewayId": gateway}) for gateway, zone in gateways.items()]
        minutes = metrics.read_minutes(self._clients.aws, metrics.NAT_DROPS, {"": places})[""]
        return suspect.judge_rates(signals.NAT, minutes, suspect.PACKETS, clock.now())

    def _status_checks(self) -> Readings:
        counts = status_checks(self._clients.aws)
        return suspect.judge_counts(signals.STATUS_CHECKS, counts, "instances fail one", _INSTANCE_MARGIN)

    def _aws_health(self) -> Readings:
        """An event with no zone may name one only in its text."""
        aws = self._clients.aws
        wanted = {"regions": [aws.region], "eventTypeCategories": ["issue"], "eventStatusCodes": ["open"]}
        events = aws.pages("health", "describe_events", "events", filter=wanted)
        by_zone = {event.get("availabilityZone"): event for event in events}
        readings = {}
        for zone in self._zone_ids.result():
            if event := by_zone.get(zone):
                detail = f"{event.get('eventTypeCode', 'an issue')} is open there"
                is_zonal = event.get("eventScopeCode") != "ACCOUNT_SPECIFIC"  # which may be one host
                readings[zone] = Reading(signals.AWS_HEALTH, "unhealthy", detail, is_zonal, event.get("startTime"))
            elif event := by_zone.get(None):
                detail = f"{event.get('eventTypeCode', 'an issue')} is open in the Region, and gives no zone"
                readings[zone] = Reading(signals.AWS_HEALTH, "unknown", detail)
            else:
                readings[zone] = Reading(signals.AWS_HEALTH, "healthy", "no open issue")
        return readings

    def _autoshifts(self) -> Readings:
        away = self._clients.arc.region_autoshifts()
        return {
            zone: Reading(signals.AUTOSHIFTS, "unhealthy", "AWS has an autoshift away from it", stands_out=True)
            if zone_id in away
            else Reading(signals.AUTOSHIFTS, "healthy", "none")
            for zone, zone_id in self._zone_ids.result().items()
        }

    def _query(self, query: Query) -> Readings:
        """Any label may hold the zone, by name or id."""
        series, values = self._clients.prometheus.query(query.query), defaultdict(list)
        names = {alias: zone for zone, zone_id in self._zone_ids.result().items() for alias in (zone, zone_id)}
        for one in series:
            if len(zones := {names[value] for value in one.labels.values() if value in names}) == 1:
                values[zones.pop()].append(one.value)
        if not values:
            raise ApiError("No series has one zone's name or id in its labels." if series else "It has no data.")
        return suspect.judge_query(f"query {query.name}", query, values, self._zone_ids.result())
