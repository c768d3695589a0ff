"""docs/outages.md gives the method, and the figures from here. All the data is synthetic."""

import math
import random
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from shiftbook.model.health import Health
from shiftbook.model.signals import ERRORS, LATENCY, NAT, NODES, HealthEvent, Minute
from shiftbook.settings.schema import Query
from shiftbook.zone_health import suspect

NOW = datetime(2026, 1, 1, 3, tzinfo=UTC)
KINDS = ("noisy", "uneven", "one bad", "all bad")


def series(values):
    return [Minute(NOW - timedelta(minutes=len(values) - n), *value) for n, value in enumerate(values)]


def made_up(kind, seed):
    """The verdict on half an hour of metrics, and the bad zone."""
    dice = random.Random(f"{kind} {seed}")

    def between(low, high):
        return math.exp(dice.uniform(math.log(low), math.log(high)))

    def failures(count, share):
        mean = count * min(share, 1)
        return min(max(round(dice.gauss(mean, math.sqrt(mean))), 0), count)

    zones = "abc"[: dice.choice([2, 3, 3])]
    bad = {"one bad": dice.choice(zones), "all bad": zones}.get(kind, "")
    traffic, usual, latency = between(200, 50_000), between(0.0001, 0.01), between(0.01, 0.3)
    harm, lasted = dice.choice(["errors", "latency", "drops"]), dice.randint(3, 12)
    extra, slower = between(0.05, 0.6), between(0.5, 5)
    errors, times, drops = {}, {}, {}
    for zone in zones:
        share = between(0.002, 1) if kind == "uneven" else between(0.5, 1)
        own, burst = between(0.7, 1.4), dice.randrange(20, 35)
        rows = []
        for minute in range(30):
            count = round(traffic * share * between(0.7, 1.4))
            hit = harm if zone in bad and minute >= 30 - lasted else ""
            spike = 20 if minute == burst else 1
            rate, added = usual * own * between(0.5, 2) * spike, extra * between(0.7, 1.4)
            rate += added if hit == "errors" else 0
            seconds = latency * own * between(0.8, 1.25) * spike + (slower if hit == "latency" else 0)
            lost = 0.00001 * spike + (extra / 4 if hit == "drops" else 0)
            rows.append([(failures(count, rate), count), (seconds, count), (failures(count * 20, lost), count * 20)])
        errors[zone], times[zone], drops[zone] = map(series, zip(*rows, strict=True))
    sources = {
        ERRORS: suspect.compare_rates(ERRORS, errors, suspect.REQUESTS, NOW),
        LATENCY: suspect.compare_latency(LATENCY, times, NOW),
        NAT: suspect.compare_rates(NAT, drops, suspect.PACKETS, NOW),
    }
    return suspect.weigh(zones, sources), bad if kind == "one bad" else None


def tally(seeds):
    counts = Counter()
    for kind in KINDS:
        for verdict, bad in (made_up(kind, seed) for seed in seeds):
            counts["wrongly named"] += verdict.suspect not in (None, bad)
            counts["named"] += bad is not None and verdict.suspect == bad
            counts["all zones"] += kind == "all bad" and "A shift would not help" in verdict.summary
    return counts


def test_no_healthy_zone_is_named_and_nearly_every_bad_one_is():
    counts = tally(range(200))
    assert counts["wrongly named"] == 0, counts
    assert counts["named"] >= 190, counts
    assert counts["all zones"] >= 160, counts


def rates(**zones):
    minutes = {zone: series([value] * 5 if value else []) for zone, value in zones.items()}
    return suspect.weigh(list(zones), {ERRORS: suspect.compare_rates(ERRORS, minutes, suspect.REQUESTS, NOW)})


def test_low_traffic_is_not_evidence():
    verdict = rates(a=(3, 3), b=(0, 1000), c=(0, 1000))
    assert verdict.suspect is None
    assert verdict.evidence["a"][0].state == "unknown"


def test_two_bad_zones_name_neither():
    verdict = rates(a=(300, 1000), b=(300, 1000), c=(0, 1000))
    assert verdict.suspect is None
    assert "a shift leaves only one" in verdict.summary


@pytest.mark.parametrize(
    ("limit", "values", "named"),
    [
        ({"max": 0.01}, [0.2, 0.001, 0.001], "a"),
        ({"max": 0.01}, [0.011, 0.009, 0.009], None),
        ({"max": 0.01}, [0.2, 0.3, 0.1], None),
        ({"max": 0.01}, [0.9, 0.02, 0.02], "a"),
        ({"min": 0.99}, [0.999, 0.9, 0.999], "b"),
        ({"max": 0.01}, [0.2, math.nan, math.nan], None),
    ],
)
def test_a_query(limit, values, named):
    by_zone = {zone: [value] for zone, value in zip("abc", values, strict=True)}
    readings = suspect.compare_query("q", Query(name="q", query="q", **limit), by_zone, "abc")
    assert suspect.weigh("abc", {"q": readings}).suspect == named


