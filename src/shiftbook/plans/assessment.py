"""Is it safe to leave this zone?"""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.forecast.outlook import Forecast
from shiftbook.model.health import Health, health_by_zone
from shiftbook.model.kube import Ref
from shiftbook.model.objects import Objects
from shiftbook.rules.evidence import Evidence
from shiftbook.rules.present import Present, present
from shiftbook.text import listing


class Assessment(Struct):
    outage: Forecast
    minimums: dict[Ref, int]
    dangers: list[str]  # to be said loudly
    cautions: list[str]
    present: Present
    objects: Objects


def assess(evidence: Evidence, outage: Forecast, now: datetime) -> Assessment:
    zone, health = outage.zone, health_by_zone(evidence.objects.nodes, evidence.objects.pods, now)
    dangers, cautions = list(zones_that_look_worse(health, zone)), []
    judged = [outage.workloads[ref] for ref in evidence.judged]
    cramped = [o for o in judged if any(reason.cause in ("room", "quota") for reason in o.reasons)]
    if short := [f"{o.ref} ({o.with_launches} of {o.desired})" for o in cramped if o.with_launches < o.desired]:
        dangers.append(f"The other zones cannot carry the load. There is no room for all of {listing(short)}.")
    if launching := [f"{o.ref}{'' if o.launches_certain else ' (not certain)'}" for o in judged if o.rests_on_launches]:
        cautions.append(f"New nodes are needed for {listing(launching)}, and launches can fail in an outage.")
    if not health.keys() - {zone}:
        dangers.append(f"The cluster has no node outside {zone}.")
    if zone not in health:
        cautions.append(f"The cluster has no node in {zone}.")
    cautions += [f"Not read, so not judged: {listing(evidence.objects.unread)}."] if evidence.objects.unread else []
    cautions += [f"Not judged: {one.subject.key}. {one.why}" for one in evidence.objects.not_judged]
    minimums = {ref: evidence.minimum(ref, zone) for ref in evidence.judged}
    groups = evidence.cluster.groups
    # Placeholders are there to be lost.
    shown = {ref: o for ref, o in outage.workloads.items() if all(m.cohort.priority >= 0 for m in groups[ref].members)}
    return Assessment(
        replace(outage, workloads=shown), minimums, dangers, cautions, present(evidence, now), evidence.objects
    )


def zones_that_look_worse(health: dict[str, Health], zone: str) -> Iterator[str]:
    own = health.get(zone)
    for name, other in health.items():
        if name != zone and other.symptom:
            worse = not own or other.trouble > own.trouble
            yield f"{name} looks {f'worse than {zone}' if worse else 'unhealthy too'}: {other.symptom}."
