"""Checks of whether an incident's shift has ended, and of whether anything would renew it."""

from datetime import timedelta

from shiftbook import clock
from shiftbook.changes.incident import IncidentShift
from shiftbook.changes.journal import Journal
from shiftbook.changes.last_ended import last_ended
from shiftbook.changes.lock import lock_holder
from shiftbook.clients.connection import Clients
from shiftbook.settings import Settings


def shift_has_ended(clients: Clients, incident: Journal) -> bool:
    """Returns whether a shift that ARC does not list as active has ended. It may only be too new to be listed."""
    return own_shift_id(clients, incident) in ("", *(shift.id for shift in clients.arc.past_shifts(clients.arn)))


def own_shift_id(clients: Clients, incident: Journal) -> str:
    changes = (entry.change for entry in incident.to_undo)
    return next((c.id for c in changes if isinstance(c, IncidentShift) and c.arn == clients.arn), "")


def is_watched(clients: Clients, settings: Settings) -> bool:
    """Returns whether anything would renew a shift, or warn before it expires."""
    swept, lately = last_ended(clients.kube, "sweep"), timedelta(seconds=settings.incident.warn_before)
    return bool(lock_holder(clients.kube, "watch") or (swept and clock.now() - swept < lately))
