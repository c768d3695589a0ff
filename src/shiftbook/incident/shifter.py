"""Gives one resource an incident's shift, whatever shift it has already. Keep the imports few: an outage waits."""

from __future__ import annotations

import logging
import math
import shlex
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from shiftbook import clock
from shiftbook.changes.comments import displaced_comment, incident_comment, is_incident_of, is_still_a_drills
from shiftbook.changes.incident import IncidentShift
from shiftbook.clients.connection import Clients
from shiftbook.clients.shiftables import chosen_among
from shiftbook.durations import format_duration, format_time, parse_duration
from shiftbook.errors import ApiError, BadInput, Denied, LoggedOut, NoGo, Refused, ShiftbookError, Transient
from shiftbook.incident.shift_decision import ShiftDecision, decide_shift
from shiftbook.model.aws import Shift, applied, resource_name
from shiftbook.model.incident import TimelineEvent
from shiftbook.model.shiftables import ShiftableKind
from shiftbook.settings import Settings
from shiftbook.text import listing, sentence
from shiftbook.waiting import (
    check_may_write,
    retrying,
    side_by_side,
    wait_until,
)

if TYPE_CHECKING:
    import boto3

log = logging.getLogger(__name__)

# In seconds.
_CLUSTER_SHIFT_TIMEOUT, _OTHER_SHIFT_TIMEOUT = 180, 20
_SILENCE_BEFORE_WARNING = 8


class ShiftRequest(Struct):
    zone: str
    reason: str = ""  # if none is given, the evidence on the zone becomes the reason
    expires: str | None = None
    now: bool = False
    replace: bool = False


def expiry_minutes(expires: str | None, settings: Settings) -> int:
    try:
        return settings.incident.minutes if expires is None else math.ceil(parse_duration(expires) / 60)
    except ValueError as error:
        raise BadInput(f"Bad expiry: {error}.") from None


def nothing_was_shifted(error: LoggedOut) -> Refused:
    return Refused(f"{error.why} Log in again; nothing was shifted.")


