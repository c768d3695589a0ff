"""Finds the zone that stands out, by comparing the zones in each source. docs/outages.md has the method. Pure."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from statistics import median
from typing import NamedTuple

from msgspec.structs import asdict, replace

from shiftbook.model.health import Health
from shiftbook.model.signals import (
    AUTOSHIFTS,
    AWS_HEALTH,
    NODES,
    HealthEvent,
    Minute,
    Minutes,
    Reading,
    Readings,
    Sources,
    WorstReading,
    ZoneVerdict,
)
from shiftbook.settings.schema import Query
from shiftbook.text import listing

_WINDOW, _FRESH = 5, timedelta(minutes=9)  # CloudWatch's points come some minutes late
LEAST_TRAFFIC = 100
_TIMES_THE_RATE, _TIMES_THE_LATENCY, _LEAST_SLOWDOWN = 4, 3, 0.1
_A_TRICKLE = 0.05  # of the busiest zone's traffic
_ZONE_ID = re.compile(r"\b[a-z]+\d+(?:-[a-z]+\d+)*-az\d+\b")


class Rate(NamedTuple):
    noun: str
    least: float  # a lower rate is never trouble
    bad_anywhere: float  # a higher rate is trouble, even if every zone has it


REQUESTS = Rate("requests fail", 0.01, 0.05)
_OWN_ERRORS = Rate("requests get the load balancer's own 5xx", REQUESTS.least, REQUESTS.bad_anywhere)
FLOWS = Rate("flows are reset", 0.02, math.inf)  # some clients end every flow with a reset
PACKETS = Rate("packets are dropped", 0.001, 0.01)


def compare_rates(source: str, minutes: Minutes, rate: Rate, now: datetime) -> Readings:
    """Compares the zones' failure rates. Each zone's worst minute is left out, so that one burst does not count."""
    counts, silent = {}, _silent_zones(minutes, now)
    for zone, series in minutes.items():
        steady = sorted(_recent(series, now), key=lambda minute: minute.value / max(minute.traffic, 1))[:-1]
        if zone not in silent and (traffic := sum(minute.traffic for minute in steady)) >= LEAST_TRAFFIC:
            # An NLB also counts the resets of old flows, so a minute can have more resets than new flows.
            counts[zone] = sum(min(minute.value, minute.traffic) for minute in steady), traffic
    shares = {zone: bad / traffic for zone, (bad, traffic) in counts.items()}
    readings = _too_quiet(source, minutes, counts, now)
    for zone, share in shares.items():
        best = min((wilson_bound(*counts[other], sigmas=2) for other in counts if other != zone), default=math.inf)
        least = wilson_bound(*counts[zone], sigmas=-3)
        stands_out = least >= max(rate.least, _TIMES_THE_RATE * best)
        detail = f"{share:.2%} of {rate.noun}" + _against({z: f"{s:.2%}" for z, s in shares.items()}, zone)
        is_bad = stands_out or share >= rate.bad_anywhere
        readings[zone] = _reading(source, is_bad, detail, stands_out, _onset(minutes[zone], share))
    return readings


def compare_own_errors(source: str, minutes: Minutes, now: datetime) -> Readings:
    """Compares an ALB's own 5xx answers between zones, as counts.

    AWS appears to file them under the zone that took the request, and the requests under the target's zone. So the two
    cannot be divided, and each zone's errors are set against an even share of all the requests.
    """
    silent, requests = _silent_zones(minutes, now), Counter[datetime]()
    for series in minutes.values():
        requests.update({minute.at: minute.traffic for minute in series})
    shared_evenly = {
        zone: [] if zone in silent else [m._replace(traffic=requests[m.at] / len(minutes)) for m in series]
        for zone, series in minutes.items()
    }
    readings = compare_rates(source, shared_evenly, _OWN_ERRORS, now)
    for reading in readings.values():
        if reading.state == "unhealthy" and not reading.stands_out:  # one zone's timeouts show in every zone
            reading.state, reading.gap, reading.since = "unknown", "unclear", None
    return readings


def compare_latency(source: str, minutes: Minutes, now: datetime) -> Readings:
    """Compares each zone's latency with the fastest zone's, and with its own earlier minutes in case all are slow."""
    silent = _silent_zones(minutes, now)
    recent = {zone: _recent(series, now) for zone, series in minutes.items() if zone not in silent}
    busy = {
        zone: found
        for zone, found in recent.items()
        if len(found) > 2 and sum(m.traffic for m in found) >= LEAST_TRAFFIC
    }
    seconds = {zone: median(minute.value for minute in found) for zone, found in busy.items()}

    def is_slower(value: float, than: Iterable[float]) -> bool:
        return any(value >= max(_TIMES_THE_LATENCY * other, other + _LEAST_SLOWDOWN) for other in than)

    earlier = {zone: [minute.value for minute in minutes[zone][: -2 * _WINDOW]] for zone in seconds}
    slowed = {zone for zone, value in seconds.items() if earlier[zone] and is_slower(value, [median(earlier[zone])])}
    readings = _too_quiet(source, minutes, seconds, now)
    for zone, value in seconds.items():
        stands_out = slowed != seconds.keys() and is_slower(value, seconds.values())
        detail = f"{value * 1000:.0f} ms" + _against({z: f"{s * 1000:.0f} ms" for z, s in seconds.items()}, zone)
        readings[zone] = _reading(source, stands_out or slowed == seconds.keys(), detail, stands_out)
    return readings


def compare_counts(source: str, counts: Mapping[str, tuple[int, int]], noun: str, margin: float) -> Readings:
    """Compares the zones' shares of things that have failed. A single failure is never unhealthy."""
    shares = {zone: bad / total for zone, (bad, total) in counts.items() if total}
    readings = {}
    for zone, share in shares.items():
        is_bad = counts[zone][0] > 1 and share >= margin
        stands_out = is_bad and any(other < margin <= share - other for other in shares.values())
        others = _against({name: "{} of {}".format(*counts[name]) for name in shares}, zone)
        readings[zone] = _reading(source, is_bad, "{} of {} ".format(*counts[zone]) + noun + others, stands_out)
        if share >= margin and not is_bad:
            readings[zone].state = "unknown"
    return readings


