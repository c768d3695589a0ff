"""The base classes of every kind of change."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import Struct

from shiftbook.errors import Conflict, NotFound
from shiftbook.model.kube import WORKLOAD_KINDS, Ref, Workload
from shiftbook.model.needs import Needs

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients


class Change(Struct, tag_field="kind"):
    """One step, as data. Applying and undoing are idempotent. Tags and fields are a stored format."""

    reversible: ClassVar[bool] = True
    undone_last: ClassVar[bool] = False
    slow_to_undo: ClassVar[bool] = False  # its undo waits for the zone to return
    batch: ClassVar[str] = ""  # neighbouring changes with the same name here are made and undone side by side
    needs: ClassVar[Needs] = ()  # to undo it, beyond what every role reads
    needs_to_make: ClassVar[Needs] = ()  # in addition to `needs`

    def describe(self) -> str:
        raise NotImplementedError

    def describe_undo(self) -> str:
        raise NotImplementedError

    def is_applied(self, clients: Clients) -> bool:
        raise NotImplementedError

    def apply(self, clients: Clients) -> None:
        raise NotImplementedError

    def verify(self, clients: Clients) -> None:
        """Waits until the change has taken effect."""

    def undo(self, clients: Clients) -> None:
        raise NotImplementedError

    def release_field_ownership(self, clients: Clients) -> None:
        """Leaves the value as it is, and removes Shiftbook's mark and its ownership of the field."""


class ValueChange(Change):
    """A change of one value from `before` to `after`. It is undone only if nobody has changed the value since."""

    before: Any
    after: Any

    def read(self, clients: Clients) -> object:
        raise NotImplementedError

    def write(self, clients: Clients, value: Any) -> None:
        raise NotImplementedError

    def settle(self, clients: Clients, value: Any) -> None:
        """Waits until a read shows `value`."""

    def check_undo_is_safe(self, clients: Clients) -> None:
        """Raises Refused if something still depends on the change."""

    def is_applied(self, clients: Clients) -> bool:
        return bool(self.read(clients) == self.after)

    def apply(self, clients: Clients) -> None:
        if self._needs_applying(self.read(clients)):
            self.write(clients, self.after)

    def _needs_applying(self, found: object) -> bool:
        if found not in (self.before, self.after):
            raise Conflict(f"{self.describe()}: someone has changed it since the plan was made, to {found}.")
        return bool(found != self.after)

    def verify(self, clients: Clients) -> None:
        self.settle(clients, self.after)

    def undo(self, clients: Clients) -> None:
        try:
            found = self.read(clients)
        except NotFound:
            return  # the target is gone, and the change with it
        if found == self.after:
            self.check_undo_is_safe(clients)
            self.write(clients, self.before)
        elif found != self.before:
            raise Conflict(f"Someone has changed it since, to {found}.")
        self.settle(clients, self.before)


def get_workload(clients: Clients, ref: Ref) -> Workload:
    return clients.kube.get(WORKLOAD_KINDS[ref.kind], ref.namespace, ref.name)
