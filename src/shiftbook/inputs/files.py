"""Snapshots from files, and the snapshot file. docs/audit.md describes its format."""

import codecs
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from shiftbook.errors import BadInput
from shiftbook.inputs.manifests import Manifest, is_json, parse, read_files
from shiftbook.model.descheduler import Policy, as_policy, policies_in
from shiftbook.model.karpenter import Json, Karpenter, describe_controller
from shiftbook.model.kube import Deployment, Pod, Ref, Resource, Workload
from shiftbook.model.labels import APP_NAME
from shiftbook.model.objects import KINDS, Objects, Source, by_kind
from shiftbook.model.sharing import Sharing
from shiftbook.model.snapshot import Snapshot
from shiftbook.text import decode

VERSION = 1
_DECODERS = {name: msgspec.json.Decoder(kind) for name, kind in KINDS.items()}
_API_VERSIONS = {name: kind.api.partition("/")[2] for name, kind in KINDS.items()}
# Without this in its spec, an object is a patch, as in a Kustomize overlay.
_WHOLE_WITH = dict.fromkeys(["Deployment", "StatefulSet", "DaemonSet"], "selector")
_WHOLE_WITH |= {"HorizontalPodAutoscaler": "scaleTargetRef", "NodePool": "template"}


class _List(Struct):
    kind: str
    items: list[Raw]
    schema: int = VERSION
    shiftbook: Json | None = None


class _Head(Struct, rename="camel"):
    kind: str = ""
    api_version: str = ""


def read_objects(paths: list[Path]) -> Objects:
    return objects_in(read_files(paths))


def objects_in(files: Iterable[tuple[str, bytes]]) -> Objects:
    reader = _Reader()
    for source, raw in files:
        reader.add(source, raw)
    return reader.finish()


def snapshot_file(objects: Objects) -> Iterator[bytes]:
    """A List, as kubectl would print, with one object to a line."""
    about = replace(objects, by_kind={}, sources={})
    if isinstance(about, Snapshot):
        about.cluster = replace(about.cluster, certificate="")
    head = {"schema": VERSION, "apiVersion": "v1", "kind": "List", "shiftbook": about}
    yield msgspec.json.encode(head)[:-1] + b',"items":['
    comma = b"\n"
    for kind, version in _API_VERSIONS.items():
        start = msgspec.json.encode({"apiVersion": version, "kind": kind})[:-1]
        for resource in objects.by_kind.get(kind, ()):
            yield comma + start + b"," + msgspec.json.encode(resource)[1:]
            comma = b",\n"
    yield b"\n]}\n"


