"""uv run python benchmarks/audit.py [dumps|folders|live]: the audit's and a drill's cost on large clusters."""

import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import yaml
from big_cluster import objects, write_dump

from shiftbook.clients.kube import MERGE, path_to
from shiftbook.model.objects import KINDS
from shiftbook.sandbox.control_plane import ControlPlane
from shiftbook.sandbox.handle import sealed
from shiftbook.sandbox.programs import find_programs

AUDIT = [sys.executable, "-m", "shiftbook", "audit", "--format", "json", "--fail-on", "never"]
LOAD = [sys.executable, "-c", "import json, os, sys; kept = json.load(open(sys.argv[1])); os._exit(0)"]
REPEATS = 3


def environment_for(folder):
    return {name: value for name, value in sealed(dict(os.environ), folder).items() if name != "SHIFTBOOK_CONFIG"}


def measure(name, command, folder):
    """The best of a few whole processes: seconds, and peak MB."""
    runs = []
    for _ in range(REPEATS):
        started = time.monotonic()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder, env=environment_for(folder))
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, name
        runs.append((time.monotonic() - started, usage.ru_maxrss / 1024))
    seconds, megabytes = min(runs)
    print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)
    return seconds, megabytes


def within(name, ratio, most):
    print(f"{name}: {ratio:.2f} (at most {most})", flush=True)
    return ratio <= most


def dumps(folder):
    small, large = folder / "500.json", folder / "5000.json"
    write_dump(small, 500)
    write_dump(large, 5000)
    print(f"The large dump is {large.stat().st_size / 1e6:.0f} MB.")
    tenth, _ = measure("Audit of 15,000 pods", [*AUDIT, "--from", small], folder)
    seconds, memory = measure("Audit of 150,000 pods", [*AUDIT, "--from", large], folder)
    at_peak = measure("Audit of them at 1.5 times the size", [*AUDIT, "--from", large, "--peak", "1.5x"], folder)
    load_seconds, load_memory = measure("json.load of 150,000 pods", [*LOAD, large], folder)
    return [
        within("Time against json.load", seconds / load_seconds, 2),
        within("Memory against json.load", memory / load_memory, 0.25),
        within("Time at the peak, against json.load", at_peak[0] / load_seconds, 2),
        within("Memory at the peak, against json.load", at_peak[1] / load_memory, 0.25),
        within("Time for ten times the cluster", seconds / tenth, 12),
    ]


def folders(folder):
    """Of every ten files, three are Deployments, one is a HelmRelease, and one is no manifest."""
    seconds = []
    for size in (1000, 10_000):
        for number in range(size // 10):
            (app := folder / str(size) / f"team-{number % 50}" / f"app-{number}").mkdir(parents=True)
            for part in range(3):
                named = {"name": f"app-{number}-{part}", "namespace": f"team-{number % 50}"}
                labels = {"app": named["name"]}
                pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "app", "image": "app"}]}}
                spec = {"replicas": part + 1, "selector": {"matchLabels": labels}, "template": pod}
                write(app / f"deployment-{part}.yaml", "apps/v1", "Deployment", named, spec=spec)
                write(app / f"service-{part}.yaml", "v1", "Service", named, spec={"selector": labels})
            for part in range(2):
                write(app / f"config-{part}.yaml", "v1", "ConfigMap", named, data={"a": "b"})
            write(app / "release.yaml", "helm.toolkit.fluxcd.io/v2", "HelmRelease", named, spec={})
            (app / "values.yaml").write_text("port: !env PORT")
        seconds.append(measure(f"Audit of {size:,} files", [*AUDIT, "--from", str(size)], folder)[0])
    return [within("Time for ten times the files", seconds[1] / seconds[0], 12)]


def write(path, version, kind, metadata, **rest):
    path.write_text(yaml.safe_dump({"apiVersion": version, "kind": kind, "metadata": metadata, **rest}))


def live(folder):
    """On the sandbox's etcd and API server. Its controllers are off, so that the cluster stays as generated."""
    programs = find_programs(None)
    with ControlPlane(folder, programs) as plane, ThreadPoolExecutor(8) as writers:
        plane.start(token_webhook="http://127.0.0.1:9")
        kube = plane.finish_starting()

        def create(item):
            path = path_to(KINDS[item["kind"]], item["metadata"].get("namespace", ""))
            kube.send("POST", path, item)
            if item["kind"] == "Pod":
                kube.send("PATCH", f"{path}/{item['metadata']['name']}/status", {"status": item["status"]}, MERGE)

        items = [item for item in objects(500) if item["kind"] != "NodePool"]
        for first in (True, False):
            list(
                writers.map(
                    create, [item for item in items if first == (item["kind"] in ("Namespace", "PriorityClass"))]
                )
            )
        kinds = ",".join(
            kind.plural for kind in KINDS.values() if "karpenter" not in kind.api and "argo" not in kind.api
        )
        ours, _ = measure("Live audit of 15,000 pods", AUDIT, folder)
        theirs, _ = measure(
            "kubectl get of the same kinds",
            [programs / "kubectl", "get", kinds, "-A", "-o", "json", f"--cache-dir={folder}"],
            folder,
        )
        observer = [sys.executable, Path(__file__).with_name("observer.py")]
        watched = subprocess.run(observer, env=environment_for(folder), cwd=folder, check=False)
    return [within("Time against kubectl", ours / theirs, 1), watched.returncode == 0]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        chosen = [part for part in (dumps, folders, live) if part.__name__ in (sys.argv[1:] or [part.__name__])]
        results = [held for part in chosen for held in part(Path(scratch))]
    sys.exit(not all(results))
