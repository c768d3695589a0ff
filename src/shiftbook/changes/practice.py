"""Changes to alarms, to ARC's practice run configuration, and to autoshift."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from shiftbook.changes.base import ValueChange
from shiftbook.changes.registration import refuse_during_shift
from shiftbook.errors import ApiError, Refused, Transient
from shiftbook.model.aws import AlarmDefinition, Practice, alarm_name, resource_name
from shiftbook.model.needs import Iam, Needs
from shiftbook.text import listing
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients


class PutAlarm(ValueChange, tag="put-alarm", kw_only=True):
    needs: ClassVar[Needs] = (Iam("cloudwatch", "PutMetricAlarm DeleteAlarms", "alarms"),)

    name: str
    arn: str
    before: AlarmDefinition | None
    after: AlarmDefinition

    def describe(self) -> str:
        alarm = self.after
        rule = f"{alarm.statistic} of {alarm.namespace} {alarm.metric} {alarm.comparison} {alarm.threshold:g}"
        return f"{'Update' if self.before else 'Create'} alarm {self.name}: {rule}"

    def describe_undo(self) -> str:
        return f"{'Restore' if self.before else 'Delete'} alarm {self.name}"

    def read(self, clients: Clients) -> AlarmDefinition | None:
        return clients.alarms.definition(self.name)

    def write(self, clients: Clients, value: AlarmDefinition | None) -> None:
        if value is None:
            clients.alarms.delete(self.name)
        else:
            clients.alarms.put(self.name, value)

    def check_undo_is_safe(self, clients: Clients) -> None:
        practice = _practice(clients, clients.arn)
        if not self.before and practice and self.arn in practice.outcome_alarms + practice.blocking_alarms:
            raise Refused("The practice configuration still uses it.")


class _ArcSetting(ValueChange, kw_only=True):
    arn: str = ""  # of a load balancer or a group. Empty for the cluster

    def resource(self, clients: Clients) -> str:
        return self.arn or clients.arn

    def _naming_resource(self, text: str, preposition: str) -> str:
        return f"{text} {preposition} {resource_name(self.arn)}" if self.arn else text

    def settle(self, clients: Clients, value: object) -> None:
        def obstacle() -> str | None:
            return None if self.read(clients) == value else "it does not yet"

        wait_until("ARC to show the change", obstacle, clients.timing.aws_timeout, clients.timing.poll)

    def undo(self, clients: Clients) -> None:
        # ARC's reads lag its writes, so the old value proves nothing. Writing it again is harmless.
        if self.read(clients) == self.before:
            try:
                self.write(clients, self.before)
            except ApiError as error:
                if isinstance(error, Transient):
                    raise
        super().undo(clients)

    def check_undo_is_safe(self, clients: Clients) -> None:
        refuse_during_shift(clients, self.resource(clients))  # it would end an autoshift or a practice run


class ConfigurePractice(_ArcSetting, tag="configure-practice", kw_only=True):
    needs: ClassVar[Needs] = (
        Iam("arc-zonal-shift", "UpdatePracticeRunConfiguration DeletePracticeRunConfiguration", "shiftable"),
    )
    needs_to_make: ClassVar[Needs] = (
        Iam("arc-zonal-shift", "CreatePracticeRunConfiguration", "shiftable"),
        Iam("iam", "CreateServiceLinkedRole", "arc service role"),
    )

    before: Practice | None
    after: Practice

    def describe(self) -> str:
        if self.arn:
            return f"Give {resource_name(self.arn)} the cluster's practice configuration"
        after = self.after
        parts = {
            "outcome alarms": [alarm_name(arn) for arn in after.outcome_alarms],
            "blocking alarms": [alarm_name(arn) for arn in after.blocking_alarms],
            "only during": after.allowed_windows,
            "never during": after.blocked_windows,
            "never on": after.blocked_dates,
        }
        details = "; ".join(f"{label} {listing(values, most=15)}" for label, values in parts.items() if values)
        return f"{'Replace' if self.before else 'Create'} the practice configuration: {details}"

    def describe_undo(self) -> str:
        action = "Restore the earlier" if self.before else "Delete the"
        return self._naming_resource(f"{action} practice configuration", "of")

    def read(self, clients: Clients) -> Practice | None:
        return _practice(clients, self.resource(clients))

    def write(self, clients: Clients, value: Practice | None) -> None:
        try:
            clients.arc.set_practice(self.resource(clients), value, exists=self.before is not None)
        except ApiError as error:
            if error.reason != "PracticeConfigurationAlreadyExists":  # after a lost reply; `settle` compares it
                raise


class EnableAutoshift(_ArcSetting, tag="enable-autoshift", kw_only=True):
    needs: ClassVar[Needs] = (Iam("arc-zonal-shift", "UpdateZonalAutoshiftConfiguration", "shiftable"),)

    before: bool = False
    after: bool = True

    def describe(self) -> str:
        return self._naming_resource("Enable zonal autoshift", "for")

    def describe_undo(self) -> str:
        return self._naming_resource("Disable zonal autoshift", "for")

    def read(self, clients: Clients) -> bool:
        resource = clients.arc.resource(self.resource(clients))
        return bool(resource and resource.autoshift)

    def write(self, clients: Clients, value: bool) -> None:
        clients.arc.set_autoshift(self.resource(clients), value)


def _practice(clients: Clients, arn: str) -> Practice | None:
    resource = clients.arc.resource(arn)
    return resource.practice if resource else None
