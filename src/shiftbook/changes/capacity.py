"""Changes for spare capacity: creating its objects, and letting a workload into the buffer pool."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar

from msgspec import Struct

from shiftbook.changes.base import Change, get_workload
from shiftbook.changes.hold import MoveToReservedPool, PoolChange, pod_spec_of, toleration_for, with_toleration
from shiftbook.changes.marks import Json
from shiftbook.changes.records import LABELS
from shiftbook.errors import Conflict, NotFound, Refused
from shiftbook.model.admission import PriorityClass
from shiftbook.model.kube import Deployment, Node, Pod, Ref, Resource
from shiftbook.model.labels import NODE_POOL, has_all
from shiftbook.model.needs import Needs, Rbac
from shiftbook.model.podspec import PodSpec
from shiftbook.model.pools import CapacityBuffer, EC2NodeClass, NodePool, PodTemplate
from shiftbook.text import listing
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

_ALL: list[type[Resource]] = [PriorityClass, EC2NodeClass, NodePool, Deployment, PodTemplate, CapacityBuffer]
CREATABLE = {kind.__name__: kind for kind in _ALL}
OURS = LABELS | {"shiftbook/purpose": "capacity"}
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def guests_of(pool: str, nodes: list[Node], pods: list[Pod]) -> list[Pod]:
    """Returns the users' pods that are on the pool's nodes."""
    names = {node.name for node in nodes if node.labels.get(NODE_POOL) == pool}
    there = (pod for pod in pods if pod.active and pod.spec.node_name in names and not has_all(pod.labels, OURS))
    return [pod for pod in there if not (pod.workload and pod.workload.kind in ("DaemonSet", "Node"))]


def _may(verbs: str) -> Needs:
    return tuple(Rbac(verbs, kind.group(), kind.plural, kind.namespaced) for kind in _ALL)


class _OurObject(Change):
    manifest: Json

    @property
    def ref(self) -> Ref:
        metadata = self.manifest["metadata"]
        return Ref(self.manifest["kind"], metadata.get("namespace", ""), metadata["name"])

    def verify(self, clients: Clients) -> None:
        if (ref := self.ref).kind == "Deployment":
            _wait_until_settled(clients, ref)

    def _find(self, clients: Clients) -> Json | None:
        kind, namespace, name = self.ref
        try:
            found = clients.kube.raw(CREATABLE[kind], namespace, name)
        except NotFound:
            return None
        if not has_all(found["metadata"].get("labels", {}), OURS):
            raise Conflict(f"{self.ref.key} is not Shiftbook's.")
        return found


class CreateObject(_OurObject, tag="create-object"):
    needs: ClassVar[Needs] = _may("get delete")
    needs_to_make: ClassVar[Needs] = _may("create")

    user_data_of: str = ""  # a node class to copy userData from, since userData is never stored

    def describe(self) -> str:
        return f"Create {self.ref.key}"

    def describe_undo(self) -> str:
        return f"Delete {self.ref.key}"

    def is_applied(self, clients: Clients) -> bool:
        return self._find(clients) is not None

    def apply(self, clients: Clients) -> None:
        if self.is_applied(clients):
            return
        body = self.manifest
        if self.user_data_of:
            user_data = clients.kube.raw(EC2NodeClass, "", self.user_data_of)["spec"].get("userData")
            body = body | {"spec": body["spec"] | {"userData": user_data}}
        clients.kube.create(CREATABLE[self.ref.kind], self.ref.namespace, body)

    def undo(self, clients: Clients) -> None:
        kind, namespace, name = self.ref
        if not (found := self._find(clients)):
            return
        if manager := clients.manager_of(CREATABLE[kind], found):
            raise Conflict(f"{manager} manages it now.")
        if kind == "NodePool" and (guests := guests_of(name, clients.kube.all(Node), clients.kube.all(Pod))):
            raise Refused(f"Its nodes carry {listing(str(pod.ref) for pod in guests)}.")
        if kind == "EC2NodeClass":
            pools = (pool for pool in clients.kube.all(NodePool) if not pool.metadata.deletion_timestamp)
            if users := [pool.name for pool in pools if pool.spec.template.spec.node_class_ref.name == name]:
                raise Refused(f"NodePool {users[0]} uses it.")
        clients.kube.delete(CREATABLE[kind], namespace, name, found["metadata"]["uid"])


class UpdateObject(_OurObject, tag="update-object"):
    """An update of an object that an earlier run created. That run's undo still deletes the object."""

    needs_to_make: ClassVar[Needs] = _may("get patch")
    reversible: ClassVar[bool] = False

    def describe(self) -> str:
        return f"Update {self.ref.key}"

    def is_applied(self, clients: Clients) -> bool:
        return False

    def apply(self, clients: Clients) -> None:
        if self._find(clients):
            clients.kube.patch(CREATABLE[self.ref.kind], self.ref.namespace, self.ref.name, self.manifest)


