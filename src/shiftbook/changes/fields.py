"""Changes to a few fields of one Kubernetes object. Each write fails if the object has changed since it was read."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from shiftbook.changes.base import Change, ValueChange
from shiftbook.changes.marks import MANAGER, Json, mark_of, ownership_release_patch, with_mark
from shiftbook.errors import ApiError, Conflict, NotFound, Transient
from shiftbook.model.kube import (
    WORKLOAD_KINDS,
    Application,
    CronJob,
    HorizontalPodAutoscaler,
    Node,
    Ref,
    Resource,
    ScaledObject,
)

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

log = logging.getLogger(__name__)

KINDS: dict[str, type[Resource]] = {
    **{kind.__name__: kind for kind in (Application, CronJob, HorizontalPodAutoscaler, Node, ScaledObject)},
    **WORKLOAD_KINDS,
}
_WORTH_A_LIST = 20
_QUICK_TRIES = 5  # a controller writes an object's status just after we write its spec


def fetch(clients: Clients, ref: Ref) -> Json:
    return clients.kube.raw(KINDS[ref.kind], ref.namespace, ref.name)


class Lookup:
    """A cache of the objects that many changes read. A kind with many objects is listed in one call."""

    def __init__(self, clients: Clients, refs: Iterable[Ref] = ()) -> None:
        self._clients, self._refs, self._reading = clients, set(refs), threading.Lock()
        self._listed: dict[str, dict[Ref, Json]] = {}
        self._autoscaled: set[Ref] | None = None

    @classmethod
    def of(cls, clients: Clients, changes: Iterable[Change]) -> Lookup:
        return cls(clients, (change.subject for change in changes if isinstance(change, FieldChange)))

    def get(self, ref: Ref) -> Json:
        with self._reading:
            if ref.kind not in self._listed:
                many = sum(other.kind == ref.kind for other in self._refs) >= _WORTH_A_LIST
                listed = self._clients.kube.all_raw(KINDS[ref.kind]) if many else {}
                self._listed[ref.kind] = {other: found for other, found in listed.items() if other in self._refs}
        listed = self._listed[ref.kind]
        return listed.get(ref) or listed.setdefault(ref, fetch(self._clients, ref))

    def take(self, ref: Ref) -> Json:
        """Returns the object and forgets it, since the caller's write will make it out of date."""
        self.get(ref)
        return self._listed[ref.kind].pop(ref)

    def is_applied(self, change: Change) -> bool:
        if isinstance(change, FieldChange):
            return bool(change.value_in(self.get(change.subject)) == change.after)
        return change.is_applied(self._clients)

    def is_autoscaled(self, ref: Ref) -> bool:
        with self._reading:
            if self._autoscaled is None:
                namespace = ref.namespace if len(self._refs) <= 1 else ""
                self._autoscaled = {hpa.target for hpa in self._clients.kube.all(HorizontalPodAutoscaler, namespace)}
        return ref in self._autoscaled


class FieldChange(ValueChange):
    @property
    def subject(self) -> Ref:
        raise NotImplementedError

    def value_in(self, found: Json) -> object:
        raise NotImplementedError

    def patch_for(self, found: Json, value: Any) -> Json:
        raise NotImplementedError

    def read(self, clients: Clients) -> object:
        return self.value_in(fetch(clients, self.subject))

    def apply(self, clients: Clients, lookup: Lookup | None = None) -> None:
        def revise(found: Json) -> Json | None:
            due = self._needs_applying(self.value_in(found))
            return with_mark(self, found, self.patch_for(found, self.after)) if due else None

        rewrite(clients, self.subject, revise, lookup.take(self.subject) if lookup else None)

    def undo(self, clients: Clients, lookup: Lookup | None = None) -> None:
        def revise(found: Json) -> Json | None:
            if self.value_in(found) != self.after:
                return None
            self.check_undo_is_safe(clients)
            refuse_unless_we_wrote(clients, self.subject, found)
            return self.patch_for(found, self.before)

        with suppress(NotFound):  # the object is gone, and the change with it
            found = rewrite(clients, self.subject, revise, lookup.take(self.subject) if lookup else None)
            self.release_field_ownership(clients, found)
            if (value := self.value_in(found)) != self.before:
                raise Conflict(f"Someone has changed it since, to {value}.")
            self.settle(clients, self.before)

    def release_field_ownership(self, clients: Clients, found: Json | None = None) -> None:
        found = found or fetch(clients, self.subject)
        restored = self.value_in(found) == self.before
        return_fields_to_owners(clients, self, self.subject, self.patch_for(found, self.before), restored, found)


class WorkloadChange(FieldChange, kw_only=True):
    """A change of a value in a Deployment, a StatefulSet or a Rollout."""

    workload: Ref

    @property
    def subject(self) -> Ref:
        return self.workload


def rewrite(clients: Clients, ref: Ref, revise: Callable[[Json], Json | None], found: Json | None = None) -> Json:
    """Patches the object with what `revise` makes of it, and returns it as it then is."""
    tries, found = _QUICK_TRIES, found or fetch(clients, ref)
    while patch := revise(found):
        try:
            return _patch(clients, ref, patch, found["metadata"]["resourceVersion"])
        except Transient as error:
            tries -= 1
            if error.reason != "Conflict" or not tries:
                raise
        found = fetch(clients, ref)
    return found


def return_fields_to_owners(
    clients: Clients, change: Change, ref: Ref, fields: Json, restored: bool, found: Json
) -> None:
    """Gives up Shiftbook's ownership of the fields, or the next server-side apply would conflict."""
    if _names_us(found):
        clients.written.add(found["metadata"]["uid"])
    try:
        rewrite(clients, ref, lambda now: ownership_release_patch(change, now, fields, restored), found)
    except ApiError as error:
        if mark_of(change, found) or isinstance(error, NotFound):
            raise
        log.warning("Kubernetes still lists Shiftbook as a manager of %s. %s", ref.key, error)


def refuse_unless_we_wrote(clients: Clients, ref: Ref, found: Json) -> None:
    """Raises Conflict unless the API server lists Shiftbook as a writer. A journal cannot forge that."""
    metadata = found["metadata"]
    if metadata.get("managedFields") and not _names_us(found) and metadata["uid"] not in clients.written:
        raise Conflict(f"Kubernetes has no record that Shiftbook changed {ref.key}.")


def _names_us(found: Json) -> bool:
    return any(writer.get("manager") == MANAGER for writer in found["metadata"].get("managedFields", []))


def _patch(clients: Clients, ref: Ref, patch: Json, version: str) -> Json:
    kind, as_read = KINDS[ref.kind], {"resourceVersion": version}
    try:
        return clients.kube.patch(kind, *ref[1:], patch | {"metadata": patch.get("metadata", {}) | as_read})
    except ApiError as error:
        if list(patch.get("spec", ())) != ["replicas"] or error.status in (0, 404, 409, 429):
            raise
        # A role or a webhook may allow only scaling. The hold matters more than its mark.
        log.debug("Scaling %s with no mark. %s", ref, error)
    clients.kube.patch(kind, *ref[1:], {"metadata": as_read, "spec": patch["spec"]}, part="scale")
    return fetch(clients, ref)
