"""A write-up is stored as `-write-up.json`, and one that an older release stored as `.jsonl` is still read."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from shiftbook.errors import Transient
from shiftbook.records.unsaved import Record, put_aside, save_unsaved_records
from support.bench import ROOT, includes
from support.builders import settings
from support.commands import run_here
from support.records import days_ago, keep, stored_drill

STORED = (ROOT / "tests/data/write-up-v1.jsonl").read_text()  # never edited once released
NAME = "20270101T062427Z-incident"
OLD, NEW = f"{NAME}.jsonl", f"{NAME}-write-up.json"


@pytest.fixture
def history(capfd, monkeypatch):
    monkeypatch.setenv("SHIFTBOOK_RECORDS", "kept")
    return lambda: run_here(capfd, "history", "--format", "json").json


@pytest.mark.parametrize("name", [OLD, NEW])
def test_a_write_up_opens_whole_and_is_not_taken_for_a_drill(history, name):
    keep(f"sandbox/{name}", STORED)
    (incident,) = history()["incidents"]
    assert includes(incident, json.loads(STORED))
    keep(*stored_drill("sandbox", "us-west-2a", days_ago(1)))
    found = history()
    assert len(found["drills"]) == 1
    assert len(found["incidents"]) == 1
    assert found["unreadable"] == []


def test_a_write_up_that_this_release_stored_again_is_listed_once(history):
    keep(f"sandbox/{OLD}", STORED)
    keep(f"sandbox/{NEW}", json.dumps(json.loads(STORED) | {"reason": "the later one"}))
    assert [incident["reason"] for incident in history()["incidents"]] == ["the later one"]


def save_waiting_draft(name):
    """Saves a draft that waits on this machine. Returns what the store then has."""

    def reach_kubernetes():
        raise Transient("There is no cluster.")

    assert put_aside(None, Record(cluster="sandbox", files={f"{NAME}.md": "draft", name: "draft"}, unless_stored=name))
    wanted = settings(cluster="sandbox", records="kept")
    clients = SimpleNamespace(settings=wanted, aws=None, reach_kubernetes=reach_kubernetes)
    assert save_unsaved_records(clients).problems == []
    return {path.name: path.read_text() for path in Path("kept/sandbox").iterdir()}


@pytest.mark.parametrize("draft", [OLD, NEW])
def test_a_waiting_draft_is_saved_under_the_present_name(draft):
    assert save_waiting_draft(draft) == {f"{NAME}.md": "draft", NEW: "draft"}


@pytest.mark.parametrize("draft", [OLD, NEW])
@pytest.mark.parametrize("final", [OLD, NEW])
def test_a_waiting_draft_never_replaces_the_final_write_up(draft, final):
    keep(f"sandbox/{final}", "final")
    assert save_waiting_draft(draft) == {final: "final"}
