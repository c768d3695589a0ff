"""The snapshot file. docs/audit.md describes its format."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from shiftbook.errors import BadInput
from shiftbook.model.kube import OperatedSet, Resource
from shiftbook.model.objects import KINDS, Objects
from shiftbook.model.pools import EC2NodeClass, NodePool
from shiftbook.model.snapshot import Snapshot

VERSION = 1
STORED: dict[str, type[Resource]] = KINDS | {"OperatedSet": OperatedSet}
API_VERSIONS = {name: kind.api.partition("/")[2] for name, kind in STORED.items()}


def snapshot_file(objects: Objects) -> Iterator[bytes]:
    """Yields the bytes of a List, as kubectl would print it, with one object to a line."""
    about = replace(objects, by_kind={}, sources={})
    if isinstance(about, Snapshot):
        about.cluster = replace(about.cluster, certificate="")
    head = {"schema": VERSION, "apiVersion": "v1", "kind": "List", "shiftbook": about}
    yield msgspec.json.encode(head)[:-1] + b',"items":['
    comma = b"\n"
    for kind, version in API_VERSIONS.items():
        start = msgspec.json.encode({"apiVersion": version, "kind": kind})[:-1]
        for resource in objects.by_kind.get(kind, ()):
            yield comma + start + b"," + msgspec.json.encode(_for_sharing(resource))[1:]
            comma = b",\n"
    yield b"\n]}\n"


def _for_sharing(resource: Resource) -> Resource:
    """Drops free text that no check reads. A live run keeps it, since `capacity` copies these objects whole."""
    if isinstance(resource, NodePool):
        return resource.without_annotations()
    return resource.without_tags() if isinstance(resource, EC2NodeClass) else resource


def about_snapshot(about: dict[str, Any], version: int, source: str) -> Objects:
    """Returns what a snapshot's `shiftbook` key has, which is everything but the Kubernetes objects."""
    if version > VERSION:
        raise BadInput(f"{source} is a snapshot of format {version}, so it needs a newer Shiftbook.")
    try:
        return msgspec.convert(about, Snapshot if "cluster" in about else Objects)
    except msgspec.ValidationError as error:
        raise BadInput(f"{source}: its `shiftbook` key is damaged: {error}.") from None
