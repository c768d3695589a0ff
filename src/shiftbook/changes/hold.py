"""The changes that only a hold makes: raising KEDA's minimum, moving to the reserved pool, and pausing GitOps."""

from __future__ import annotations

from typing import ClassVar, Literal

import msgspec
from msgspec import Struct

from shiftbook.changes.fields import KINDS, FieldChange, WorkloadChange
from shiftbook.changes.marks import Json
from shiftbook.model.gitops import ARGO, PAUSES
from shiftbook.model.kube import Ref
from shiftbook.model.needs import PATCH_WORKLOADS, Needs, Rbac
from shiftbook.model.podspec import PodSpec, Toleration


class RaiseKedaMinimum(FieldChange, tag="raise-keda-floor", kw_only=True):
    needs: ClassVar[Needs] = (Rbac("patch", "keda.sh", "scaledobjects"),)
    batch: ClassVar[str] = "replicas"

    scaled_object: Ref
    before: int | None
    after: int

    def describe(self) -> str:
        return f"Raise minReplicaCount of ScaledObject {self.scaled_object} from {self.before or 0} to {self.after}"

    def describe_undo(self) -> str:
        return f"Lower minReplicaCount of ScaledObject {self.scaled_object} back to {self.before or 0}"

    @property
    def subject(self) -> Ref:
        return self.scaled_object

    def value_in(self, found: Json) -> object:
        return found.get("spec", {}).get("minReplicaCount")

    def patch_for(self, found: Json, value: int | None) -> Json:
        return {"spec": {"minReplicaCount": value}}


class PoolChoice(Struct):
    """A pod template's node selector and toleration for one pool."""

    selects: str | None  # the value that its nodeSelector has for the pool's label
    tolerates: bool

    def __str__(self) -> str:
        return f"selector {self.selects or 'none'}, with {'the' if self.tolerates else 'no'} toleration"


def pool_choice(spec: PodSpec, key: str, value: str) -> PoolChoice:
    return PoolChoice(spec.node_selector.get(key), toleration_for(key, value) in spec.tolerations)


def toleration_for(key: str, value: str) -> Toleration:
    return Toleration(key=key, value=value, effect="NoSchedule")


def with_toleration(workload: Json, key: str, value: str, wanted: bool) -> list[Json] | None:
    ours = {"key": key, "operator": "Equal", "value": value, "effect": "NoSchedule"}
    tolerations = workload["spec"]["template"]["spec"].get("tolerations", [])
    others = [toleration for toleration in tolerations if {"operator": "Equal"} | toleration != ours]
    return others + ([ours] if wanted else []) or None


class PoolChange(WorkloadChange, kw_only=True):
    """A change of a pod template's access to the pool that has this label and taint."""

    needs: ClassVar[Needs] = (PATCH_WORKLOADS,)

    key: str
    value: str


def pod_spec_of(workload: Json) -> PodSpec:
    return msgspec.convert(workload["spec"]["template"]["spec"], PodSpec)


class MoveToReservedPool(PoolChange, tag="move-to-reserved-pool", kw_only=True):
    batch: ClassVar[str] = "moves"

    before: PoolChoice
    after: PoolChoice

    def describe(self) -> str:
        return f"Move {self.workload} to the pool {self.key}={self.value}, which restarts its pods"

    def describe_undo(self) -> str:
        return f"Move {self.workload} back from the pool {self.key}={self.value}, which restarts its pods"

    def value_in(self, found: Json) -> PoolChoice:
        return pool_choice(pod_spec_of(found), self.key, self.value)

    def patch_for(self, found: Json, value: PoolChoice) -> Json:
        spec: Json = {"nodeSelector": {self.key: value.selects}}
        if self.before.tolerates != self.after.tolerates:
            spec["tolerations"] = with_toleration(found, self.key, self.value, value.tolerates)
        return {"spec": {"template": {"spec": spec}}}


class PauseGitOps(FieldChange, tag="pause-gitops", kw_only=True):
    needs: ClassVar[Needs] = tuple(
        Rbac("patch", kind.group(), kind.plural) for kind in KINDS.values() if kind.namespaced
    )
    batch: ClassVar[str] = "pauses"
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

    @property
    def subject(self) -> Ref:
        return self.target

    def value_in(self, found: Json) -> object:
        return found["metadata"].get("annotations", {}).get(PAUSES[self.tool][0])

    def patch_for(self, found: Json, value: str | None) -> Json:
        return {"metadata": {"annotations": {PAUSES[self.tool][0]: value}}}
