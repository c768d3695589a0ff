"""Starts, finds and stops a sandbox, which runs in a process of its own."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from shiftbook.clients.kube import Kube
from shiftbook.deployments.filelock import FileLock
from shiftbook.deployments.local import NO_TELEMETRY
from shiftbook.deployments.loopback import HOST, opener
from shiftbook.errors import BadInput, Refused
from shiftbook.inputs.manifests import Manifest
from shiftbook.model.aws import Zone
from shiftbook.sandbox import ACCESS_KEY, REGION
from shiftbook.sandbox.copy.original import Original
from shiftbook.waiting import wait_until

_START_SECONDS = 600
_STOP_SECONDS = 60


class SandboxSpec(msgspec.Struct):
    """What the sandbox's process is asked to build."""

    programs: str
    zones: int
    manifests: list[Manifest] | None  # None for the demo's, without the workload that has load
    prefect_home: str | None  # to keep the local Prefect server running as well
    attached: bool  # to stop when the process that started it does
    original: Original | None = None  # to copy, before the manifests are applied
    settings: str = ""  # TOML tables to add to its settings file
    karpenter: str = ""  # a program to run in place of the stand-in
    manager_flags: list[str] = []  # for kube-controller-manager, such as a shorter period for HPAs


class Started(msgspec.Struct):
    aws: str = ""
    notes: list[str] = []
    zones: list[Zone] = []
    error: str = ""
    bad_input: bool = False


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ("moto", "flask", "flask_cors", "rattler"))):
        raise BadInput(
            "The sandbox needs the `sandbox` extra. Install Shiftbook again with [sandbox] after its name or path, "
            "as in: pip install '.[sandbox]'"
        )


def sealed(environment: dict[str, str], folder: Path) -> dict[str, str]:
    """Returns the environment with no way to a real AWS account, and no settings for a real cluster."""
    real = ("AWS_", "SHIFTBOOK_", "BOTO_", "MOTO_", "KUBECONFIG", "KUBERNETES_SERVICE_", "PREFECT_API_")
    kept = {k: v for k, v in environment.items() if k == "SHIFTBOOK_HOME" or not k.upper().startswith(real)}
    no_proxy = ",".join(
        dict.fromkeys(filter(None, [*(kept.get("no_proxy") or kept.get("NO_PROXY", "")).split(","), HOST]))
    )
    if any(name.lower() in ("http_proxy", "https_proxy", "all_proxy") for name in kept):
        kept |= {"no_proxy": no_proxy, "NO_PROXY": no_proxy}
    return kept | {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": ACCESS_KEY,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
        "KUBECONFIG": str(folder / "kubeconfig"),
        "SHIFTBOOK_CONFIG": str(folder / "shiftbook.toml"),
        **NO_TELEMETRY,
    }


class Sandbox:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._alive = FileLock(folder / "alive")
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def running(self) -> bool:
        return self._alive.owned

    @property
    def started(self) -> Started:
        return msgspec.json.decode((self.folder / "started.json").read_bytes(), type=Started)

    def start(self, spec: SandboxSpec) -> None:
        """Starts the sandbox's process, and returns at once. `wait` waits until it is ready."""
        if self.running:
            raise Refused("A sandbox is already running. Stop it with `shiftbook sandbox down`.")
        self.stop()
        self.folder.mkdir(parents=True, mode=0o700)
        (self.folder / "order.json").write_bytes(msgspec.json.encode(spec))
        with self._alive.own() as alive, (self.folder / "sandbox.log").open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "shiftbook.sandbox"],
                cwd=self.folder,
                env=sealed(dict(os.environ), self.folder) | {"MOTO_DISABLE_GLOBAL_CORS": "true"},  # no page may read it
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[alive.fileno()],
                start_new_session=True,  # so Ctrl-C leaves it up while a run undoes its changes
            )
            (self.folder / "pid").write_text(str(self._process.pid))

    def wait(self) -> None:
        def obstacle() -> str | None:
            alive = self.running
            if (self.folder / "started.json").exists():
                return None
            if not alive:
                last = (self.folder / "sandbox.log").read_text().strip().rpartition("\n")[2]
                raise Refused(f"The sandbox did not start: {last}")
            return "it is not up yet"

        wait_until("the sandbox", obstacle, _START_SECONDS, poll=0.1)
        if (started := self.started).error:
            raise (BadInput if started.bad_input else Refused)(started.error)

    def stop(self) -> None:
        if self.running:
            with suppress(ProcessLookupError):
                os.kill(int((self.folder / "pid").read_text()), signal.SIGTERM)
            wait_until("the sandbox to stop", lambda: "it is busy" if self.running else None, _STOP_SECONDS, 0.05)
        if self._process:
            self._process.communicate()
            self._process = None
        if (self.folder / "order.json").exists():  # only ever a folder that `start` made
            shutil.rmtree(self.folder)

    def environment(self, base: dict[str, str]) -> dict[str, str]:
        return sealed(base, self.folder) | {"AWS_ENDPOINT_URL": self.started.aws}

    def admin(self) -> Kube:
        return Kube.from_kubeconfig(None, timeout=60, file=str(self.folder / "kubeconfig"))

    def control(self, action: str, **body: object) -> Any:
        """Calls one of the controls in docs/sandbox.md."""
        request = urllib.request.Request(f"{self.started.aws}/_sandbox/{action}", json.dumps(body).encode())
        with opener.open(request, timeout=60) as response:
            return json.load(response)
