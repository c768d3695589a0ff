import json
import re
import signal
from pathlib import Path
from typing import get_args

import pytest

from shiftbook.model.drill_report import Depth
from support.bench import ZONE_A, ZONE_B, ZONE_C
from support.commands import Forked
from support.drills import stop, template


@pytest.mark.slow
@pytest.mark.smoke("demo")
def test_the_demo_passes_its_drill_and_undoes_its_onboarding(tmp_path, prefect):
    ran = Forked(tmp_path, False, "demo", "--yes", "--format", "json").finish(360)
    assert ran.code == 0, ran.text
    assert ran.json["drill"]["no_pod_outside"] == ["shop/ledger"]
    assert ran.steps["Undo the onboarding"]["status"] == "undone"
    for stage in (r"Before the shift\W+6\W+80%", r"In the shift\W+4\W+120%", r"the hold's extra pods\W+6\W+80%"):
        assert re.search(stage, ran.err), ran.err
    assert "The sandbox is gone" in ran.err


def small_cluster(folder, **pod_spec):
    """Writes a dump of three nodes, with one pod of `web` on each."""
    pod, items = template("web", **pod_spec), []
    about = {"name": "web", "namespace": "default"}
    spec = {"replicas": 3, "selector": {"matchLabels": {"app": "web"}}, "template": pod}
    items.append({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": about, "spec": spec})
    owned = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web-abc", "controller": True}]}
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    for zone in (ZONE_A, ZONE_B, ZONE_C):
        labels = {"topology.kubernetes.io/zone": zone, "kubernetes.io/hostname": zone}
        room = {"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "58"}}
        items.append({"kind": "Node", "metadata": {"name": zone, "labels": labels}, "status": ready | room})
        named = {"name": f"web-abc-{zone}", "labels": {"app": "web", "pod-template-hash": "abc"}}
        placed = {"spec": pod["spec"] | {"nodeName": zone}, "status": ready | {"phase": "Running"}}
        items.append({"kind": "Pod", "metadata": about | owned | named} | placed)
    dump = {"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1"} | item for item in items]}
    (path := folder / "cluster.json").write_text(json.dumps(dump))
    return path


def on_a_copy(folder, **pod_spec):
    return Forked(folder, False, "demo", "--from", small_cluster(folder, **pod_spec), "--yes", "--format", "json")


def hurried(command, *depths):
    """Ends each drill once it has shown what the test needs."""
    for turn, said in enumerate(depths, 1):
        command.said("1 of 1 node cordoned", times=turn)
        command.said(*said)
        command.send(signal.SIGUSR1)  # as `time_is_up` does
    return command.finish(600)


SHIFTED, MOVED = ("node cordoned",), "default/web: 3 of 3 Ready, 3 outside the zone"


@pytest.mark.slow
def test_a_copy_is_drilled_at_each_depth_and_then_has_an_incident(tmp_path, prefect):
    Path("shiftbook.toml").write_text("[rebalance]\nmax_evictions = 0\n")  # so no rebalance moves the pod back
    ran = hurried(on_a_copy(tmp_path), SHIFTED, (MOVED, 1), (MOVED, 2))
    assert ran.code == 0, ran.text
    assert "makes a new copy" in ran.err
    drills = [result["drill"] for result in (ran.json, *ran.json["deeper_drills"])]
    assert [(one["depth"], one["verdict"]) for one in drills] == [(depth, "pass") for depth in get_args(Depth)]
    assert ["demo-stop-alarm" in json.dumps(one["changes"]) for one in (ran.json, *ran.json["deeper_drills"])] == [
        False,
        False,
        True,
    ]
    assert re.search(r"power\s+passed\s+1 of 1 workload recovered. The forecast was 1", ran.err), ran.err
    for said in ("is shifted away from", "is over", "The sandbox is gone"):
        assert said in ran.err


@pytest.mark.slow
def test_after_a_no_go_the_demo_says_why_and_still_shows_the_outage_and_the_incident(tmp_path, prefect):
    Path("shiftbook.toml").write_text('[objectives]\nrecovery = "1m"\n')  # Kubernetes waits five minutes to evict
    ran = hurried(on_a_copy(tmp_path), SHIFTED, (MOVED, 1))
    assert ran.code == 3, ran.text
    assert [result["verdict"] for result in ran.json["deeper_drills"]] == ["passed", "skipped"]
    assert re.search(r"power\s+no-go\s+Without power in us-west-2a, default/web would take", ran.err), ran.err
    assert "makes a new copy" not in ran.err
    for said in ("has failed:", "is shifted away from", "is over"):
        assert said in ran.err


@pytest.mark.slow
def test_ctrl_c_in_a_drill_ends_the_demo(tmp_path, prefect):
    (command := on_a_copy(tmp_path)).said("node cordoned")
    ran = stop(command)
    assert (ran.code, ran.json["deeper_drills"]) == (3, []), ran.text
    assert re.search(r"evacuate\s+not tried", ran.err)
    assert "has failed:" not in ran.err
