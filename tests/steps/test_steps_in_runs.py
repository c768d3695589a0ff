import json
import os
import signal
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
import yaml

from shiftbook.cli.servers import send_outbox
from shiftbook.runtime import outbox
from shiftbook.sandbox import CLUSTER_ARN
from support.account import instance_states, power_settings
from support.bench import ID_A, ID_B, RECORDS, ROOT, ZONE_A, ZONE_B
from support.holds import FLOOR, STARTING, end, practice_run, replicas, start
from support.roles import become, refused
from support.servers import Site
from support.steps import Steps, is_alive
from support.waiting import eventually

DRILL = ("drill", "--zone", ZONE_A)


@pytest.fixture
def steps(registered, monkeypatch):
    (elsewhere := registered.folder / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)  # paths follow the settings file
    return Steps(registered.folder)


def output(name, zone=ZONE_A):
    return f"<b>{name}</b> left {zone}"


def wait_until_journalled(bench, name):
    eventually(lambda: output(name) in json.dumps(bench.journals()))


def cordoned_zones(bench):
    nodes = (node for node in bench.items("/api/v1/nodes") if node["spec"].get("unschedulable"))
    return {node["metadata"]["labels"]["topology.kubernetes.io/zone"] for node in nodes}


def as_a_fleet():
    own = tomllib.loads((path := Path(os.environ["SHIFTBOOK_CONFIG"])).read_text())
    path.write_text(tomli_w.dumps({"clusters": {"one": own}}))


def test_a_drill_does_not_start_a_step_that_it_could_not_undo(registered, steps):
    registered.configure(steps=[steps.entry("database", "drill", undo=["./gone"])])
    ran = registered.do(*DRILL)
    assert (ran.code, steps.order, registered.calls("StartZonalShift")) == (3, [], [])
    assert 'The step "database" cannot run on this machine' in ran.problems


@pytest.mark.fault
def test_recover_undoes_the_steps_of_a_drill_that_was_killed(registered, steps):
    both = [steps.entry("database", "drill"), steps.entry("page", "drill", timeout="10m")]
    registered.configure(steps=both)
    before = registered.state()
    steps.make_it("block run page")
    command = registered.start(*DRILL, "--duration", "10m", "--yes", "--reason", "game day")
    running = steps.wait_for("run page")
    wait_until_journalled(registered, "page")
    command.kill()
    eventually(lambda: not is_alive(running["pid"]))
    registered.expire_lock()
    assert "./step" not in json.dumps(registered.journals())
    assert 'Undo the step "database"' in registered.run("status").text
    assert registered.run("recover", "--dry-run").code == 0

    registered.configure(steps=both[1:])
    assert 'have no step "database"' in registered.run("recover", "--dry-run").text
    registered.switch(uncordon_delay=2)
    recovering = registered.start("recover", "--yes", "--format", "json")
    steps.wait_for("undo page")
    assert (registered.shifts(), registered.cordoned()) == ([], [])
    ran = recovering.finish()
    assert ran.code == 4
    assert 'have no step "database"' in " ".join(ran.json["not_put_back"])

    registered.configure(steps=both)
    assert registered.do("recover").code == 0
    told = [(call["what"], call["output"]) for call in steps.calls]
    assert told[:2] == [("run database", ""), ("run page", "")]
    assert told[2:] == [("undo page", output("page")), ("undo database", output("database"))]
    keys = ("cluster", "zone", "zone_id", "reason", "during", "rehearsal", "run")
    for call in steps.calls:
        assert [call[key] for key in keys] == ["sandbox", ZONE_A, ID_A, "game day", "drill", "true", running["run"]]
    assert registered.state() == before


