"""What a shift cannot help, and the next step for each."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from shiftbook.durations import format_duration
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.data_stores import DataStore
from shiftbook.model.incident import Stuck
from shiftbook.model.kube import Ref
from shiftbook.model.storage import PersistentVolume, PersistentVolumeClaim
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural

Snapshots = Mapping[str, tuple[str, datetime]]  # the newest of each volume: its id, and when it was begun

_NOTHING = "Nothing to do"


def volumes_in(forecasts: ClusterForecasts, zone: str) -> dict[Ref, dict[str, str]]:
    """Returns, by workload, each claim that is tied to the zone, and the id of its EBS volume if it has one."""
    ids = {volume.name: volume.ebs_id for volume in forecasts.objects.all(PersistentVolume)}
    bound = {
        (c.namespace, c.name): ids.get(c.spec.volume_name, "") for c in forecasts.objects.all(PersistentVolumeClaim)
    }
    return {
        ref: {claim: bound.get((ref.namespace, claim), "") for claim in sorted(claims[zone])}
        for ref, claims in forecasts.pinned_claims.items()
        if zone in claims
    }


def cannot_help(forecasts: ClusterForecasts, zone: str, snapshots: Snapshots | None, now: datetime) -> list[Stuck]:
    """Returns what a shift cannot help, with what needs a person first. `snapshots` is None if they are unread."""
    found = [*_data_stores(forecasts, zone), *_workloads(forecasts, zone, snapshots, now)]
    return sorted(found, key=lambda stuck: stuck.next_step.startswith(_NOTHING))


def _data_stores(forecasts: ClusterForecasts, zone: str) -> Iterator[Stuck]:
    for store in forecasts.objects.data_stores or ():
        if store.stops_without(zone) or store.writes_in(zone):
            yield Stuck(str(store), store.fate(zone), _step_for(store, zone))


def _step_for(store: DataStore, zone: str) -> str:
    if store.is_only_in(zone) and store.replica_of:
        return f"Send its reads to {store.replica_of}, or wait for the zone."
    if store.is_only_in(zone) and store.has_regional_data:
        add = "Add an instance in another zone, which keeps the data and the address"
        return f"{add}: {store.command}" if store.command else f"{add}. Or wait for the zone."
    if store.is_only_in(zone):
        return "Wait for the zone, or restore a backup in another one."
    if store.lost_quorum:
        return "If the store has stopped, wait for the zone, or for AWS to replace its nodes."
    if not (store.command and store.writer_zone):
        return "Let AWS fail the store over. A forced failover could move a writer into the zone."
    when = "If the store has not failed over, and is failing" if store.fails_over else "To move the writer"
    if "test-failover" in store.command:
        when += " (a last resort: AWS offers this call only for tests, and may refuse it in a large event)"
    elif "promote-read-replica" in store.command:
        when += " (for good, at a new address; stop writes to the old one first)"
    return f"{when}: {store.command}"


def _workloads(forecasts: ClusterForecasts, zone: str, snapshots: Snapshots | None, now: datetime) -> Iterator[Stuck]:
    for ref, needed in forecasts.quorums.items():
        if ref == min(needed.voters) and (outside := forecasts.outside(zone, needed.voters)) < needed.size:
            problem = f"Its quorum is {needed.size}, and it has {plural(outside, 'Ready member')} outside {zone}."
            yield Stuck(str(ref), problem, "Wait for the zone, or follow its own procedure for a lost quorum.")
    pinned = volumes_in(forecasts, zone)
    for ref, volumes in pinned.items():
        problem = f"Pods with a volume in {zone} can run nowhere else: {listing(volumes)}."
        quorum = forecasts.quorums.get(ref)
        outside = forecasts.outside(zone, quorum.voters if quorum else forecasts.workload_groups.get(ref, [ref]))
        if quorum and outside >= quorum.size:
            step = f"{_NOTHING}: {outside} members are Ready outside the zone, and its quorum is {quorum.size}."
        else:
            first = (
                f"If its primary was there, fail over to the {outside} outside." if outside else "Wait for the zone."
            )
            backups = listing((_backup(claim, volume, snapshots, now) for claim, volume in volumes.items()), most=4)
            step = f"{first} Or restore in another zone: {backups}."
        yield Stuck(str(ref), problem, step)
    dead = {node.name for node in forecasts.objects.nodes if node.zone == zone and not node.ready}
    for pod in forecasts.objects.pods if dead else ():
        owner, node = pod.workload, pod.spec.node_name
        if (
            node in dead
            and owner
            and owner.kind == "StatefulSet"
            and not pinned.get(owner, {}).keys() & pod.spec.claims
        ):
            problem = f"{pod.name} is on {node}, which is down. It is not replaced while it might still run."
            yield Stuck(
                str(owner), problem, f"Once EC2 shows that the instance has stopped: {suggest('incident fence')}"
            )
    for ref in forecasts.judged:
        if ref not in pinned and not forecasts.outside(zone, [ref]) and forecasts.minimum(ref, zone):
            restart = f"kubectl -n {ref.namespace} rollout restart {ref.kind.lower()}/{ref.name}"
            problem = f"All its Ready pods are in {zone}, so its traffic still goes there."
            yield Stuck(str(ref), problem, f"Once the zone is cordoned, move them: {restart}")


def _backup(claim: str, volume: str, snapshots: Snapshots | None, now: datetime) -> str:
    if not volume:
        return f"{claim} is no EBS volume, so use its own backups"
    if snapshots is None:
        return f"the snapshots of {volume} could not be read"
    if volume not in snapshots:
        return f"{volume} has no snapshot"
    name, taken = snapshots[volume]
    return f"{volume} has {name}, which is {format_duration(max((now - taken).total_seconds(), 0) // 60 * 60)} old"
