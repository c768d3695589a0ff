"""Changes that register the cluster, its load balancers and its Auto Scaling groups with ARC."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar, Literal

from shiftbook.changes.base import ValueChange
from shiftbook.errors import ApiError, Refused
from shiftbook.model.aws import ScalingGroup, Shiftable
from shiftbook.model.kube import Node
from shiftbook.model.needs import Iam, Needs
from shiftbook.model.shiftables import LOAD_BALANCER, SCALING_GROUP, ShiftableKind
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients


def refuse_during_shift(clients: Clients, arn: str) -> None:
    for resource in {arn, clients.arn}:
        if shifts := clients.arc.active_shifts(resource):
            raise Refused(f"Not during {shifts[0]}.")
    if zones := clients.arc.region_autoshifts():
        raise Refused(f"Not while AWS has an autoshift away from {zones[0]} in this Region.")
    if zones := clients.zones_not_restored(clients.kube.all(Node)):
        raise Refused(f"Not until EKS has restored {zones[0]}.")


def refuse_while_karpenter_needs_it(clients: Clients) -> None:
    if clients.karpenter.may_be_on():
        raise Refused("Karpenter's zonal shift setting is on, so it would crash at its next start.")


def _wait_for_arc(clients: Clients, arn: str, known: bool) -> None:
    def obstacle() -> str | None:
        return None if (clients.arc.resource(arn) is not None) == known else "it has not yet"

    what = f"ARC to {'know' if known else 'forget'} {arn}"
    wait_until(what, obstacle, clients.timing.aws_timeout, clients.timing.poll)


def _refuse_while_arc_uses_it(clients: Clients, arn: str) -> None:
    refuse_during_shift(clients, arn)
    resource = clients.arc.resource(arn)
    if resource and resource.practice:
        raise Refused("It still has a practice configuration.")


class RegisterCluster(ValueChange, tag="register-cluster", kw_only=True):
    needs: ClassVar[Needs] = (Iam("eks", "UpdateClusterConfig ListUpdates DescribeUpdate", "cluster"),)

    name: str
    before: bool = False
    after: bool = True

    def describe(self) -> str:
        return f"Register cluster {self.name} with ARC"

    def describe_undo(self) -> str:
        return f"Unregister cluster {self.name} from ARC"

    def read(self, clients: Clients) -> bool:
        return clients.eks.describe().registered

    def write(self, clients: Clients, value: bool) -> None:
        try:
            update = clients.eks.start_registration(value)
        except ApiError as error:
            # After a lost reply, the first update can land between our read and this call.
            if error.reason == "InvalidParameterException" and self.read(clients) == value:
                return
            raise
        clients.eks.wait_for_update(update, clients.timing)

    def settle(self, clients: Clients, value: bool) -> None:
        _wait_for_arc(clients, clients.arn, known=value)

    def undo(self, clients: Clients) -> None:
        # A run that died may have left an update that is yet to land.
        for update in clients.eks.updates_in_progress("ZonalShiftConfigUpdate"):
            clients.eks.wait_for_update(update, clients.timing)
        super().undo(clients)

    def check_undo_is_safe(self, clients: Clients) -> None:
        refuse_while_karpenter_needs_it(clients)
        _refuse_while_arc_uses_it(clients, clients.arn)


class RegisterLoadBalancer(ValueChange, tag="register-load-balancer", kw_only=True):
    batch: ClassVar[str] = "registrations"
    needs: ClassVar[Needs] = (LOAD_BALANCER.needs_to_register,)

    name: str
    arn: str
    before: bool = False
    after: bool = True

    def describe(self) -> str:
        return f"Register load balancer {self.name} with ARC"

    def describe_undo(self) -> str:
        return f"Unregister load balancer {self.name} from ARC"

    def read(self, clients: Clients) -> bool:
        return clients.balancers.is_registered(self.arn)

    def write(self, clients: Clients, value: bool) -> None:
        clients.balancers.set_registered(self.arn, value)

    def settle(self, clients: Clients, value: bool) -> None:
        _wait_for_arc(clients, self.arn, known=value)

    def check_undo_is_safe(self, clients: Clients) -> None:
        _refuse_while_arc_uses_it(clients, self.arn)


class RegisterScalingGroup(RegisterLoadBalancer, tag="register-scaling-group", kw_only=True):
    needs: ClassVar[Needs] = (SCALING_GROUP.needs_to_register,)

    on_failed_checks: Literal["IgnoreUnhealthy", "ReplaceUnhealthy"]
    has_balancer: bool

    def describe(self) -> str:
        return f"Register Auto Scaling group {self.name} with ARC, with {self.on_failed_checks} during a shift"

    def describe_undo(self) -> str:
        return f"Unregister Auto Scaling group {self.name} from ARC"

    def read(self, clients: Clients) -> bool:
        return clients.scaling.is_registered(self.arn)

    def write(self, clients: Clients, value: bool) -> None:
        clients.scaling.set_registered(self.arn, value, self.on_failed_checks, self.has_balancer)


REGISTRATIONS: dict[ShiftableKind, type[RegisterLoadBalancer]] = {
    LOAD_BALANCER: RegisterLoadBalancer,
    SCALING_GROUP: RegisterScalingGroup,
}


def registration_of(other: Shiftable) -> RegisterLoadBalancer:
    if not isinstance(other, ScalingGroup):
        return RegisterLoadBalancer(name=other.name, arn=other.arn)
    return RegisterScalingGroup(
        name=other.name,
        arn=other.arn,
        on_failed_checks="ReplaceUnhealthy" if other.on_failed_checks == "ReplaceUnhealthy" else "IgnoreUnhealthy",
        has_balancer=other.has_balancer,
    )
