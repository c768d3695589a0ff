"""The first things that a new user does, each in a sandbox of its own."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from shiftbook.inputs.folders import read_manifests
from shiftbook.sandbox import CLUSTER_ARN
from shiftbook.sandbox.handle import Sandbox
from shiftbook.sandbox.loading import packaged
from shiftbook.sandbox.programs import find_programs
from support.bench import ID_A, ZONE_A, Bench, start_sandbox
from support.commands import Command, listeners_of, processes_under
from support.shared import outside_file
from support.waiting import eventually

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]


def test_sandbox_up_on_two_zones_gives_the_zonal_shift_guides_table(prefect, tmp_path, capfd):
    strict = next(m.body for m in read_manifests([packaged("demo.yaml")]) if m.body["metadata"]["name"] == "strict")
    soft = json.loads(json.dumps(strict).replace("strict", "soft").replace("DoNotSchedule", "ScheduleAnyway"))
    secret = {"apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/basic-auth"}
    secret |= {"metadata": {"name": "login"}, "stringData": {"password": "hunter2"}}
    unknown = {"apiVersion": "a.b/v1", "kind": "Unknown"}
    Path("apps.yaml").write_text(yaml.safe_dump_all([strict, soft, secret, unknown]))
    folder = Path(os.environ["SHIFTBOOK_HOME"], "sandbox")
    try:
        up = Command(tmp_path, "sandbox", "up", "--from", "apps.yaml", "--zones", 2, AWS_PROFILE="prod").finish(400)
        assert up.code == 0, up.text
        assert "Left out Unknown" in up.err
        assert "unset AWS_PROFILE" in up.out
        assert f"export PREFECT_API_URL={prefect}" in up.out
        servers = processes_under(folder) + processes_under((folder.parent / "prefect").resolve())
        assert {address for address, _ in listeners_of(servers)} == {"0100007F"}

        def in_a_shell(line):
            return subprocess.run(["sh", "-c", f"{up.out}\n{line}"], check=True, capture_output=True, text=True).stdout

        assert "data" not in json.loads(in_a_shell(f"{find_programs(None)}/kubectl get secret login -o json"))
        in_a_shell("prefect flow-run ls --limit 1")  # which needs the password

        def nodes_cordoned():
            return in_a_shell(f"{find_programs(None)}/kubectl get nodes").count("SchedulingDisabled")

        def boto3(code):
            return in_a_shell(
                "python -c " + shlex.quote(f"from boto3 import client; arc = client('arc-zonal-shift'); {code}")
            )

        with Bench(Sandbox(folder), tmp_path, capfd) as bench:
            boto3("client('eks').update_cluster_config(name='sandbox', zonalShiftConfig={'enabled': True})")
            eventually(lambda: bench.arc.list_managed_resources()["items"])
            assert bench.do("onboard").code == 0  # so that Karpenter follows the shift, as in the guide
            assert bench.spread("strict") == bench.spread("soft") == [3, 3, 0]
            shift = {"resourceIdentifier": CLUSTER_ARN, "awayFrom": ID_A, "expiresIn": "5m", "comment": ""}
            boto3(f"arc.start_zonal_shift(**{shift})")
            eventually(lambda: nodes_cordoned() == 3)

            bench.scale("strict", 12)
            bench.scale("soft", 12)
            eventually(lambda: bench.spread("soft") == [3, 9, 0])
            unplaceable = {"labelSelector": "app=strict", "fieldSelector": "spec.nodeName="}
            eventually(
                lambda: sum("conditions" in pod["status"] for pod in bench.items("/api/v1/pods", **unplaceable)) == 5
            )
            eventually(lambda: bench.spread("strict") == [3, 4, 5])

            boto3("arc.cancel_zonal_shift(zonalShiftId=arc.list_zonal_shifts()['items'][0]['zonalShiftId'])")
            eventually(lambda: nodes_cordoned() == 0)
    finally:
        down = Command(tmp_path, "sandbox", "down").finish()
    assert down.code == 0
    assert processes_under(folder) == []
    assert not folder.exists()


def test_lifecycle_on_public_manifests(tmp_path, capfd):
    paths = [outside_file("corpus/online-boutique"), outside_file("corpus/zookeeper")]
    with start_sandbox(tmp_path, paths) as sandbox, Bench(sandbox, tmp_path, capfd) as bench:
        bench.configure(load_balancers=["*"])
        before = bench.state()
        nodes = {
            node["metadata"]["name"]
            for node in bench.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_A}")
        }
        pods = bench.items("/api/v1/namespaces/default/pods", labelSelector="app")  # the shop's twelve singletons
        stranded = sorted(
            f"default/{pod['metadata']['labels']['app']}" for pod in pods if pod["spec"]["nodeName"] in nodes
        )
        assert len(pods) == 12
        assert stranded

        ran = bench.do("lifecycle")
        assert ran.json["drill"]["no_pod_outside"] == stranded
        assert ran.code == (0 if ran.workload("zk")["outside"] >= 2 else 1)
        assert ran.steps["Undo the onboarding"]["status"] == "undone"
        assert bench.state() == before