def compare_nodes(health: Mapping[str, Health], emptied: Iterable[str] = ()) -> Readings:
    def detail(found: Health) -> str:
        nodes, pods = found.nodes - found.nodes_down, found.pods - found.pods_not_ready
        return found.symptom or f"{nodes} of {found.nodes} nodes and {pods} of {found.pods} pods Ready"

    empty = "no node is left, and pods wait for its volumes"
    readings = {zone: Reading(NODES, "unhealthy", empty, stands_out=True, gap="silent") for zone in emptied}
    for zone, found in health.items():
        is_worse = any(not other.symptom or (found.is_down and not other.is_down) for other in health.values())
        readings[zone] = _reading(
            NODES, bool(found.symptom), detail(found), bool(found.symptom) and is_worse, found.since
        )
    for zone, reading in readings.items():
        reading.decisive = zone not in health or health[zone].is_down
    return readings


def compare_query(source: str, query: Query, values: Mapping[str, Sequence[float]], zones: Iterable[str]) -> Readings:
    """Compares a query's values. A zone past the limit stands out if another is far better, and within or near it."""
    worst = {}
    for zone, found in values.items():
        numbers = [value for value in found if not math.isnan(value)]
        if numbers and (len(numbers) == len(found) or any(query.excess(value) > 0 for value in numbers)):
            worst[zone] = max(numbers, key=query.excess)
    readings = {
        zone: Reading(source, "unknown", "NaN" if zone in values else "no data", gap="silent" if worst else "")
        for zone in zones
    }
    for zone, value in worst.items():
        others = [other for other in worst.values() if query.excess(other) <= 0]
        rest = [query.excess(other) for name, other in worst.items() if name != zone]
        is_far_worse = bool(rest) and query.excess(value) >= _TIMES_THE_RATE * max(rest) > 0
        stands_out = query.excess(value) > 0 and (is_far_worse or any(_is_far_from(value, other) for other in others))
        detail = f"{value:.3g}" + _against({name: f"{found:.3g}" for name, found in worst.items()}, zone)
        readings[zone] = _reading(source, query.excess(value) > 0, f"{detail}; it must be {query.limits}", stands_out)
    return readings


