"""What `--from` names. In a folder, that is its manifests and what its Kustomize roots build, and no other file."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from shiftbook.errors import BadInput, Refused
from shiftbook.inputs import kustomize
from shiftbook.inputs.manifests import MAX_BYTES, Manifest, at, documents, is_json, parse, read_file
from shiftbook.model.kube import Ref
from shiftbook.model.objects import NotJudged
from shiftbook.text import listing, plural

_SUFFIXES = (".yaml", ".yml", ".json")
_KEYS = [re.compile(rf'^ *{key}\s*:|"{key}"\s*:'.encode(), re.M) for key in ("apiVersion", "(kind|metadata)")]
_TEMPLATE = re.compile(rb"(^|[:-] )[ \t]*(\{\{|\{%|%\{|<%)|^[ \t]*\$\{", re.M)
_LIST = re.compile(rb'"kind"\s*:\s*"\w*List"')
_ENDS = 4096  # bytes; a dump names its kind near one end or the other


class File(NamedTuple):
    source: str
    raw: bytes  # where it is a dump, which is quicker to decode directly
    manifests: list[Manifest] | None = None
    is_named: bool = False  # by the user, and not found in a folder

    def parsed(self) -> list[Manifest]:
        return parse(self.raw, self.source) if self.manifests is None else self.manifests


class Unrendered(NamedTuple):
    not_judged: NotJudged
    source: str
    chart: str = ""  # its name, by which its workloads would be known


class Sources:
    """The files that `--from` names. After they have been iterated, `notes` and `unrendered` say what was left out."""

    def __init__(self, paths: Sequence[Path], exclude: Sequence[str] = ()) -> None:
        self._paths, self._exclude, self._kustomizations = paths, exclude, kustomize.Kustomizations()
        self.unrendered: list[Unrendered] = []
        self.folders: list[Path] = []  # absolute
        self._skipped: list[str] = []
        self._excluded = dict.fromkeys(exclude, 0)

    def __iter__(self) -> Iterator[File]:
        paths = [path.parent if path.name in kustomize.FILE_NAMES and path.is_file() else path for path in self._paths]
        found = {path: list(self._walk(path)) for path in paths if path.is_dir()}
        kustomized = {file.parent.resolve(): (file, top) for top, files in found.items() for file in _marking(files)}
        parts = {part for folder in kustomized for part in self._kustomizations.parts(folder)}
        roots = [one for folder, one in kustomized.items() if folder not in parts]
        for path in paths:
            if path not in found:
                yield _named_file(path)
            for file in found.get(path, ()):
                if file.name not in kustomize.FILE_NAMES and not (parts and file.resolve() in parts):
                    yield from self._if_a_manifest(file, path)
        with ThreadPoolExecutor(4) as builders:
            for built in builders.map(lambda root: self._build(*root), roots):
                if isinstance(built, Unrendered):
                    self.unrendered.append(built)
                else:
                    yield built

    @property
    def notes(self) -> Iterator[str]:
        if skipped := self._skipped:
            yield f"Skipped {plural(len(skipped), 'file')} with no manifest: {listing(skipped, most=4)}."
        for pattern, count in self._excluded.items():
            yield f"--exclude {pattern} left out {plural(count, 'path') if count else 'nothing'}."

    def _walk(self, top: Path) -> Iterator[Path]:
        for name, inner, files in os.walk(top):
            self.folders.append((folder := Path(name)).resolve())
            if "Chart.yaml" in files:
                self._note_chart(folder, top)
                inner.clear()
                continue
            inner[:] = [name for name in sorted(inner) if self._is_wanted(folder / name, top)]
            for file in (folder / name for name in sorted(files)):
                is_text = file.suffix.lower() in _SUFFIXES or file.name in kustomize.FILE_NAMES
                if is_text and self._is_wanted(file, top) and file.is_file():
                    yield file

    def _is_wanted(self, path: Path, top: Path) -> bool:
        names = (path.name, path.relative_to(top).as_posix(), path.as_posix()) if self._exclude else ()
        for pattern in self._exclude:
            glob = pattern.replace("\\", "/").removeprefix("./").removeprefix("**/").removesuffix("/**").rstrip("/")
            if any(fnmatchcase(name, glob) for name in names):
                self._excluded[pattern] += 1
                return False
        return not path.name.startswith(".")

    def _note_chart(self, folder: Path, top: Path) -> None:
        self._skipped += [str(file) for file in sorted(folder.rglob("*")) if file.suffix.lower() in _SUFFIXES]
        source, raw = read_file(folder / "Chart.yaml")
        try:
            about = next((body for _, body in documents(raw, source)), None)
        except BadInput:
            about = None
        if at(about, "type") != "library":
            why = f"Render it: helm template {shlex.quote(str(folder))} | shiftbook audit --from -"
            chart = str(at(about, "name") or "")
            self.unrendered.append(Unrendered(NotJudged(_ref("Chart", folder, top), why), source, chart))

    def _if_a_manifest(self, file: Path, top: Path) -> Iterator[File]:
        source, raw = read_file(file)
        if is_json(raw) and _LIST.search(raw[:_ENDS] + raw[-_ENDS:]) and _looks_like_one(raw[:_ENDS] + raw[-_ENDS:]):
            yield File(source, raw)
        elif manifests := self._manifests_in(raw, source, _ref("Template", file, top)):
            yield File(source, raw, manifests)
        else:
            self._skipped.append(source)

    def _manifests_in(self, raw: bytes, source: str, template: Ref) -> list[Manifest]:
        try:
            return [found for found in parse(raw, source) if {"apiVersion", "metadata"} & found.body.keys()]
        except BadInput:
            text = raw[:MAX_BYTES]
            if not _TEMPLATE.search(text) and _looks_like_one(text):
                raise
        if _looks_like_one(text) and re.search(rb"\b(containers|replicas)\b", text):
            why = "It is a template. Fill it in, and audit the result."
            self.unrendered.append(Unrendered(NotJudged(template, why), source))
        return []

    def _build(self, file: Path, top: Path) -> File | Unrendered:
        folder = file.parent.resolve()
        if self._kustomizations.is_component(folder):
            if not any("containers" in str(one.body) for one in self._written_in(folder, file.parent)):
                return File(str(file), b"", [])
            why = "It is a Component that no kustomization in the input uses."
            return Unrendered(NotJudged(_ref("Kustomization", file.parent, top), why), str(file))
        try:
            built = parse(self._kustomizations.build(folder, file.parent), str(file))
        except Refused as refusal:
            self._written_in(folder, file.parent)  # a broken manifest is an error, and not only a build that fails
            return Unrendered(NotJudged(_ref("Kustomization", file.parent, top), str(refusal)), str(file))
        written = self._written_in(folder, file.parent)
        return File(str(file), b"", [_traced(manifest, written) for manifest in built])

    def _written_in(self, folder: Path, shown: Path) -> list[Manifest]:
        written = []
        for part in (part for part in self._kustomizations.parts(folder) if part.suffix.lower() in _SUFFIXES):
            source = os.path.normpath(shown / os.path.relpath(part, folder))
            raw = read_file(part)[1] if part.is_file() else b""
            try:
                written += parse(raw, source)
            except BadInput:
                if _looks_like_one(raw) and not _TEMPLATE.search(raw):
                    raise
        return written


def read_manifests(paths: list[Path]) -> list[Manifest]:
    return manifests_in(list(Sources(paths)), paths)


def manifests_in(files: list[File], paths: list[Path]) -> list[Manifest]:
    if not (manifests := [manifest for file in files for manifest in file.parsed()]):
        raise BadInput(f"No Kubernetes objects were found in {', '.join(map(str, paths))}.")
    return manifests


def _named_file(path: Path) -> File:
    source, raw = read_file(path)
    if is_json(raw) and _LIST.search(raw[:_ENDS] + raw[-_ENDS:]):
        return File(source, raw, is_named=True)
    if not (manifests := parse(raw, source)) and any(
        body and not at(body, "kind") for _, body in documents(raw, source)
    ):
        raise BadInput(f"No Kubernetes objects were found in {source}.")
    return File(source, raw, manifests, is_named=True)


def _marking(files: list[Path]) -> Iterator[Path]:
    return (file for file in files if file.name in kustomize.FILE_NAMES)


def _looks_like_one(raw: bytes) -> bool:
    return all(key.search(raw) for key in _KEYS)


def _ref(kind: str, path: Path, top: Path) -> Ref:
    """Returns a reference that is relative to the top folder, so that a baseline made elsewhere still matches."""
    return Ref(kind, "", path.relative_to(top).as_posix())


def _traced(built: Manifest, written: list[Manifest]) -> Manifest:
    """Returns a built manifest with the file and line that define it.

    A patch has no selector, and a build may have lengthened the name.
    """
    kind, _, name = built.ref
    alike = [one for one in written if one.body["kind"] == kind and one.ref.name and one.ref.name in name]
    best = max(alike, key=lambda one: (len(one.ref.name), bool(at(one.body, "spec.selector"))), default=None)
    return built._replace(source=best.source, line=best.line) if best else built._replace(line=1)
