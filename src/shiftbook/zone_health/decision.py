"""Decides whether a zone is healthy. `status`, incidents, `watch`, the sweep and drills all ask here. Pure."""

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from functools import partial

from shiftbook.model.conditions import DrillSignals
from shiftbook.model.health import Health
from shiftbook.model.observations import Observations, TroublePeriod
from shiftbook.model.signals import (
    AUTOSHIFTS,
    AWS_HEALTH,
    NODES,
    QUERY,
    STATUS_CHECKS,
    TARGETS,
    Reading,
    ZoneHealth,
    ZoneVerdict,
)
from shiftbook.text import listing
from shiftbook.zone_health.suspect import find_suspect

_NEED_NO_TRAFFIC = (NODES, TARGETS, STATUS_CHECKS, AWS_HEALTH, AUTOSHIFTS)
# The other sources may be out of reach on any day, as AWS Health is without a support plan.
_MUST_BE_READ = (NODES, AUTOSHIFTS)


def health_of_zones(
    verdict: ZoneVerdict, earlier: Observations | str, shifted: Collection[str], now: datetime
) -> dict[str, ZoneHealth]:
    """Returns each zone's health. `earlier` is the cluster's record of trouble, or why that could not be read."""
    open_troubles = {} if isinstance(earlier, str) else earlier.open_zone_troubles(now)
    found = {
        zone: zone_health(zone, readings, open_troubles.get(zone), zone in shifted)
        for zone, readings in verdict.evidence.items()
    }
    for zone, health in found.items():
        if isinstance(earlier, str) and health.state != "unhealthy" and health.doubt != "unread":
            why = f"The health of {zone} is not known, because the record of earlier trouble cannot be read. {earlier}"
            found[zone] = ZoneHealth("unknown", why, doubt="unread")
    return found


def zone_health(zone: str, sources: list[Reading], earlier: TroublePeriod | None, is_shifted: bool) -> ZoneHealth:
    """Returns one zone's health. A source that showed trouble `earlier` must itself show health to clear it."""
    readings = [part for reading in sources for part in reading.parts]
    earlier_sources = {key: _reading_for(key, sources) for key in earlier.sources} if earlier else {}
    pending = {key: reading for key, reading in earlier_sources.items() if not _clears(reading, is_shifted)}
    answer = partial(ZoneHealth, not_cleared_by=list(pending))
    history = f"Earlier, {zone} showed this trouble: {earlier.detail}." if earlier and pending else ""

    if trouble := [one for one in readings if _is_trouble(one, is_shifted, was_trouble=one.key in pending)]:
        return answer("unhealthy", f"{zone} looks unhealthy: {describe(trouble)}.", trouble)
    if unread := [reading for reading in pending.values() if reading.gap == "unread"]:
        why = f"{zone} still counts as unhealthy, because the source that showed its trouble cannot be read."
        return answer("unhealthy", f"{why} {history} {_errors(unread)}")
    if unread := [reading for reading in readings if reading.source in _MUST_BE_READ and reading.gap == "unread"]:
        return answer("unknown", f"The health of {zone} is not known. {_errors(unread)}", doubt="unread")

    if history:
        history += f" No recovery has been shown by {listing(pending)}."
    details, nodes = f"{history} {_coverage(sources)}".strip(), _reading_for(NODES, sources)
    if unclear := [reading for reading in readings if reading.gap == "unclear"]:
        why = f"{zone} is not proven healthy, because it may be the cause of this trouble: {describe(unclear)}."
        return answer("unknown", f"{why} {details}", doubt="unclear")
    has_traffic = any(r.state == "healthy" and r.source not in _NEED_NO_TRAFFIC for r in readings)
    is_silent = not has_traffic and any(r.gap == "silent" and r.source != NODES for r in readings)
    if is_silent or pending.keys() - {NODES}:
        return answer("unknown", f"{zone} is not proven healthy. {details}", doubt="no-traffic")
    if nodes.state != "healthy":
        why = f"{zone} is not proven healthy, because the cluster has no node there."
        return answer("unknown", f"{why} {details}", doubt="no-node")
    return answer("healthy", f"{zone} looks healthy: {nodes.detail}. {details}")


def unhealthy_besides(
    zone: str, cluster: Mapping[str, Health], signals: DrillSignals, now: datetime
) -> dict[str, ZoneHealth]:
    """Returns the unhealthy zones among those that carry the cluster while a drill leaves `zone`."""
    found = health_of_zones(find_suspect(cluster, signals.sources), signals.earlier, [zone], now)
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


def _is_trouble(reading: Reading, is_shifted: bool, was_trouble: bool) -> bool:
    """Returns whether the reading counts against its zone.

    A load balancer that is broken in every zone says nothing of one zone. A team's own query always counts.
    """
    if is_shifted and reading.gap == "silent":  # the shift itself keeps new nodes out of an empty zone
        return False
    always_counts = reading.source == NODES or reading.source.startswith(QUERY)
    return reading.state == "unhealthy" and (reading.stands_out or always_counts or was_trouble)


def _reading_for(key: str, sources: list[Reading]) -> Reading:
    """Returns the reading with that key. An older record names only the source, and not its load balancer."""
    for reading in sources:
        if found := next((part for part in reading.parts if part.key == key), None):
            return found
        if key == reading.source or (key.startswith(f"{reading.source} (") and not reading.balancer):
            return reading
    return Reading("", "unknown", "deleted, or no longer in the settings")


def _clears(reading: Reading, is_shifted: bool) -> bool:
    """Returns whether the reading ends the trouble that its source showed.

    A quiet night or a deleted load balancer leaves nothing to measure. That ends the trouble unless the zone is
    shifted.
    """
    may_be_idle = reading.source not in (NODES, AWS_HEALTH) and not reading.source.startswith(QUERY)
    has_nothing_to_measure = may_be_idle and reading.state == "unknown" and not reading.gap
    return reading.state == "healthy" or (has_nothing_to_measure and not is_shifted)


def _errors(unread: list[Reading]) -> str:
    return " ".join(f"Not read: {reading.source} ({reading.detail.rstrip('.')})." for reading in unread)


def _coverage(sources: list[Reading]) -> str:
    others = [reading for reading in sources if (reading.source, reading.gap) != (NODES, "silent")]
    parts = {
        "These sources show no trouble: {}.": [r.source for r in others if r.state == "healthy"],
        "These sources show trouble, but not only in this zone: {}.": [
            str(r) for r in others if r.state == "unhealthy"
        ],
        "These sources see no traffic in the zone: {}.": [r.key for r in others if r.gap == "silent"],
        "These sources could not tell: {}.": [r.source for r in others if r.state == "unknown" and r.gap != "silent"],
    }
    return " ".join(text.format(", ".join(names)) for text, names in parts.items() if names)
