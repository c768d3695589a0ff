"""Kubernetes objects from YAML or JSON files, folders or stdin."""

import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import yaml

from shiftbook.errors import BadInput
from shiftbook.text import decode

MAX_BYTES = 64 * 2**20
MAX_JSON_BYTES = 4 * 2**30
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
_SUFFIXES = (".yaml", ".yml", ".json")
_START = 4096
_JSON_START = re.compile(r'[\s\[]*\{\s*"')
_NEXT_DOCUMENT = re.compile(r"[^\s-]")  # past any --- between them


class Manifest(NamedTuple):
    source: str
    body: dict[str, Any]
    line: int = 1  # where its document starts


class _Loader(yaml.CSafeLoader):
    """Leaves dates and `=` as the text that they are to Kubernetes."""


for _tag in ("timestamp", "value", "binary"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def read_manifests(paths: list[Path]) -> list[Manifest]:
    return manifests_in(read_files(paths), paths)


def manifests_in(files: Iterable[tuple[str, bytes]], paths: list[Path]) -> list[Manifest]:
    manifests = [manifest for source, raw in files for manifest in parse(raw, source)]
    if not manifests:
        raise BadInput(f"No Kubernetes objects were found in {', '.join(map(str, paths))}.")
    return manifests


def read_files(paths: list[Path]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        inside = sorted(p for p in path.rglob("*") if _is_manifest(p, path))
        for file in inside if path.is_dir() else [path]:
            source = "stdin" if str(file) == "-" else str(file)
            try:
                with nullcontext(sys.stdin.buffer) if source == "stdin" else file.open("rb") as stream:
                    start = stream.read(_START)
                    most = MAX_JSON_BYTES if is_json(start) else MAX_BYTES
                    size = file.stat().st_size if source != "stdin" and file.is_file() else None
                    if size is None:
                        raw = _read_pipe(stream, start, most)
                    elif size <= most:
                        stream.seek(0)
                        raw = stream.read(size)
            except OSError as error:
                raise BadInput(f"Cannot read {source}: {error.strerror}.") from None
            if (size or 0) > most or len(raw) > most:
                limits = f"{MAX_BYTES // 2**20} MiB for YAML, or {MAX_JSON_BYTES // 2**30} GiB for JSON"
                raise BadInput(f"{source} is larger than the limit of {limits}.")
            yield source, raw


def _is_manifest(file: Path, folder: Path) -> bool:
    hidden = any(part.startswith(".") for part in file.relative_to(folder).parts)
    return file.suffix.lower() in _SUFFIXES and not hidden and file.is_file()


def _read_pipe(stream: BinaryIO, start: bytes, most: int) -> bytes:
    held = io.BytesIO()
    held.write(start)
    while held.tell() <= most and (chunk := stream.read(2**20)):
        held.write(chunk)
    return held.getvalue()


def is_json(raw: bytes) -> bool:
    return bool(_JSON_START.match(raw[:_START].decode(json.detect_encoding(raw), errors="ignore")))


def parse(raw: bytes, source: str) -> list[Manifest]:
    manifests = []
    for line, document in documents(raw, source):
        if isinstance(document, str):
            raise BadInput(f"{source}, line {line}: this is plain text, and not a Kubernetes object.")
        if isinstance(document, dict) and {"apiVersion", "items"} <= document.keys() and "kind" not in document:
            raise BadInput(f"{source}, line {line}: this list has no kind. Was the file cut short?")
        try:
            manifests += [Manifest(source, body, line) for body in _objects(document)]
        except RecursionError:
            raise BadInput(f"{source}: nested more than {MAX_DEPTH} deep.") from None
    return manifests


def documents(raw: bytes, source: str) -> Iterator[tuple[int, object]]:
    """Each with the line that it starts on."""
    text = decode(raw, source)
    try:
        yield from _json_documents(text) if is_json(raw) else _yaml_documents(text, source)
    except json.JSONDecodeError as error:
        raise BadInput(f"{source}, line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        there = text.split("\n")[mark.line : mark.line + 1] if mark else []
        odd = re.search("[\t\xa0`]", there[0]) if there else None
        hint = f" The line has a {odd[0]!r}." if odd else ""
        hint += " If this is a Helm template, pass it through `helm template`." if "{{" in text else ""
        raise BadInput(f"{source}{where}: {error.problem}.{hint}") from None
    except RecursionError:
        raise BadInput(f"{source}: nested more than {MAX_DEPTH} deep.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput(f"{source}: {' '.join(str(error).split())}.") from None


def _json_documents(text: str) -> Iterator[tuple[int, object]]:
    """There can be several, from kubectl commands that wrote to one file."""
    end, line = 0, 1
    while found := _NEXT_DOCUMENT.search(text, end):
        line += text.count("\n", end, found.start())
        document, end = json.JSONDecoder().raw_decode(text, found.start())
        yield line, document
        line += text.count("\n", found.start(), end)


def _yaml_documents(text: str, source: str) -> Iterator[tuple[int, object]]:
    _check_limits(text, source)
    loader = _Loader(text)
    while loader.check_node() and (node := loader.get_node()):
        keys = [key for key, _ in node.value] if isinstance(node, yaml.MappingNode) else []
        for name in ("apiVersion", "kind"):
            if again := [key for key in keys if key.value == name][1:]:
                raise BadInput(f"{source}, line {again[0].start_mark.line + 1}: a second {name}. Put --- before it.")
        yield node.start_mark.line + 1, loader.construct_document(node)


def _check_limits(text: str, source: str) -> None:
    """Walks the parser's events, so that nothing is built from a file that is too deep or would explode."""
    opened: list[tuple[str | None, int]] = []
    sizes: dict[str | None, int] = {}
    values = aliased = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.AliasEvent):
            inside_itself = any(anchor == event.anchor for anchor, _ in opened)
            size = MAX_ALIASED_VALUES + 1 if inside_itself else sizes.get(event.anchor, 1)
            values, aliased = values + size, aliased + size
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, first = opened.pop()
            sizes[anchor] = values - first
        values += 1
        if len(opened) > MAX_DEPTH or aliased > MAX_ALIASED_VALUES:
            limit = f"nested more than {MAX_DEPTH} deep"
            limit = f"aliases expand to more than {MAX_ALIASED_VALUES:,} values" if len(opened) <= MAX_DEPTH else limit
            raise BadInput(f"{source}, line {event.start_mark.line + 1}: {limit}.")  # type: ignore[union-attr]


def _objects(document: object, default_kind: str = "") -> Iterator[dict[str, Any]]:
    if isinstance(document, list):
        for item in document:
            yield from _objects(item, default_kind)
    elif isinstance(document, dict) and isinstance(kind := document.get("kind", default_kind), str) and kind:
        if kind.endswith("List") and "items" in document:
            yield from _objects(document["items"], kind.removesuffix("List"))  # the API's own lists name it once
        else:
            yield document | {"kind": kind}
