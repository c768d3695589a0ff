"""The change that tells Kubernetes that a node is off, so that it frees the node's pods and volumes."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from shiftbook.changes.fields import FieldChange, Lookup
from shiftbook.changes.marks import Json
from shiftbook.errors import NoGo
from shiftbook.model.kube import Node, Ref
from shiftbook.model.needs import PATCH_NODES, Needs

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
OFF = ("stopped", "terminated")


class FenceNode(FieldChange, tag="fence-node", kw_only=True):
    batch: ClassVar[str] = "fence"
    needs: ClassVar[Needs] = (PATCH_NODES,)

    node: str
    instance: str
    before: bool = False
    after: bool = True

    def describe(self) -> str:
        return f"Taint node {self.node} ({self.instance}) as out of service"

    def describe_undo(self) -> str:
        return f"Remove the out-of-service taint from node {self.node}"

    @property
    def subject(self) -> Ref:
        return Ref("Node", "", self.node)

    def value_in(self, found: Json) -> object:
        return any(taint["key"] == OUT_OF_SERVICE for taint in found["spec"].get("taints", []))

    def patch_for(self, found: Json, value: bool) -> Json:
        others = [taint for taint in found["spec"].get("taints", []) if taint["key"] != OUT_OF_SERVICE]
        ours = [{"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"}] if value else []
        return {"spec": {"taints": others + ours}}

    def apply(self, clients: Clients, lookup: Lookup | None = None) -> None:
        """Taints the node if EC2 still shows its instance as off. Otherwise two pods could write to one volume."""
        is_same = clients.kube.get(Node, "", self.node).instance == self.instance
        found = clients.instance(self.instance)
        if not (is_same and found and found.state in OFF):
            raise NoGo(f"EC2 no longer shows the instance of {self.node} as stopped, so it was not fenced.")
        super().apply(clients, lookup)
