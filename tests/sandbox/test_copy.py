"""Rehearsing on a copy of a cluster."""

import json
import os
from pathlib import Path

import msgspec
import pytest

from shiftbook.sandbox.handle import Sandbox
from shiftbook.sandbox.settling import fail_zone
from support.bench import ZONE_A, Bench, start_sandbox
from support.commands import Command, run_here
from support.holds import HPAS, autoscaler
from support.shared import outside_file
from support.waiting import eventually

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]

COUNTS = ("surviving", "settled", "pending")


@pytest.fixture
def copy_of(prefect, tmp_path, capfd):
    def up(*paths):
        ran = Command(tmp_path, "sandbox", "up", "--from", *paths).finish(400)
        assert ran.code == 0, ran.text
        return Bench(Sandbox(Path(os.environ["SHIFTBOOK_HOME"], "sandbox")), tmp_path, capfd), ran.err

    yield up
    assert Command(tmp_path, "sandbox", "down").finish().code == 0


def counts(workloads):
    return {f"{found['namespace']}/{found['name']}": [found[key] for key in COUNTS] for found in workloads}


def places(bench):
    return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in bench.items("/api/v1/pods")}


def test_failing_a_zone_of_a_dump_gives_the_cases_counts(tmp_path):
    case = outside_file("cases/storefront")
    expected = json.loads((case / "expected.json").read_text())
    with start_sandbox(tmp_path, [case / "cluster.json"]) as sandbox:
        assert counts(msgspec.to_builtins(fail_zone(sandbox, expected["zone"]).workloads)) == {
            name: [found[key] for key in COUNTS] for name, found in expected["workloads"].items()
        }


@pytest.mark.smoke("snapshot", "sandbox up", "sandbox fail-zone", "sandbox heal", "sandbox down")
def test_a_copy_of_a_snapshot_is_the_same_cluster_and_takes_the_runbooks(registered, copy_of):
    def seen_by(bench):
        found = bench.run("audit", "--format", "json").json
        return places(bench), found["workloads"], {(f["rule"], f["name"]) for f in found["findings"]}

    autoscaler(registered, "absent")
    queue = {"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "5"}}
    proxy = {"name": "cpu", "container": "proxy", "target": {"type": "AverageValue", "averageValue": "50m"}}
    metrics = [{"type": "Pods", "pods": queue}, {"type": "ContainerResource", "containerResource": proxy}]
    registered.patch(f"{HPAS}/absent", {"spec": {"metrics": metrics, "behavior": {"scaleUp": {"selectPolicy": "Min"}}}})
    assert registered.run("snapshot", "--output", "snapshot.json").code == 0
    original, environment = seen_by(registered), dict(os.environ)
    copy, said = copy_of("snapshot.json")
    with copy:
        assert "Left out" not in said
        assert seen_by(copy) == original
        copy.demand("strict", "480m")
        eventually(lambda: copy.usage("strict") == [80] * 6)
        assert copy.do("drill", "--zone", ZONE_A).code == 0
        assert copy.run("sandbox", "fail-zone", "nowhere").code == 2
        failed = copy.run("sandbox", "fail-zone", ZONE_A, "--format", "json")
        assert counts(failed.json["workloads"])["shop/ledger"] == [0, 0, 0]
        assert f"{ZONE_A} looks unhealthy" in copy.run("status").out
        assert copy.run("sandbox", "fail-zone", ZONE_A).code == 3
        assert copy.run("sandbox", "heal").code == 0
        eventually(copy.all_ready)
    os.environ.update(environment)


def test_fail_zone_needs_a_sandbox(capfd):
    ran = run_here(capfd, "sandbox", "fail-zone", ZONE_A)
    assert ran.code == 3
    assert "shiftbook sandbox up" in ran.err
