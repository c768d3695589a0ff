"""What someone must hear about while a cluster is held. `watch` and the sweep both look, and only one notifies."""

import math
from contextlib import suppress
from datetime import timedelta

from shiftbook import clock
from shiftbook.changes.comments import is_incident_of
from shiftbook.changes.incident import IncidentShift, incident_shifts
from shiftbook.changes.journal import Journal, Journals, read_journals
from shiftbook.changes.last_ended import last_ended, note_ended
from shiftbook.changes.lock import lock_holder
from shiftbook.changes.records import ensure_namespace
from shiftbook.clients.connection import Clients
from shiftbook.durations import format_duration, format_time
from shiftbook.errors import ApiError, Exit, TimedOut
from shiftbook.model.aws import Shift, resource_name
from shiftbook.observe.hold_checks import reverted
from shiftbook.report.result import Outcome
from shiftbook.runtime.notifications import Notifier
from shiftbook.runtime.run import Run, step
from shiftbook.settings import Settings


class Reminders(Notifier):
    def check_expiry(self) -> None:
        """Needs only ARC."""
        for shift in incident_shifts(self._clients):
            self._warn_if_expiring(shift, "run `shiftbook incident extend`")

    def check_hold(self, journals: Journals) -> None:
        """Only while no run has the lock, since one that does may be changing all this."""
        clients, incident = self._clients, journals.incident
        if incident and incident.hold:
            zone = incident.hold.zone
            active = [shift for shift in clients.arc.active_shifts(clients.arn) if shift.zone_id == zone.id]
            for joined in (shift for shift in active if shift.is_manual and not is_incident_of(clients.name, shift)):
                self._warn_if_expiring(joined, "have its owner extend it")
            if not active and shift_has_ended(clients, incident):
                self.send_once(
                    "warning",
                    f"lapsed {incident.run} {_own_shift(clients, incident)}",
                    f"Cluster {clients.name} is no longer shifted away from {zone}, and is still held.",
                    "If the zone is healthy, run `shiftbook incident end`. If not, run `shiftbook incident start`.",
                )
        for line in reverted(clients, journals.that_are("held")):
            title = f"Part of the hold on cluster {clients.name} is gone. {line}"
            advice = "To apply it again, run `shiftbook incident start` for the same zone."
            self.send_once("warning", f"{journals.readable[0].run} {line}", title, advice)

    def _warn_if_expiring(self, shift: Shift, remedy: str) -> None:
        """Three times, since one message may be lost or missed."""
        left = max((shift.expires - clock.now()).total_seconds(), 0) if shift.expires else math.inf
        if (third := left * 3 // self._settings.incident.warn_before) < 3:
            self.send_once(
                "warning",
                f"lapse {shift.id} {shift.expires} {third}",
                f"The shift of {resource_name(shift.resource)} expires in {format_duration(left)}.",
                f"At {format_time(shift.expires)}, traffic returns to {shift.zone_id}. To keep it away, {remedy}.",
            )


@step("Check on any incident")
def send_reminders(run: Run) -> None:
    clients, reminders = run.clients, Reminders(run.clients, run.settings)
    try:
        reminders.check_expiry()
    except ApiError as error:
        run.result.note_problem(Exit.REFUSED, f"The sweep cannot tell whether a shift is about to expire. {error}")
        return
    with suppress(ApiError, TimedOut):  # the sweep's next step reports it
        clients.reach_kubernetes()
        ensure_namespace(clients.kube)
        note_ended(clients.kube, "sweep")
        if not lock_holder(clients.kube):
            reminders.check_hold(read_journals(clients))
    if reminders.sent:
        run.result.steps.append(Outcome("Warn", "done", list(reminders.sent)))


def shift_has_ended(clients: Clients, incident: Journal) -> bool:
    """For one that ARC does not list as active. If it is not listed as ended either, it is too new to be listed."""
    return _own_shift(clients, incident) in ("", *(shift.id for shift in clients.arc.past_shifts(clients.arn)))


def _own_shift(clients: Clients, incident: Journal) -> str:
    changes = (entry.change for entry in incident.to_undo)
    return next((c.id for c in changes if isinstance(c, IncidentShift) and c.arn == clients.arn), "")


def is_watched(clients: Clients, settings: Settings) -> bool:
    """Whether anything would warn before a shift expires."""
    swept, lately = last_ended(clients.kube, "sweep"), timedelta(seconds=settings.incident.warn_before)
    return bool(lock_holder(clients.kube, "watch") or (swept and clock.now() - swept < lately))
