"""Each zone's row in `status`: its state, its evidence, and whether it is safe to leave."""

from collections.abc import Callable, Mapping
from datetime import datetime

from shiftbook.audit.workload_states import states_if_left
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.aws import Zone
from shiftbook.model.health import Health, cordoned_zones
from shiftbook.model.incident import Overload
from shiftbook.model.kube import Node, Ref
from shiftbook.status.report import Status, ZoneStatus, if_left
from shiftbook.text import listing
from shiftbook.zone_health.assessment import Assessment, after_the_hold, assess, overloads_if_left
from shiftbook.zone_health.decision import other_zones_in_trouble

_MOST_DANGERS = 3  # of the overloads


def zone_statuses(
    status: Status, zones: dict[str, Zone], nodes: list[Node], by_zone: dict[str, Health]
) -> list[ZoneStatus]:
    rows = []
    for name, health in by_zone.items():
        zone, there = zones[name], [node for node in nodes if node.zone == name]
        counts = len(there), sum(node.ready for node in there), sum(node.cordoned for node in there)
        state = _state(zone, there, status)
        rows.append(ZoneStatus(name, zone.id, *counts, state, health.pods, health.pods_not_ready, health.symptom))
    return rows


def _state(zone: Zone, nodes: list[Node], status: Status) -> str:
    if any(shift.zone_id == zone.id and shift.resource == status.arn for shift in status.shifts or ()):
        return "shifted away" if all(node.cordoned for node in nodes) else "shift starting"
    if any(node.impaired for node in nodes):
        return "shifted away" if status.shifts is None else "not yet restored"
    return "cordoned" if cordoned_zones(nodes) else "in service"  # by a person, or by EKS with no taint


def add_forecasts(
    status: Status, forecasts: ClusterForecasts, held_replicas: Callable[[str], Mapping[Ref, int] | None], now: datetime
) -> None:
    """Fills in what leaving each zone would do. `held_replicas` gives what a hold would scale to, if that is known."""
    if unread := [*forecasts.objects.unread, *(["ARC"] if status.region_autoshifts is None else [])]:
        status.no_forecast = f"Not read: {listing(unread)}."
    for zone in sorted(status.zones or (), key=lambda zone: zone.name != status.suspect):  # the suspect first
        found = assess(forecasts, forecasts.forecast(zone.name, "outage"), now, status.replicas_before)
        away = [
            f"{other.name} is {other.state}."
            for other in status.zones or ()
            if other is not zone and other.state != "in service"
        ]
        others = {other.name for other in status.zones or () if other is not zone}
        troubled = list(other_zones_in_trouble(zone.name, status.health, status.suspect))
        doubts = [f"{name} is not proven healthy." for name in sorted(others) if status.health[name].state == "unknown"]
        zone.overloads = _overloads(found, held_replicas)
        states = states_if_left(found, zone.overloads)
        zone.dangers, zone.if_left = [*troubled, *away, *found.dangers], if_left(states)
        lasting = [one.detail for one in zone.overloads if one.past_a_limit and one.stays is not False]
        zone.dangers += lasting[:_MOST_DANGERS]
        status.unknown_loads = found.if_left.unknown_loads
        zone.stops = [str(ref) for ref, state in states.items() if state == "DOWN"]
        zone.doubts = [*filter(None, [status.no_forecast]), *doubts]
        zone.safe_to_leave = False if zone.dangers or zone.stops else None if zone.doubts else True


def _overloads(found: Assessment, held_replicas: Callable[[str], Mapping[Ref, int] | None]) -> list[Overload]:
    if not (overloads := overloads_if_left(found)) or (replicas := held_replicas(found.if_left.zone)) is None:
        return overloads
    return overloads_if_left(found, after_the_hold(found, replicas))