def test_a_drills_step_is_a_task_with_its_output_and_may_run_shiftbook(registered, prefect, steps):
    nested = {"name": "{nested}", "during": ["drill"], "run": [sys.executable, "-m", "shiftbook", "history"]}
    registered.configure(steps=[steps.entry("page", "drill"), steps.entry("not now", "incident"), nested])
    assert 'Run the step "page"' in registered.run(*DRILL, "--dry-run").text
    assert steps.calls == []

    ran = registered.do(*DRILL)
    assert ran.code == 0, ran.text
    assert steps.order == ["run page", "undo page"]
    listed = [(made["undo"] != "", made["state"]) for made in ran.json["changes"] if "the step" in made["change"]]
    assert listed == [(True, "undone"), (False, "made")]
    assert "Run the step" in Path(ran.json["report"]).read_text()
    assert logged_by(registered, ran.json["run"], "Step: page", output("page"))


def logged_by(bench, run, task, text):
    def logs():
        ids = [found["id"] for found in bench.task_runs(run) if found["name"] == task]
        lines = bench.prefect.post("/logs/filter", json={"logs": {"task_run_id": {"any_": ids}}}).json() if ids else []
        return any(text in line["message"] for line in lines)

    return eventually(logs)


def test_a_step_that_fails_ends_the_drill_and_a_failed_undo_stays_open(registered, steps):
    registered.configure(steps=[steps.entry(name, "drill") for name in ("first", "second", "third")])
    steps.make_it("fail run second")
    ran = registered.do(*DRILL)
    assert (ran.code, ran.json["outcome"]) == (1, "aborted"), ran.text
    assert 'The step "second" failed. ./step exited with code 1. Its last error line was "no luck"' in ran.problems
    assert steps.order == ["run first", "run second", "undo second", "undo first"]
    assert steps.calls[2]["output"] == output("second")

    steps.make_it("fail undo second")
    assert registered.do(*DRILL).code == 4
    assert steps.order[-1] == "undo first"
    assert registered.do("recover").code == 4
    assert registered.do("recover", "--abandon").code == 0
    assert registered.journals() == []


@pytest.mark.fault
def test_a_drill_renews_its_shift_during_a_step_and_stops_the_step_for_a_real_shift(registered, steps):
    registered.configure(steps=[steps.entry("slow", "drill", timeout="10m")])
    steps.make_it("block run slow")
    command = registered.start(*DRILL, "--yes", "--format", "json")
    running = steps.wait_for("run slow")
    registered.sandbox.control("age", seconds=25)
    eventually(lambda: registered.calls("UpdateZonalShift"))
    (shift,) = registered.shifts()
    registered.arc.update_zonal_shift(zonalShiftId=shift["zonalShiftId"], expiresIn="2h")
    assert command.finish().code == 3
    assert not is_alive(running["pid"])
    assert steps.order == ["run slow"]
    assert end(registered).code == 0
    assert steps.calls[-1]["output"] == output("slow")


def test_an_incident_carries_on_beside_its_steps_and_undoes_them_at_its_end(held, steps):
    entries = [steps.entry(name, "incident", timeout="10m") for name in ("slow", "flaky", "<i>last")]
    held.configure(hold=FLOOR, steps=entries)
    assert "run 3 steps of your own" in held.run(*STARTING, "--dry-run").text
    unblock, repair = steps.make_it("block run slow"), steps.make_it("fail run flaky")
    command = held.start(*STARTING, "--yes", "--format", "json")
    eventually(lambda: replicas(held) == 2)
    assert steps.order == ["run slow"]
    unblock()
    ran = command.finish()
    assert ran.code == 3
    assert [problem[:24] for problem in ran.json["problems"]] == ['The step "flaky" failed.']

    repair()
    assert start(held).code == 0
    assert steps.order == ["run slow", "run flaky", "run <i>last", "run flaky"]
    assert held.do("recover").code == 0
    ran = end(held)
    assert ran.code == 0, ran.text
    assert steps.order[4:] == ["undo <i>last", "undo flaky", "undo slow"]
    written = ran.json["incident"]["write_up"]
    assert [(one["result"], one["undo"]) for one in written["steps"]] == [("Done.", "Undone.")] * 3
    page = Path(written["report"]).read_text()
    assert "&lt;b&gt;&lt;i&gt;last" in page
    assert "<i>last" not in page


