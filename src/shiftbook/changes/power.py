"""Changes that interrupt a zone's power through FIS. FIS restores the power by itself, whatever becomes of the run.

A journal is input. So an undo finds its experiment by a tag with the connected cluster's name, takes the instances
from FIS's own record of it, and starts nothing.
"""

from __future__ import annotations

import logging
import shlex
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

from shiftbook.changes.base import Change
from shiftbook.changes.experiments import (
    STARTING_SECONDS,
    TO_START_AN_EXPERIMENT,
    TO_STOP_AN_EXPERIMENT,
    TemplateChange,
)
from shiftbook.changes.registration import refuse_during_shift
from shiftbook.errors import Refused, ShiftbookError, TimedOut
from shiftbook.model.aws import Zone, alarm_name
from shiftbook.model.experiments import NOT_STARTED, UNFINISHED, Key
from shiftbook.model.needs import Iam, Needs
from shiftbook.model.power import STOP_INSTANCES, PowerResult, power_tags
from shiftbook.text import listing, plural
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

log = logging.getLogger(__name__)

_POLLS_FOR_EC2_TO_SHOW_A_START = 6


def _key(clients: Clients, attempt: str) -> Key:
    return Key(attempt, power_tags(clients.name, attempt))


class CreatePowerTemplate(TemplateChange, tag="create-power-template"):
    needs_to_make: ClassVar[Needs] = (
        *TemplateChange.needs_to_make,
        Iam("fis", "CreateExperimentTemplate", "power actions"),
    )

    attempt: str  # the run's id and the plan's time, since Prefect's Retry keeps the id and needs a new experiment
    template: dict[str, Any]

    def describe(self) -> str:
        alarms = [alarm_name(stop["value"]) for stop in self.template["stopConditions"]]
        stops = f"stops for the alarm {' or '.join(alarms)}" if alarms else "has no stop alarm"
        return f"Create an FIS experiment template, which runs as {self.template['roleArn']} and {stops}"

    def key(self, clients: Clients) -> Key:
        return _key(clients, self.attempt)

    def request(self) -> dict[str, Any]:
        return self.template


class InterruptPower(Change, tag="interrupt-power"):
    needs: ClassVar[Needs] = (*TO_STOP_AN_EXPERIMENT, Iam("ec2", "DescribeNetworkAcls"))
    needs_to_make: ClassVar[Needs] = (*TO_START_AN_EXPERIMENT, Iam("fis", "GetSafetyLever", "safety lever"))
    slow_to_undo: ClassVar[bool] = True

    zone: Zone
    attempt: str  # as in its template
    minutes: int
    effects: list[str] = []  # what an approval is for. They name Karpenter's NodePools, since its nodes come and go
    nodes: list[str] = []  # the names of those that are stopped
    not_tested: list[str] = []  # a sentence for each thing in the zone that a real outage would hit, and this does not

    def describe(self) -> str:
        what = f"Interrupt the power of {self.zone} for at most {plural(self.minutes, 'minute')}"
        return f"{what}: {'; '.join(self.effects)}" if self.effects else what

    def describe_undo(self) -> str:
        return f"Restore the power of {self.zone}"

    def read(self, clients: Clients) -> PowerResult:
        return clients.fis.read(_key(clients, self.attempt))

    def is_applied(self, clients: Clients) -> bool:
        return self.read(clients).status in UNFINISHED

    def apply(self, clients: Clients) -> None:
        if self.read(clients).status == NOT_STARTED:
            refuse_during_shift(clients, clients.arn)
            clients.fis.start(_key(clients, self.attempt))

    def verify(self, clients: Clients) -> None:
        def obstacle() -> str | None:
            found = self.read(clients)
            stops = [one for one in found.actions if one.action == STOP_INSTANCES]
            has_begun = bool(stops) and all(one.has_acted for one in stops)
            if has_begun and found.status not in ("failed", "cancelled"):
                return None
            if found.status in UNFINISHED and all(one.status != "skipped" for one in stops):
                return f"experiment {found.experiment} is {found.status}"
            raise Refused(f"FIS did not interrupt the power of {self.zone}. {_why(found)}")

        wait_until("FIS to stop the instances", obstacle, STARTING_SECONDS, clients.timing.poll)

    def cancel(self, clients: Clients) -> None:
        """Asks FIS to stop the experiment, and does not wait. It needs only FIS."""
        if clients.fis.stop(_key(clients, self.attempt)):
            log.info("Stopped the FIS experiment. FIS now restores the power of %s.", self.zone)

    def undo(self, clients: Clients) -> None:
        def obstacle() -> str | None:
            found = self.read(clients)
            is_over = found.status not in (*UNFINISHED, "stopping")
            return None if is_over else f"experiment {found.experiment} is {found.status}"

        self.cancel(clients)
        wait_until("FIS to restore the power", obstacle, clients.timing.aws_timeout, clients.timing.poll)
        if cut := clients.subnets_cut_by_fis((found := self.read(clients)).subnets):
            raise ShiftbookError(
                f"These subnets still have FIS's network ACL, which cuts them off: "
                f"{listing(f'{subnet} ({acl})' for subnet, acl in cut.items())}. {_why(found)} "
                "Give each its former ACL back, with `aws ec2 replace-network-acl-association`."
            )
        if stopped := _still_stopped(clients, found.instances):
            start = ["aws", "ec2", "start-instances", "--region", clients.aws.region, "--instance-ids", *stopped]
            raise ShiftbookError(
                f"FIS left {plural(len(stopped), 'instance')} stopped: {listing(stopped)}. {_why(found)} "
                "For an encrypted volume, the role in drill.fis_role_arn needs kms:CreateGrant on its key. "
                f"To start what is stopped, run `{shlex.join(start)}`."
            )


def _why(found: PowerResult) -> str:
    """Returns the experiment's status, with each reason that FIS gives."""
    actions = [one for one in found.actions if one.status in ("failed", "skipped")]
    reasons = [found.reason, *(f"Action {one.name} is {one.status}. {one.reason}" for one in actions)]
    said = (f"{reason.strip().rstrip('.')}." for reason in reasons if reason)
    return " ".join([f"Experiment {found.experiment} is {found.status}.", *said])


def _still_stopped(clients: Clients, instances: list[str]) -> list[str]:
    """Waits until each instance runs or is gone, and returns those that stay stopped."""
    timing = clients.timing

    def that_are(*states: str) -> list[str]:
        return sorted(name for name, one in clients.instances(instances).items() if one.state in states)

    def none_is(*states: str) -> str | None:
        return f"{listing(found)} did not start yet" if (found := that_are(*states)) else None

    with suppress(TimedOut):
        patience = _POLLS_FOR_EC2_TO_SHOW_A_START * timing.poll
        wait_until("EC2 to start the instances", lambda: none_is("stopped"), patience, timing.poll)
    # An instance whose volume cannot be decrypted is pending for a moment, and then stops again.
    wait_until("the instances to run", lambda: none_is("pending", "stopping"), timing.aws_timeout, timing.poll)
    return that_are("stopped")
