import json
import signal
import subprocess
import sys

import pytest

from shiftbook.sandbox import CLUSTER
from support.bench import ALARM, ID_A, RECORDS, ZONE_A
from support.waiting import eventually


def recover_from_an_empty_home(bench, *flags):
    elsewhere = {"SHIFTBOOK_HOME": str(bench.folder / "empty"), "PREFECT_API_URL": "http://127.0.0.1:9/api"}
    return bench.start("recover", "--format", "json", *flags, **elsewhere).finish()


@pytest.mark.fault
@pytest.mark.parametrize("expired", [True, False])
def test_kill_9_in_mid_drill(bench, expired):
    bench.configure(
        load_balancers=["*"],
        alarms=[ALARM],
        practice={"autoshift": True},
        workloads={"shop/flexible": {"scale_to": 8}},
        timing={"lease": "6s"},  # `recover` waits for it to expire
    )
    before = bench.state()
    command = bench.start("lifecycle", "--zone", ZONE_A, "--duration", "10m", "--yes")
    command.said("shop/flexible: 8 of 8 Ready")
    command.kill()

    shifts = bench.shifts()
    assert [(shift["expiryTime"] - shift["startTime"]).seconds <= 300 for shift in shifts] == [True, True]
    if expired:
        bench.sandbox.control("age", seconds=61)
        assert bench.shifts() == []
        eventually(lambda: not bench.cordoned())
        unanswered = recover_from_an_empty_home(bench)
        assert unanswered.code == 3
        assert bench.deployment("flexible")["spec"]["replicas"] == 8
        assert "shiftbook recover" in bench.do("drill").problems

    ran = recover_from_an_empty_home(bench, "--yes")
    assert ran.code == 0, ran.text
    assert [(a["question"], a["via"]) for a in ran.json["approvals"]] == [("Recover sandbox", "with --yes")]
    assert bench.state() == before
    (left,) = (path for path in (bench.folder / "empty").rglob("*") if path.is_file())  # since Prefect is down
    assert (left.parent.name, json.loads(left.read_text())["event"]) == ("events", "shiftbook.drill.stopped")


@pytest.mark.fault
def test_kill_9_before_the_registration_lands(bench):
    before = bench.state()
    bench.switch(update_delay=12)
    command = bench.start("onboard", "--yes")
    eventually(lambda: bench.eks.list_updates(name=CLUSTER)["updateIds"])
    command.kill()
    assert [entry["state"] for entry in bench.journals()[0]["entries"]] == ["begun"]  # written first
    bench.expire_lock()
    bench.switch(update_delay=0.1)

    assert bench.do("recover").code == 0
    assert len(bench.eks.list_updates(name=CLUSTER)["updateIds"]) == 2
    assert bench.state() == before


@pytest.mark.smoke("recover")
def test_a_drills_shift_is_found_with_no_journal(registered):
    registered.shift(ID_A, comment="shiftbook drill 00000000-dead")
    assert registered.do("recover").code == 0
    assert registered.shifts() == []


def test_a_recovery_that_cannot_finish_can_be_stopped_or_abandoned(registered):
    registered.shift(ID_A, comment="shiftbook drill 00000000-dead")
    eventually(registered.cordoned)
    registered.switch(uncordon_delay=600)
    command = registered.start("recover", "--yes", "--format", "json")
    command.said("Cancelled the shift")
    command.send(signal.SIGINT)
    stopped = command.finish()
    assert stopped.code == 4
    assert len(stopped.json["not_put_back"]) == 1

    registered.shift(ID_A, comment="shiftbook drill 00000000-dead")
    registered.configure(timing={"zone_timeout": "1s"})
    failed = registered.do("recover")
    assert failed.code == 4
    assert registered.cordoned()[0] in failed.json["not_put_back"][0]
    assert registered.do("recover", "--abandon").code == 0
    assert registered.journals() == []


def test_what_is_not_a_dead_runs_is_left_alone(bench):
    assert bench.do("onboard").code == 0
    bench.shift()
    bench.forget_calls()
    assert bench.do("recover").code == 0
    assert bench.writes() == []


def test_a_journal_from_a_newer_release_is_named_and_kept(registered):
    assert registered.do("onboard").code == 0
    record = {
        "metadata": {"name": "later", "labels": {"shiftbook/record": "journal"}},
        "data": {"journal.json": '{"version": 99}'},
    }
    registered.kube.send("POST", RECORDS, record)
    ran = registered.do("recover", "--abandon")
    assert ran.code == 4
    assert "shiftbook/later" in ran.problems
    assert "newer Shiftbook" in ran.problems
    assert registered.kube.find(f"{RECORDS}/later")


def test_recover_and_status_do_not_import_prefect(bench):
    script = "import sys; from shiftbook.cli import run; assert run(['status']) == run(['recover']) == 0"
    script += "; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert "botocore" in modules
    assert "prefect" not in modules
