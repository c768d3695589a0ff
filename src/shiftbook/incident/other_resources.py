"""The load balancers and groups that an incident shifts beside the cluster: finding, registering and checking them."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from shiftbook.changes.engine import Engine
from shiftbook.changes.registration import registration_of
from shiftbook.clients.collect import balancer_hostnames
from shiftbook.clients.conditions import proofs_of_shift
from shiftbook.clients.connection import Clients
from shiftbook.clients.shiftables import find_shiftables, listed_but_missing
from shiftbook.errors import ApiError, Exit, ShiftbookError, TimedOut, Transient, describe_error
from shiftbook.incident.plan import not_shifted_warning, sort_others
from shiftbook.incident.shifter import Shifter
from shiftbook.model.aws import Shiftable
from shiftbook.model.incident import IncidentReport, TimelineEvent
from shiftbook.model.shiftables import ShiftableKind, takes_traffic
from shiftbook.runtime.plan import not_shifted
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run
from shiftbook.waiting import read_side_by_side, read_with_timeout, retrying, wait_until

_DISCOVERY_TIMEOUT = 10  # seconds
# Seconds for ARC to learn of a registration: before the hold, which must not wait long, and after it.
_FIRST_WAIT, _LAST_WAIT = 10, 120
_NO_JOURNAL = (
    "It is not registered with ARC, and Shiftbook registers it only once it can write its journal in Kubernetes. "
    "Run this command again."
)


def find_others(clients: Clients, with_kubernetes: bool, seconds: float) -> tuple[list[Shiftable], list[str]]:
    """Returns the resources that the settings do not exclude, and a sentence for each that was not found."""
    kinds, found, problems = clients.settings.shifted_kinds, list[Shiftable](), []

    def find(kind: ShiftableKind) -> list[Shiftable]:
        hostnames = set[str]()
        if with_kubernetes and kind.takes_traffic:  # some are known only by a Service's host name
            try:
                hostnames = read_with_timeout(seconds / 2, "Kubernetes", lambda: balancer_hostnames(clients.kube))
            except ShiftbookError as error:
                problems.append(f"A {kind.noun} with no tag of the cluster's may NOT be shifted. {error}")
        return retrying(partial(find_shiftables, clients, kind, hostnames), clients.timing.retry, retries=2)

    answers = read_side_by_side(seconds, "AWS", [partial(find, kind) for kind in kinds])
    for kind, answer in zip(kinds, answers, strict=True):
        if isinstance(answer, BaseException):
            problems.append(
                f"The {kind.noun}s could not be listed, so some may NOT be shifted. {describe_error(answer)}"
            )
        else:
            found += answer
            problems += listed_but_missing(clients, kind, answer)
    return found, problems.copy()  # since a read that was abandoned may still end


class OtherResources:
    """Shifts, after the cluster, whatever has not left the zone yet."""

    def __init__(self, run: Run, shifter: Shifter, report: IncidentReport) -> None:
        self._run, self._shifter, self._report = run, shifter, report
        self._problems: list[str] = []
        self._why_not_shifted: dict[str, str] = {}  # by ARN
        self._just_registered: list[str] = []

    def shift(self, journal: Engine | None, with_kubernetes: bool) -> None:
        """Shifts what is still in the zone. If this is called again, only the last call's problems are reported."""
        self._run.step("Shift the other load balancers", lambda: self._shift(journal, with_kubernetes), retry=False)

    def finish(self) -> None:
        """Shifts those that ARC was slow to learn of. Each one that stays in the zone then becomes a problem."""
        self._shift_once_known(self._just_registered, _LAST_WAIT)
        shifter, zone = self._shifter, self._shifter.zone.name or self._shifter.zone.id
        staying = (
            not_shifted_warning(arn, zone, why)
            for arn, why in self._why_not_shifted.items()
            if arn not in shifter.shifts
        )
        for problem in (*staying, *self._problems):
            self._run.result.note_problem(Exit.REFUSED, problem)
        proofs = proofs_of_shift(self._run.clients, list(filter(takes_traffic, shifter.shifts)), shifter.zone.name)
        unproven = (proof for proof in proofs if proof.result in ("fail", "unknown"))
        self._report.warnings += [f"{proof.detail} A shift can take a minute or two to show." for proof in unproven]

    def _shift(self, journal: Engine | None, with_kubernetes: bool) -> None:
        run, shifter = self._run, self._shifter
        self._why_not_shifted = {}
        for kind in run.settings.shifted_kinds:
            with suppress(ApiError, TimedOut):  # the search below finds them too, or says that it could not
                self._shift_each(self._find_registered(kind))
        found, self._problems = find_others(run.clients, with_kubernetes, _DISCOVERY_TIMEOUT)
        if found and not shifter.zone.name:
            self._problems.append(f"The name of {shifter.zone} is not known, so a load balancer may NOT be shifted.")
        if not self._problems:
            finds_none = not_shifted(run.settings, [other for other in found if not other.why_left_out])
            self._report.warnings += [line for line in finds_none if line not in self._report.warnings]
        others = sort_others(found, shifter.zone.name, shifter.shifts)
        self._problems += others.warnings
        self._shift_each([other.arn for other in others.to_shift if other.arn not in self._why_not_shifted])
        if journal:
            self._register(journal, others.to_register)
            self._shift_once_known(self._just_registered, _FIRST_WAIT)
        else:
            self._why_not_shifted |= {other.arn: _NO_JOURNAL for other in others.to_register}

    def _find_registered(self, kind: ShiftableKind) -> list[str]:
        find = partial(retrying, partial(self._shifter.registered_in_zone, kind), self._run.clients.timing.retry, 2)
        return read_with_timeout(_DISCOVERY_TIMEOUT, f"the {kind.noun}s", find)

    def _register(self, journal: Engine, others: list[Shiftable]) -> None:
        run, changes = self._run, [registration_of(other) for other in others]
        self._why_not_shifted |= {other.arn: "Its registration with ARC was cut short." for other in others}
        for change, made in zip(changes, journal.apply(changes, "continue", verify=False), strict=True):
            if not isinstance(made, ShiftbookError):
                self._just_registered.append(change.arn)
                self._report.timeline.append(TimelineEvent(line := f"{change.describe()}, until the incident ends."))
                run.result.steps.append(StepOutcome("Register", "done", [line]))
                continue
            self._why_not_shifted[change.arn] = f"It could not be registered with ARC. {made}"
            if isinstance(made, ApiError) and not isinstance(made, Transient):  # a clear no leaves nothing to undo
                journal.forget(change)

    def _shift_once_known(self, arns: Collection[str], seconds: float) -> None:
        clients, waiting = self._run.clients, [arn for arn in arns if arn not in self._shifter.shifts]

        def obstacle() -> str:
            known = [arn for arn in waiting if clients.arc.resource(arn)]
            if known and not self._shifter.has_ended():
                self._shift_each(known)
            waiting[:] = [arn for arn in waiting if arn not in known]
            return "ARC does not know it yet" if waiting else ""

        try:
            wait_until(
                "its registration", obstacle, min(seconds, clients.timing.aws_timeout), min(clients.timing.poll, 1)
            )
        except (ApiError, TimedOut) as error:
            self._why_not_shifted |= dict.fromkeys(waiting, f"{error} Run this command again.")

    def _shift_each(self, arns: list[str]) -> None:
        before = len(self._shifter.events)
        try:
            self._why_not_shifted |= self._shifter.shift_each(arns)
        finally:
            self._report.timeline += (events := self._shifter.events[before:])
            self._run.result.steps += [StepOutcome("Shift", "done", [event.text]) for event in events]
