import base64
import json
import typing
import zlib

import msgspec
import pytest

from shiftbook.changes.journal import VERSION, AnyChange, parse_journal
from shiftbook.changes.marks import MARK, marks_on
from support.bench import ROOT, includes

PLAIN = [version for version in range(1, VERSION + 1) if version != 3]  # which is packed
STORED = [(ROOT / f"tests/data/journal-v{n}.json").read_text() for n in PLAIN]  # never edited once released


@pytest.mark.parametrize("stored", STORED, ids=PLAIN)
def test_a_journal_of_each_version_opens_whole(stored):
    assert includes(msgspec.json.decode(msgspec.json.encode(parse_journal(stored))), msgspec.json.decode(stored))


def test_a_packed_journal_opens_whole():
    stored = json.loads((ROOT / "tests/data/journal-v3.json").read_text())
    assert parse_journal(stored["journal.json"], stored["journal.json.zlib.base64"]) == parse_journal(STORED[1])


def test_a_packed_journal_from_a_newer_release_is_refused():
    newer = json.dumps(json.loads(STORED[1]) | {"version": VERSION + 1})
    with pytest.raises(msgspec.DecodeError, match="needs a newer Shiftbook"):
        parse_journal('{"version": 3}', base64.b64encode(zlib.compress(newer.encode())).decode())


def test_a_stored_mark_opens_whole():
    stored = json.loads((ROOT / "tests/data/mark-v1.json").read_text())
    marks = marks_on({"metadata": {"labels": {MARK: "true"}, "annotations": {MARK: json.dumps(stored)}}})
    assert includes(msgspec.json.decode(msgspec.json.encode(marks)), stored)


def test_the_stored_journals_have_every_kind_and_each_can_be_described():
    changes = [entry.change for stored in STORED for entry in parse_journal(stored).entries]
    assert {type(change) for change in changes} == set(typing.get_args(AnyChange))
    assert all(change.describe() and (not change.reversible or change.describe_undo()) for change in changes)
