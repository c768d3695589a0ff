"""Kubernetes objects from YAML or JSON files, folders or stdin."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from shiftbook.errors import BadInput
from shiftbook.text import decode

MAX_BYTES = 64 * 2**20
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 1_000_000
_SUFFIXES = (".yaml", ".yml", ".json")


class Manifest(NamedTuple):
    source: str
    body: dict[str, Any]


class _Loader(yaml.CSafeLoader):
    """Leaves dates and `=` as the text that they are to Kubernetes."""


for _tag in ("timestamp", "value", "binary"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def read_manifests(paths: list[Path]) -> list[Manifest]:
    manifests = [
        Manifest(source, body)
        for source, raw in _files(paths)
        for document in _documents(decode(raw, source), source)
        for body in _objects(document)
    ]
    if not manifests:
        raise BadInput(f"No Kubernetes objects were found in {', '.join(map(str, paths))}.")
    return manifests


def _files(paths: list[Path]) -> Iterator[tuple[str, bytes]]:
    for path in paths:
        inside = sorted(p for p in path.rglob("*") if p.suffix.lower() in _SUFFIXES and p.is_file())
        for file in inside if path.is_dir() else [path]:
            source = "stdin" if str(file) == "-" else str(file)
            try:
                with sys.stdin.buffer if source == "stdin" else file.open("rb") as stream:
                    raw = stream.read(MAX_BYTES + 1)
            except OSError as error:
                raise BadInput(f"Cannot read {source}: {error.strerror}.") from None
            if len(raw) > MAX_BYTES:
                raise BadInput(f"{source} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
            yield source, raw


def _documents(text: str, source: str) -> list[object]:
    try:
        if text.lstrip().startswith('{"') or source.lower().endswith(".json"):
            return [json.loads(text)]
        _check_limits(text, source)
        return list(yaml.load_all(text, _Loader))
    except json.JSONDecodeError as error:
        raise BadInput(f"{source}, line {error.lineno}, column {error.colno}: {error.msg}.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise BadInput(f"{source}{where}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise BadInput(f"{source}: {str(error).splitlines()[0]}.") from None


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


def _objects(document: object) -> Iterator[dict[str, Any]]:
    if isinstance(document, list):
        for item in document:
            yield from _objects(item)
    elif isinstance(document, dict) and isinstance(kind := document.get("kind"), str):
        if kind.endswith("List") and "items" in document:
            yield from _objects(document["items"])
        else:
            yield document
