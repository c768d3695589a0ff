"""The part of `watch` that checks the zones' health. It notifies people, and never shifts."""

import threading
from contextlib import suppress
from datetime import datetime

from shiftbook import clock
from shiftbook.changes.journal import Journal, read_journals
from shiftbook.clients.connection import Clients
from shiftbook.clients.kube import path_to
from shiftbook.clients.mirror import Mirror
from shiftbook.durations import format_duration
from shiftbook.errors import ApiError, ShiftbookError
from shiftbook.incident.shift_decision import how_to_leave
from shiftbook.model.aws import Shift
from shiftbook.model.kube import Pod
from shiftbook.model.notices import Message, zone_trouble
from shiftbook.model.observations import AFTERMATH, Observations, Stretch, TroublePeriod
from shiftbook.model.readiness import ReadinessLog, TimedPod
from shiftbook.model.signals import NODES, ZoneHealth
from shiftbook.runtime.notifier import Notifier
from shiftbook.suggested_command import suggest
from shiftbook.zone_health.reading import HealthReading, longest_pause, read_zone_health
from shiftbook.zone_health.suspect import reason_from


class ZoneMonitor:
    def __init__(self, clients: Clients, notifier: Notifier, stopped: threading.Event) -> None:
        self._clients, self._notifier, self._stopped = clients, notifier, stopped
        self._watched: Stretch | None = None  # without a break
        self._told: dict[str, datetime] = {}  # by zone, the onset of the trouble that this watcher told of
        self._unrecorded: dict[str, datetime] = {}  # the same, where Kubernetes could not be reached then
        self._shift: Shift | None = None
        self._power_drills: dict[str, Journal] = {}
        # A workload can go down and come back between two checks, so the pods' events are followed too.
        self._pod_log = ReadinessLog()
        self._pods: Mirror[TimedPod] | None = None

    def check(self, shift: Shift | None) -> None:
        """Reads the zones' health, and notifies of each change. The advice depends on `shift`, the cluster's own."""
        found, self._shift = read_zone_health(self._clients), shift
        try:
            record, holds = self._record(found)
        except ShiftbookError:
            for zone in found.unhealthy_zones:
                self._tell_of_trouble(
                    found, zone, self._told.get(zone) or self._unrecorded.setdefault(zone, clock.now())
                )
            raise
        health, going_on = found.health(held := _zones_of(holds)), record.open_zone_troubles(clock.now())
        for zone in going_on.keys() & found.unhealthy_zones:
            self._tell_of_trouble(found, zone, self._unrecorded.get(zone, going_on[zone].since))
        for zone in going_on.keys() & held & health.keys():
            pending = set(health[zone].not_cleared_by)
            if health[zone].doubt == "no-traffic" and NODES not in pending and pending < set(going_on[zone].sources):
                self._tell_of_partial_recovery(going_on[zone], health[zone])
        for trouble in (trouble for trouble in record.troubles if trouble.kind == "zone" and trouble.name in health):
            if trouble.until and clock.now() - trouble.until < AFTERMATH and self._was_news(trouble, record, held):
                later = _zones_of([journal for journal in holds if journal.started > trouble.until])
                is_in_trouble_again = trouble.name in (*going_on, *later)
                self._tell_of_recovery(found, trouble, trouble.until, health[trouble.name], is_in_trouble_again)
        self._told = {zone: onset for zone, onset in self._told.items() if zone in going_on}
        self._unrecorded = {zone: onset for zone, onset in self._unrecorded.items() if zone in going_on}

    def _record(self, found: HealthReading) -> tuple[Observations, list[Journal]]:
        """Returns the observations with this reading added, and the holds that are open."""
        watched, self._watched = self._watched, None
        self._clients.reach_kubernetes()
        journals = read_journals(self._clients)
        holds, self._power_drills = journals.holds, journals.power_drills
        pods, now = self._follow_pods(), clock.now()
        sees_all = bool(found.forecasts and pods)
        is_unbroken = sees_all and watched and now - watched[1] < longest_pause(self._clients.settings)
        since = watched[0] if watched and is_unbroken else now
        record = found.record(_zones_of(holds), since, pods)
        self._watched = (since, now) if sees_all else None
        return record, holds

    def _follow_pods(self) -> ReadinessLog | None:
        """Returns the log of the pods' events, unless they are not arriving."""
        with suppress(ApiError):  # the write-up then counts this time as not watched
            kube, note = self._clients.kube, self._pod_log.note
            self._pods = self._pods or Mirror(kube, path_to(Pod), TimedPod, lambda: None, self._stopped, note)
        if not self._pods or self._pods.problem:
            return None
        self._pod_log.catch_up(self._pods.items, clock.now(), forget_before=clock.now() - AFTERMATH)
        return self._pod_log

    def _was_news(self, trouble: TroublePeriod, record: Observations, held: set[str]) -> bool:
        """Tells whether anyone was told of this trouble, and so should hear that it is over."""
        if trouble.name in self._told and self._told[trouble.name] <= trouble.last_seen:
            return True
        was_told = self._notifier.was_sent(_trouble_topic(trouble.name, trouble.since))
        return trouble in record.current and (trouble.name in held or was_told)

    def _tell_of_trouble(self, found: HealthReading, zone: str, onset: datetime) -> None:
        self._told[zone] = onset
        clients, advice = self._clients, found.verdict.summary
        if found.verdict.suspect:
            reason = reason_from(found.verdict.evidence[zone])
            command, obstacle = how_to_leave(clients.zone_as_known(zone), reason, self._shift, clients.settings)
            advice = " ".join(filter(None, [obstacle, command and f"To shift away: {command}"]))
        now = found.current_outage.headline(clock.now())
        lines = [now, f"{found.verdict.evidence_summary(zone)}.", f"For all the evidence: {suggest('status')}", advice]
        title = f"{zone} {found.current_outage.zones.get(zone, 'looks unhealthy')}, in cluster {clients.name}."
        if drill := self._power_drills.get(zone):
            title += " A drill has cut its power."
            lines.insert(0, f"{drill.owner} started that drill, run {drill.run}. An incident would restore the power.")
        message = Message("warning", title, "\n".join(filter(None, lines)), zone_trouble(zone))
        self._notifier.send_once(_trouble_topic(zone, onset), message)

    def _tell_of_partial_recovery(self, trouble: TroublePeriod, health: ZoneHealth) -> None:
        title = f"{trouble.name} may have recovered, in cluster {self._clients.name}."
        advice = f"Only a person can tell. Check the AWS Health Dashboard. {_how_to_end()}"
        message = Message("warning", title, f"{health.why}\n{advice}")
        self._notifier.send_once(f"may have recovered {trouble.name} {trouble.since}", message)

    def _tell_of_recovery(
        self,
        found: HealthReading,
        trouble: TroublePeriod,
        until: datetime,
        health: ZoneHealth,
        is_in_trouble_again: bool,
    ) -> None:
        lasted = format_duration((until - trouble.since).total_seconds())
        title = f"{trouble.name} has recovered, in cluster {self._clients.name}, after {lasted}."
        lines = [found.current_outage.headline(clock.now()), health.why, _how_to_end()]
        message = Message("warning", title, "\n".join(filter(None, lines)), is_good_news=True)
        is_new = self._notifier.send_once(f"recovered {trouble.name} {trouble.since}", message)
        if is_new and not is_in_trouble_again:
            self._notifier.resolve([zone_trouble(trouble.name)], title)


def _trouble_topic(zone: str, onset: datetime) -> str:
    return f"unhealthy {zone} {onset}"


def _zones_of(holds: list[Journal]) -> set[str]:
    return {journal.hold.zone.name for journal in holds if journal.hold}


def _how_to_end() -> str:
    return f"If an incident is open, end it with `{suggest('incident end')}`."