def _is_far_from(value: float, other: float) -> bool:
    """Returns whether the values differ by half. For a share of successes, the shares of failures count too."""
    pairs = [(value, other), *([(1 - value, 1 - other)] if 0 <= value < other <= 1 else [])]
    return any(abs(a - b) >= max(abs(a), abs(b)) / 2 for a, b in pairs)


def interpret_aws_health(events: Sequence[HealthEvent], zone_ids: Mapping[str, str]) -> Readings:
    """Returns each zone's reading from AWS Health's open issues.

    AWS seldom sets an event's zone. It gives the zone's id in the description, where zone names mean nothing.
    """
    readings = {zone: Reading(AWS_HEALTH, "healthy", "no open issue") for zone in zone_ids}
    for event in events:
        in_its_text = set(_ZONE_ID.findall((event.text or "").lower()))
        named = {zone_ids.get(event.zone, event.zone)} if event.zone else in_its_text
        if not (named or event.is_public):  # such as one lost volume
            continue
        if not event.is_public:
            reading = Reading(AWS_HEALTH, "unknown", f"{event.code} is open there, for this account's resources only")
        elif len(named) == 1:
            reading = Reading(AWS_HEALTH, "unhealthy", f"{event.code} is open there", True, event.since)
        elif named:  # the text may also name the zones to move to
            reading = Reading(AWS_HEALTH, "unknown", f"{event.code} is open, and names {listing(sorted(named))}")
            reading.gap = "unclear"
        elif event.text is None:
            reading = Reading(AWS_HEALTH, "unknown", f"{event.code} is open, and its description could not be read")
            reading.gap = "unread"
        else:
            reading = Reading(AWS_HEALTH, "unknown", f"{event.code} is open in the Region, and names no zone")
        for zone in (zone for zone, zone_id in zone_ids.items() if zone_id in named or not named):
            readings[zone] = max(readings[zone], reading, key=lambda one: (one.state != "healthy", _rank(one)))
    return readings


def the_worst(several: Iterable[tuple[str, Readings]]) -> Readings:
    """Returns one reading for each zone, from those of several load balancers."""
    by_zone: dict[str, dict[str, Reading]] = defaultdict(dict)
    for name, readings in several:
        for zone, reading in readings.items():
            named = replace(reading, detail=f"{reading.detail} ({name})", balancer=name)
            by_zone[zone][name] = max(by_zone[zone].get(name, named), named, key=_rank)
    return {
        zone: WorstReading(**asdict(max(found.values(), key=_rank)), balancers=[*found.values()])
        for zone, found in by_zone.items()
    }


def _rank(reading: Reading) -> tuple[bool, ...]:
    """Returns a sort key in which worse is higher. A healthy reading never hides a reading with a gap."""
    state, gap = reading.state, reading.gap
    return reading.stands_out, state == "unhealthy", gap == "unread", gap == "unclear", bool(gap), state == "healthy"


def find_suspect(
    cluster: Mapping[str, Health] | None, others: Sources, also: Iterable[str] = (), emptied: Collection[str] = ()
) -> ZoneVerdict:
    """Weighs the nodes and pods with the other sources, for the cluster's zones and `also`.

    `cluster` is None if it could not be read. `emptied` zones have volumes, and no node left.
    """
    nodes = "The cluster could not be read." if cluster is None else compare_nodes(cluster, emptied)
    heard_of = (zone for found in others.values() if not isinstance(found, str) for zone in found)
    zones = {*(heard_of if cluster is None else cluster), *emptied, *also} - {""}
    return weigh(sorted(zones), {NODES: nodes, **others})


