"""Every way to audit gives the same findings, and no advice that is known or feared to deadlock a rollout."""

import pytest

from shiftbook import tasks
from shiftbook.audit import pipeline
from shiftbook.flows import audit as audit_flow
from shiftbook.inputs.files import read_objects
from shiftbook.render.terminal import as_text
from shiftbook.runtime.run import Run
from support import builders
from support.clusters import apart, audited, deployment, dump, load, nodes, spread
from support.commands import run_here

UNCHECKED = "This fix was not checked"


def deadlocking():
    """Each zone has one pod, which repels a new one. The default strategy stops no old pod until a new one runs."""
    return nodes(), deployment("web", "a b c", **apart())


@pytest.mark.parametrize(
    ("most_pods", "advice"),
    [(3, "(maxUnavailable: 1), or its rollout would never finish"), (2, UNCHECKED)],
    ids=["proven", "too large to prove"],
)
def test_the_command_the_task_and_the_flow_give_the_same_advice(capfd, monkeypatch, most_pods, advice):
    monkeypatch.setattr(pipeline, "MOST_PODS_TO_PROVE", most_pods)
    file = dump(*deadlocking())
    (printed,) = run_here(capfd, "audit", "--from", file, "--format", "json").json["findings"]
    assert advice in printed["fix"]

    (returned,) = tasks.audit.fn(tasks.take_snapshot.fn(paths=[file])).findings
    assert (returned.message, returned.fix) == (printed["message"], printed["fix"])

    published = []
    monkeypatch.setattr("shiftbook.audit.runbook.read_snapshot", lambda run: read_objects([file]))
    monkeypatch.setattr("shiftbook.audit.runbook.with_surroundings", lambda run, snapshot, node_groups: snapshot)
    monkeypatch.setattr("shiftbook.audit.runbook.with_load", lambda run, snapshot, peak: snapshot)
    monkeypatch.setattr(Run, "publish", lambda run, key, title, document: published.append(as_text(document)))
    audit_flow.audit.fn(cluster="prod", region="us-west-2")
    assert "".join(printed["fix"].split()) in "".join(published[0].split())


def test_asking_for_patches_proves_them_at_any_size(capfd, monkeypatch):
    monkeypatch.setattr(pipeline, "MOST_PODS_TO_PROVE", 2)
    ran = run_here(capfd, "audit", "--from", dump(*deadlocking()), "--format", "json", "--patches", "fixes")
    assert UNCHECKED not in ran.out
    assert "Wrote 1 patch" in ran.err


def test_the_quick_audit_at_an_incidents_end_gives_the_same_advice():
    quick = pipeline.audit(load(*deadlocking()), builders.settings(), with_certainty=False)
    assert quick.findings == audited(*deadlocking()).findings


def test_a_second_patch_for_one_object_is_not_passed_off_as_checked():
    first, second = audited(nodes(), deployment("web", "a b c", **apart(), **spread("typo"))).findings
    assert UNCHECKED not in first.fix
    assert UNCHECKED in second.fix
