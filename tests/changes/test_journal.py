import base64
import json
import typing
import zlib
from unittest.mock import Mock, patch

import msgspec
import pytest

from shiftbook.changes.journal import VERSION, AnyChange, parse_journal
from shiftbook.changes.marks import MARK, marks_on
from support.bench import ROOT, includes

PLAIN = [version for version in range(1, VERSION + 1) if version != 3]  # which is packed
STORED = [(ROOT / f"tests/data/journal-v{n}.json").read_text() for n in PLAIN]  # never edited once released


def pack(text):
    return base64.b64encode(zlib.compress(text.encode())).decode()


@pytest.mark.parametrize("stored", STORED, ids=PLAIN)
def test_a_journal_of_each_version_opens_whole(stored):
    renamed = stored.replace("configure-other-", "configure-").replace("enable-other-", "enable-")  # in version 4
    assert includes(msgspec.json.decode(msgspec.json.encode(parse_journal(stored))), msgspec.json.decode(renamed))


@pytest.mark.parametrize("is_packed", [False, True], ids=["plain", "packed"])
def test_version_4s_settings_of_a_load_balancer_are_not_taken_for_the_clusters(is_packed):
    stored = STORED[PLAIN.index(4)]
    journal = parse_journal('{"version": 3}', pack(stored)) if is_packed else parse_journal(stored)
    assert [entry.change.describe_undo() for entry in journal.entries[1:3]] == [
        "Delete the practice configuration of load balancer shop",
        "Disable zonal autoshift for load balancer shop",
    ]


@pytest.mark.parametrize("entries", [None, [1], [{}], [{"change": {"kind": []}}]])
def test_a_damaged_journal_of_version_4_is_refused(entries):
    with pytest.raises(msgspec.DecodeError):
        parse_journal(json.dumps(json.loads(STORED[PLAIN.index(4)]) | {"entries": entries}))


@pytest.mark.parametrize("pack_above", [2**17, 0], ids=["plain", "packed"])
def test_an_older_journal_is_saved_as_the_current_version(pack_above):
    journal, record = parse_journal(STORED[0]), {}

    def update(kube, kind, name, revise):
        record.update(revise({}))
        return True

    with patch("shiftbook.changes.records.update", update), patch("shiftbook.changes.journal._PACK_ABOVE", pack_above):
        journal.save(Mock(), confirm_lock=lambda: None)
    assert json.loads(record["journal.json"])["version"] == VERSION
    assert parse_journal(*record.values()) == journal


def test_a_packed_journal_opens_whole():
    stored = json.loads((ROOT / "tests/data/journal-v3.json").read_text())
    assert parse_journal(stored["journal.json"], stored["journal.json.zlib.base64"]) == parse_journal(STORED[1])


def test_a_packed_journal_from_a_newer_release_is_refused():
    newer = json.dumps(json.loads(STORED[1]) | {"version": VERSION + 1})
    with pytest.raises(msgspec.DecodeError, match="needs a newer Shiftbook"):
        parse_journal('{"version": 3}', pack(newer))


def test_a_stored_mark_opens_whole():
    stored = json.loads((ROOT / "tests/data/mark-v1.json").read_text())
    marks = marks_on({"metadata": {"labels": {MARK: "true"}, "annotations": {MARK: json.dumps(stored)}}})
    assert includes(msgspec.json.decode(msgspec.json.encode(marks)), stored)


def test_the_stored_journals_have_every_kind_and_each_can_be_described():
    changes = [entry.change for stored in STORED for entry in parse_journal(stored).entries]
    assert {type(change) for change in changes} == set(typing.get_args(AnyChange))
    assert all(change.describe() and (not change.reversible or change.describe_undo()) for change in changes)
