"""What each kind of target receives. The services are mocks on loopback."""

import json
import logging
from contextlib import ExitStack
from urllib.parse import unquote

import pytest

from shiftbook.model.notices import Message
from shiftbook.runtime.notifier import Notifier
from support.builders import settings
from support.pagers import PAGERDUTY, Team, hosted_service
from support.servers import Site

FAILING = Message("warning", "Zone a is failing.", "WARNING: " + "long " * 400, trouble="zone-a")
KEY = "shiftbook-prod-e3b0c442-zone-a"
UUID = "12345678-1234-1234-1234-123456789abc"


def notifier(*urls, **more):
    return Notifier(None, settings(notify={"urls": urls}, cluster="prod", timing={"retry": "1ms"}, **more))


def test_no_library_logs_the_url_at_any_level(caplog):
    caplog.set_level(logging.DEBUG)
    with Site() as site:
        site.status = 500
        assert notifier(f"json://{site.address}/hunter2").send(Message("failed", "Title")) == ["notify.urls[0]"]
    assert site.posts
    assert "hunter2" not in caplog.text


def test_in_a_fleet_it_says_which_cluster():
    with Site() as site:
        notifier(f"json://{site.address}/", clusters={"eu": {}}).send(Message("failed", "Title", "Body"))
    assert "[eu] Title" in str(site.posts)
    assert "--cluster eu" in str(site.posts)


def test_a_pager_gets_only_trouble_and_its_resolve_and_chat_gets_everything():
    with ExitStack() as stack:
        team = Team(stack)
        sender = notifier(*team.urls)
        sender.send(Message("passed", "Drill passed."))
        sender.resolve(["zone-a"], "Nothing was open.")
        sender.send(FAILING)
        sender.resolve(["zone-a"], "Zone a has recovered.")
        sender.resolve(["zone-a"], "It is resolved already.")
    assert [text.partition("\n")[0] for text in team.messages()] == ["Drill passed.", "Zone a is failing."]
    trigger, resolve = map(json.loads, team.pager.posts)
    assert team.pager.paths == ["/events.pagerduty.com/v2/enqueue"] * 2
    assert (trigger["event_action"], trigger["dedup_key"]) == ("trigger", KEY)
    assert trigger["payload"]["severity"] == "critical"
    assert trigger["payload"]["summary"].startswith("Zone a is failing.")
    assert len(trigger["payload"]["summary"]) <= 1024
    assert trigger["payload"]["custom_details"]["message"] == FAILING.body
    assert resolve == {"routing_key": "routing", "event_action": "resolve", "dedup_key": KEY}


@pytest.mark.parametrize(
    ("url", "alerts"),
    [
        ("opsgenie://secret?region=eu", "/api.eu.opsgenie.com/v2/alerts"),
        ("jira://secret", "/api.atlassian.com/jsm/ops/integration/v2/alerts"),
    ],
)
def test_opsgenie_is_closed_by_its_alias_from_any_process(url, alerts):
    with hosted_service() as service:
        notifier(url).send(FAILING)
        notifier(url).resolve(["zone-a"], "Zone a has recovered.", even_if_not_noted=["zone-a"])
    assert service.paths == [alerts, f"{alerts}/{KEY}/close?identifierType=alias"]
    assert json.loads(service.posts[0])["alias"] == KEY
    assert [headers["Authorization"] for headers in service.headers] == ["GenieKey secret"] * 2


@pytest.mark.parametrize(
    ("url", "word"),
    [
        (f"{PAGERDUTY}?dedup=theirs&action=map", "resolve"),
        ("splunk://route@secret", "RECOVERY"),
        ("victorops://route@secret", "RECOVERY"),
        ("ilert://il1api0123456789abcdef", "RESOLVE"),
        ("incidentio://01ABCDEFGHJKMNPQRSTVWXYZ01/secret", "resolved"),
        ("squadcast://0123456789abcdef0123456789abcdef", "resolve"),
        (f"goalerts://goalert.example/{UUID}", "close"),
        ("opsimates://secret@opsimate.example", "resolved"),
        ("pagertree://int_0123456789", "resolve"),
        ("signl4://secret", "resolved"),
    ],
)
def test_each_pager_gets_one_key_for_the_trigger_and_the_resolve(url, word):
    with hosted_service() as service:
        sender = notifier(url)
        assert sender.send(Message("passed", "Drill passed.")) == sender.send(FAILING) == []
        sender.resolve(["zone-a"], "It is over.")
    trigger, resolve = (unquote(path + post) for path, post in zip(service.paths, service.posts, strict=True))
    assert KEY in trigger
    assert KEY in resolve
    assert word in resolve
    assert word not in trigger


def test_a_pager_with_no_key_is_not_paged_again_by_the_resolve():
    with hosted_service() as service:
        sender = notifier(f"spike://{'a' * 32}")
        sender.send(FAILING)
        sender.resolve(["zone-a"], "It is over.")
    assert len(service.posts) == 1


def test_one_refusal_is_retried_at_once_and_a_longer_outage_later_for_that_target_alone():
    with Site() as flaky, Site() as down:
        flaky.refusals, down.refusals = 1, 5
        sender = notifier(f"json://{flaky.address}", f"json://{down.address}")
        sender.send_once("topic", FAILING)
        assert len(flaky.posts) == 1
        assert len(down.posts) == 0
        sender.retry()
        sender.retry()
    assert len(flaky.posts) == 1
    assert len(down.posts) == 1


def test_a_page_that_never_arrived_is_not_sent_after_its_resolve():
    with ExitStack() as stack:
        team = Team(stack)
        sender, team.pager.refusals = notifier(PAGERDUTY), 3
        sender.send(FAILING)
        sender.resolve(["zone-a"], "It is over.")
        sender.retry()
    assert team.pages == [("resolve", "zone-a")]
