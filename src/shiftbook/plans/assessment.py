"""Is it safe to leave this zone, and what will that not help?"""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from shiftbook.forecast.outlook import Forecast
from shiftbook.model.health import Health, health_by_zone
from shiftbook.model.kube import Ref
from shiftbook.rules.evidence import Evidence
from shiftbook.text import listing, plural


class Stuck(Struct):
    """Something that a shift cannot help."""

    workload: str
    problem: str
    next_step: str


class Assessment(Struct):
    outage: Forecast
    minimums: dict[Ref, int]
    dangers: list[str]  # to be said loudly
    cautions: list[str]
    stuck: list[Stuck]


def assess(evidence: Evidence, outage: Forecast, now: datetime) -> Assessment:
    zone, health = outage.zone, health_by_zone(evidence.objects.nodes, evidence.objects.pods, now)
    dangers, cautions = list(zones_that_look_worse(health, zone)), []
    judged = [outage.workloads[ref] for ref in evidence.judged]
    cramped = [o for o in judged if any(reason.cause in ("room", "quota") for reason in o.reasons)]
    if short := [f"{o.ref} ({o.with_launches} of {o.desired})" for o in cramped if o.with_launches < o.desired]:
        dangers.append(f"The other zones cannot carry the load. There is no room for all of {listing(short)}.")
    if launching := [str(o.ref) for o in judged if o.settled < o.with_launches]:
        cautions.append(f"New nodes are needed for {listing(launching)}, and launches can fail in an outage.")
    if not health.keys() - {zone}:
        dangers.append(f"The cluster has no node outside {zone}.")
    if zone not in health:
        cautions.append(f"The cluster has no node in {zone}.")
    cautions += [f"Not read, so not judged: {listing(evidence.objects.unread)}."] if evidence.objects.unread else []
    minimums = {ref: quorum.size for ref, quorum in evidence.quorums.items()}
    groups = evidence.cluster.groups
    # Placeholders are there to be lost.
    shown = {ref: o for ref, o in outage.workloads.items() if all(m.cohort.priority >= 0 for m in groups[ref].members)}
    return Assessment(replace(outage, workloads=shown), minimums, dangers, cautions, list(_stuck(evidence, outage)))


def zones_that_look_worse(health: dict[str, Health], zone: str) -> Iterator[str]:
    own = health.get(zone)
    for name, other in health.items():
        if name != zone and other.symptom:
            worse = not own or other.trouble > own.trouble
            yield f"{name} looks {f'worse than {zone}' if worse else 'unhealthy too'}: {other.symptom}."


def _stuck(evidence: Evidence, outage: Forecast) -> Iterator[Stuck]:
    zone = outage.zone
    for ref, quorum in evidence.quorums.items():
        if (outside := outage.workloads[ref].surviving) < quorum.size:
            problem = f"Its quorum is {quorum.size}, and it has {plural(outside, 'Ready member')} outside {zone}."
            yield Stuck(str(ref), problem, "Wait for the zone, or follow its own procedure for a lost quorum.")
    pinned = {ref: claims[zone] for ref, claims in evidence.pinned_claims.items() if zone in claims}
    for ref, claims in pinned.items():
        problem = f"Pods with a volume in {zone} can run nowhere else: {listing(sorted(set(claims)))}."
        yield Stuck(str(ref), problem, "Fail over to a replica, or restore a snapshot in another zone.")
    dead = {node.name for node in evidence.objects.nodes if node.zone == zone and not node.ready}
    for pod in evidence.objects.pods if dead else ():
        if (node := pod.spec.node_name) in dead and (owner := pod.workload) and owner.kind == "StatefulSet":
            taint = f"kubectl taint nodes {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
            problem = f"{pod.name} is on {node}, which is down. It is not replaced while it might still run."
            caution = "Only once you know that the instance has stopped, or two could write at once"
            yield Stuck(str(owner), problem, f"{caution}: {taint}")
    for ref in evidence.judged:
        if ref not in pinned and not outage.workloads[ref].surviving:
            restart = f"kubectl -n {ref.namespace} rollout restart {ref.kind.lower()}/{ref.name}"
            problem = f"All its Ready pods are in {zone}, so its traffic still goes there."
            yield Stuck(str(ref), problem, f"Once the zone is cordoned, move them: {restart}")