def test_a_step_runs_for_each_zone_and_does_not_wait_for_the_cordon(held, steps):
    both = [steps.entry("db", "incident", timeout="10m"), steps.entry("later", "incident")]
    held.configure(hold=FLOOR, steps=both, timing={"cordon_lag": "5m"})
    held.switch(cordon_delay=600)
    steps.make_it("block run db")
    command = held.start(*STARTING, "--yes", "--format", "json")
    running = steps.wait_for("run db")
    assert held.cordoned() == []
    command.send(signal.SIGINT)
    assert (ran := command.finish()).code == 3
    assert 'The step "db" was stopped, and may be half done. These steps were not run: "later".' in ran.problems
    assert f"run `shiftbook incident start --zone {ZONE_A}` again" in ran.problems
    assert not is_alive(running["pid"])

    (steps.folder / "block run db").unlink()
    held.switch(cordon_delay=0.2)
    held.configure(steps=[steps.entry("db", "incident")])
    for zone in (ZONE_B, ZONE_A):
        start(held, "--replace", "--now", zone=zone)
        eventually(lambda zone=zone: cordoned_zones(held) == {zone})  # or a late cordon could come during the end
    assert end(held).code == 0
    zones = [ZONE_A, ZONE_B, ZONE_A]
    assert [call["zone"] for call in steps.calls] == zones * 2
    assert [call["output"] for call in steps.calls[3:]] == [output("db", zone) for zone in zones]


@pytest.mark.fault
def test_an_end_during_a_step_undoes_it_only_once_it_has_stopped(registered, steps):
    registered.configure(steps=[steps.entry("db", "incident", timeout="10m")], timing={"lease": "10m"})
    steps.make_it("block run db")
    command = registered.start(*STARTING, "--yes")
    wait_until_journalled(registered, "db")
    assert end(registered).code == 0
    assert [(call["what"], call["output"], call["beside"]) for call in steps.calls[1:]] == [
        ("undo db", output("db"), [])
    ]
    assert command.finish().code == 3


@pytest.mark.parametrize(("flags", "fails"), [((), False), ((), True), (("--all",), False), (("--all",), True)])
def test_the_team_hears_of_an_incident_during_a_step_and_again_only_if_it_fails(registered, steps, flags, fails):
    site = registered.enter_context(Site())
    registered.configure(
        steps=[steps.entry("db", "incident", timeout="10m")], notify={"urls": [f"json://{site.address}"]}
    )
    if flags:
        as_a_fleet()
    unblock = steps.make_it("block run db")
    command = registered.start(*STARTING, *flags, "--yes")
    (first,) = eventually(lambda: site.posts)
    assert "is shifted away" in first
    assert "steps are still running" in first
    assert "incident.started" in outbox.waiting_events()[0].read_text()
    if fails:
        steps.make_it("fail run db")
    unblock()
    assert command.finish().code == (3 if fails else 0)
    assert ["no luck" in post for post in site.posts] == [False, True][: 1 + fails]


def test_a_machine_that_lacks_an_undo_leaves_it_open_and_says_so(registered, steps):
    site, entry = registered.enter_context(Site()), steps.entry("db", "incident")
    registered.configure(steps=[entry])
    repair = steps.make_it("fail run db")
    assert start(registered).code == 3
    repair()
    del entry["undo"]
    registered.configure(steps=[entry], notify={"urls": [f"json://{site.address}"]})
    assert start(registered).code == 0
    assert steps.calls[1]["output"] == output("db")
    assert 'give the step "db" no undo' in registered.run("incident", "end", "--dry-run").text
    assert end(registered).code == 4
    assert 'Still to do: Undo the step "db"' in json.loads(site.posts[-1])["message"]


