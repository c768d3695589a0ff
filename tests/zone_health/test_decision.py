"""The one answer to whether a zone is healthy."""

from datetime import timedelta

import pytest

from shiftbook.model.health import Health, health_by_zone
from shiftbook.model.observations import Observations, TroublePeriod
from shiftbook.model.signals import AUTOSHIFTS, AWS_HEALTH, ERRORS, NAT, NODES, TARGETS, Reading
from shiftbook.zone_health import suspect
from shiftbook.zone_health.decision import health_of_zones, other_zones_in_trouble
from support.builders import NOW
from support.clusters import deployment, load, nodes

WELL = {zone: Health(3, 0, 9, 0) for zone in "abc"}
SAID = {
    "healthy": {"state": "healthy"},
    "bad": {"state": "unhealthy", "stands_out": True},
    "bad like the rest": {"state": "unhealthy"},
    "silent": {"state": "unknown", "gap": "silent"},
    "unclear": {"state": "unknown", "gap": "unclear"},
    "nothing to measure": {"state": "unknown"},
}


def judged(said, accusers=(), shifted="", cluster=WELL, emptied="", record=None, seen=NOW):
    """`said` is what each source says of zone a."""
    sources = {NODES: suspect.compare_nodes(cluster, emptied) if cluster else "No answer."}
    for source, what in said.items():
        sources[source] = "Throttled." if what == "unread" else {"a": Reading(source, detail="0.9", **SAID[what])}
    troubles = (
        [TroublePeriod("zone", "a", "unhealthy", "20% fail", seen, seen, sources=list(accusers))] if accusers else []
    )
    return health_of_zones(suspect.weigh("abc", sources), record or Observations(troubles), shifted, NOW)


@pytest.mark.parametrize(
    ("said", "accusers", "shifted", "state", "doubt"),
    [
        ({ERRORS: "healthy"}, [], "", "healthy", ""),
        ({ERRORS: "bad"}, [], "", "unhealthy", ""),
        ({ERRORS: "bad like the rest"}, [], "", "healthy", ""),
        ({ERRORS: "bad like the rest"}, [ERRORS], "", "unhealthy", ""),
        ({"query q": "bad like the rest"}, [], "", "unhealthy", ""),
        ({ERRORS: "unclear"}, [], "", "unknown", "unclear"),
        ({"query q": "nothing to measure"}, ["query q"], "", "unknown", "no-traffic"),
        ({}, ["query that was removed"], "", "healthy", ""),
        ({AWS_HEALTH: "nothing to measure"}, [AWS_HEALTH], "", "unknown", "no-traffic"),
        ({ERRORS: "unread"}, [], "", "healthy", ""),
        ({AUTOSHIFTS: "unread"}, [], "", "unknown", "unread"),
        ({ERRORS: "silent"}, [], "a", "unknown", "no-traffic"),
        ({ERRORS: "silent", NAT: "healthy"}, [], "a", "healthy", ""),
        ({ERRORS: "healthy"}, [ERRORS], "a", "healthy", ""),
        ({ERRORS: "unread", NAT: "healthy"}, [ERRORS], "", "unhealthy", ""),
        ({ERRORS: "silent", NAT: "healthy"}, [ERRORS, NAT], "", "unknown", "no-traffic"),
        ({ERRORS: "unclear"}, [ERRORS], "", "unknown", "unclear"),
        ({TARGETS: "nothing to measure"}, [TARGETS], "a", "unknown", "no-traffic"),
        ({TARGETS: "nothing to measure"}, [TARGETS], "", "healthy", ""),
    ],
)
def test_a_source_that_showed_trouble_must_itself_show_health(said, accusers, shifted, state, doubt):
    health = judged(said, accusers, shifted)["a"]
    assert (health.state, health.doubt) == (state, doubt), health.why


def test_the_answer_gives_its_evidence():
    assert judged({"query q": "bad like the rest"})["a"].why == "a looks unhealthy: query q: 0.9."
    assert "20% fail. Not read: NAT drops (Throttled)." in judged({NAT: "unread"}, [NAT])["a"].why
    coverage = "no trouble: nodes and pods, NAT drops. These sources could not tell: load balancer errors."
    assert judged({ERRORS: "unread", NAT: "healthy"})["a"].why.endswith(coverage)


@pytest.mark.parametrize(
    ("shop", "other", "state"),
    [
        ("healthy", "silent", "healthy"),
        ("healthy", "bad like the rest", "healthy"),
        ("silent", "healthy", "unknown"),
        ("bad like the rest", "healthy", "unhealthy"),
    ],
)
def test_only_the_load_balancer_that_showed_trouble_can_show_the_recovery(shop, other, state):
    said = {"shop": shop, "other": other}
    errors = suspect.the_worst((name, {"a": Reading(ERRORS, detail="", **SAID[what])}) for name, what in said.items())
    verdict = suspect.find_suspect(WELL, {ERRORS: errors})
    earlier = Observations([TroublePeriod("zone", "a", "unhealthy", "", NOW, NOW, sources=[f"{ERRORS} (shop)"])])
    assert health_of_zones(verdict, earlier, "", NOW)["a"].state == state


def test_what_must_be_read():
    assert judged({ERRORS: "healthy"}, cluster=None)["a"].doubt == "unread"
    assert judged({ERRORS: "healthy"}, record="Denied.")["a"].doubt == "unread"
    assert judged({ERRORS: "bad"}, record="Denied.")["a"].state == "unhealthy"


def test_trouble_that_nobody_has_seen_for_over_a_week_is_forgotten():
    assert judged({ERRORS: "unread"}, [ERRORS], seen=NOW - timedelta(days=8))["a"].state == "healthy"


def test_a_zone_whose_dead_nodes_are_deleted_has_not_recovered():
    others = {zone: WELL[zone] for zone in "bc"}
    health = judged({}, [NODES], cluster=others)["a"]
    assert (health.state, health.doubt, health.not_cleared_by) == ("unknown", "no-node", [NODES])
    assert judged({}, cluster=others, emptied="a")["a"].state == "unhealthy"
    assert judged({}, cluster=others, emptied="a", shifted="a")["a"].doubt == "no-node"


def warnings_for(on, age=timedelta(days=1)):
    objects = load(nodes(), deployment("web", on))
    for pod in objects.pods:
        pod.metadata.creation_timestamp = (NOW - age).isoformat()
    verdict = suspect.weigh("abc", {NODES: suspect.compare_nodes(health_by_zone(objects.nodes, objects.pods, NOW))})
    return list(other_zones_in_trouble("c", health_of_zones(verdict, Observations(), "", NOW), verdict.suspect))


@pytest.mark.parametrize(
    ("on", "warnings"),
    [
        ("a! a! a! b c", ["The evidence points at a, and not at c. a looks unhealthy: 3 of 3 pods not Ready."]),
        ("a! a! a! a b c! c! c!", ["a is in trouble too. a looks unhealthy: 3 of 4 pods not Ready."]),
        ("a! a! a! a b! b! b! b c! c! c! c", []),  # a bad release
    ],
)
def test_another_zone_that_is_in_trouble(on, warnings):
    assert warnings_for(on) == warnings


def test_the_pods_that_a_hold_is_starting_are_no_trouble():
    assert warnings_for("a! a! a! a b c", age=timedelta(minutes=1)) == []
