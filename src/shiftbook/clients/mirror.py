"""A live copy of one kind of object, kept by a list and then a stream of events."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from shiftbook import clock
from shiftbook.clients.kube import Kube
from shiftbook.errors import ShiftbookError, Transient
from shiftbook.model.sharing import Sharing

T = TypeVar("T")

_STREAM_SECONDS = 5  # the server then ends it, which is how a quiet stream shows that it is alive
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
    """A live copy of the objects at one path. `seen` gets every version of an object."""

    def __init__(
        self,
        kube: Kube,
        path: str,
        kind: type[T],
        changed: Callable[[], None],
        stop: threading.Event,
        seen: Callable[[T], None] = lambda _: None,
        stream_seconds: int = _STREAM_SECONDS,
    ) -> None:
        self._kube, self.name, self._changed, self._stop = kube, path, changed, stop
        self._seen, self._stream_seconds = seen, stream_seconds
        self._decode = msgspec.json.Decoder(kind).decode
        self._objects: dict[str, T] = {}
        self._version = self._list()
        self._error, self._heartbeat = "", clock.monotonic()
        threading.Thread(target=self._follow, name=f"mirror {path}", daemon=True).start()

    @property
    def problem(self) -> str:
        """Returns why the copy may be stale.

        A list does not clear that, since it may work while every stream stalls.
        """
        silent = clock.monotonic() - self._heartbeat > 2 * self._stream_seconds
        return self._error or (f"The events of {self.name} have stopped coming." if silent else "")

    def items(self) -> list[T]:
        return list(self._objects.values())

    def _list(self) -> str:
        sharing = Sharing()
        found, version = self._kube.listing_as(
            self.name, msgspec.Raw, lambda raw: (_identity(raw).uid, sharing(self._decode(raw))), {}
        )
        self._objects = dict(found)
        return version

    def _follow(self) -> None:
        while not self._stop.is_set():
            try:
                if not self._version:
                    self._version = self._list()
                    self._changed()
                began, seconds = clock.monotonic(), 1 if self._error else self._stream_seconds
                for line in self._kube.stream(self.name, self._version, seconds):
                    if self._stop.is_set():
                        return
                    self._apply(msgspec.json.decode(line, type=_Event))
                    self._error, self._heartbeat = "", clock.monotonic()
                if clock.monotonic() - began > seconds / 2:
                    self._error, self._heartbeat = "", clock.monotonic()
                else:  # a proxy may close every stream at once
                    self._stop.wait(_RECONNECT_SECONDS)
            except Exception as error:
                unreadable = f"An event of {self.name} cannot be read: {error}."
                self._error, self._version = str(error) if isinstance(error, ShiftbookError) else unreadable, ""
                self._stop.wait(_RECONNECT_SECONDS)

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise Transient(f"The events of {self.name} fell behind.")
        identity = _identity(event.object)
        self._version = identity.resource_version
        if event.type == "BOOKMARK":
            return
        self._seen(found := self._decode(event.object))
        if event.type == "DELETED":
            self._objects.pop(identity.uid, None)
        else:
            self._objects[identity.uid] = found
        self._changed()


def _identity(raw: msgspec.Raw) -> _Identity:
    return msgspec.json.decode(raw, type=_Identified).metadata
