"""Looks at what is wrong now, and keeps that in the cluster for the write-up."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property, partial

import msgspec

from shiftbook import clock
from shiftbook.changes import records
from shiftbook.clients.collect import read_cluster
from shiftbook.clients.conditions import read_alarms, read_guards
from shiftbook.clients.connection import Clients
from shiftbook.clients.data_stores import read_data_stores, with_data_stores
from shiftbook.clients.instances import newest_snapshots
from shiftbook.errors import ApiError, NoGo, ShiftbookError
from shiftbook.forecast.cluster import Cluster
from shiftbook.model.conditions import AlarmState
from shiftbook.model.health import Health, health_by_zone
from shiftbook.model.kube import Ref, moment
from shiftbook.model.objects import Objects
from shiftbook.model.observations import VERSION, Observations, Spell
from shiftbook.model.signals import NODES, GuardState, Verdict
from shiftbook.observe.evidence import Look
from shiftbook.plans.next_steps import Stuck, cannot_help, volumes_in
from shiftbook.rules.evidence import Evidence
from shiftbook.rules.present import Present, minimum_now, present
from shiftbook.settings import Settings
from shiftbook.waiting import outcomes, read_with_timeout, retrying, start_reading

_RECORD, _KEY = "observations", "observations.json"
_LEAST_PATIENCE = 1.5  # seconds, for a read that could start only late


class Survey:
    """One look at everything. AWS is asked from the moment that it is made, while the caller reads the cluster."""

    def __init__(self, clients: Clients, seconds: float | None = None) -> None:
        self._clients, self.look = clients, Look(clients, seconds)
        self._stores = start_reading(partial(read_data_stores, clients, self.look.seconds_left))
        self._alarms = start_reading(lambda: read_alarms(clients, clients.settings, clients.arc.resource(clients.arn)))
        self._guards = start_reading(partial(read_guards, clients, clients.settings))
        self.evidence: Evidence | None = None
        self.present, self.verdict = Present(), Verdict()

    def finish(self, objects: Objects | None, zone: str = "", health: dict[str, Health] | None = None) -> "Survey":
        """With no objects, the cluster could not be read in full. `zone` is judged even if it has no node."""
        if objects and not objects.unread.keys() & {"Node", "Pod"}:
            with_data_stores(objects, self._stores.result())
            self.evidence = Evidence(Cluster(objects), self._clients.settings, with_certainty=False)
            self.present = present(self.evidence, clock.now())
            health = health_by_zone(objects.nodes, objects.pods, clock.now())
        self.verdict = self.look.verdict(health, self.present.zones.keys() - (health or {}).keys(), zone)
        return self

    @cached_property
    def alarms(self) -> list[AlarmState] | None:
        (found,) = outcomes(self.look.seconds_left, "CloudWatch", [self._alarms])
        return found if isinstance(found, list) else None

    @cached_property
    def guards(self) -> list[GuardState] | None:
        (found,) = outcomes(self.look.seconds_left, "Prometheus", [self._guards])
        return found if isinstance(found, list) else None

    @property
    def accused(self) -> list[str]:
        verdict = self.verdict
        return [verdict.suspect] if verdict.suspect else [zone for zone in verdict.evidence if verdict.against(zone)]

    def cannot_help(self, zone: str) -> list[Stuck]:
        if not self.evidence:
            return []
        volumes = [
            volume for claims in volumes_in(self.evidence, zone).values() for volume in claims.values() if volume
        ]
        snapshots, patience = None, max(self.look.seconds_left, _LEAST_PATIENCE)
        with suppress(ShiftbookError):  # each entry then says so
            snapshots = read_with_timeout(patience, "EC2", partial(newest_snapshots, self._clients.aws, volumes))
        return cannot_help(self.evidence, zone, snapshots, clock.now())

    def record(self, is_shifted: bool, since: datetime | None = None) -> Observations:
        """This observer has been looking `since` then. On an ordinary day, nothing is written."""
        kube, now = self._clients.kube, clock.now()
        seen, observations = list(self._spells(now)), Observations()

        def revise(data: dict[str, str]) -> dict[str, str] | None:
            nonlocal observations
            observations = _decode(data)
            going_on = {spell.key for spell in observations.spells if not spell.until}
            matters = is_shifted or self.accused
            if not (matters or going_on):
                return None
            ended_at = partial(self._ended_at, seen=seen, is_shifted=is_shifted, now=now)
            worth_noting = [spell for spell in seen if matters or spell.key in going_on]
            observations = observations.after(worth_noting, ended_at, (since or now, now))
            records.ensure_namespace(kube)
            return _encode(observations)

        retrying(partial(records.update, kube, _RECORD, _RECORD, revise), self._clients.timing.retry, retries=2)
        return observations

    def _spells(self, now: datetime) -> Iterator[Spell]:
        for zone in self.accused:
            readings = self.verdict.against(zone)
            since, sources = min((r.since or now for r in readings), default=now), [r.source for r in readings]
            yield Spell("zone", zone, "unhealthy", self.verdict.accusation(zone), since, now, sources=sources)
        for one in self.present.workloads:
            detail, zones = f"{one.ready} of {one.desired} Ready. {one.why}", [one.zone] if one.zone else []
            yield Spell("workload", str(one.ref), one.state, detail, one.since or now, now, sources=zones)
        for alarm in (alarm for alarm in self.alarms or () if alarm.state == "ALARM"):
            yield Spell("alarm", alarm.name, "firing", "", now, now)
        for guard in (guard for guard in self.guards or () if guard.state == "breached"):
            yield Spell("guard", guard.name, "breached", guard.detail, now, now)

    def _ended_at(self, spell: Spell, seen: list[Spell], is_shifted: bool, now: datetime) -> datetime | None:
        """None while it is not known to have ended."""
        if spell.kind == "alarm":
            return now if any(alarm.name == spell.name for alarm in self.alarms or ()) else None
        if spell.kind == "guard":
            return (
                now if any((guard.name, guard.state) == (spell.name, "pass") for guard in self.guards or ()) else None
            )
        if spell.kind == "zone" and not self.verdict.clears(spell.name, spell.sources, is_shifted):
            return None
        if not self.evidence:
            return None if spell.kind == "workload" else now
        if spell.kind == "zone":
            there = {node.name for node in self.evidence.objects.nodes if node.zone == spell.name}
            times = self._ready_times("/api/v1/nodes", there)[-1:] if NODES in spell.sources else []
        elif worse := [one.since for one in seen if one.key == ("workload", spell.name, "down")]:
            return worse[0]
        else:
            ref = next((ref for ref in self.evidence.cluster.groups if str(ref) == spell.name), None)
            times = self._ready_again(ref, spell.state) if ref else []
        return times[0] if times and times[0] >= spell.last_seen.replace(microsecond=0) else now

    def _ready_again(self, ref: Ref, state: str) -> list[datetime]:
        assert self.evidence
        own = {pod.name for pod in self.evidence.objects.pods if pod.workload == ref}
        times = self._ready_times(f"/api/v1/namespaces/{ref.namespace}/pods", own)
        return times[: max(minimum_now(self.evidence, ref), 1) if state == "down" else None][-1:]

    def _ready_times(self, path: str, names: set[str]) -> list[datetime]:
        """Kubernetes knows when, even if nobody was looking."""
        found = (one for one in self._clients.kube.listing(path, dict)[0] if one["metadata"]["name"] in names)
        conditions = (condition for one in found for condition in one.get("status", {}).get("conditions", []))
        ready = (c.get("lastTransitionTime") for c in conditions if (c["type"], c["status"]) == ("Ready", "True"))
        return sorted(filter(None, map(moment, ready)))


def survey(clients: Clients, zone: str = "") -> Survey:
    begun, objects = Survey(clients), None
    with suppress(ShiftbookError):  # the verdict then says so
        clients.reach_kubernetes()
        objects = read_cluster(clients.kube, clients.timing.retry)
    return begun.finish(objects, zone)


def longest_pause(settings: Settings) -> timedelta:
    """Between two looks of a watcher that is awake."""
    return timedelta(seconds=2 * (settings.watch.look + settings.evidence.patience))


def read_observations(clients: Clients) -> Observations:
    read = partial(clients.kube.config_map, records.NAMESPACE, _RECORD)
    return _decode(retrying(read, clients.timing.retry, retries=2).get("data", {}))


def note_written_up(clients: Clients) -> None:
    def revise(data: dict[str, str]) -> dict[str, str] | None:
        return _encode(msgspec.structs.replace(_decode(data), written_up=clock.now())) if data else None

    with suppress(ApiError):  # the next write-up may then repeat some of this one
        retrying(partial(records.update, clients.kube, _RECORD, _RECORD, revise), clients.timing.retry, retries=2)


def _decode(data: dict[str, str]) -> Observations:
    if data.get("version", str(VERSION)) != str(VERSION):
        raise NoGo(f"The record {records.NAMESPACE}/{_RECORD} needs a newer Shiftbook.")
    try:
        return msgspec.json.decode(data.get(_KEY, "{}"), type=Observations)
    except msgspec.DecodeError as error:
        raise NoGo(f"The record {records.NAMESPACE}/{_RECORD} cannot be read, so delete it: {error}.") from None


def _encode(observations: Observations) -> dict[str, str]:
    return {"version": str(VERSION), _KEY: msgspec.json.encode(observations).decode()}
