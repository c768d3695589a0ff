"""Records are not lost: with their pod, with a store that fails, or with a run that is killed."""

import base64
import json
import os
import zlib
from pathlib import Path

import pytest

from shiftbook.clients import store
from support.bench import RECORDS, ROOT, ZONE_A
from support.builders import settings
from support.drills import start_drill
from support.holds import STARTING, end, start

MOUNTS = """\
900 800 0:90 / / ro,relatime - overlay overlay rw
901 900 259:1 /var/lib/kubelet/pods/1/volumes/kubernetes.io~empty-dir/scratch /home/shiftbook rw - xfs /dev/nvme0n1p1 rw
902 900 0:91 / /dev/shm rw - tmpfs shm rw
903 901 259:2 / /home/shiftbook/kept rw - ext4 /dev/nvme1n1 rw
904 900 0:92 / /mnt/efs rw - nfs4 127.0.0.1:/ rw
"""


@pytest.fixture
def in_a_pod(monkeypatch, tmp_path):
    (mounts := tmp_path / "mountinfo").write_text(MOUNTS)
    monkeypatch.setattr(store, "_MOUNTS", mounts)
    os.environ["KUBERNETES_SERVICE_HOST"] = "10.100.0.1"


@pytest.mark.parametrize(
    ("records", "is_refused"),
    [
        (None, True),
        ("/home/shiftbook/records", True),
        ("/dev/shm/records", True),
        ("/mnt/efs-not", True),
        ("/home/shiftbook/kept/records", False),
        ("/mnt/efs/shiftbook", False),
        ("s3://bucket/prefix", False),
    ],
)
def test_storage_that_goes_with_the_pod_is_known_by_its_mount(in_a_pod, records, is_refused):
    assert bool(store.why_not_durable(settings(records=records))) == is_refused


def history(bench):
    return bench.run("history", "--format", "json").json


def from_another_machine(tmp_path):
    os.environ["SHIFTBOOK_HOME"] = str(tmp_path / "another-home")


def test_in_such_a_pod_a_drill_and_watch_refuse_and_an_incident_goes_ahead(registered, in_a_pod):
    drill, watch = registered.do("drill"), registered.run("watch")
    assert drill.code == 3
    assert watch.code == 3
    assert registered.writes() == []
    assert "deleted with this pod" in drill.problems
    lines = registered.run("doctor", "--format", "json").json["lines"]
    assert [line["result"] for line in lines if line["check"] == "Records"] == ["fail"]

    assert start(registered).code == 0
    ended = end(registered)
    assert ended.code == 3
    assert registered.shifts() == []
    assert history(registered)["incidents"] == []
    del os.environ["KUBERNETES_SERVICE_HOST"]
    assert registered.do("recover").code == 0
    assert len(history(registered)["incidents"]) == 1


def test_a_record_that_s3_refuses_is_exit_3_and_is_saved_later_from_anywhere(registered, tmp_path):
    registered.configure(records="s3://created-late/records")
    ran = registered.do("drill", "--zone", ZONE_A)
    assert ran.code == 3
    assert ran.json["verdict"] == "passed with gaps"
    assert "NOT saved in s3://created-late/records/" in ran.problems
    assert Path(ran.json["report"]).exists()

    from_another_machine(tmp_path)
    assert registered.do("recover").code == 3
    registered.client("s3").create_bucket(
        Bucket="created-late", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    assert registered.do("recover").code == 0
    (saved,) = history(registered)["drills"]
    assert (saved["run"], saved["exit_code"], saved["verdict"]) == (ran.json["run"], 0, "passed with gaps")
    assert saved["report"].startswith("s3://created-late/")
    assert registered.items(RECORDS, labelSelector="shiftbook/record=unsaved-record") == []


def test_a_killed_drill_is_in_the_history_after_recover(registered, tmp_path):
    start_drill(registered).kill()
    registered.expire_lock()
    from_another_machine(tmp_path)
    assert registered.do("recover").code == 0
    assert registered.do("recover").code == 0
    found = history(registered)
    (saved,) = found["drills"]
    assert saved["zone"] == ZONE_A
    assert saved["verdict"] == "stopped"
    assert [made["state"] for made in saved["changes"]] == ["undone"]
    assert {zone["status"] for zone in found["zones"]} == {"never drilled"}
    assert f"sandbox, {ZONE_A}" in registered.run("history").out


def test_an_end_that_is_killed_during_its_release_is_in_the_history_after_recover(held, tmp_path):
    assert held.do(*STARTING).code == 0
    held.start_and_sleep("incident", "end", "--now", before="deployments/plain").kill()
    held.expire_lock()
    assert history(held)["incidents"] == []
    from_another_machine(tmp_path)
    assert held.do("recover").code == 0
    (saved,) = history(held)["incidents"]
    assert saved["reason"] == "packet loss"
    assert saved["cut_short"] is True
    assert held.deployment("plain")["spec"]["replicas"] == 1


@pytest.mark.parametrize(("name", "code"), [("20261231T100000Z-incident.md", 0), ("../../outside.md", 3)])
def test_version_1_opens_and_can_name_no_file_outside_its_folder(registered, name, code):
    stored = (ROOT / "tests/data/unsaved-record-v1.json").read_text().replace("20261231T100000Z-incident.md", name)
    data = {"version": "1", "record.json.zlib.base64": base64.b64encode(zlib.compress(stored.encode())).decode()}
    if not registered.kube.find("/api/v1/namespaces/shiftbook"):
        registered.kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": "shiftbook"}})
    about = {"name": "unsaved-1", "labels": {"shiftbook/record": "unsaved-record"}}
    registered.kube.send("POST", RECORDS, {"metadata": about, "data": data})
    assert registered.do("recover").code == code
    saved = {path.name: path.read_text() for path in registered.folder.rglob("*.md")}
    assert saved == (json.loads(stored)["files"] if code == 0 else {})
