"""The control plane's programs: pinned by version and checksum, and fetched once from conda-forge."""

import hashlib
import os
import platform
import tempfile
import urllib.request
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

from shiftbook.deployments.filelock import FileLock
from shiftbook.errors import BadInput, Refused


class Package(NamedTuple):
    file: str
    sha256: str
    programs: tuple[str, ...]


NEEDED = ("etcd", "kube-apiserver", "kube-scheduler", "kube-controller-manager")
PACKAGES = (
    Package(
        "etcd-3.4.16-ha8f183a_0.tar.bz2", "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4", NEEDED[:1]
    ),
    Package(
        "kubernetes-server-1.34.3-h6950dcc_0.conda",
        "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
        NEEDED[1:],
    ),
    Package(
        "kubernetes-client-1.34.3-h6950dcc_0.conda",
        "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
        ("kubectl",),
    ),
)


def find_programs(installed: Path | None) -> Path:
    """Returns the folder that contains the programs, and fetches them if need be."""
    if installed:
        folder = installed.expanduser().absolute()
        if missing := [name for name in NEEDED if not os.access(folder / name, os.X_OK)]:
            raise BadInput(f"Setting sandbox.programs: {folder} has no {', '.join(missing)}.")
        return folder
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        fix = f"Install {', '.join(NEEDED)}, and set sandbox.programs."
        raise Refused(f"The sandbox fetches for Linux on x86-64 only. {fix}")

    pins = hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:12]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "shiftbook" / f"programs-{pins}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "fetching").own():
        for package in PACKAGES:
            if not all((folder / name).exists() for name in package.programs):
                fetch(package, _channel(), folder)
    return folder


def fetch(package: Package, channel: str, folder: Path) -> None:
    from rattler.package_streaming import extract

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        archive, unpacked = Path(scratch, package.file), Path(scratch, "unpacked")
        _download(f"{channel}/{package.file}", archive)
        with archive.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != package.sha256:
                raise Refused(f"{package.file} does not match its pinned checksum, so it was discarded.")
        extract(archive, unpacked)
        for name in package.programs:
            (unpacked / "bin" / name).replace(folder / name)


def _channel() -> str:
    from rattler import Channel

    return f"{Channel('conda-forge').base_url}linux-64"


def _download(url: str, target: Path) -> None:
    columns = TextColumn("Fetching {task.description}"), BarColumn(), DownloadColumn()
    try:
        request = urllib.request.Request(url, headers={"User-Agent": "shiftbook"})
        with (
            urllib.request.urlopen(request, timeout=120) as response,
            target.open("wb") as file,
            Progress(*columns, console=Console(stderr=True)) as progress,
        ):
            size = int(response.headers.get("Content-Length", 0)) or None
            task = progress.add_task(target.name.rsplit("-", 1)[0], total=size)
            while chunk := response.read(2**20):
                progress.advance(task, file.write(chunk))
    except (OSError, HTTPException) as error:
        raise Refused(f"Cannot fetch {url}: {error}. To use programs you have, set sandbox.programs.") from error