@pytest.mark.fault
def test_a_drill_is_only_stopped_by_an_incident_that_does_not_have_the_lock_yet(registered, steps):
    registered.configure(steps=[steps.entry("db", "drill", timeout="10m")])
    steps.make_it("block run db")
    drill = registered.start(*DRILL, "--duration", "10m", "--yes", "--format", "json")
    wait_until_journalled(registered, "db")
    incident = registered.start_and_sleep(*STARTING, before="/leases")
    ran = drill.finish()
    assert (ran.code, ran.json["verdict"], ran.json["not_put_back"]) == (3, "stopped", [])
    assert "recover" not in ran.problems
    incident.wake()
    incident.finish()
    assert end(registered).code == 0
    assert (steps.order[-1], steps.calls[-1]["output"], registered.journals()) == ("undo db", output("db"), [])


def test_watch_follows_a_shift_that_moves_during_a_step(registered, steps):
    registered.configure(steps=[steps.entry("db", "watch", timeout="10m")])
    unblock, shift = steps.make_it("block run db"), registered.shift(ID_A)
    command = registered.start("watch")
    steps.wait_for("run db")
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    shift = registered.shift(ID_B)
    eventually(lambda: len(steps.calls) > 1 and steps.calls[-1]["zone"] == ZONE_B)
    assert steps.calls[-1]["beside"] == []
    unblock()
    command.said("Observing a shift")
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: not registered.journals())
    assert [call["zone"] for call in steps.calls if call["what"] == "undo db"] == [ZONE_B, ZONE_A]


def test_a_commands_step_reaches_prefect_as_a_task(registered, prefect, steps):
    registered.configure(steps=[steps.entry(name, "incident") for name in ("page", "db")])
    steps.make_it("fail run db")
    wanted = {"flow_runs": {"idempotency_key": {"any_": [start(registered).json["run"]]}}}
    assert send_outbox()
    (run,) = registered.prefect.post("/flow_runs/filter", json=wanted).json()
    tasks = {task["name"]: task["state_type"] for task in registered.task_runs(run["id"])}
    assert tasks == {"Step: page": "COMPLETED", "Step: db": "FAILED"}
    assert logged_by(registered, run["id"], "Step: page", output("page"))


def test_the_shipped_pods_can_run_a_program_that_is_beside_the_settings():
    watch = next(yaml.safe_load_all((ROOT / "deployments/kubernetes/watch.yaml").read_text()))
    job = json.loads((ROOT / "deployments/job-template.json").read_text())["job_configuration"]["job_manifest"]
    for manifest in (watch, job):
        (settings,) = (one for one in manifest["spec"]["template"]["spec"]["volumes"] if one["name"] == "settings")
        assert settings["configMap"]["defaultMode"] == 0o555


def test_an_incidents_step_is_a_task_of_its_flow(registered, prefect, steps):
    registered.configure(
        steps=[steps.entry("page", "incident", timeout="10m"), steps.entry("wrong", "incident", undo="a string")]
    )
    Path("flow.py").write_text(
        "from shiftbook.flows.incident import incident_start\n"
        f"print(incident_start(zone={ZONE_A!r}, yes=True, return_state=True).state_details.flow_run_id)"
    )
    unblock = steps.make_it("block run page")
    command = registered.start_python("flow.py")
    events = outbox.folder() / "events"  # the tests' server stores no event, but this shows that it took one
    eventually(lambda: events.exists() and not any(events.iterdir()))
    unblock()
    ran = command.finish()
    run = ran.out.split()[-1]
    assert registered.shifts()
    assert "A step with a wrong setting was left out" in registered.flow_run(run)["state"]["message"]
    assert logged_by(registered, run, "Step: page", output("page"))
    assert end(registered).code == 0
    assert steps.order == ["run page", "undo page"]


def test_a_fleets_step_acts_as_the_runs_role_and_finds_the_same_cluster(registered, steps):
    caller = "import boto3; print(boto3.client('sts').get_caller_identity()['Arn'])"
    status = f"{sys.executable} -m shiftbook status --format json | grep -m1 '\"arn\"'"
    commands = {"caller": [sys.executable, "-c", caller], "status": ["sh", "-c", status]}
    entries = [steps.entry(name, "incident", run=command) for name, command in commands.items()]
    become(registered, "incident", steps=entries)
    as_a_fleet()
    registered.forget_calls()
    for command in (STARTING, ("incident", "end", "--now")):
        ran = registered.do(*command, "--all")
        assert ran.code == 0, ran.text
    assert CLUSTER_ARN in steps.calls[0]["output"]
    assert "assumed-role/shiftbook-incident/" in steps.calls[1]["output"]
    assert refused(registered) == []


