import json
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from shiftbook.model.observations import Observations, TroublePeriod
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
    again = TroublePeriod("workload", "data/postgres", "down", "", at(9), at(9))
    trouble = stored().after([again], lambda _: None, (at(8), at(9))).troubles[1]
    assert (trouble.since, trouble.last_seen, trouble.until) == (NOW, at(9), None)


def test_a_spell_ends_only_when_that_is_known():
    ends = [stored().after([], lambda _, end=end: end, (at(8), at(20))).troubles[1].until for end in (None, at(12))]
    assert ends == [None, at(12)]


def test_the_stretches_that_nobody_watched():
    found = stored().after([], lambda _: None, (at(8), at(9))).after([], lambda _: None, (at(30), at(30)))
    assert found.unwatched(NOW, at(30)) == [(NOW, at(2)), (at(9), at(30))]


def test_an_earlier_incident_is_not_taken_for_the_start_of_this_one():
    later = TroublePeriod("workload", "data/postgres", "down", "", at(600), at(601))
    found = replace(stored(), written_up=at(9)).after([later], lambda _: None, (at(601), at(601)))
    assert found.current == [later]


def test_trouble_that_an_incident_left_open_is_not_the_onset_of_the_next():
    first = [TroublePeriod("zone", zone, "unhealthy", "", NOW, at(5)) for zone in "ab"]
    ended = Observations(first).after_an_incident(["a"], at(10))
    assert list(ended.open_zone_troubles(at(11))) == ["b"]
    backdated = TroublePeriod("zone", "a", "unhealthy", "", at(8), at(12))
    assert ended.after([backdated], lambda _: None, (at(12), at(12))).open_zone_troubles(at(12))["a"].since == at(10)


def test_an_outage_that_two_observers_work_out_is_noted_once():
    missed = TroublePeriod("workload", "shop/web", "down", "", at(1), at(2), at(2))
    record = Observations()
    for minute in (3, 4):
        record = record.after([], lambda _: None, (at(minute), at(minute)), [missed])
    assert record.troubles == [missed]


def test_trouble_that_begins_days_after_the_last_has_its_own_onset():
    old, new = (TroublePeriod("zone", "a", "unhealthy", "", at(n), at(n), sources=[str(n)]) for n in (0, 5000))
    trouble = Observations([old]).after([new], lambda _: None, (at(5000), at(5000))).open_zone_troubles(at(5000))["a"]
    assert (trouble.since, trouble.sources) == (at(5000), ["0", "5000"])
