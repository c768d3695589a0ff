"""Works out whether it is safe to leave a zone."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.forecast.outlook import Forecast
from shiftbook.model.health import cordoned_zones, health_by_zone
from shiftbook.model.incident import Overload
from shiftbook.model.kube import Ref
from shiftbook.model.objects import Objects
from shiftbook.settings import Settings
from shiftbook.text import listing, plural
from shiftbook.zone_health.current_outage import CurrentOutage, find_current_outage
from shiftbook.zone_health.overloads import overloads


class Assessment(Struct):
    outage: Forecast
    if_left: Forecast  # a shift while the zone's nodes are Ready, since that evicts nothing. Otherwise the outage
    minimums: dict[Ref, int]
    dangers: list[str]  # to be said loudly
    cautions: list[str]
    current_outage: CurrentOutage
    objects: Objects
    settings: Settings


def assess(
    forecasts: ClusterForecasts, outage: Forecast, now: datetime, replicas_before: Mapping[str, int] = {}
) -> Assessment:
    """Returns what leaving the zone would do.

    Room is checked in the outage forecast, where the other zones need as much room as for the pods that a hold adds. A
    workload that a hold has given more pods needs only its `replicas_before` to be fine.
    """
    zone, health = outage.zone, health_by_zone(forecasts.objects.nodes, forecasts.objects.pods, now)
    dangers, cautions = [], []
    outlooks = [outage.workloads[ref] for ref in forecasts.judged]
    cramped = [o for o in outlooks if any(reason.cause in ("room", "quota") for reason in o.reasons)]
    if short := [f"{o.ref} ({o.with_launches} of {o.desired})" for o in cramped if o.with_launches < o.desired]:
        dangers.append(f"The other zones cannot carry the load. There is no room for all of {listing(short)}.")
    if launching := [
        f"{o.ref}{'' if o.launches_certain else ' (not certain)'}" for o in outlooks if o.rests_on_launches
    ]:
        cautions.append(f"New nodes are needed for {listing(launching)}, and launches can fail in an outage.")
    if not health.keys() - {zone}:
        dangers.append(f"The cluster has no node outside {zone}.")
    if zone not in health:
        cautions.append(f"The cluster has no node in {zone}.")
    cautions += [f"Not read, so not judged: {listing(forecasts.objects.unread)}."] if forecasts.objects.unread else []
    cautions += [f"Not judged: {one.subject.key}. {one.why}" for one in forecasts.objects.not_judged]
    minimums = {ref: forecasts.minimum(ref, zone) for ref in forecasts.judged}
    groups = forecasts.cluster.groups

    def as_shown(found: Forecast) -> Forecast:
        shown = {
            ref: replace(outlook, desired=min(outlook.desired, replicas_before.get(ref.key, outlook.desired)))
            for ref, outlook in found.workloads.items()
            if all(member.cohort.priority >= 0 for member in groups[ref].members)  # placeholders are there to be lost
        }
        return replace(found, workloads=shown)

    if_left = forecasts.forecast(zone, "shift") if zone in health and not health[zone].is_down else outage
    return Assessment(
        as_shown(outage),
        as_shown(if_left),
        minimums,
        dangers,
        cautions,
        find_current_outage(forecasts, now),
        forecasts.objects,
        forecasts.settings,
    )


def after_the_hold(found: Assessment, replicas: Mapping[Ref, int]) -> Forecast:
    """Returns what leaving the zone will do, once the hold has scaled the workloads to `replicas`."""
    if not replicas:
        return found.if_left
    held = ClusterForecasts(Cluster(found.objects, replicas), found.settings, with_certainty=False)
    return held.forecast(found.if_left.zone, found.if_left.scenario)


def overloads_if_left(found: Assessment, after: Forecast | None = None) -> list[Overload]:
    """Returns what leaving the zone overloads. With the forecast `after` the hold, each says whether that ends it."""
    return overloads(found.if_left, after, has_left=found.if_left.zone in cordoned_zones(found.objects.nodes))


def left_short(found: Assessment, after: Forecast, needed: Mapping[Ref, int]) -> Iterator[str]:
    """Yields a sentence for each workload that will serve with fewer pods than it `needed`.

    A workload that can run only in the zone is left out, since "What a shift cannot help" lists it.
    """
    for ref, count in needed.items():
        if not (outlook := after.workloads.get(ref)) or outlook.with_launches >= count:
            continue
        if_lost = found.outage.workloads.get(ref, outlook)  # where its pods must move, so it shows what ties them
        if outlook.with_launches or not any(reason.cause in ("selector", "volume") for reason in if_lost.reasons):
            causes = [reason.text for reason in (*outlook.reasons, *outlook.obstacles) if reason.cause != "stays"]
            why = " ".join(causes) or 'The step "Raise the floors" says why it did not get enough replicas.'
            yield f"{ref} will serve with {outlook.with_launches} of its {count} pods outside {after.zone}. {why}"


def only_in_the_zone(after: Forecast, minimums: Mapping[Ref, int]) -> Iterator[str]:
    """Yields a warning if a shift leaves a workload with no pod outside the zone. In an outage they are replaced."""
    names = [
        str(ref)
        for ref, outlook in after.workloads.items()
        if minimums.get(ref) and not outlook.with_launches and any(one.cause == "stays" for one in outlook.reasons)
    ]
    if names:
        yield (
            f"Traffic still goes to {after.zone} for {plural(len(names), 'workload')} with no pod in another zone: "
            f'{listing(names, most=5)}. For what to do, see "What a shift cannot help".'
        )
