"""Traffic does not return to a broken zone by itself, and the right people hear of it once."""

import json
from pathlib import Path

import pytest

from shiftbook.clients.connection import Clients
from shiftbook.flows.sweep import sweep
from shiftbook.model.notices import Message, digest
from shiftbook.runtime.notifier import Notifier
from shiftbook.sandbox import settling
from shiftbook.settings import load_settings
from support.bench import ID_A, RECORDS, ROOT, ZONE_A
from support.holds import end, hours_left, register_all, start
from support.outages import EVERYTHING
from support.pagers import Team
from support.servers import Site
from support.waiting import eventually

ZONE = f"zone-{ZONE_A}"


@pytest.fixture
def team(bench):
    register_all(bench)
    team = Team(bench)
    bench.configure(**EVERYTHING, load_balancers=None, notify={"urls": team.urls})
    return team


def age(bench, hours):
    bench.sandbox.control("age", seconds=hours * 3600)


def test_the_sweep_reminds_and_renews_although_the_shifted_zone_has_gone_silent(bench, team):
    settling.turn_gray(bench.sandbox, ZONE_A)
    assert start(bench).code == 0
    for hours, reminders in [(3.9, 0), (0.2, 1), (1, 1), (3, 2)]:
        age(bench, hours)
        sweep.fn()
        assert len(team.messages("is still shifted")) == reminders
    assert bench.run("status", "--format", "json").json["suspect"] is None

    age(bench, 63.7)
    sweep.fn()
    assert hours_left(bench) == [72, 72]
    (renewed,) = team.messages("was renewed")
    assert "No recovery has been shown by load balancer errors" in renewed
    assert team.pages == [("trigger", ZONE)]

    age(bench, 71.8)
    bench.fault("arc-zonal-shift:UpdateZonalShift", "denied", times=2)
    sweep.fn()
    assert "NOT renewed" in team.messages("expires in")[0]
    sweep.fn()
    assert team.pages[1:] == [("trigger", "shift-expiring"), ("resolve", "shift-expiring")]


def test_a_shift_from_a_healthy_zone_is_left_to_expire_with_no_page(bench, team):
    start(bench)
    age(bench, 71.8)
    sweep.fn()
    assert hours_left(bench) == [0, 0]
    assert len(team.messages("expires in")) == 1
    age(bench, 1)
    sweep.fn()
    assert "its incident is still open" in team.messages("no longer shifted")[0]
    assert team.pages == [("trigger", ZONE)]


def test_an_expiry_into_a_broken_zone_is_a_page_and_the_write_up_has_it(bench, team):
    settling.turn_gray(bench.sandbox, ZONE_A)
    start(bench)
    age(bench, 80)
    sweep.fn(), sweep.fn()
    assert team.pages[1:] == [("trigger", "shift-expired")]
    assert f"shiftbook incident start --zone {ZONE_A}" in team.messages("has expired")[0]
    assert team.messages("no longer shifted") == []

    start(bench)
    assert team.pages[2:] == [("trigger", ZONE), ("resolve", "shift-expired")]
    settling.heal(bench.sandbox)
    ended = end(bench)
    assert [expiry["zone_was_unhealthy"] for expiry in ended.json["incident"]["write_up"]["expiries"]] == [True]
    assert "traffic returned to the unhealthy zone" in Path(ended.json["report"]).read_text()


def test_the_page_about_a_failed_renewal_stays_open_while_traffic_is_back_in_the_broken_zone(bench, team):
    settling.turn_gray(bench.sandbox, ZONE_A)
    start(bench)
    bench.fault("arc-zonal-shift:UpdateZonalShift", "denied", times=100)
    for hours in (71.8, 1):
        age(bench, hours)
        sweep.fn()
    assert team.pages[1:] == [("trigger", "shift-expiring"), ("trigger", "shift-expired")]
    settling.heal(bench.sandbox)
    sweep.fn()
    assert sorted(team.pages[3:]) == [("resolve", "shift-expired"), ("resolve", "shift-expiring")]


def test_so_is_the_expiry_of_someone_elses_shift(bench, team):
    settling.turn_gray(bench.sandbox, ZONE_A)
    bench.shift(ID_A)
    age(bench, 1.1)
    sweep.fn()
    settling.heal(bench.sandbox)
    sweep.fn()
    assert team.pages == [("trigger", "shift-expired"), ("resolve", "shift-expired")]


def test_watch_pages_through_an_outage_of_the_pager_renews_and_resolves(bench):
    register_all(bench)
    pager = bench.enter_context(Site())
    pager.refusals = 7
    url = f"goalert://{pager.address}/12345678-1234-1234-1234-123456789abc"
    bench.configure(**EVERYTHING, notify={"urls": [url]}, watch={"look": "1s"})
    watcher = bench.start("watch")
    settling.turn_gray(bench.sandbox, ZONE_A)
    eventually(lambda: pager.posts)
    assert "looks unhealthy" in pager.posts[0]

    start(bench)
    age(bench, 71.9)
    watcher.said("was renewed")
    assert hours_left(bench) == [72]
    settling.heal(bench.sandbox)
    eventually(lambda: "close" in pager.posts[-1])
    assert len({json.loads(post)["dedup"] for post in pager.posts}) == 1


def notifier(bench, *sites):
    bench.configure(notify={"urls": [f"json://{site.address}" for site in sites]})
    return Notifier(Clients(settings := load_settings()), settings)


def test_each_target_hears_once_whichever_process_has_its_url(bench):
    first, second = bench.enter_context(Site()), bench.enter_context(Site())
    second.refusals = 3
    for sites in ([], [first], [first, second], [first, second]):
        notifier(bench, *sites).send_once("failing", Message("warning", "A zone is failing."))
    assert len(first.posts) == 1
    assert len(second.posts) == 0
    sweep.fn(), sweep.fn()
    assert len(first.posts) == 1
    assert len(second.posts) == 1
    assert second.address not in json.dumps(bench.kube.find(f"{RECORDS}/notices"))


def store_notices(bench, data):
    if not bench.kube.find("/api/v1/namespaces/shiftbook"):
        bench.kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": "shiftbook"}})
    bench.kube.send("POST", RECORDS, {"metadata": {"name": "notices"}, "data": data})


def test_what_version_1_of_the_record_had_told_is_not_told_again(bench):
    site = bench.enter_context(Site())
    store_notices(bench, {"version": "1", "told": "50e721e49c01 cba06b5736fa"})  # the digests of "w" and "old"
    for topic in ("old", "new", "old"):
        notifier(bench, site).send_once(topic, Message("warning", topic))
    assert [json.loads(post)["title"] for post in site.posts] == ["new"]


def test_version_2_of_the_record_opens(bench):
    team = Team(bench)
    stored = (ROOT / "tests/data/notices-v2.json").read_text().replace("CHAT", digest(team.urls[1]))
    store_notices(bench, {"version": "2", "notices.json": stored.replace("PAGER", digest(team.urls[0]))})
    bench.configure(notify={"urls": team.urls})
    sweep.fn()
    assert team.messages() == ["A zone is failing.\nSee `shiftbook status`."]
    assert team.pages == [("resolve", "shift-expiring")]
