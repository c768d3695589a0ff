"""The manifests, and Prefect's real Kubernetes worker. Nothing in the sandbox runs a container, so the test does."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from shiftbook.inputs.folders import read_manifests
from shiftbook.sandbox.loading import load
from shiftbook.sandbox.programs import find_programs
from support.bench import ROOT, ZONE_A
from support.deployments import deployments_of, finished, forget_deployments, start_run, worker
from support.waiting import eventually

pytestmark = pytest.mark.slow

FLOWS = ["audit", "capacity", "drill", "lifecycle", "node_repair", "offboard", "onboard", "rebalance", "sweep"]
ENTRYPOINTS = [f"{name}.{name}" for name in (*FLOWS, "upgrade_check", "doctor")]
ENTRYPOINTS += [f"incident.incident_{step}" for step in ("start", "extend", "fence", "end")]
HERE = "namespaces/shiftbook-system"
API_KEY = "pnu_not_a_real_key"


def prefect_cli(*arguments):
    subprocess.run(["prefect", "--no-prompt", *arguments], cwd=ROOT, check=True, capture_output=True)


def as_the_worker(bench):
    asked = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}}
    token = bench.kube.send("POST", f"/api/v1/{HERE}/serviceaccounts/shiftbook-worker/token", asked)["status"]["token"]
    config = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    config["users"][0]["user"] = {"token": token}
    Path("worker.json").write_text(json.dumps(config))
    return {"KUBECONFIG": str(Path("worker.json").absolute())}


def run_container(bench, container, **variables):
    env = {variable["name"]: variable["value"] for variable in container["env"] if "value" in variable}
    env = os.environ | env | {"SHIFTBOOK_CONFIG": os.environ["SHIFTBOOK_CONFIG"]} | variables
    (folder := bench.folder / "container").mkdir(exist_ok=True)
    return bench.enter_context(worker(container["args"], folder, env))


def next_pod(bench, seen):
    """That it exists shows that the Job passed the namespace's pod security too."""

    def find():
        pods = bench.items(f"/api/v1/{HERE}/pods", labelSelector="prefect.io/flow-run-id")
        return next((pod for pod in pods if pod["metadata"]["name"] not in seen), None)

    pod = eventually(find)
    seen.append(pod["metadata"]["name"])
    assert API_KEY not in json.dumps(pod)
    assert bench.prefect_variables["PREFECT_API_AUTH_STRING"] not in json.dumps(pod)
    return run_container(bench, pod["spec"]["containers"][0])


def test_the_manifests_pass_our_audit_and_an_evicted_drill_does_not_start_again(bench, prefect):
    kustomize = [find_programs(None) / "kubectl", "kustomize", ROOT / "deployments/kubernetes"]
    Path("all.yaml").write_bytes(subprocess.run(kustomize, check=True, capture_output=True).stdout)
    bench.callback(eventually, lambda: not bench.items(f"/apis/apps/v1/{HERE}/deployments"))
    bench.callback(bench.kube.send, "DELETE", f"/api/v1/{HERE}")
    assert load(bench.kube, read_manifests([Path("all.yaml")])) == []
    eventually(bench.all_ready)
    bench.register()
    for source in (["--from", "all.yaml"], []):
        audit = bench.run("audit", *source, "--namespace", "shiftbook-system", "--format", "json").json
        assert [found for found in audit["findings"] if found["namespace"] or source] == []

    os.environ.update(bench.prefect_variables)
    bench.callback(forget_deployments, bench)
    template = ["--base-job-template", "deployments/job-template.json"]
    prefect_cli("work-pool", "create", "shiftbook", "--type", "kubernetes", *template)
    prefect_cli("deploy", "--all")
    for deployment in (deployments := deployments_of(bench)):
        bench.prefect.post(f"/deployments/{deployment['id']}/pause_deployment")
    assert {d["name"] for d in deployments if d["schedules"]} == {f"shiftbook-{n}" for n in ("audit", "drill", "sweep")}
    assert sorted(d["entrypoint"] for d in deployments) == sorted(f"shiftbook.flows.{name}" for name in ENTRYPOINTS)
    pod = bench.deployment("shiftbook-worker", "shiftbook-system")["spec"]["template"]["spec"]
    run_container(bench, pod["containers"][0], **as_the_worker(bench), PREFECT_API_KEY=API_KEY)

    seen = []

    def evict_a_drill(**job_variables):
        run = start_run(bench, "drill", "shiftbook-drill", None, job_variables, zone=ZONE_A, duration="10m", yes=True)
        container = next_pod(bench, seen)
        eventually(bench.cordoned)
        container.send_signal(signal.SIGTERM)
        container.wait(120)
        return run

    ended = finished(bench, evict_a_drill())
    assert ended["state_name"] == "Stopped"
    assert bench.shifts() == []
    assert bench.journals() == []
    assert bench.cordoned() == []

    run = evict_a_drill(command="prefect flow-run execute")  # Prefect's own, which kills it and tries again
    next_pod(bench, seen)
    ended = finished(bench, run)
    assert (ended["state_name"], ended["run_count"]) == ("Stopped", 2), ended["state"]["message"]
    assert "a second time" in ended["state"]["message"]
    assert len(bench.calls("StartZonalShift")) == 2
    assert bench.shifts() == []
    assert bench.journals() == []
    assert bench.cordoned() == []