class Shifter:
    """Makes an incident's calls to ARC, and remembers what they did. `incident.shift` gives their order."""

    def __init__(self, clients: Clients, request: ShiftRequest, run: str) -> None:
        self.clients, self.request, self.run = clients, request, run
        self.zone = clients.zone(request.zone, needs_name=False)
        self.minutes = expiry_minutes(request.expires, clients.settings)
        self.spacing = 0 if request.now else clients.timing.shift_spacing
        self.shifts: dict[str, Shift] = {}  # by ARN, the shifts that are in place, whoever started them
        self.events: list[TimelineEvent] = []
        self.started_unseen = False  # a shift was started while ARC would not list the existing ones
        self.is_arc_silent = False  # ARC failed, or did not answer, when it was asked about the cluster
        self._unlogged: deque[str] = deque()
        self._taken_over: dict[str, float] = {}  # by ARN, when a drill's shift became the incident's
        self._registered: dict[str, list[str]] | None = None  # what ARC knows, by ARN, with its zones
        self._first_seen: dict[str, str] = {}  # by ARN, the id of the only shift that --replace may end

    @classmethod
    def connect(cls, settings: Settings, request: ShiftRequest, run: str, session: boto3.Session | None = None) -> Self:
        try:
            return cls(Clients(settings, session), request, run)
        except LoggedOut as error:
            raise nothing_was_shifted(error) from error

    @property
    def is_shifted(self) -> bool:
        return self.clients.arn_if_known in self.shifts

    @property
    def own_shifts(self) -> dict[str, IncidentShift]:
        """By ARN, the shifts that belong to the incident. A shift that it only joined is left out."""
        ours = (shift for shift in self.shifts.values() if is_incident_of(self.clients.name, shift))
        return {shift.resource: self._wanted(shift.resource, shift.id) for shift in ours}

    def decide_for_cluster(self) -> ShiftDecision:
        with self._warning_if_arc_is_silent():
            return self.decide(retrying(lambda: self.clients.arn, self.clients.timing.retry, retries=2))

    def decide(self, arn: str) -> ShiftDecision:
        """Reads the resource's shifts, and returns what to do about them."""
        arc = self.clients.arc
        try:
            listed = retrying(partial(arc.shifts_from_either_list, arn), self.clients.timing.retry / 2, retries=3)
        except Transient as error:
            log.warning("%s Going on without knowing what shifts there are.", error)
            return ShiftDecision(self._wanted(arn), "start", shifts_unknown=True)
        now = clock.now()
        active = [s for s in listed if not arc.has_seen_end(s) and not (s.is_manual and (s.expires or now) < now)]
        top_id = top.id if (top := applied(active)) else ""
        may_replace = self.request.replace and self._first_seen.setdefault(arn, top_id) == top_id
        return decide_shift(self._wanted(arn), self.clients.name, active, may_replace)

    def registered_in_zone(self, kind: ShiftableKind) -> list[str]:
        """Returns the ARNs of that kind to shift, as ARC knows them. So their own service need not answer."""
        if self._registered is None:  # ARC is asked until it has answered once
            self._registered = self.clients.arc.resources()
        zone = {self.zone.id, self.zone.name}
        in_zone = [arn for arn, zones in self._registered.items() if zone.intersection(zones)]
        return chosen_among(self.clients, kind, in_zone)

    def end_other_shift(self, other: Shift) -> bool:
        """Cancels a shift that is in the way. Returns False for a rehearsal that would not be cancelled.

        The incident's own shift interrupts such a rehearsal anyway.
        """
        arc = self.clients.arc
        with suppress(ApiError):  # a mistyped zone id must not cost the existing shift
            if (known := arc.resource(other.resource)) and known.zone_ids and self.zone.id not in known.zone_ids:
                raise BadInput(f"{other.resource} is not in {self.zone}. Its zones: {listing(known.zone_ids)}.")
        if is_still_a_drills(other):
            with suppress(ApiError):
                arc.renew(other, 1, displaced_comment(other))
        try:
            retrying(lambda: arc.cancel(other), self.clients.timing.retry, retries=0 if other.is_rehearsal else 3)
        except ApiError:
            if other.is_rehearsal:
                return False
            raise
        self._note(f"Ended {other}, on {resource_name(other.resource)}.")
        return True

    def shift_cluster(self, decision: ShiftDecision | None) -> None:
        """Shifts the cluster. With no decision, it first reads the cluster's shifts."""
        with self._warning_if_arc_is_silent():
            self._shift(self.clients.arn, _CLUSTER_SHIFT_TIMEOUT, decision)

    def shift_each(self, arns: Iterable[str], timeout: float = _OTHER_SHIFT_TIMEOUT) -> dict[str, str]:
        """Shifts those that are not shifted yet, side by side. Returns the error of each that failed, by its ARN."""
        errors = {}

        def shift(arn: str) -> None:
            try:
                check_may_write(arn)
                self._shift(arn, timeout)
            except ShiftbookError as error:
                errors[arn] = str(error)

        side_by_side([partial(shift, arn) for arn in dict.fromkeys(arns) if arn not in self.shifts], lambda _: None)
        return errors

    def check_takeovers(self, after: float) -> None:
        """Repairs each shift that was a drill's, `after` seconds from when it was taken over.

        The drill may have sent a renewal or a cancel just before the takeover.
        """
        for arn, at in list(self._taken_over.items()):
            time.sleep(max(at + after - clock.monotonic(), 0))
            promised, found = self.shifts[arn], self.decide(arn).found
            if not found or found.id != promised.id:
                self._shift(arn, _OTHER_SHIFT_TIMEOUT)
            elif found.expires and promised.expires and found.expires < promised.expires - timedelta(seconds=1):
                self._record(self._renew(found), "had its expiry cut by the drill. It is shifted again")

    def add_reason(self, reason: str) -> None:
        """Writes the reason into the comment of each shift that this run started without one."""
        name = self.clients.name
        self.request.reason, without = reason, incident_comment(self.run, name, "")
        for shift in (shift for shift in self.shifts.values() if shift.comment == without):
            with suppress(ApiError):  # the journal and the notification have the reason too
                self.clients.arc.renew(shift, None, incident_comment(self.run, name, reason))

    def has_ended(self) -> bool:
        """Tells whether the cluster's shift is gone. Someone may have ended the incident while this run slept."""
        with suppress(ApiError):
            return all(shift.zone_id != self.zone.id for shift in self.clients.arc.active_shifts(self.clients.arn))
        return False

    def log_events(self) -> None:
        with suppress(IndexError):  # once it is empty. Other threads log these too
            while True:
                log.info("%s", self._unlogged.popleft())

    def aws_command(self) -> str:
        """Returns the AWS CLI command for the cluster's shift. Its comment marks the shift as the incident's."""
        clients, profile = self.clients, self.clients.settings.profile
        where = ["--region", clients.aws.region, *(["--profile", profile] if profile else [])]
        query = ["aws", "eks", "describe-cluster", *where, "--name", clients.name, "--query", "cluster.arn"]
        arn = shlex.quote(clients.arn_if_known) if clients.arn_if_known else f'"$({shlex.join(query)} --output text)"'
        shift = ["--away-from", self.zone.id, "--expires-in", f"{self.minutes}m"]
        shift += ["--comment", incident_comment(self.run, clients.name, self.request.reason)]
        return f"aws arc-zonal-shift start-zonal-shift {shlex.join([*where, *shift])} --resource-identifier {arn}"

    def describe_silence(self) -> str:
        may_be_shifted = self.clients.arn_if_known in self.clients.arc.unanswered_starts
        doubt = ", unless a request that got no answer has arrived" if may_be_shifted else ""
        return f"Cluster {self.clients.name} is NOT shifted yet{doubt}. ARC does not answer."

    @contextmanager
    def _warning_if_arc_is_silent(self) -> Iterator[None]:
        """Warns after a few seconds without an answer, since the retries take minutes."""
        (timer := threading.Timer(_SILENCE_BEFORE_WARNING, self._warn_of_silence)).daemon = True
        timer.start()
        try:
            yield
        except Transient:
            self._warn_of_silence()
            raise
        except NoGo:  # so ARC did answer
            self.is_arc_silent = False
            raise
        else:
            self.is_arc_silent = False
        finally:
            timer.cancel()

    def _warn_of_silence(self) -> None:
        if not self.is_arc_silent and not self.is_shifted:
            self.is_arc_silent = True
            log.warning("%s To shift it from another machine, run: %s", self.describe_silence(), self.aws_command())

    def _shift(self, arn: str, timeout: float, decision: ShiftDecision | None = None) -> None:
        """Tries until the resource is shifted. Each try but the first decides afresh, so a lost reply does no harm."""
        first, logged = [decision] if decision else [], set[str]()

        def obstacle() -> str | None:
            try:
                self._apply(first.pop() if first else self.decide(arn))
            except ApiError as error:
                if not (error.is_about_another_shift or isinstance(error, Transient)):
                    raise
                if isinstance(error, Transient) and arn == self.clients.arn_if_known:
                    self._warn_of_silence()
                if str(error) not in logged:  # it tries every second
                    logged.add(str(error))
                    log.warning("%s Trying again for up to %s.", error, format_duration(timeout))
                return str(error).rstrip(".")
            return None

        wait_until(f"ARC to shift {resource_name(arn)}", obstacle, timeout, min(self.clients.timing.poll, 1))

    def _apply(self, decision: ShiftDecision) -> None:
        arn, found, comment = decision.shift.arn, decision.found, decision.shift.comment(self.clients.name)
        match decision.action:
            case "refuse":
                raise NoGo(decision.why)
            case "join" if found:
                self.shifts[arn] = found
                self._note(decision.why)
            case "keep" if found and self.clients.arc.is_still_active(found):
                self._record(found, "is shifted" if found.comment == comment else "was already shifted")
            case "keep":  # ARC still lists a shift that has ended
                self._apply(self.decide(arn))
            case "take-over" if found:
                self._record(self._renew(found), "had a drill's shift, which is taken over. It is shifted")
                self._taken_over[arn] = clock.monotonic()
            case "replace" if found and self.end_other_shift(found):
                self._apply(self.decide(arn))
            case _:
                self.started_unseen |= decision.shifts_unknown
                self._record(self._start(arn, comment), "is shifted")

    def _start(self, arn: str, comment: str) -> Shift:
        try:
            return self.clients.arc.start(arn, self.zone.id, self.minutes, comment)
        except Denied as error:
            if not error.is_about_registration:
                raise
            why = "It is not onboarded, or these credentials are for another account."
            raise NoGo(f"ARC does not know {arn}. {why}") from None

    def _renew(self, shift: Shift) -> Shift:
        minutes = max(self.minutes, shift.minutes_left(clock.now()))  # a person may have extended it
        return self.clients.arc.renew(shift, minutes, self._wanted(shift.resource).comment(self.clients.name))

    def _wanted(self, arn: str, shift_id: str = "") -> IncidentShift:
        return IncidentShift(arn, self.zone, self.run, self.request.reason, self.minutes, shift_id)

    def _record(self, shift: Shift, how: str) -> None:
        self.shifts[shift.resource] = shift
        name = sentence(resource_name(shift.resource))
        self._note(f"{name} {how} away from {self.zone}, until {format_time(shift.expires)}.")

    def _note(self, text: str) -> None:
        self.events.append(TimelineEvent(text))
        self._unlogged.append(text)
        if self.is_shifted:  # printing imports Rich, and the cluster's shift must not wait for that
            self.log_events()
