"""Reads what is wrong now, and records that in the cluster for the next poll and for the write-up."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property, partial

from shiftbook import clock
from shiftbook.changes.observations import observations_or_error, update_observations
from shiftbook.clients.collect import read_cluster
from shiftbook.clients.conditions import read_alarms, read_guards
from shiftbook.clients.connection import Clients
from shiftbook.clients.data_stores import read_data_stores, with_data_stores
from shiftbook.clients.instances import newest_snapshots
from shiftbook.errors import ShiftbookError
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.conditions import AlarmState
from shiftbook.model.health import Health, health_by_zone
from shiftbook.model.incident import Stuck
from shiftbook.model.kube import moment
from shiftbook.model.load import Usage
from shiftbook.model.objects import Objects
from shiftbook.model.observations import Observations, TroublePeriod
from shiftbook.model.readiness import ReadinessLog
from shiftbook.model.signals import NODES, GuardState, ZoneHealth, ZoneVerdict
from shiftbook.settings import Settings
from shiftbook.waiting import outcomes, read_with_timeout, start_reading
from shiftbook.zone_health.current_outage import CurrentOutage, find_current_outage
from shiftbook.zone_health.decision import describe, health_of_zones, zone_health
from shiftbook.zone_health.next_steps import cannot_help, volumes_in
from shiftbook.zone_health.sources import ZoneSignals
from shiftbook.zone_health.suspect import find_suspect
from shiftbook.zone_health.workload_outages import WorkloadOutages

_LEAST_PATIENCE = 1.5  # seconds, for a read that could start only late


class HealthReading:
    """One reading of every source. Its calls to AWS start when it is made, while the caller reads the cluster."""

    def __init__(self, clients: Clients, seconds: float | None = None) -> None:
        self._clients, self.signals = clients, ZoneSignals(clients, seconds)
        self._stores = start_reading(partial(read_data_stores, clients, self.signals.seconds_left))
        self._alarms = start_reading(lambda: read_alarms(clients, clients.settings, clients.arc.resource(clients.arn)))
        self._guards = start_reading(partial(read_guards, clients, clients.settings))
        self._earlier: Observations | str = Observations()
        self.forecasts: ClusterForecasts | None = None
        self.current_outage, self.verdict = CurrentOutage(), ZoneVerdict()

    def finish(
        self, objects: Objects | None, zones: Collection[str] = (), health: dict[str, Health] | None = None
    ) -> "HealthReading":
        """Waits for the sources, and weighs them with the cluster.

        `objects` is None if the cluster could not be read in full. `zones` are included even if they have no node.
        """
        if objects and not objects.unread.keys() & {"Node", "Pod"}:
            with_data_stores(objects, self._stores.result())
            self.forecasts = ClusterForecasts(Cluster(objects), self._clients.settings, with_certainty=False)
            self.current_outage = find_current_outage(self.forecasts, clock.now())
            health = health_by_zone(objects.nodes, objects.pods, clock.now())
        if health is not None:
            self._earlier = observations_or_error(self._clients)
        emptied = self.current_outage.zones.keys() - (health or {}).keys()
        self.verdict = find_suspect(health, self.signals.sources(), [*zones, *self._clients.settings.zones], emptied)
        return self

    def add_usage(self, usage: list[Usage]) -> None:
        """Makes the forecasts use these readings, where they would have used the HPAs' own."""
        if self.forecasts and usage:
            self.forecasts.objects.usage = usage
            self.forecasts = ClusterForecasts(self.forecasts.cluster, self._clients.settings, with_certainty=False)

    def health(self, shifted: Collection[str]) -> dict[str, ZoneHealth]:
        return health_of_zones(self.verdict, self._earlier, shifted, clock.now())

    @cached_property
    def alarms(self) -> list[AlarmState] | None:
        return None if isinstance(found := self._alarms_or_error, BaseException) else found

    @property
    def alarm_concerns(self) -> list[str]:
        """Returns a sentence for each outcome alarm that is firing, or one that says why they could not be read."""
        if isinstance(found := self._alarms_or_error, BaseException):
            return [f"The alarms cannot be read. {found}"]
        return [f"Alarm {one.name} is firing." for one in found if (one.state, one.role) == ("ALARM", "outcome")]

    @cached_property
    def _alarms_or_error(self) -> list[AlarmState] | BaseException:
        return outcomes(max(self.signals.seconds_left, _LEAST_PATIENCE), "CloudWatch", [self._alarms])[0]

    @cached_property
    def guards(self) -> list[GuardState] | None:
        (found,) = outcomes(self.signals.seconds_left, "Prometheus", [self._guards])
        return found if isinstance(found, list) else None

    @property
    def unhealthy_zones(self) -> list[str]:
        verdict = self.verdict
        return [verdict.suspect] if verdict.suspect else [zone for zone in verdict.evidence if verdict.against(zone)]

    def cannot_help(self, zone: str) -> list[Stuck]:
        if not self.forecasts:
            return []
        volumes = [
            volume for claims in volumes_in(self.forecasts, zone).values() for volume in claims.values() if volume
        ]
        snapshots, patience = None, max(self.signals.seconds_left, _LEAST_PATIENCE)
        with suppress(ShiftbookError):  # each entry then says so
            snapshots = read_with_timeout(patience, "EC2", partial(newest_snapshots, self._clients.aws, volumes))
        return cannot_help(self.forecasts, zone, snapshots, clock.now())

    def record(
        self, shifted: Collection[str], since: datetime | None = None, pods: ReadinessLog | None = None
    ) -> Observations:
        """Adds this reading to the cluster's record. On an ordinary day, nothing is written.

        A caller that follows the pods' events gives their log in `pods`, and says `since` when it has had no break.
        """
        now, outages = clock.now(), WorkloadOutages(self._clients, self.forecasts, pods) if self.forecasts else None
        seen = list(self._troubles(shifted, now))
        matters = bool(shifted) or any(trouble.kind == "zone" for trouble in seen)

        def change(stored: Observations) -> Observations:
            going_on = {trouble.key for trouble in stored.current if not trouble.until}
            if not (matters or going_on):
                return stored
            ended_at = partial(self._ended_at, seen=seen, shifted=shifted, outages=outages, now=now)
            worth_noting = [trouble for trouble in seen if matters or trouble.key in going_on]
            missed = outages.missed_by(stored) if outages and matters else []
            return stored.after(worth_noting, ended_at, (since or now, now), missed)

        return update_observations(self._clients, change)

    def _troubles(self, shifted: Collection[str], now: datetime) -> Iterator[TroublePeriod]:
        for zone, health in self.health(shifted).items():
            if readings := health.trouble:
                since, sources = min(r.since or now for r in readings), [reading.key for reading in readings]
                yield TroublePeriod("zone", zone, "unhealthy", describe(readings), since, now, sources=sources)
        for one in self.current_outage.workloads:
            detail, zones = f"{one.ready} of {one.desired} Ready. {one.why}", [one.zone] if one.zone else []
            yield TroublePeriod("workload", str(one.ref), one.state, detail, one.since or now, now, sources=zones)
        for alarm in (alarm for alarm in self.alarms or () if alarm.state == "ALARM"):
            yield TroublePeriod("alarm", alarm.name, "firing", "", now, now)
        for guard in (guard for guard in self.guards or () if guard.state == "breached"):
            yield TroublePeriod("guard", guard.name, "breached", guard.detail, now, now)

    def _ended_at(
        self,
        trouble: TroublePeriod,
        seen: list[TroublePeriod],
        shifted: Collection[str],
        outages: WorkloadOutages | None,
        now: datetime,
    ) -> datetime | None:
        """Returns when the trouble ended, or None if it is not known to have ended."""
        if trouble.kind == "alarm":
            return now if any(alarm.name == trouble.name for alarm in self.alarms or ()) else None
        if trouble.kind == "guard":
            return (
                now if any((guard.name, guard.state) == (trouble.name, "pass") for guard in self.guards or ()) else None
            )
        if trouble.kind == "workload":
            if worse := [one.since for one in seen if one.key == ("workload", trouble.name, "down")]:
                return worse[0]
            return (outages.end_of(trouble) or now) if outages else None
        readings = self.verdict.evidence.get(trouble.name)
        if not readings or zone_health(trouble.name, readings, trouble, trouble.name in shifted).not_cleared_by:
            return None
        back = self._last_node_back(trouble.name) if NODES in trouble.sources else None
        return back if back and back >= trouble.last_seen.replace(microsecond=0) else now

    def _last_node_back(self, zone: str) -> datetime | None:
        """Returns when the zone's last node became Ready.

        Kubernetes records that, even if Shiftbook was not running.
        """
        there = {node.name for node in self.forecasts.objects.nodes if node.zone == zone} if self.forecasts else set()
        found = (
            one for one in self._clients.kube.listing("/api/v1/nodes", dict)[0] if one["metadata"]["name"] in there
        )
        conditions = (condition for one in found for condition in one.get("status", {}).get("conditions", []))
        ready = (c.get("lastTransitionTime") for c in conditions if (c["type"], c["status"]) == ("Ready", "True"))
        return max(filter(None, map(moment, ready)), default=None)


def read_zone_health(clients: Clients, zones: Collection[str] = ()) -> HealthReading:
    reading, objects = HealthReading(clients), None
    with suppress(ShiftbookError):  # the verdict then says so
        clients.reach_kubernetes()
        objects = read_cluster(clients.kube, clients.timing.retry)
    return reading.finish(objects, zones)


def longest_pause(settings: Settings) -> timedelta:
    """Returns the longest time between two polls of a `watch` that is working."""
    return timedelta(seconds=2 * (settings.watch.look + settings.evidence.patience))
