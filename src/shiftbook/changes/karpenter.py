"""Changes to Karpenter: its permission to read ARC, and its zonal shift setting."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

from shiftbook.changes.base import ValueChange
from shiftbook.changes.fields import fetch, refuse_unless_we_wrote, return_fields_to_owners
from shiftbook.changes.registration import refuse_during_shift, refuse_while_karpenter_needs_it
from shiftbook.errors import Conflict, NotFound, Unchecked
from shiftbook.model.karpenter import SETTING
from shiftbook.model.kube import Deployment, Ref
from shiftbook.model.needs import Iam, Needs, Rbac
from shiftbook.text import listing
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients


def policy_name(cluster: str) -> str:
    return f"shiftbook-zonal-shift-{cluster}"


class GrantKarpenter(ValueChange, tag="grant-karpenter", kw_only=True):
    needs: ClassVar[Needs] = (Iam("iam", "GetRolePolicy DeleteRolePolicy", "karpenter role"),)
    needs_to_make: ClassVar[Needs] = (Iam("iam", "PutRolePolicy", "karpenter role"),)

    role: str
    policy: str
    before: None = None
    after: dict[str, Any]

    def describe(self) -> str:
        actions = listing(statement["Action"] for statement in self.after["Statement"])
        return f"Allow {self.role} to call {actions}, by the inline policy {self.policy}"

    def describe_undo(self) -> str:
        return f"Delete the inline policy {self.policy} from {self.role}"

    def read(self, clients: Clients) -> dict[str, Any] | None:
        return clients.iam.policy(self.role, self.policy)

    def write(self, clients: Clients, value: dict[str, Any] | None) -> None:
        clients.iam.set_policy(self.role, self.policy, value)

    def verify(self, clients: Clients) -> None:
        def obstacle() -> str | None:
            missing = [denial.action for denial in clients.iam.denied_to_karpenter(self.role, clients.arn)]
            return f"{listing(missing)} is still denied; a boundary may forbid it" if missing else None

        with suppress(Unchecked):  # Karpenter's restart then shows it
            wait_until("IAM to allow it", obstacle, clients.timing.rollout_timeout, clients.timing.poll)

    def check_undo_is_safe(self, clients: Clients) -> None:
        refuse_while_karpenter_needs_it(clients)


class EnableKarpenter(ValueChange, tag="enable-karpenter", kw_only=True):
    needs: ClassVar[Needs] = (Rbac("patch", "apps", "deployments"),)

    deployment: Ref
    container: str
    before: str | None
    after: str = "true"

    def describe(self) -> str:
        return f"Set {SETTING}=true on {self.deployment}, which restarts its pods"

    def describe_undo(self) -> str:
        action = f"Remove {SETTING} from" if self.before is None else f"Set {SETTING}={self.before} on"
        return f"{action} {self.deployment}, which restarts its pods"

    def read(self, clients: Clients) -> str | None:
        return clients.karpenter.variable(self.deployment)

    def write(self, clients: Clients, value: str | None) -> None:
        clients.karpenter.set_variable(self.deployment, self.container, value)

    def settle(self, clients: Clients, value: str | None) -> None:
        timing = clients.timing
        wait_until("Karpenter's rollout", lambda: self._unsettled(clients), timing.rollout_timeout, timing.poll)
        if self.read(clients) != value:
            raise Conflict(f"Something reverted {SETTING} on {self.deployment}. Set it where that is deployed from.")

    def check_undo_is_safe(self, clients: Clients) -> None:
        refuse_unless_we_wrote(clients, self.deployment, fetch(clients, self.deployment))
        # A restart during a shift can leave a pod Pending. One that is down, or stuck on our rollout, cannot get worse.
        status = clients.kube.get(Deployment, self.deployment.namespace, self.deployment.name).status
        if status.ready_replicas and status.updated_replicas == status.replicas:
            refuse_during_shift(clients, clients.arn)

    def undo(self, clients: Clients) -> None:
        super().undo(clients)
        with suppress(NotFound):
            self.release_field_ownership(clients)

    def release_field_ownership(self, clients: Clients) -> None:
        fields = {"spec": {"template": {"spec": {"containers": None}}}}
        return_fields_to_owners(clients, self, self.deployment, fields, False, fetch(clients, self.deployment))

    def _unsettled(self, clients: Clients) -> str | None:
        return clients.kube.get(Deployment, self.deployment.namespace, self.deployment.name).unsettled