class Access(Struct):
    tolerates: bool
    pools: list[str]  # that its selector or affinity names


def access_of(spec: PodSpec, key: str, value: str) -> Access:
    terms = spec.node_affinity.node_selector_terms if spec.node_affinity else []
    only = terms[0].match_expressions if len(terms) == 1 and not terms[0].match_fields else []
    widened = only[0].values if [(r.key, r.operator) for r in only] == [(NODE_POOL, "In")] else []
    named = [spec.node_selector[NODE_POOL]] if NODE_POOL in spec.node_selector else widened
    return Access(toleration_for(key, value) in spec.tolerations, named)


def widening(pools: list[str]) -> Json:
    """Returns the pod spec patch that allows these pools: a node selector for one, and an affinity for several."""
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": NODE_POOL, "operator": "In", "values": pools}]}]}
    one = pools[0] if len(pools) == 1 else None
    return {"nodeSelector": {NODE_POOL: one}, "affinity": {"nodeAffinity": {_REQUIRED: None if one else terms}}}


class AdmitToBuffer(PoolChange, tag="admit-to-buffer", kw_only=True):
    before: Access
    after: Access

    def describe(self) -> str:
        return f"Let {self.workload} use the pool {self.key}={self.value}, which restarts its pods"

    def describe_undo(self) -> str:
        return f"Keep {self.workload} out of the pool {self.key}={self.value} again, which restarts its pods"

    def value_in(self, found: Json) -> Access:
        return access_of(pod_spec_of(found), self.key, self.value)

    def patch_for(self, found: Json, value: Access) -> Json:
        spec = widening(value.pools) if self.before.pools != self.after.pools else {}
        if self.before.tolerates != self.after.tolerates:
            spec["tolerations"] = with_toleration(found, self.key, self.value, value.tolerates)
        affinity = found["spec"]["template"]["spec"].get("affinity", {})
        if len(value.pools) == 1 and "affinity" in spec and list(affinity.get("nodeAffinity", ())) == [_REQUIRED]:
            spec["affinity"] = {"nodeAffinity": None} if len(affinity) > 1 else None  # leaving no empty shell
        return {"spec": {"template": {"spec": spec}}}

    def settle(self, clients: Clients, value: Access) -> None:
        _wait_until_settled(clients, self.workload)


def _wait_until_settled(clients: Clients, ref: Ref) -> None:
    timeout, poll = clients.timing.rollout_timeout, clients.timing.poll
    with suppress(NotFound):
        wait_until(f"{ref} to be Ready", lambda: get_workload(clients, ref).unsettled, timeout, poll)


class PinToReservedPool(MoveToReservedPool, tag="pin-to-reserved-pool", kw_only=True):
    """A lasting move to the reserved pool. Unlike a hold's move, it waits for the rollout."""

    batch: ClassVar[str] = ""

    def settle(self, clients: Clients, value: object) -> None:
        _wait_until_settled(clients, self.workload)