def test_a_step_is_undone_only_once_the_power_is_back(registered, steps):
    demo = ("shop/strict", "shop/flexible", "shop/ledger", "kube-system/coredns", "karpenter/karpenter")
    more = {"steps": [steps.entry("db", "drill")], "objectives": {"recovery": "10m"}}
    registered.configure(**power_settings(registered, workloads={name: {"expected": True} for name in demo}, **more))
    steps.make_it("fail run db")
    unblock = steps.make_it("block undo db")
    command = registered.start(*DRILL, "--depth", "power", "--duration", "5m", "--yes")
    steps.wait_for("undo db")
    assert set(instance_states(registered, ZONE_A).values()) == {"running"}
    unblock()
    assert command.finish().code == 1


def test_an_incident_with_no_journal_shifts_and_runs_no_step(registered, steps):
    registered.configure(steps=[steps.entry("page", "incident")])
    registered.fault("eks:DescribeCluster", "denied", times=999)
    ran = start(registered)
    assert (ran.code, len(registered.shifts()), steps.calls) == (3, 1, [])
    assert 'These steps were not run: "page".' in ran.problems


def test_watch_runs_steps_for_a_real_shift_and_an_incident_that_joins_does_not_repeat_them(registered, steps):
    registered.configure(steps=[steps.entry("page", "watch", "incident"), steps.entry("db", "incident")])
    command = registered.start("watch")
    command.said("Watching sandbox")
    practice = practice_run(registered, ID_A)
    command.said("Observing a practice run")
    registered.arc.cancel_practice_run(zonalShiftId=practice)
    eventually(lambda: not registered.journals())
    assert steps.calls == []

    shift = registered.shift(ID_A)
    command.said("Observing a shift")
    assert [(call["what"], call["during"], call["rehearsal"]) for call in steps.calls] == [
        ("run page", "watch", "false")
    ]
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: not registered.journals())

    shift = registered.shift(ID_A)
    command.said("Observing a shift", times=2)
    start(registered)
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    assert end(registered).code == 0
    assert steps.order == ["run page", "undo page", "run page", "run db", "undo db", "undo page"]


def test_a_forged_entry_chooses_no_command_and_no_undo_runs_during_a_real_shift(registered, steps):
    registered.configure(steps=[steps.entry("page", "drill")])
    change = {"kind": "run-team-step", "name": "page", "during": "drill", "run": "1", "has_undo": True}
    change |= {"zone": {"name": "elsewhere", "id": ID_A}, "undo": ["touch", "forged"]}
    journal = {"version": 6, "run": "1", "flow": "drill", "cluster": CLUSTER_ARN}
    journal |= {
        "owner": "x",
        "started": "2027-01-01T00:00:00Z",
        "entries": [{"change": change | {"reason": "\0" * 2000, "output": "x" * 200_000}}],
    }
    if not registered.kube.find("/api/v1/namespaces/shiftbook"):
        registered.kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": "shiftbook"}})
    metadata = {"name": "drill-1", "labels": {"shiftbook/record": "journal"}}
    registered.kube.send("POST", RECORDS, {"metadata": metadata, "data": {"journal.json": json.dumps(journal)}})

    shift = registered.shift(ID_A)
    ran = registered.do("recover")
    assert (ran.code, steps.calls) == (4, [])
    assert "only once its zone is back" in ran.json["not_put_back"][0]
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    assert registered.do("recover").code == 0
    (call,) = steps.calls
    assert (call["what"], call["zone"], len(call["output"]), set(call["reason"])) == (
        "undo page",
        ZONE_A,
        8192,
        {"\ufffd"},
    )
    assert not list(registered.folder.rglob("forged"))
