"""Changes that scale a workload, cordon a node, or remove pods."""

from __future__ import annotations

import logging
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

from shiftbook.changes.base import Change
from shiftbook.changes.fields import FieldChange, Lookup, WorkloadChange
from shiftbook.changes.marks import Json
from shiftbook.errors import NotFound, Refused
from shiftbook.model.kube import WORKLOAD_KINDS, Node, Pod, Ref
from shiftbook.model.needs import PATCH_NODES, PATCH_WORKLOADS, Needs, Rbac

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

log = logging.getLogger(__name__)


class Scale(WorkloadChange, tag="scale", kw_only=True):
    needs: ClassVar[Needs] = (
        PATCH_WORKLOADS,
        Rbac("patch", "apps", "deployments/scale statefulsets/scale"),
        Rbac("patch", "argoproj.io", "rollouts rollouts/scale"),
    )
    batch: ClassVar[str] = "replicas"

    before: int
    after: int

    def describe(self) -> str:
        return f"Scale {self.workload} from {self.before} to {self.after}"

    def describe_undo(self) -> str:
        return f"Scale {self.workload} back to {self.before}"

    def value_in(self, found: Json) -> object:
        return found["spec"].get("replicas", 1)  # a Rollout may leave it out

    def patch_for(self, found: Json, value: int) -> Json:
        return {"spec": {"replicas": value}}

    def undo(self, clients: Clients, lookup: Lookup | None = None) -> None:
        if not (lookup or Lookup(clients)).is_autoscaled(self.workload):
            return super().undo(clients, lookup)
        log.warning("%s has an HPA now, so its replicas are left to that.", self.workload)
        with suppress(NotFound):
            return self.release_field_ownership(clients)


class RaiseHpaMinimum(FieldChange, tag="raise-autoscaler-floor", kw_only=True):
    needs: ClassVar[Needs] = (Rbac("patch", "autoscaling", "horizontalpodautoscalers"),)
    batch: ClassVar[str] = "replicas"

    autoscaler: Ref
    before: int
    after: int

    def describe(self) -> str:
        return f"Raise minReplicas of HPA {self.autoscaler} from {self.before} to {self.after}"

    def describe_undo(self) -> str:
        return f"Lower minReplicas of HPA {self.autoscaler} back to {self.before}"

    @property
    def subject(self) -> Ref:
        return self.autoscaler

    def value_in(self, found: Json) -> object:
        return found["spec"]["minReplicas"]

    def patch_for(self, found: Json, value: int) -> Json:
        return {"spec": {"minReplicas": value}}


class CordonNode(FieldChange, tag="cordon-node", kw_only=True):
    needs: ClassVar[Needs] = (PATCH_NODES,)

    node: str
    before: bool = False
    after: bool = True

    def describe(self) -> str:
        return f"Cordon node {self.node}"

    def describe_undo(self) -> str:
        return f"Uncordon node {self.node}"

    @property
    def subject(self) -> Ref:
        return Ref("Node", "", self.node)

    def value_in(self, found: Json) -> object:
        return found["spec"].get("unschedulable", False)

    def patch_for(self, found: Json, value: bool) -> Json:
        return {"spec": {"unschedulable": value}}

    def check_undo_is_safe(self, clients: Clients) -> None:
        if clients.kube.get(Node, "", self.node).impaired:
            raise Refused("Its own zone is shifted away now.")


class _RemovePod(Change):
    """The removal of a pod. It names the pod by its uid, so that a retry never removes the replacement."""

    reversible: ClassVar[bool] = False

    pod: Ref
    uid: str

    def is_applied(self, clients: Clients) -> bool:
        try:
            found = clients.kube.get(Pod, self.pod.namespace, self.pod.name)
        except NotFound:
            return True
        return found.metadata.uid != self.uid or not found.active


class DeletePod(_RemovePod, tag="delete-pod"):
    needs_to_make: ClassVar[Needs] = (Rbac("delete", "", "pods"),)

    def describe(self) -> str:
        return f"Delete pod {self.pod}, whatever its PDB allows"

    def apply(self, clients: Clients) -> None:
        if not self.is_applied(clients):
            clients.kube.delete(Pod, self.pod.namespace, self.pod.name, self.uid)


class EvictPod(_RemovePod, tag="evict-pod"):
    needs_to_make: ClassVar[Needs] = (Rbac("create", "", "pods/eviction"),)
    batch: ClassVar[str] = "evictions"

    zone: str

    def describe(self) -> str:
        return f"Evict pod {self.pod} from {self.zone}"

    def apply(self, clients: Clients) -> None:
        if not self.is_applied(clients):
            clients.kube.evict_pod(self.pod, self.uid)


class RestartWorkload(Change, tag="restart-workload"):
    needs_to_make: ClassVar[Needs] = (PATCH_WORKLOADS,)
    reversible: ClassVar[bool] = False

    workload: Ref
    run: str

    def describe(self) -> str:
        return f"Restart {self.workload}, by a rollout"

    def is_applied(self, clients: Clients) -> bool:
        return False  # but applying it again changes nothing

    def apply(self, clients: Clients) -> None:
        kind, namespace, name = self.workload
        template = {"metadata": {"annotations": {"shiftbook/restarted-by": self.run}}}
        clients.kube.patch(WORKLOAD_KINDS[kind], namespace, name, {"spec": {"template": template}})
