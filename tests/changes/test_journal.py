import typing

import msgspec

from shiftbook.changes.journal import AnyChange, parse_journal
from support.bench import ROOT

STORED = (ROOT / "tests/data/journal-v1.json").read_text()  # never edited once released


def test_a_version_1_journal_opens_whole():
    assert msgspec.json.decode(msgspec.json.encode(parse_journal(STORED))) == msgspec.json.decode(STORED)


def test_the_stored_journal_has_every_kind_and_each_can_be_described():
    changes = [entry.change for entry in parse_journal(STORED).entries]
    assert {type(change) for change in changes} == set(typing.get_args(AnyChange))
    assert all(change.describe() and (not change.reversible or change.describe_undo()) for change in changes)