def weigh(zones: Sequence[str], sources: Mapping[str, Readings | str]) -> ZoneVerdict:
    """Returns the evidence on each zone, and the suspect. A source that could not be read is a text that says why."""

    def reading(source: str, zone: str) -> Reading:
        if isinstance(found := sources[source], str):
            return Reading(source, "unknown", found, gap="unread")
        return found.get(zone) or Reading(source, "unknown", "nothing to measure there")

    verdict = ZoneVerdict({zone: [reading(source, zone) for source in sources] for zone in zones})
    unhealthy_zones = [zone for zone in zones if verdict.against(zone)]
    # A zone that receives another's load can stand out too.
    named = [
        zone
        for zone in unhealthy_zones
        if any(r.decisive or r.source in (AWS_HEALTH, AUTOSHIFTS) for r in verdict.against(zone))
    ] or unhealthy_zones
    states = {source: Counter(reading(source, zone).state for zone in zones) for source in sources}
    unhealthy = [source for source, found in states.items() if found["unhealthy"]]
    if len(named) == 1:
        verdict.suspect, verdict.summary = named[0], f"{named[0]} stands out. {verdict.evidence_summary(named[0])}."
    elif named:
        verdict.summary = f"{listing(named)} are in trouble, and a shift leaves only one."
    elif all_over := [source for source, found in states.items() if found["unhealthy"] > 1 and not found["healthy"]]:
        verdict.summary = f"There is trouble in all zones, by {listing(all_over)}. A shift would not help."
    elif unhealthy:
        verdict.summary = f"There is trouble by {listing(unhealthy)}, but no zone stands out from the others."
    else:
        known = [source for source, found in states.items() if found["healthy"]]
        verdict.summary = f"No zone stands out, by {', '.join(known)}." if known else "No source could tell."
    return verdict


def _reading(source: str, is_bad: bool, detail: str, stands_out: bool, since: datetime | None = None) -> Reading:
    return Reading(source, "unhealthy" if is_bad else "healthy", detail, stands_out, since if is_bad else None)


def _recent(series: list[Minute], now: datetime) -> list[Minute]:
    return [minute for minute in series[-_WINDOW:] if now - minute.at < _FRESH]


def _onset(series: list[Minute], share: float) -> datetime | None:
    """Returns the first minute of the latest run of minutes that all have at least half of that share."""
    bad = takewhile(lambda minute: minute.value >= minute.traffic * share / 2, reversed(series))
    return min((minute.at for minute in bad), default=None)


def _silent_zones(minutes: Minutes, now: datetime) -> set[str]:
    """Returns those with next to no traffic. Their errors prove nothing: a shifted zone still resets old flows."""
    traffic = {zone: sum(minute.traffic for minute in _recent(series, now)) for zone, series in minutes.items()}
    return {zone for zone, count in traffic.items() if count < _A_TRICKLE * max(traffic.values())}


def _too_quiet(source: str, minutes: Minutes, busy: Mapping[str, object], now: datetime) -> Readings:
    was_busy = sum(minute.traffic for series in minutes.values() for minute in series) >= LEAST_TRAFFIC * _WINDOW
    if was_busy and not any(_recent(series, now) for series in minutes.values()):
        return {zone: Reading(source, "unknown", "CloudWatch has no recent data", gap="unread") for zone in minutes}
    silent = _silent_zones(minutes, now) if busy else set()
    return {
        zone: Reading(source, "unknown", "next to no traffic, unlike other zones", gap="silent")
        if zone in silent
        else Reading(source, "unknown", "too little traffic to tell")
        for zone in minutes.keys() - busy.keys()
    }


def wilson_bound(bad: float, total: float, sigmas: float) -> float:
    """Returns a bound of Wilson's score interval for the share `bad` of `total`."""
    spread = sigmas * math.sqrt(bad * (total - bad) / total + sigmas**2 / 4)
    return (bad + sigmas**2 / 2 + spread) / (total + sigmas**2)


def _against(figures: Mapping[str, str], zone: str) -> str:
    others = listing(figure for name, figure in sorted(figures.items()) if name != zone)
    return f", against {others}" if others else ""


def reason_from(readings: list[Reading]) -> str:
    return next(reading for reading in readings if reading.stands_out).detail.partition(", against")[0]
