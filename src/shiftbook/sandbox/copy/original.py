"""What to copy, from a snapshot or a kubectl dump."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from shiftbook.clients.kube import Json
from shiftbook.errors import BadInput
from shiftbook.inputs.files import objects_in
from shiftbook.inputs.folders import Sources, manifests_in
from shiftbook.inputs.manifests import Manifest
from shiftbook.model.labels import BETA_ZONE, ZONE
from shiftbook.model.objects import Objects
from shiftbook.model.snapshot import Snapshot
from shiftbook.model.storage import PersistentVolume, PersistentVolumeClaim
from shiftbook.sandbox.loading import identity, metadata_of
from shiftbook.text import plural

log = logging.getLogger(__name__)

MAX_PODS = 10_000
_MAX_ZONES = 8  # each gets a /19 of the sandbox's VPC
_GROUP = "eks.amazonaws.com/nodegroup"


class Original(Struct):
    objects: list[Json]
    zones: dict[str, str]  # names, and ids where the files have them
    groups: dict[str, list[str]]  # managed node groups, and the zone of each of their nodes
    registered: bool
    follows_shifts: bool  # Karpenter's setting
    auto_mode: bool
    notes: list[str]


def read_input(paths: list[Path]) -> tuple[Original | None, list[Manifest]]:
    """Returns the cluster to copy, if the files contain one, and the manifests to apply to it."""
    files = list(sources := Sources(paths))
    for left_out, *_ in sources.unrendered:
        log.warning("%s is left out. %s", left_out.subject.key, left_out.why)
    manifests = [_without_secret_data(manifest) for manifest in manifests_in(files, paths)]
    if not any(_is_zonal_node(manifest.body) for manifest in manifests):
        return None, manifests
    objects = objects_in(files, sources)
    if (pods := sum(pod.active for pod in objects.pods)) > MAX_PODS:
        raise BadInput(f"The sandbox copies at most {MAX_PODS:,} pods, and the files have {pods:,}.")
    if len(objects.node_zones) > _MAX_ZONES:
        raise BadInput(f"The sandbox copies at most {_MAX_ZONES} zones, and the files have {len(objects.node_zones)}.")

    # Only what has run has a uid. A manifest beside it is a change, for the real controllers to roll out.
    running = {_key(m.body) for m in manifests if _has_run(m.body)}
    changes = [m for m in manifests if _key(m.body) in running and not _has_run(m.body)]
    bodies = {_key(m.body): m.body for m in manifests if _has_run(m.body) or _key(m.body) not in running}
    for policy in _policies(objects):
        bodies.setdefault(_key(policy), policy)
    return _describe(objects, list(bodies.values())), changes


def _without_secret_data(manifest: Manifest) -> Manifest:
    """Empties a Secret, which no container here would read. Its annotations can repeat its data."""
    if manifest.body["kind"] != "Secret":
        return manifest
    metadata = {key: value for key, value in metadata_of(manifest.body).items() if key != "annotations"}
    # Without its type too, since most types require data.
    return manifest._replace(
        body={"apiVersion": manifest.body.get("apiVersion"), "kind": "Secret", "metadata": metadata}
    )


def _describe(objects: Objects, bodies: list[Json]) -> Original:
    zones = {zone.name: zone.id for zone in objects.node_zones}
    cluster = objects.cluster if isinstance(objects, Snapshot) else None
    if isinstance(objects, Snapshot):
        zones |= {zone.name: zone.id for zone in objects.zones if zone.name in zones and zone.id}
    groups = defaultdict(list)
    for node in objects.nodes:
        if node.zone and _GROUP in node.labels:
            groups[node.labels[_GROUP]].append(node.zone)
    follows = bool(objects.karpenter and objects.karpenter.setting == "on")
    notes = [f"The original's {kind} could not be read: {why}" for kind, why in objects.unread.items() if kind != "AWS"]
    volumes = {volume.name for volume in objects.all(PersistentVolume)}
    claims = {(c.namespace, c.name) for c in objects.all(PersistentVolumeClaim) if c.spec.volume_name in volumes}
    placed = (pod for pod in objects.pods if pod.active and pod.spec.node_name)
    if lacking := sum(any((pod.namespace, name) not in claims for name in pod.spec.claims) for pod in placed):
        notes.append(f"The files lack the claim or the volume of {plural(lacking, 'pod')}. Add pvc,pv to the dump.")
    registered = follows or bool(cluster and cluster.registered)
    return Original(bodies, zones, groups, registered, follows, bool(cluster and cluster.auto_mode), notes)


def _policies(objects: Objects) -> Iterator[Json]:
    """Rebuilds the ConfigMaps of the descheduler's policies, which a snapshot does not have."""
    for policy in objects.descheduler_policies:
        if policy.source.kind == "ConfigMap" and not policy.problem:
            metadata = {"namespace": policy.source.namespace, "name": policy.source.name}
            data = {"policy.yaml": json.dumps(msgspec.to_builtins(policy) | {"kind": "DeschedulerPolicy"})}
            yield {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def _key(body: Json) -> tuple[str, ...]:
    kind, namespace, name = identity(body)
    return str(body.get("apiVersion", "")).rpartition("/")[0], kind, namespace or "default", name


def _has_run(body: Json) -> bool:
    return bool(metadata_of(body).get("uid"))


def _is_zonal_node(body: Json) -> bool:
    labels = metadata_of(body).get("labels")
    return body["kind"] == "Node" and isinstance(labels, dict) and bool(labels.get(ZONE) or labels.get(BETA_ZONE))
