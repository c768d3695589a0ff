"""The part of `watch` that looks at the zones. It tells people, and never shifts."""

from datetime import datetime

from shiftbook import clock
from shiftbook.changes.journal import Journal, read_journals
from shiftbook.clients.connection import Clients
from shiftbook.durations import format_duration
from shiftbook.errors import ShiftbookError
from shiftbook.incident.observing import Survey, longest_pause, survey
from shiftbook.model.notices import Message, zone_trouble
from shiftbook.model.observations import AFTERMATH, Spell, Stretch
from shiftbook.report.status import start_command
from shiftbook.runtime.notifier import Notifier


class Lookout:
    def __init__(self, clients: Clients, notifier: Notifier) -> None:
        self._clients, self._notifier = clients, notifier
        self._watched: Stretch | None = None  # without a break
        self._told: dict[str, datetime] = {}  # by zone, the onset. It has to do while the cluster keeps no record

    def look(self) -> None:
        found = survey(self._clients)
        try:
            spells, holds = self._record(found)
        except ShiftbookError:
            for zone in found.accused:
                self._tell_of_trouble(found, zone, self._told.setdefault(zone, clock.now()))
            raise
        onsets = {spell.name: spell.since for spell in spells if not spell.until}
        for zone in found.accused:
            self._tell_of_trouble(found, zone, self._told.get(zone, onsets[zone]))
        # A zone that was first told of without Kubernetes keeps that onset, or it would be told of twice.
        self._told = {zone: onset for zone, onset in self._told.items() if zone in onsets}
        for spell in spells:
            if spell.until and clock.now() - spell.until < AFTERMATH:
                later = (journal.hold.zone.name for journal in holds if journal.hold and journal.started > spell.until)
                is_in_trouble_again = spell.name in (*onsets, *later)
                self._tell_of_recovery(found, spell, spell.until, is_in_trouble_again)

    def _record(self, found: Survey) -> tuple[list[Spell], list[Journal]]:
        """Returns the zones' spells, and the holds that are open."""
        watched, self._watched, now = self._watched, None, clock.now()
        since = (
            watched[0]
            if watched and found.evidence and now - watched[1] < longest_pause(self._clients.settings)
            else now
        )
        self._clients.reach_kubernetes()
        holds = read_journals(self._clients).holds
        observations = found.record(bool(holds), since)
        self._watched = (since, now) if found.evidence else None
        return [spell for spell in observations.spells if spell.kind == "zone"], holds

    def _tell_of_trouble(self, found: Survey, zone: str, onset: datetime) -> None:
        settings, topic = self._clients.settings, f"unhealthy {zone} {onset}"
        now, name = found.present.headline(clock.now()), self._clients.name
        command = start_command(zone, found.verdict.evidence[zone], settings.fleet_name)
        advice = f"To shift away: {command}" if found.verdict.suspect else found.verdict.summary
        lines = [now, f"{found.verdict.accusation(zone)}.", "For all the evidence: shiftbook status", advice]
        title = f"{zone} {found.present.zones.get(zone, 'looks unhealthy')}, in cluster {name}."
        self._notifier.send_once(topic, Message("warning", title, "\n".join(filter(None, lines)), zone_trouble(zone)))

    def _tell_of_recovery(self, found: Survey, spell: Spell, until: datetime, is_in_trouble_again: bool) -> None:
        lasted = format_duration((until - spell.since).total_seconds())
        title = f"{spell.name} has recovered, in cluster {self._clients.name}, after {lasted}."
        advice = "If an incident is open, end it with `shiftbook incident end`."
        lines = [found.present.headline(clock.now()), found.verdict.coverage(spell.name), advice]
        message = Message("warning", title, "\n".join(filter(None, lines)), is_good_news=True)
        is_new = self._notifier.send_once(f"recovered {spell.name} {spell.since}", message)
        if is_new and not is_in_trouble_again:
            self._notifier.resolve([zone_trouble(spell.name)], title)
