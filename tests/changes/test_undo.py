"""An undo puts back what the run changed, says what it cannot put back, and leaves other journals alone."""

import json
import shlex
from unittest.mock import patch

import pytest

from shiftbook.changes.hold import PauseGitOps
from shiftbook.changes.journal import VERSION, read_journals
from shiftbook.changes.marks import MARK
from shiftbook.changes.records import ensure_namespace
from shiftbook.changes.workloads import Scale
from shiftbook.clients.kube import MERGE, Kube
from shiftbook.errors import Transient
from shiftbook.model.gitops import FLUX
from shiftbook.model.kube import Ref
from shiftbook.runtime.run import Run
from shiftbook.settings import load_settings
from support.bench import ID_A, RECORDS
from support.holds import DEPLOYMENTS, end, pinned, replicas, start


def failing_patches():
    """The API server answers 500 to each of Shiftbook's patches of a Deployment."""
    send = Kube._open

    def fail(kube, method, path, *rest, **options):
        if method == "PATCH" and path.startswith(DEPLOYMENTS):
            raise Transient("The admission webhook timed out.", 500)
        return send(kube, method, path, *rest, **options)

    return patch.object(Kube, "_open", fail)


@pytest.mark.parametrize("is_started_again", [False, True], ids=["then end", "then start again"])
def test_a_floor_that_was_never_written_is_left_to_the_person_who_scaled(registered, is_started_again):
    by_hand = {"higher": 3, "as-planned": 2}
    for name in (*by_hand, "deleted"):
        pinned(registered, name)
    registered.configure(hold={"raise_floors": ["shop/higher", "shop/as-planned", "shop/deleted"]})
    with failing_patches():
        assert start(registered).problems.count("Not done: Scale") == 3
    for name, count in by_hand.items():
        wanted = {"spec": {"replicas": count}}
        registered.kube.send("PATCH", f"{DEPLOYMENTS}/{name}/scale", wanted, MERGE, fieldManager="kubectl")
    registered.kube.send("DELETE", f"{DEPLOYMENTS}/deleted")

    if is_started_again:
        start(registered)
        (journal,) = registered.journals()
        assert [entry["state"] for entry in journal["entries"] if entry["change"]["kind"] == "scale"] == ["undone"] * 3
        assert journal["hold"]["complete"]
    ended = end(registered, "--force")
    assert ended.code == 0, ended.text
    assert registered.journals() == []
    assert {name: replicas(registered, name) for name in by_hand} == by_hand
    assert "back to 1" not in str(ended.json["steps"])


def test_the_end_names_a_copy_of_a_held_deployment_and_takes_its_mark_off(held):
    start(held)
    original = held.deployment("plain")
    copied = {part: original["metadata"][part] for part in ("labels", "annotations")}
    for name, count in (("plain-v2", 2), ("plain-resized", 0)):
        held.create(DEPLOYMENTS, {"metadata": copied | {"name": name}, "spec": original["spec"] | {"replicas": count}})

    ended = end(held, "--force")
    assert ended.code == 3, ended.text
    assert replicas(held) == 1
    assert replicas(held, "plain-v2") == 2
    assert held.marked() == []
    assert MARK not in held.deployment("plain-v2")["metadata"]["annotations"]
    assert "is over" in ended.json["summary"]
    assert "plain-resized" not in ended.problems
    held.kubectl(*shlex.split(ended.problems.partition("run: kubectl ")[2]))
    assert replicas(held, "plain-v2") == 1


def test_two_journals_of_one_run_are_both_kept(bench):
    """Prefect's Retry gives a second process the id of the first."""
    scales = [Scale(workload=Ref("Deployment", "shop", name), before=1, after=2) for name in ("one", "two")]
    for scale in scales:
        pinned(bench, scale.workload.name)
        run = Run("drill", load_settings(), id="the-same")
        run.connect().check_identity()
        run.acquire_lock()
        run.journal("drill").apply([scale])
        run.release_lock()
    assert [journal.entries[0].change for journal in read_journals(run.clients).readable] == scales[::-1]
    assert bench.do("recover").code == 0
    assert replicas(bench, "one") == 1
    assert replicas(bench, "two") == 1


def test_recover_resumes_gitops_after_the_changes_of_every_journal(bench):
    """An `incident end` that is killed leaves both its own journal and the drill's that it had inherited."""
    pinned(bench, "plain")
    plain = Ref("Deployment", "shop", "plain")
    scale, pause = Scale(workload=plain, before=1, after=2), PauseGitOps(tool=FLUX, target=plain, after="disabled")
    run = Run("incident-end", load_settings())
    run.connect().check_identity()
    run.acquire_lock()
    run.journal("drill").apply([scale])
    run.journal("incident").apply([pause])
    run.release_lock()

    ran = bench.do("recover")
    assert ran.code == 0, ran.text
    assert ran.err.rindex(scale.describe_undo()) < ran.err.rindex(pause.describe_undo())
    assert bench.journals() == []


def test_recover_cancels_a_shift_and_leaves_its_journal_from_a_newer_release(registered):
    registered.shift(ID_A, "shiftbook drill newer")
    ensure_namespace(registered.kube)
    data = {"journal.json": json.dumps({"version": VERSION + 1})}
    about = {"name": "drill-newer", "labels": {"shiftbook/record": "journal"}}
    registered.kube.send("POST", RECORDS, {"metadata": about, "data": data})

    assert registered.do("recover").code == 4
    assert registered.shifts() == []
    assert registered.journals() == [{"version": VERSION + 1}]
