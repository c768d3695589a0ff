"""Starting an incident's shift. It needs only ARC, and imports little, since nothing else happens until it is done."""

from __future__ import annotations

import logging
import math
import shlex
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct

from shiftbook import clock
from shiftbook.changes.comments import displaced_comment, incident_comment, is_still_a_drills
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
    read_with_timeout,
    retrying,
    side_by_side,
    wait_until,
    writing_in_background,
)

if TYPE_CHECKING:
    import boto3

log = logging.getLogger(__name__)

# In seconds.
_CLUSTER_SHIFT_TIMEOUT, _OTHER_SHIFT_TIMEOUT, _BALANCERS_HEAD_START, _COUNTDOWN_STEP = 180, 20, 5, 10
DISCOVERY_TIMEOUT = 10
_SILENCE_BEFORE_WARNING = 8


class ShiftRequest(Struct):
    zone: str
    reason: str = ""  # the evidence takes its place
    expires: str | None = None
    now: bool = False
    replace: bool = False


def expiry_minutes(expires: str | None, settings: Settings) -> int:
    try:
        return settings.incident.minutes if expires is None else math.ceil(parse_duration(expires) / 60)
    except ValueError as error:
        raise BadInput(f"Bad expiry: {error}.") from None


class ShiftStarter:
    """Call `prepare` and then `shift_cluster`, both inside `with starter.writers`."""

    def __init__(
        self,
        settings: Settings,
        request: ShiftRequest,
        run: str,
        session: boto3.Session | None = None,
        clients: Clients | None = None,
    ) -> None:
        self.request, self._settings, self.run = request, settings, run
        self.minutes = expiry_minutes(request.expires, settings)
        self.spacing = 0 if request.now else settings.timing.shift_spacing
        self.shifts: dict[str, Shift] = {}  # by resource, those in place, whoever started them
        self.ours: dict[str, IncidentShift] = {}
        self.events: list[TimelineEvent] = []
        self.blind = False  # it started a shift without seeing what others there were
        self.unanswered: set[str] = set()  # resources whose start may have landed
        self.is_out_of_reach = False  # ARC failed, or was silent, when asked about the cluster
        self.writers = ExitStack()  # those that work beside the cluster's shift, which never waits for them
        self._logged = 0
        self._taken_over: dict[str, float] = {}
        self._ended: set[str] = set()  # ARC may go on listing them
        self._first_seen: dict[str, str] = {}  # by resource, the only shift that --replace may end
        self._failure: ShiftbookError | None = None
        self._known: dict[str, list[str]] | None = None  # all that ARC knows, and its zones
        self._not_before = 0.0
        self._last_look: tuple[float, ShiftDecision] | None = None
        with self.explaining_a_log_out():
            self.clients = clients or Clients(settings, session)
            self.zone = self.clients.zone(request.zone, needs_name=False)

    @contextmanager
    def explaining_a_log_out(self) -> Iterator[None]:
        try:
            yield
        except LoggedOut as error:
            if self.events or self.unanswered:
                raise
            raise Refused(f"{error.why} Log in again; nothing was shifted.") from error

    def start_early(self) -> None:
        """At once, unless that means a countdown. What goes wrong is raised later, by `prepare`."""
        try:
            if (decision := self.plan_cluster()).action != "replace" or not self.spacing:
                with self.writers:
                    self.prepare(decision)
                    self.shift_cluster()
        except ShiftbookError as error:
            self._failure = error

    def plan_cluster(self) -> ShiftDecision:
        with self._warning_if_out_of_reach():
            return self._plan(retrying(lambda: self.clients.arn, self.clients.timing.retry, retries=2))

    def plan_balancers(self) -> list[ShiftDecision] | None:
        """Returns a move for each registered load balancer and group, or None if they are not found in time."""

        def plan_all() -> list[ShiftDecision]:
            return [self._plan(arn) for kind in self._settings.shifted_kinds for arn in self._registered(kind)]

        with suppress(ShiftbookError):  # it is reported after the shift
            return read_with_timeout(_BALANCERS_HEAD_START, "ARC", plan_all)
        return None

    def prepare(self, decision: ShiftDecision | None) -> float:
        """Ends a shift that is in the way, and shifts load balancers. Returns how long the cluster must wait."""
        if self._failure:
            raise self._failure
        if self.shifts:  # by `start_early`
            return 0
        if (decision := decision or self.plan_cluster()).action == "refuse":
            raise NoGo(decision.why)
        self._last_look = clock.monotonic(), decision
        if decision.action == "replace" and self._end(decision):
            self._not_before = clock.monotonic() + self.spacing
        if self._may_have_others():
            self._start_balancers(deadline=clock.monotonic() + _BALANCERS_HEAD_START)
        return max(self._not_before - clock.monotonic(), 0)

    def shift_cluster(self) -> None:
        if (arn := self.clients.arn) not in self.shifts:
            assert self._last_look, "prepare comes first"
            self._count_down()
            looked, decision = self._last_look
            is_fresh = decision.action != "replace" and clock.monotonic() - looked < 1
            with self._warning_if_out_of_reach():
                self._shift(arn, _CLUSTER_SHIFT_TIMEOUT, decision if is_fresh else None)

    @property
    def is_shifted(self) -> bool:
        return self._cluster_arn in self.shifts

    @property
    def not_shifted_yet(self) -> str:
        doubt = ", unless a request that got no answer has arrived" if self._cluster_arn in self.unanswered else ""
        return f"Cluster {self.clients.name} is NOT shifted yet{doubt}. ARC does not answer."

    @property
    def aws_command(self) -> str:
        """The command that shifts the cluster. By its comment, Shiftbook later knows the shift as the incident's."""
        settings, name = self._settings, self.clients.name
        where = ["--region", self.clients.aws.region, *(["--profile", settings.profile] if settings.profile else [])]
        look_up = shlex.join(["aws", "eks", "describe-cluster", *where, "--name", name, "--query", "cluster.arn"])
        arn = shlex.quote(self._cluster_arn) if self._cluster_arn else f'"$({look_up} --output text)"'
        shift = ["--away-from", self.zone.id, "--expires-in", f"{self.minutes}m"]
        shift += ["--comment", incident_comment(self.run, name, self.request.reason)]
        return f"aws arc-zonal-shift start-zonal-shift {shlex.join([*where, *shift])} --resource-identifier {arn}"

    def add_reason(self, reason: str) -> None:
        """Writes it into the comment of each shift that this run started with no reason."""
        name = self.clients.name
        self.request.reason, without = reason, incident_comment(self.run, name, "")
        for shift in (shift for shift in self.shifts.values() if shift.comment == without):
            with suppress(ApiError):  # the journal and the notification have it too
                self.clients.arc.renew(shift, None, incident_comment(self.run, name, reason))

    def has_ended(self) -> bool:
        """This run may have slept since it shifted the cluster, and someone else have ended the incident."""
        with suppress(ApiError):
            return all(shift.zone_id != self.zone.id for shift in self.clients.arc.active_shifts(self.clients.arn))
        return False

    def find_registered(self, kind: ShiftableKind) -> list[str]:
        """Returns the ARNs that ARC knows, so that they are shifted even if their own service does not answer."""
        find = partial(retrying, partial(self._registered, kind), self.clients.timing.retry, retries=2)
        return read_with_timeout(DISCOVERY_TIMEOUT, f"the {kind.noun}s", find)

    def shift_each(self, arns: Iterable[str], patience: float = _OTHER_SHIFT_TIMEOUT) -> dict[str, str]:
        """Shifts those that are not shifted yet, side by side. Returns the error of each that failed, by its ARN."""
        errors = {}

        def shift(arn: str) -> None:
            try:
                check_may_write(arn)
                self._shift(arn, patience)
            except ShiftbookError as error:
                errors[arn] = str(error)

        side_by_side([partial(shift, arn) for arn in dict.fromkeys(arns) if arn not in self.shifts], lambda _: None)
        return errors

    def check_takeovers(self, after: float) -> None:
        """The drill may have had a renewal or a cancel on its way. It looks `after` seconds from the takeover."""
        for arn, at in list(self._taken_over.items()):
            time.sleep(max(at + after - clock.monotonic(), 0))
            promised, found = self.shifts[arn], self._plan(arn).found
            if not found or found.id != promised.id:
                self._shift(arn, _OTHER_SHIFT_TIMEOUT)
            elif found.expires and promised.expires and found.expires < promised.expires - timedelta(seconds=1):
                self._record(self._renew(found), "had its expiry cut by the drill. It is shifted again")

    def _start_balancers(self, deadline: float) -> None:
        """Returns by the deadline. What is not done by then is tried again, and reported, after the cluster's shift."""

        def shift_all() -> None:
            for kind in self._settings.shifted_kinds:
                with suppress(ShiftbookError):  # one kind's API may be down, and the other's not
                    arns = read_with_timeout(deadline - clock.monotonic(), kind.noun, partial(self._registered, kind))
                    self.shift_each(arns, patience=_BALANCERS_HEAD_START / 4)

        left = deadline - clock.monotonic()
        wait([self.writers.enter_context(writing_in_background(left, "load balancers", shift_all))], left)

    def _may_have_others(self) -> bool:
        settings = self._settings
        return any(settings.cluster_resources != [] or settings.listed(kind) for kind in settings.shifted_kinds)

    def _registered(self, kind: ShiftableKind) -> list[str]:
        """Returns the ARNs of that kind that are to be shifted, are registered, and are in the zone."""
        if self._known is None:
            self._known = self.clients.arc.resources()
        in_zone = [arn for arn, zones in self._known.items() if {self.zone.id, self.zone.name}.intersection(zones)]
        return chosen_among(self.clients, kind, in_zone)

    @property
    def _cluster_arn(self) -> str:
        """As far as it is known with no call. Empty if it is not."""
        return vars(self.clients).get("arn") or self._settings.cluster_arn or ""

    @contextmanager
    def _warning_if_out_of_reach(self) -> Iterator[None]:
        """The retries take minutes, so a person hears of a silent ARC long before they end."""
        (timer := threading.Timer(_SILENCE_BEFORE_WARNING, self._warn_out_of_reach)).daemon = True
        timer.start()
        try:
            yield
        except Transient:
            self._warn_out_of_reach()
            raise
        except NoGo:  # which ARC's answer led to
            self.is_out_of_reach = False
            raise
        else:
            self.is_out_of_reach = False
        finally:
            timer.cancel()

    def _warn_out_of_reach(self) -> None:
        if not self.is_out_of_reach and not self.is_shifted:
            self.is_out_of_reach = True
            log.warning("%s To shift it from another machine, run: %s", self.not_shifted_yet, self.aws_command)

    def _count_down(self) -> None:
        if self._not_before > clock.monotonic():
            self._log_events()
            log.warning("EKS and Karpenter need %s between two shifts. --now skips it.", format_duration(self.spacing))
        while (left := self._not_before - clock.monotonic()) > 0:
            log.info("Shifting away from %s in %s.", self.zone, format_duration(left))
            time.sleep(min(left, _COUNTDOWN_STEP))

    def _shift(self, arn: str, patience: float, decision: ShiftDecision | None = None) -> None:
        moves, said = [decision] if decision else [], set[str]()

        def obstacle() -> str | None:
            try:
                self._apply(moves.pop() if moves else self._plan(arn))
            except ApiError as error:
                # The call has no client token, so after a lost reply the conflict is with our own shift.
                if not (error.is_about_another_shift or isinstance(error, Transient)):
                    raise
                if error.is_about_another_shift or not 400 <= error.status < 500:  # any other is a clear no
                    self.unanswered.add(arn)
                if isinstance(error, Transient) and arn == self._cluster_arn:
                    self._warn_out_of_reach()
                if str(error) not in said:  # it tries every second
                    said.add(str(error))
                    log.warning("%s Trying again for up to %s.", error, format_duration(patience))
                return str(error).rstrip(".")
            return None

        wait_until(f"ARC to shift {resource_name(arn)}", obstacle, patience, min(self.clients.timing.poll, 1))

    def _apply(self, decision: ShiftDecision) -> None:
        arn, found, comment = decision.shift.arn, decision.found, decision.shift.comment(self.clients.name)
        if decision.action == "refuse":
            raise NoGo(decision.why)
        if found and decision.action == "join":
            self.shifts[arn] = found
            self._note(decision.why)
        elif found and decision.action == "keep" and not self.clients.arc.is_still_active(found):
            self._ended.add(found.id)
            self._apply(self._plan(arn))
        elif found and decision.action == "keep":
            self._record(found, "is shifted" if found.comment == comment else "was already shifted")
        elif found and decision.action == "take-over":
            self._record(self._renew(found), "had a drill's shift, which is taken over. It is shifted")
            self._taken_over[arn] = clock.monotonic()
        elif decision.action == "replace" and self._end(decision):
            self._apply(self._plan(arn))
        else:
            self.blind |= decision.blind
            try:
                started = self.clients.arc.start(arn, self.zone.id, self.minutes, comment)
            except Denied as error:
                if not error.is_about_registration:
                    raise
                why = "It is not onboarded, or these credentials are for another account."
                raise NoGo(f"ARC does not know {arn}. {why}") from None
            self._record(started, "is shifted")

    def _end(self, decision: ShiftDecision) -> bool:
        """False for a practice run that would not be cancelled, and which our shift will interrupt anyway."""
        arc, other = self.clients.arc, decision.found
        assert other
        with suppress(ApiError):  # a mistyped id must not cost the shift that there is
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
        self._ended.add(other.id)
        self._note(f"Ended {other}, on {resource_name(other.resource)}.")
        return True

    def _plan(self, arn: str) -> ShiftDecision:
        try:
            read = partial(self.clients.arc.shifts_from_either_list, arn)
            listed = retrying(read, self.clients.timing.retry / 2, retries=3)
        except Transient as error:
            log.warning("%s Going on without knowing what shifts there are.", error)
            return ShiftDecision(self._wanted(arn), "start", blind=True)
        now = clock.now()
        active = [s for s in listed if s.id not in self._ended and not (s.is_manual and (s.expires or now) < now)]
        top_id = top.id if (top := applied(active)) else ""
        may_replace = self.request.replace and self._first_seen.setdefault(arn, top_id) == top_id
        return decide_shift(self._wanted(arn), self.clients.name, active, may_replace)

    def _wanted(self, arn: str, shift_id: str = "") -> IncidentShift:
        return IncidentShift(arn, self.zone, self.run, self.request.reason, self.minutes, shift_id)

    def _renew(self, shift: Shift) -> Shift:
        minutes = max(self.minutes, shift.minutes_left(clock.now()))  # a person may have extended it
        return self.clients.arc.renew(shift, minutes, self._wanted(shift.resource).comment(self.clients.name))

    def _record(self, shift: Shift, how: str) -> None:
        arn = shift.resource
        self.shifts[arn], self.ours[arn] = shift, self._wanted(arn, shift.id)
        self._note(f"{sentence(resource_name(arn))} {how} away from {self.zone}, until {format_time(shift.expires)}.")

    def _note(self, text: str) -> None:
        self.events.append(TimelineEvent(text))
        if self.clients.arn in self.shifts:  # not before: even printing takes time to import
            self._log_events()

    def _log_events(self) -> None:
        unlogged, self._logged = self.events[self._logged :], len(self.events)
        for event in unlogged:
            log.info("%s", event.text)
