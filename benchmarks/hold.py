"""Holding and releasing many workloads, against the same patches from a bare script with eight threads."""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest.mock import patch

import msgspec

from shiftbook.changes.workloads import Scale
from shiftbook.clients.kube import MERGE, Kube
from shiftbook.hold.runbook import (
    inherit_journals,
    is_released,
    open_hold,
    release_hold,
)
from shiftbook.model.incident import Hold
from shiftbook.model.kube import Ref
from shiftbook.runtime.run import Run
from shiftbook.sandbox.handle import Sandbox, SandboxSpec
from shiftbook.sandbox.programs import find_programs
from shiftbook.settings import load_settings

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
Patches = list[tuple[str, dict[str, Any]]]


def create(kube: Kube, name: str) -> None:
    """Paused, so that the controllers make no pods, and what is timed is the writes."""
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
    spec = {"replicas": 1, "paused": True, "selector": {"matchLabels": {"app": name}}, "template": pod}
    kube.send("POST", DEPLOYMENTS, {"metadata": {"name": name}, "spec": spec})


def timed(kube: Kube, work: Callable[[], object]) -> float:
    """Once the Deployment controller has caught up with the last one."""
    while any(
        found["status"].get("observedGeneration") != found["metadata"]["generation"]
        for found in kube.send("GET", DEPLOYMENTS)["items"]
    ):
        time.sleep(2)
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def recorded(kube: Kube, work: Callable[[], object]) -> tuple[float, Patches, int]:
    """The seconds, the patches that landed, and the bytes of all writes."""
    patches: Patches = []
    sizes, send = [], Kube._open

    def record(self: Kube, method: str, path: str, query: dict[str, str], body: bytes | None = None, *rest: Any) -> Any:
        sizes.append(len(body or b""))
        answer = send(self, method, path, query, body, *rest)
        if method == "PATCH" and path.startswith(DEPLOYMENTS):
            patches.append((path, msgspec.json.decode(body or b"")))
        return answer

    with patch.object(Kube, "_open", record):
        return timed(kube, work), patches, sum(sizes)


def bare(kube: Kube, patches: Patches) -> None:
    by_object: dict[str, list[dict[str, Any]]] = {}
    for path, body in patches:
        del body["metadata"]["resourceVersion"]
        by_object.setdefault(path, []).append(body)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: [kube.send("PATCH", path, body, MERGE) for body in by_object[path]], by_object))


def start(names: list[str]) -> None:
    run = Run("incident-start", load_settings())
    clients = run.connect()
    engine = open_hold(run, "incident", Hold(clients.zone("us-west-2a"), "a benchmark"), run.result.started, True)
    engine.apply([Scale(workload=Ref("Deployment", "default", name), before=1, after=2) for name in names])
    run.release_lock()


def end() -> None:
    run = Run("incident-end", load_settings())
    run.connect()
    inherit_journals(run, by_force=True)
    release_hold(run)
    assert is_released(run)
    run.release_lock()


def measure(kube: Kube, names: list[str]) -> None:
    ours = {"hold": recorded(kube, lambda: start(names)), "release": recorded(kube, end)}
    for name, (seconds, patches, written) in ours.items():
        least = timed(kube, lambda patches=patches: bare(kube, patches))  # type: ignore[misc]
        ratio = f"{seconds:5.1f} s against {least:5.1f} s  {seconds / least:.2f}x"
        print(f"{len(names):5} workloads, {name:8} {ratio}  {len(patches)} patches  {written / len(names):.0f} B each")


def main(folder: Path, sizes: list[int]) -> None:
    sandbox = Sandbox(folder / "sandbox")
    sandbox.start(SandboxSpec(str(find_programs(None)), 3, None, prefect_home=None, attached=True))
    try:
        sandbox.wait()
        sealed = sandbox.environment(dict(os.environ)) | {"SHIFTBOOK_HOME": str(folder)}
        os.environ.clear()
        os.environ.update(sealed)
        kube, names = Kube.from_kubeconfig(None, timeout=60), list[str]()
        for size in sizes:
            added = [f"app-{number}" for number in range(len(names), size)]
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda name: create(kube, name), added))
            names += added
            measure(kube, names)
    finally:
        sandbox.stop()


if __name__ == "__main__":
    logging.basicConfig(level=logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sorted(map(int, sys.argv[1:])) or [500, 1000])