class _Reader:
    def __init__(self) -> None:
        self._objects = Objects()
        self._found: dict[Ref, Resource] = {}  # the last of the same name wins, as with kubectl apply
        self._sharing = Sharing()
        self._patches: list[tuple[Ref, Manifest]] = []
        self._controller: Manifest | None = None
        self._config_maps: dict[tuple[str, str], Json] = {}

    def add(self, source: str, raw: bytes) -> None:
        if not (is_json(raw) and (dump := _as_list(raw, source))):
            for manifest in parse(raw, source):
                self._add_manifest(manifest)
            return
        if dump.shiftbook is not None:
            self._objects = replace(_about(dump, source), sources=self._objects.sources)
        for item in dump.items:
            if not self._add_quickly(item, source):
                for manifest in parse(msgspec.json.encode({"kind": dump.kind, "items": [item]}), source):
                    self._add_manifest(manifest._replace(line=0))

    def finish(self) -> Objects:
        for ref, patch in self._patches:
            if ref in self._found or "containers" not in str(patch.body):
                note = f"{patch.source} has only a part of {ref}, which was left out. Overlays need `kustomize build`."
                self._objects.notes.append(note)
            else:
                self._add_manifest(patch, whole=True)
        self._objects.by_kind = by_kind(self._found.values())
        if self._controller and not self._objects.karpenter:
            self._objects.karpenter = self._karpenter(self._controller)
        return self._objects

    def _add_quickly(self, item: Raw, source: str) -> bool:
        """Straight from bytes to structs. False for what needs a closer look."""
        try:
            head = msgspec.json.decode(item, type=_Head)
            if not _is_known(head.kind, head.api_version):
                return head.kind not in ("", "List", "ConfigMap")
            resource = _DECODERS[head.kind].decode(item)
        except msgspec.DecodeError:
            return False
        if not resource.name or _is_karpenter(resource):
            return False
        self._keep(resource, source, 0)
        return True

    def _add_manifest(self, manifest: Manifest, whole: bool = False) -> None:
        source, body, line = manifest
        kind, metadata = body["kind"], body.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        name, namespace = str(metadata.get("name") or metadata.get("generateName") or ""), metadata.get("namespace")
        if kind == "ConfigMap":
            self._config_maps[str(namespace or "default"), name] = {"data": body.get("data") or {}}
            data, source_ref = body.get("data"), Ref(kind, str(namespace or "default"), name)
            self._add_policies(manifest, policies_in(source_ref, data if isinstance(data, dict) else {}))
        elif kind == "DeschedulerPolicy":
            self._add_policies(manifest, [as_policy(Ref(kind, "", Path(source).name), body)])
        if not _is_known(kind, str(body.get("apiVersion") or "")):
            return
        where = f"{source}, line {line}" if line else source
        if not name:
            raise BadInput(f"{where}: a {kind} has no metadata.name.")
        spec = body.get("spec")
        if not whole and isinstance(spec, dict) and kind in _WHOLE_WITH and _WHOLE_WITH[kind] not in spec:
            self._patches.append((Ref(kind, str(namespace or "default") * KINDS[kind].namespaced, name), manifest))
            return
        try:
            body = without_nulls(body | {"metadata": metadata | {"name": name}})
            resource = msgspec.convert(body, KINDS[kind], strict=False)
        except (msgspec.ValidationError, RecursionError) as error:
            raise BadInput(f"{where}: {kind} {name}: {str(error).replace('`', '').replace('$.', '')}.") from None
        self._keep(resource, source, line)
        if _is_karpenter(resource):
            body["metadata"]["namespace"] = resource.namespace
            self._controller = Manifest(where, body)

    def _add_policies(self, manifest: Manifest, policies: Iterable[Policy]) -> None:
        for policy in policies:
            others = [earlier for earlier in self._objects.descheduler_policies if earlier.source != policy.source]
            self._objects.descheduler_policies = [*others, policy]
            self._objects.sources[policy.source.key] = Source(manifest.source, manifest.line or 1)

    def _keep(self, resource: Resource, source: str, line: int) -> None:
        resource.metadata.namespace = (resource.namespace or "default") if resource.namespaced else ""
        earlier = self._found.get(ref := resource.ref)
        if isinstance(earlier, Workload) and isinstance(resource, Workload):
            resource = self._one_of(earlier, resource)
        if resource is earlier:
            return
        self._found[ref] = self._sharing(resource)
        if not (isinstance(resource, Pod) and resource.metadata.owner_references):
            self._objects.sources[ref.key] = Source(source, line or 1)

    def _one_of(self, earlier: Workload, later: Workload) -> Workload:
        """A manifest is a change to what runs, whichever came first."""
        manifest, live = sorted((later, earlier), key=lambda workload: bool(workload.metadata.uid))
        if live.metadata.uid and not manifest.metadata.uid:
            self._objects.redefined.append(manifest.ref)
            if manifest.spec.replicas == 1:  # or left out, as it is under an HPA
                manifest.spec.replicas = live.spec.replicas
            return manifest
        if earlier.spec != later.spec:
            self._objects.notes.append(f"{later.ref} is defined more than once. The last is used.")
        return later

    def _karpenter(self, manifest: Manifest) -> Karpenter | None:
        try:
            return describe_controller(manifest.body, lambda *name: self._config_maps.get(name))
        except (LookupError, TypeError, AttributeError, msgspec.ValidationError):
            self._objects.unread["Karpenter"] = f"{manifest.source}: its Deployment has no well-formed container."
            return None


def _as_list(raw: bytes, source: str) -> _List | None:
    """None if it is anything but one well-formed list. The slower parser can then say where it breaks."""
    if (encoding := json.detect_encoding(raw)) == "utf-8-sig":
        text: memoryview | bytes | str = memoryview(raw)[len(codecs.BOM_UTF8) :]
    else:
        text = raw if encoding == "utf-8" else decode(raw, source)
    try:
        dump = msgspec.json.decode(text, type=_List)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return None
    return dump if dump.kind.endswith("List") else None


def _about(dump: _List, source: str) -> Objects:
    if dump.schema > VERSION:
        raise BadInput(f"{source} is a snapshot of format {dump.schema}, so it needs a newer Shiftbook.")
    try:
        return msgspec.convert(dump.shiftbook, Snapshot if "cluster" in (dump.shiftbook or ()) else Objects)
    except msgspec.ValidationError as error:
        raise BadInput(f"{source}: its `shiftbook` key is damaged: {error}.") from None


def _is_known(kind: str, api_version: str) -> bool:
    """Other projects reuse names like Service and NodePool."""
    ours = _API_VERSIONS.get(kind)
    return ours is not None and (not api_version or api_version.rpartition("/")[0] == ours.rpartition("/")[0])


def _is_karpenter(resource: Resource) -> bool:
    return isinstance(resource, Deployment) and resource.labels.get(APP_NAME) == "karpenter"


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value if item is not None] if isinstance(value, list) else value
