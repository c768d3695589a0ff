"""Decides whether a zone is healthy. `status`, incidents, `watch`, the sweep and drills all ask here. Pure."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime

from shiftbook.model.conditions import ZoneSignals
from shiftbook.model.health import Health
from shiftbook.model.observations import Observations, Spell
from shiftbook.model.signals import AUTOSHIFTS, AWS_HEALTH, NODES, STATUS_CHECKS, TARGETS, Reading, Verdict, ZoneHealth
from shiftbook.plans.suspect import verdict_of

_NEED_NO_TRAFFIC = (NODES, TARGETS, STATUS_CHECKS, AWS_HEALTH, AUTOSHIFTS)
_MUST_BE_READ = (
    NODES,
    AUTOSHIFTS,
)  # the others may be out of reach on any day, as AWS Health is without a support plan


def health_of_zones(
    verdict: Verdict, earlier: Observations | str, shifted: Collection[str], now: datetime
) -> dict[str, ZoneHealth]:
    """`earlier` is the cluster's record of past trouble, or why that could not be read."""
    open_spells = {} if isinstance(earlier, str) else earlier.open_zone_spells(now)
    found = {
        zone: zone_health(zone, readings, open_spells.get(zone), zone in shifted)
        for zone, readings in verdict.evidence.items()
    }
    for zone, health in found.items():
        if isinstance(earlier, str) and health.state != "unhealthy" and health.doubt != "unread":
            why = f"The health of {zone} is not known, because the record of earlier trouble cannot be read. {earlier}"
            found[zone] = ZoneHealth("unknown", why, doubt="unread")
    return found


def zone_health(zone: str, readings: list[Reading], earlier: Spell | None, is_shifted: bool) -> ZoneHealth:
    """A source that showed trouble `earlier` must itself show health. Its silence clears nothing."""
    by_source = {reading.source: reading for reading in readings}
    # It is the shift that keeps new nodes out of an empty zone, so that is no sign of trouble then.
    trouble = [r for r in readings if r.state == "unhealthy" and not (is_shifted and r.gap == "silent")]
    witnesses = (
        [by_source.get(source) or Reading(source, "unknown", "") for source in earlier.sources] if earlier else []
    )
    pending = [reading for reading in witnesses if not _clears(reading, is_shifted)]
    not_cleared_by = [reading.source for reading in pending]
    history = f"Nothing has shown {zone} to be healthy since this: {earlier.detail}." if earlier and pending else ""

    if trouble:
        return ZoneHealth("unhealthy", f"{zone} looks unhealthy: {describe(trouble)}.", trouble, "", not_cleared_by)
    if unread := [reading for reading in pending if reading.gap == "unread"]:
        why = f"{zone} still counts as unhealthy, because the source that showed its trouble cannot be read."
        return ZoneHealth("unhealthy", f"{why} {history} {_errors(unread)}", [], "", not_cleared_by)
    if unread := [reading for reading in readings if reading.source in _MUST_BE_READ and reading.gap == "unread"]:
        return ZoneHealth(
            "unknown", f"The health of {zone} is not known. {_errors(unread)}", [], "unread", not_cleared_by
        )

    has_traffic = any(r.state == "healthy" and r.source not in _NEED_NO_TRAFFIC for r in readings)
    is_silent = not has_traffic and any(r.gap == "silent" and r.source != NODES for r in readings)
    has_nodes = NODES in by_source and by_source[NODES].state == "healthy"
    details = " ".join(filter(None, [history, _coverage(readings)]))
    if is_silent or any(reading.source != NODES for reading in pending):
        return ZoneHealth("unknown", f"{zone} is not proven healthy. {details}", [], "no-traffic", not_cleared_by)
    if not has_nodes:
        why = f"{zone} is not proven healthy, because the cluster has no node there. {details}"
        return ZoneHealth("unknown", why, [], "no-node", not_cleared_by)
    return ZoneHealth("healthy", f"{zone} looks healthy: {by_source[NODES].detail}. {details}")


def unhealthy_besides(
    zone: str, cluster: Mapping[str, Health], signals: ZoneSignals, now: datetime
) -> dict[str, ZoneHealth]:
    """Returns the unhealthy zones among those that carry the cluster while a drill leaves `zone`."""
    found = health_of_zones(verdict_of(cluster, signals.sources), signals.earlier, [zone], now)
    return {name: health for name, health in found.items() if name != zone and health.state == "unhealthy"}


def describe(trouble: list[Reading]) -> str:
    return "; ".join(reading.detail if reading.source == NODES else str(reading) for reading in trouble)


def other_zones_in_trouble(leaving: str, health: Mapping[str, ZoneHealth], suspect: str | None) -> Iterator[str]:
    """Yields a warning for each zone that would get the traffic of the one that is left, and is unhealthy."""
    is_troubled = leaving in health and health[leaving].state == "unhealthy"
    for zone, found in health.items():
        if zone == leaving or found.state != "unhealthy":
            continue
        if is_troubled and zone != suspect:
            yield f"{zone} is in trouble too. {found.why}"
        else:
            yield f"The evidence points at {zone}, and not at {leaving}. {found.why}"


def _clears(reading: Reading, is_shifted: bool) -> bool:
    """A quiet night or a deleted load balancer leaves nothing to measure. Only a shift makes that a doubt."""
    has_nothing_to_measure = reading.state == "unknown" and not reading.gap and reading.source != NODES
    return reading.state == "healthy" or (has_nothing_to_measure and not is_shifted)


def _errors(unread: list[Reading]) -> str:
    return " ".join(f"Not read: {reading.source} ({reading.detail.rstrip('.')})." for reading in unread)


def _coverage(readings: list[Reading]) -> str:
    silent = [reading.source for reading in readings if reading.gap == "silent" and reading.source != NODES]
    parts = {
        "Healthy by {}.": [reading.source for reading in readings if reading.state == "healthy"],
        "The zone has no traffic, so {} can show nothing.": silent,
        "Unknown: {}.": [r.source for r in readings if r.state == "unknown" and r.source not in silent],
    }
    return " ".join(text.format(", ".join(sources)) for text, sources in parts.items() if sources)
