"""The pods that common operators make of their custom resources. Another operator is one more row."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec

from shiftbook.inputs.manifests import Manifest, at, without_nulls
from shiftbook.model.kube import OperatedSet
from shiftbook.model.labels import APP_NAME, HOST, ZONE

Json = dict[str, Any]
_PLACEMENT = ("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "priorityClassName")
_REQUIRED, _PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))
KAFKA, CLUSTER_OF_POOL = "kafka.strimzi.io/Kafka", "strimzi.io/cluster"
_ES = "elasticsearch.k8s.elastic.co/"


class Operator(NamedTuple):
    """A description of where an operator's resource states its pods' replicas, placement and storage.

    The paths start at a part of the resource. In a label, {name} is the resource's and {part} the part's.
    """

    kind: str
    image: str
    labels: dict[str, str]  # by which its pods are known
    parts: str = "spec"  # one, or a list
    replicas: str = "replicas"
    usually: int | None = None  # with no default, a part that gives no number makes no pods
    pod: str = ""  # what has the fields of a pod's spec
    pod_labels: str = ""
    storage: str = "storage"
    amend: Callable[[Json, Json, Json, Json], None] | None = None  # the pod's spec and labels, from the part and whole


def _postgres(spec: Json, labels: Json, part: Json, _: Json) -> None:
    own = part.get("affinity", {})
    apart = dict(own.get("additionalPodAntiAffinity", {}))
    term = {"topologyKey": own.get("topologyKey") or HOST, "labelSelector": {"matchLabels": dict(labels)}}
    if own.get("enablePodAntiAffinity", True):
        is_required = own.get("podAntiAffinityType") == "required"
        key, ours = (_REQUIRED, term) if is_required else (_PREFERRED, {"weight": 100, "podAffinityTerm": term})
        apart[key] = [*apart.get(key, []), ours]
    near = own.get("additionalPodAffinity")
    spec["affinity"] = {"nodeAffinity": own.get("nodeAffinity"), "podAffinity": near, "podAntiAffinity": apart}
    spec |= {"nodeSelector": own.get("nodeSelector"), "tolerations": own.get("tolerations")}


def _kafka_pool(_: Json, labels: Json, part: Json, whole: Json) -> None:
    cluster = whole["metadata"].get("labels", {}).get(CLUSTER_OF_POOL, "")
    labels |= {CLUSTER_OF_POOL: cluster, "strimzi.io/name": f"{cluster}-kafka", "app.kubernetes.io/instance": cluster}
    labels |= {
        f"strimzi.io/{role}-role": str(role in part.get("roles", ())).lower() for role in ("broker", "controller")
    }


def _elasticsearch(spec: Json, labels: Json, part: Json, _: Json) -> None:
    config = part.get("config", {})
    roles, older = (config.get(f"node.{key}", at(config, f"node.{key}")) for key in ("roles", "master"))
    votes = "master" in roles if roles is not None else str(older).lower() != "false"
    if (aware := part.get("zoneAwareness")) is not None:
        key, own = aware.get("topologyKey") or ZONE, spec.get("topologySpreadConstraints", [])
        if all(spread.get("topologyKey") != key for spread in own):
            ours = {"topologyKey": key, "labelSelector": {"matchLabels": dict(labels)}}
            spec["topologySpreadConstraints"] = [*own, ours]
        if zones := aware.get("zones"):
            terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": zones}]}]
            spec["affinity"] = spec.get("affinity", {}) | {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms}}}
    labels[f"{_ES}node-master"] = str(votes).lower()


def _strimzi(name: str, **more: Any) -> Operator:
    labels = {
        APP_NAME: name,
        "strimzi.io/kind": "Kafka",
        CLUSTER_OF_POOL: "{name}",
        "strimzi.io/name": "{name}-" + name,
    }
    row = Operator(KAFKA, name, labels, f"spec.{name}", pod="template.pod", pod_labels="template.pod.metadata.labels")
    return row._replace(**more)


def _monitoring(kind: str) -> Operator:
    labels = {APP_NAME: (name := kind.lower()), "app.kubernetes.io/instance": "{name}", name: "{name}"}
    storage = "storage.volumeClaimTemplate"
    return Operator(
        f"monitoring.coreos.com/{kind}", name, labels, usually=1, pod_labels="podMetadata.labels", storage=storage
    )


OPERATORS = [
    Operator(
        "postgresql.cnpg.io/Cluster",
        "postgresql",
        {"cnpg.io/cluster": "{name}", "cnpg.io/podRole": "instance"},
        replicas="instances",
        usually=1,
        pod_labels="inheritedMetadata.labels",
        amend=_postgres,
    ),
    _strimzi("kafka"),
    _strimzi("zookeeper"),
    _strimzi(
        "kafka",
        kind="kafka.strimzi.io/KafkaNodePool",
        labels={APP_NAME: "kafka", "strimzi.io/kind": "Kafka", "strimzi.io/pool-name": "{name}"},
        parts="spec",
        amend=_kafka_pool,
    ),
    Operator(
        f"{_ES}Elasticsearch",
        "elasticsearch",
        {
            "common.k8s.elastic.co/type": "elasticsearch",
            f"{_ES}cluster-name": "{name}",
            f"{_ES}statefulset-name": "{name}-es-{part}",
        },
        parts="spec.nodeSets",
        replicas="count",
        pod="podTemplate.spec",
        pod_labels="podTemplate.metadata.labels",
        storage="volumeClaimTemplates",
        amend=_elasticsearch,
    ),
    _monitoring("Prometheus"),
    _monitoring("Alertmanager"),
]


def operated_sets(manifest: Manifest) -> Iterator[tuple[OperatedSet, dict[str, str]]]:
    """Yields each set of pods that the resource makes, with the labels of its running pods.

    Raises ValueError, or the like, for a bad field.
    """
    whole, (kind, namespace, name) = without_nulls(manifest.body), manifest.ref
    rows = [row for row in OPERATORS if row.kind == f"{manifest.group}/{kind}"]
    listed = ((row, found if isinstance(found := at(whole, row.parts) or {}, list) else [found]) for row in rows)
    parts = [(row, part) for row, found in listed for part in found if part.get(row.replicas, row.usually) is not None]
    for row, part in parts:
        part_name = part.get("name", row.image)
        known_by = {key: value.format(name=name, part=part_name) for key, value in row.labels.items()}
        spec = {key: value for key, value in (at(part, row.pod) or {}).items() if key in _PLACEMENT}
        if row.amend:
            row.amend(spec, known_by, part, whole)
        spec["containers"] = [{"name": row.image, "image": row.image, "resources": _resources(row, part)}]
        labels = ((row.pod_labels and at(part, row.pod_labels)) or {}) | known_by
        wanted = {
            "replicas": int(part.get(row.replicas, row.usually or 0)) * int(part.get("shards", 1)),
            "podManagementPolicy": "Parallel",
            "template": {"metadata": {"labels": labels}, "spec": spec},
            "volumeClaimTemplates": _claims(row, part),
        }
        own = {"namespace": namespace, "name": f"{name}-{part_name}" if len(parts) > 1 else name}
        metadata = own | {"annotations": at(whole, "metadata.annotations")}
        body = without_nulls({"metadata": metadata, "madeOf": kind, "spec": wanted})
        yield msgspec.convert(body, OperatedSet, strict=False), known_by


def _resources(row: Operator, part: Json) -> object:
    containers = (at(part, row.pod) or {}).get("containers", [])
    return part.get("resources") or next((c.get("resources") for c in containers if c.get("name") == row.image), None)


def _claims(row: Operator, part: Json) -> list[Json]:
    """Returns at most one claim template. One stands for all of a pod's volumes, since they are in the same zone."""
    storage = at(part, row.storage)
    if row.kind.startswith(_ES):  # ECK makes a claim unless the pod has that volume already
        volumes = at(part, "podTemplate.spec.volumes") or []
        if not storage and all(volume.get("name") != "elasticsearch-data" for volume in volumes):
            storage = [{}]
    volumes = storage if isinstance(storage, list) else at(storage, "volumes") or [storage]
    kept = [volume for volume in volumes if volume is not None and volume.get("type") != "ephemeral"]
    paths = ("spec.storageClassName", "pvcTemplate.storageClassName", "storageClass", "class")
    name = next(filter(None, (at(volume, path) for volume in kept for path in paths)), None)
    return [{"metadata": {"name": f"{row.image}-data"}, "spec": {"storageClassName": name}}] if kept else []