def test_a_zone_that_is_far_worse_is_named_although_the_others_suffer_too():
    assert rates(a=(900, 1000), b=(55, 1000), c=(55, 1000)).suspect == "a"


def test_a_trickle_is_silence():
    assert (
        rates(a=(10, 10), b=(0, 10_000)).evidence["a"][0].gap
        == rates(a=None, b=(0, 1000)).evidence["a"][0].gap
        == "silent"
    )


@pytest.mark.parametrize(("down", "named"), [(1, None), (5, "b")])
def test_only_a_zone_that_is_down_outranks_a_gray_one(down, named):
    nodes = {"a": Health(5, 0, 0, 0), "b": Health(5, down, 0, 0, "nodes not Ready"), "c": Health(5, 0, 0, 0)}
    errors = {zone: found[0] for zone, found in rates(a=(400, 1000), b=(1, 1000), c=(1, 1000)).evidence.items()}
    assert suspect.weigh("abc", {NODES: suspect.compare_nodes(nodes), ERRORS: errors}).suspect == named


@pytest.mark.parametrize("new_flows", [0, 60])
def test_a_shifted_zone_that_still_resets_old_flows_is_silent(new_flows):
    minutes = {"a": series([(40, new_flows)] * 5), "b": series([(40, 9000)] * 5), "c": series([(40, 9000)] * 5)}
    readings = suspect.compare_rates(ERRORS, minutes, suspect.FLOWS, NOW)
    assert [(readings[zone].state, readings[zone].gap) for zone in "ab"] == [("unknown", "silent"), ("healthy", "")]


@pytest.mark.parametrize(
    ("errors", "requests", "states", "named"),
    [
        ([30, 30, 30], [60_000, 60_000, 0], ["healthy", "healthy", "unknown"], None),  # no target is in c
        ([900, 900, 900], [9000] * 3, ["unknown"] * 3, None),  # one zone's targets time out
        ([900, 900, 0], [9000, 9000, 0], ["unknown"] * 3, None),  # and c is shifted
        ([30, 30, 30], [1000, 9000, 9000], ["healthy"] * 3, None),
        ([900, 30, 30], [9000] * 3, ["unhealthy", "healthy", "healthy"], "a"),
    ],
)
def test_an_albs_own_errors_are_compared_as_counts(errors, requests, states, named):
    minutes = {zone: series([pair] * 5) for zone, *pair in zip("abc", errors, requests, strict=True)}
    verdict = suspect.weigh("abc", {ERRORS: suspect.compare_own_errors(ERRORS, minutes, NOW)})
    assert [verdict.evidence[zone][0].state for zone in "abc"] == states
    assert verdict.suspect == named
    assert "would not help" not in verdict.summary


def test_metrics_that_have_stopped_coming_are_unread():
    minutes = {zone: series([(0, 1000)] * 5) for zone in "ab"}
    readings = suspect.compare_rates(ERRORS, minutes, suspect.REQUESTS, NOW + timedelta(minutes=15))
    assert [reading.gap for reading in readings.values()] == ["unread"] * 2


def event(text="", zone="", is_public=True):
    return HealthEvent("AWS_EC2_OPERATIONAL_ISSUE", is_public, zone, text, NOW)


@pytest.mark.parametrize(
    ("events", "states"),
    [
        ([event("Some instances in one Availability Zone (use1-az1) have lost power.")], ["unhealthy", "healthy"]),
        ([event("A single Availability Zone (USE1-AZ2) is impaired.")], ["healthy", "unhealthy"]),
        ([event("Launches fail in use1-az12.")], ["healthy", "healthy"]),
        ([event("Move from use1-az1 to use1-az2.")], ["unknown", "unknown"]),
        ([event("API errors have increased.")], ["unknown", "unknown"]),
        ([event(None)], ["unknown", "unknown"]),
        ([event(None, is_public=False)], ["healthy", "healthy"]),
        ([event(None, "b", is_public=False)], ["healthy", "unknown"]),
        ([event(None, "a"), event(None, "a", is_public=False), event("API errors.")], ["unhealthy", "unknown"]),
    ],
)
def test_aws_health_names_a_zone_by_the_id_in_its_text(events, states):
    readings = suspect.interpret_aws_health(events, {"a": "use1-az1", "b": "use1-az2"})
    assert [reading.state for reading in readings.values()] == states
