import json
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from shiftbook.model.observations import Observations, Spell
from support.bench import ROOT
from support.builders import NOW

STORED = (ROOT / "tests/data/observations-v1.json").read_bytes()


def at(minutes):
    return NOW + timedelta(minutes=minutes)


def stored():
    return msgspec.json.decode(STORED, type=Observations)


def test_version_1_opens_whole():
    assert json.loads(msgspec.json.encode(stored())) == json.loads(STORED)


def test_a_spell_keeps_its_onset_when_its_pod_is_replaced():
    again = Spell("workload", "data/postgres", "down", "", at(9), at(9))
    spell = stored().after([again], lambda _: None, (at(8), at(9))).spells[1]
    assert (spell.since, spell.last_seen, spell.until) == (NOW, at(9), None)


def test_a_spell_ends_only_when_that_is_known():
    ends = [stored().after([], lambda _, end=end: end, (at(8), at(20))).spells[1].until for end in (None, at(12))]
    assert ends == [None, at(12)]


def test_the_stretches_that_nobody_watched():
    found = stored().after([], lambda _: None, (at(8), at(9))).after([], lambda _: None, (at(30), at(30)))
    assert found.unwatched(NOW, at(30)) == [(NOW, at(2)), (at(9), at(30))]


def test_an_earlier_incident_is_not_taken_for_the_start_of_this_one():
    later = Spell("workload", "data/postgres", "down", "", at(600), at(601))
    found = replace(stored(), written_up=at(9)).after([later], lambda _: None, (at(601), at(601)))
    assert found.current == [later]
