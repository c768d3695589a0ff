"""A live copy of one kind of object, kept by a list and then a watch."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from shiftbook.clients.kube import Kube
from shiftbook.errors import ShiftbookError, Transient
from shiftbook.model.sharing import Sharing

T = TypeVar("T")

_WATCH_SECONDS = 30  # short, so that a connection that died silently is noticed
_RECONNECT_SECONDS = 1


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Identity(msgspec.Struct, rename="camel"):
    uid: str = ""
    resource_version: str = ""


class _Identified(msgspec.Struct):
    metadata: _Identity


class Mirror(Generic[T]):
    """`problem` says why the copy may be stale, while it may be. `seen` gets every version of an object."""

    def __init__(
        self,
        kube: Kube,
        path: str,
        kind: type[T],
        changed: Callable[[], None],
        stop: threading.Event,
        seen: Callable[[T], None] = lambda _: None,
    ) -> None:
        self.problem: str | None = None
        self._kube, self.path, self._changed, self._stop = kube, path, changed, stop
        self._seen = seen
        self._decode = msgspec.json.Decoder(kind).decode
        self._objects: dict[str, T] = {}
        self._version = self._list()
        threading.Thread(target=self._follow, name=f"watch {path}", daemon=True).start()

    def items(self) -> list[T]:
        return list(self._objects.values())

    def _list(self) -> str:
        sharing = Sharing()
        found, version = self._kube.listing_as(
            self.path, msgspec.Raw, lambda raw: (_identity(raw).uid, sharing(self._decode(raw))), {}
        )
        self._objects = dict(found)
        return version

    def _follow(self) -> None:
        while not self._stop.is_set():
            try:
                if not self._version:
                    self._version = self._list()
                    self.problem = None
                    self._changed()
                self._watch()
            except ShiftbookError as error:
                self.problem, self._version = str(error), ""
                self._changed()
                self._stop.wait(_RECONNECT_SECONDS)

    def _watch(self) -> None:
        for line in self._kube.watch(self.path, self._version, _WATCH_SECONDS):
            if self._stop.is_set():
                return
            event = msgspec.json.decode(line, type=_Event)
            if event.type == "ERROR":
                raise Transient(f"The watch on {self.path} fell behind.")
            identity = _identity(event.object)
            self._version = identity.resource_version
            if event.type == "BOOKMARK":
                continue
            self._seen(found := self._decode(event.object))
            if event.type == "DELETED":
                self._objects.pop(identity.uid, None)
            else:
                self._objects[identity.uid] = found
            self._changed()


def _identity(raw: msgspec.Raw) -> _Identity:
    return msgspec.json.decode(raw, type=_Identified).metadata
