"""Shiftbook as it is installed: outside the checkout, from a wheel or a Git URL."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import boto3
import httpx
import pytest

from shiftbook.orchestration.password import read_password
from shiftbook.sandbox import CLUSTER
from shiftbook.sandbox.loading import packaged
from support.bench import ROOT, ZONE_A, ZONE_B, start_sandbox
from support.commands import Command, processes_under
from support.deployments import finished, forget_deployments, start_run, worker
from support.roles import make_role
from support.waiting import eventually

pytestmark = [pytest.mark.sandbox, pytest.mark.slow, pytest.mark.xdist_group("installed")]


def sh(*command, codes=(0,), **options):
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert ran.returncode in codes, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


def commit_the_checkout(folder):
    for name in sh("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit --message=test"):
        sh("git", *command.split(), cwd=folder)
    return folder


def build_wheel(source):
    sh("uv", "build", "--wheel", cwd=source)
    (wheel,) = (source / "dist").glob("*.whl")
    return wheel


def install(venv, requirement):
    """Returns the environment in which it is first on the path."""
    sh("uv", "venv", "--allow-existing", "--python", sys.executable, venv)
    pinned = ["--constraints", ROOT / "constraints.txt", "--reinstall-package", "shiftbook"]
    sh("uv", "pip", "install", "--python", venv / "bin/python", *pinned, requirement)
    borrow_bytecode(venv)
    return os.environ | {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def borrow_bytecode(venv):
    """Of the dependencies, from this environment. Python checks it against each file, and compiling takes a minute."""
    ours, (theirs,) = Path(sysconfig.get_path("purelib")), venv.glob("lib/*/site-packages")
    for compiled in ours.rglob("__pycache__"):
        link = theirs / compiled.relative_to(ours)
        if link.parent.is_dir() and not link.exists():
            shutil.copytree(compiled, link)


def installed_files(venv):
    (record,) = venv.glob("lib/*/site-packages/shiftbook-*.dist-info/RECORD")
    return [
        line for line in record.read_text().splitlines() if ".dist-info/" not in line and not line.startswith("../")
    ]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(commit_the_checkout(tmp_path_factory.mktemp("installed") / "source"))


@pytest.fixture(scope="module")
def venv(wheel):
    return wheel.parents[2] / "venv"


def test_a_wheel_and_a_git_url_install_the_same_and_run(wheel, venv):
    source, files = wheel.parents[1], []
    shutil.rmtree(venv, ignore_errors=True)  # so that it has no extra
    for requirement in (f"git+{source.as_uri()}", wheel):
        env = install(venv, requirement)
        files.append(installed_files(venv))
        assert "spread-blocks-recovery" in sh("shiftbook", "audit", "--from", packaged("demo.yaml"), env=env, codes=[1])
    assert files[0] == files[1]
    assert {line.partition("/")[0] for line in files[0]} == {"shiftbook"}
    modules = sh("git", "ls-files", "src/*.py", "flows", "tasks", "deployments/*.py", cwd=source).split()
    assert {f"shiftbook/{name.removeprefix('src/shiftbook/')}" for name in modules} <= {
        line.partition(",")[0] for line in files[0]
    }

    assert sh("shiftbook", "--version", env=env).strip() == wheel.name.split("-")[1]
    assert "pip install '.[sandbox]'" in sh("shiftbook", "demo", "--yes", env=env, codes=[2])


def test_demo(wheel, venv, tmp_path):
    Path(".env").write_text("SHIFTBOOK_CLUSTER=prod")
    own = {"SHIFTBOOK_HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)}
    own["PATH"] = install(venv, f"{wheel}[sandbox]")["PATH"]
    for_real_work = {
        "AWS_PROFILE": "prod",
        "AWS_ENDPOINT_URL_EKS": "http://127.0.0.1:9",
        "SHIFTBOOK_REGION": "eu-west-1",
    }
    ran = Command(tmp_path, "demo", "--yes", "--format", "json", **own, **for_real_work).finish(timeout=400)
    assert ran.code == 0, ran.text
    assert processes_under(tmp_path) == []

    states = sorted(workload["state"] for workload in ran.json["drill"]["workloads"])
    assert states == ["down", *["fine"] * 5]
    assert ran.json["drill"]["with_hold"] is True
    assert ran.steps["Check the hold"]["status"] == "done"
    for served in map(ran.workload, ("flexible", "strict")):
        assert (served["before"], served["desired"], served["outside"], served["after"]) == (6, 8, 6, 6)
    assert ran.json["drill"]["balancers"] == ["k8s-shop-flexible"]
    assert ran.json["drill"]["no_pod_outside"] == ["shop/ledger"]
    assert ran.json["url"] in ran.err

    ui = Command(tmp_path, "ui", **own)
    try:
        ui.said("Press Ctrl-C")
        address = ran.json["url"].partition("/v2/flow-runs")[0]
        assert "<html" in httpx.get(ran.json["url"], headers={"Accept": "text/html"}, follow_redirects=True).text
        assert httpx.get(f"{address}/api/health", headers={"Host": "elsewhere.example"}).status_code == 400
        this_run = {"flow_runs": {"id": {"any_": [ran.json["run"]]}}}
        auth = tuple(read_password(tmp_path / "home").split(":"))
        tasks = httpx.post(f"{address}/api/task_runs/filter", json=this_run, auth=auth).json()
        assert {task["state_type"] for task in tasks} == {"COMPLETED"}
        assert {"Pre-flight", "Observe", "Cancel the shift", "Undo the onboarding"} <= {task["name"] for task in tasks}
    finally:
        ui.kill()
    eventually(lambda: not processes_under(tmp_path))  # the server goes even when its user is killed


def test_a_process_worker_drills_two_clusters_at_once(registered, prefect, wheel, venv, tmp_path):
    bench = registered
    other = bench.enter_context(start_sandbox(tmp_path))
    iam, eks, arc = (boto3.client(name, endpoint_url=other.started.aws) for name in ("iam", "eks", "arc-zonal-shift"))
    eks.update_cluster_config(name=CLUSTER, zonalShiftConfig={"enabled": True})
    endpoints = {"one": bench.sandbox.started.aws, "two": other.started.aws, "gone": "http://127.0.0.1:9"}
    keys = "aws_access_key_id = sandbox\naws_secret_access_key = sandbox"
    Path("aws").write_text(
        "".join(f"[profile {name}]\n{keys}\nendpoint_url = {url}\n" for name, url in endpoints.items())
    )
    os.environ["AWS_CONFIG_FILE"] = str(tmp_path / "aws")
    del os.environ["AWS_ENDPOINT_URL"]
    clusters = {name: {"cluster": CLUSTER, "profile": name} for name in endpoints}
    clusters["two"]["role_arn"] = make_role(iam, eks, "fleet", ["system:masters"])
    schedules = {"drill": "off", "work_pool": "processes"}
    bench.configure(clusters=clusters, cluster=None, schedules=schedules, timing={"zone_timeout": "10m"})

    eventually(lambda: arc.list_managed_resources()["items"])
    for command, code in (("status", 0), ("audit", 1)):
        ran = bench.run(command, "--format", "json")
        assert ran.code == 3, ran.text
        assert [found["exit_code"] for found in ran.json["clusters"]] == [code, code, 3]
        assert "Cannot reach AWS" in ran.json["clusters"][2]["error"]
    assert "shop/strict: spread-blocks-recovery" in bench.run("audit").out

    env = install(venv, wheel) | bench.prefect_variables
    Path("prefect.yaml").write_text(sh("shiftbook", "deployments", env=env))
    bench.prefect.post("/work_pools/", json={"name": "processes", "type": "process"}).raise_for_status()
    bench.callback(forget_deployments, bench, *clusters)
    sh("prefect", "--no-prompt", "deploy", "--name", "shiftbook-drill-one", "--name", "shiftbook-drill-two", env=env)
    (tmp_path / "empty").mkdir()
    bench.enter_context(worker(["prefect", "worker", "start", "--pool", "processes"], tmp_path / "empty", env))

    zones = {"one": ZONE_A, "two": ZONE_B}
    for sandbox in (bench.sandbox, other):
        sandbox.control("switches", cordon_delay=0, uncordon_delay=600)  # so that neither can finish before the other
    runs = [
        start_run(bench, "drill", f"shiftbook-drill-{name}", zone=zone, duration="6s", yes=True)
        for name, zone in zones.items()
    ]
    eventually(lambda: bench.shifts("CANCELED") and arc.list_zonal_shifts(status="CANCELED")["items"], timeout=240)
    assert [bench.flow_run(run)["state_type"] for run in runs] == ["RUNNING"] * 2
    for sandbox in (bench.sandbox, other):
        sandbox.control("switches", uncordon_delay=0)
    assert [finished(bench, run)["state_type"] for run in runs] == ["COMPLETED"] * 2
    drills = {name: bench.run("history", "--cluster", name, "--format", "json").json["drills"] for name in zones}
    assert {name: drill["drill"]["zone"]["name"] for name, (drill,) in drills.items()} == zones
