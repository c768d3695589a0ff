"""Kustomize: which folders are roots, which files are their parts, and building one with nothing fetched."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from shiftbook.errors import BadInput, Refused
from shiftbook.inputs.manifests import documents, read_file

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_BUILD_SECONDS = 60
_REMOTE = re.compile(r"\w+://|git(@|::)|(github|gitlab|bitbucket)\.(com|org)[/:]|\S+\?(ref|version)=")
# Nothing listens on port 0. This is for an address that is not in a kustomization itself.
_OFFLINE = dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"], "http://127.0.0.1:0")
_OFFLINE |= {"NO_PROXY": "", "no_proxy": "", "GIT_ALLOW_PROTOCOL": "none"}
_NAMES_FILES = {"resources", "bases", "components", "crds", "generators", "transformers", "validators"}
_NAMES_FILES |= {"configurations", "patchesStrategicMerge", "patches", "path", "files", "envs", "valuesFile"}


def file_in(folder: Path) -> Path | None:
    return next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)


class Kustomizations:
    """A cache of kustomization files, by the absolute paths of their folders."""

    def __init__(self) -> None:
        self._body = cache(self._read)
        self.parts = cache(self._parts)

    def is_component(self, folder: Path) -> bool:
        return bool(self._body(folder).get("kind") == "Component")

    def build(self, folder: Path, shown: Path) -> bytes:
        """Raises Refused, with what the user can run instead."""
        bodies = [self._body(one) for one in (folder, *self.parts(folder)) if one.is_dir()]
        charts = " --enable-helm" if any(body.get("helmCharts") for body in bodies) else ""
        render = f"Render it: kubectl kustomize{charts} {shlex.quote(str(shown))} | shiftbook audit --from -"
        if remote := next((name for body in bodies for name in _named(body) if _REMOTE.match(name)), None):
            raise Refused(f"It needs {remote}, and nothing is fetched. {render}")
        if charts or not (kubectl := shutil.which("kubectl")):
            raise Refused(f"{'It needs Helm' if charts else 'kubectl is not on PATH'}. {render}")
        try:
            command, offline = [kubectl, "kustomize", str(folder)], os.environ | _OFFLINE
            return subprocess.run(command, capture_output=True, check=True, env=offline, timeout=_BUILD_SECONDS).stdout
        except subprocess.CalledProcessError as error:
            said = " ".join(error.stderr.decode(errors="replace").rpartition("error: ")[2].split())
            raise Refused(f"kubectl could not build it: ...{said[-200:].rstrip('.')}. {render}") from None
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Refused(f"kubectl did not build it: {error}. {render}") from None

    def _read(self, folder: Path) -> dict[str, Any]:
        if not (file := file_in(folder)):
            return {}
        source, raw = read_file(file)
        try:
            return next((body for _, body in documents(raw, source) if isinstance(body, dict)), {})
        except BadInput:
            return {}  # building it will say what is wrong

    def _parts(self, root: Path) -> list[Path]:
        """Returns the files and folders that a root names, directly or through other kustomizations."""
        found, folders = dict[Path, None](), [root]
        for folder in folders:
            named = (folder / name.rpartition("=")[2] for name in _named(self._body(folder)))
            for path in (Path(os.path.realpath(path)) for path in named if os.access(path, os.F_OK)):
                if path not in found and path != root:
                    found[path] = None
                    folders += [path] if path.is_dir() else []
        return list(found)


def _named(value: object, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        yield from (name for inner, item in value.items() for name in _named(item, inner))
    elif isinstance(value, list):
        yield from (name for item in value for name in _named(item, key))
    elif isinstance(value, str) and key in _NAMES_FILES and value and not re.search(r"[\n\0]", value):
        yield value
