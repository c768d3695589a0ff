"""The changes that only a hold makes: KEDA's floor, the move to the reserved pool, and pausing GitOps."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from msgspec import Struct

from shiftbook.changes.base import ValueChange, WorkloadChange, get_workload, refuse_unless_we_wrote
from shiftbook.model.gitops import ARGO, PAUSES
from shiftbook.model.kube import WORKLOAD_KINDS, Application, CronJob, HorizontalPodAutoscaler, Ref, ScaledObject
from shiftbook.model.needs import PATCH_WORKLOADS, Needs, Rbac
from shiftbook.model.podspec import PodSpec, Toleration

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

_PAUSABLE = {k.__name__: k for k in (Application, CronJob, HorizontalPodAutoscaler, ScaledObject)} | WORKLOAD_KINDS


class RaiseKedaFloor(ValueChange, tag="raise-keda-floor", kw_only=True):
    needs: ClassVar[Needs] = (Rbac("patch", "keda.sh", "scaledobjects"),)

    scaled_object: Ref
    before: int | None
    after: int

    def describe(self) -> str:
        return f"Raise minReplicaCount of ScaledObject {self.scaled_object} from {self.before or 0} to {self.after}"

    def describe_undo(self) -> str:
        return f"Lower minReplicaCount of ScaledObject {self.scaled_object} back to {self.before or 0}"

    def read(self, clients: Clients) -> int | None:
        _, namespace, name = self.scaled_object
        return clients.kube.get(ScaledObject, namespace, name).spec.min_replica_count

    def write(self, clients: Clients, value: int | None) -> None:
        _, namespace, name = self.scaled_object
        clients.kube.patch(ScaledObject, namespace, name, {"spec": {"minReplicaCount": value}})

    def check_undo_is_safe(self, clients: Clients) -> None:
        refuse_unless_we_wrote(clients, ScaledObject, self.scaled_object)


class PoolChoice(Struct):
    """What a pod template says of one pool."""

    selects: str | None  # the value that its nodeSelector has for the pool's label
    tolerates: bool

    def __str__(self) -> str:
        return f"selector {self.selects or 'none'}, with {'the' if self.tolerates else 'no'} toleration"


def pool_choice(spec: PodSpec, key: str, value: str) -> PoolChoice:
    return PoolChoice(spec.node_selector.get(key), toleration_for(key, value) in spec.tolerations)


def toleration_for(key: str, value: str) -> Toleration:
    return Toleration(key=key, value=value, effect="NoSchedule")


def with_toleration(workload: dict[str, Any], key: str, value: str, wanted: bool) -> list[dict[str, Any]] | None:
    ours = {"key": key, "operator": "Equal", "value": value, "effect": "NoSchedule"}
    tolerations = workload["spec"]["template"]["spec"].get("tolerations", [])
    others = [toleration for toleration in tolerations if {"operator": "Equal"} | toleration != ours]
    return others + ([ours] if wanted else []) or None


class PoolChange(WorkloadChange, kw_only=True):
    """Of what a pod template says about the pool with this label and taint."""

    needs: ClassVar[Needs] = (PATCH_WORKLOADS,)

    key: str
    value: str

    def _raw(self, clients: Clients) -> dict[str, Any]:
        return clients.kube.raw(WORKLOAD_KINDS[self.workload.kind], self.workload.namespace, self.workload.name)

    def _patch_template(self, clients: Clients, as_read: dict[str, Any], spec: dict[str, Any]) -> None:
        """A list is replaced whole, so the version guards what others have put in it."""
        version = {"resourceVersion": as_read["metadata"]["resourceVersion"]}
        patch = {"metadata": version, "spec": {"template": {"spec": spec}}}
        clients.kube.patch(WORKLOAD_KINDS[self.workload.kind], self.workload.namespace, self.workload.name, patch)


class MoveToReservedPool(PoolChange, tag="move-to-reserved-pool", kw_only=True):
    before: PoolChoice
    after: PoolChoice

    def describe(self) -> str:
        return f"Move {self.workload} to the pool {self.key}={self.value}, which restarts its pods"

    def describe_undo(self) -> str:
        return f"Move {self.workload} back from the pool {self.key}={self.value}, which restarts its pods"

    def read(self, clients: Clients) -> PoolChoice:
        return pool_choice(get_workload(clients, self.workload).spec.template.spec, self.key, self.value)

    def write(self, clients: Clients, value: PoolChoice) -> None:
        found = self._raw(clients)
        spec: dict[str, Any] = {"nodeSelector": {self.key: value.selects}}
        if self.before.tolerates != self.after.tolerates:
            spec["tolerations"] = with_toleration(found, self.key, self.value, value.tolerates)
        self._patch_template(clients, found, spec)


class PauseGitOps(ValueChange, tag="pause-gitops", kw_only=True):
    needs: ClassVar[Needs] = tuple(Rbac("patch", kind.group(), kind.plural) for kind in _PAUSABLE.values())
    undone_last: ClassVar[bool] = True

    tool: Literal["Argo CD application", "Flux Kustomization", "Flux HelmRelease"]
    target: Ref  # Argo CD's Application, or the object that Flux manages
    before: str | None = None
    after: str

    def describe(self) -> str:
        if self.tool == ARGO:
            return f"Pause {ARGO} {self.target}, so that it deploys nothing"
        return f"Have Flux leave {self.target.key} alone"

    def describe_undo(self) -> str:
        return f"Resume {ARGO} {self.target}" if self.tool == ARGO else f"Give {self.target.key} back to Flux"

    def read(self, clients: Clients) -> str | None:
        kind, namespace, name = self.target
        return clients.kube.get(_PAUSABLE[kind], namespace, name).metadata.annotations.get(PAUSES[self.tool][0])

    def write(self, clients: Clients, value: str | None) -> None:
        kind, namespace, name = self.target
        annotations = {PAUSES[self.tool][0]: value}
        clients.kube.patch(_PAUSABLE[kind], namespace, name, {"metadata": {"annotations": annotations}})

    def check_undo_is_safe(self, clients: Clients) -> None:
        refuse_unless_we_wrote(clients, _PAUSABLE[self.target.kind], self.target)
