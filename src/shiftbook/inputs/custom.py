"""Objects of kinds that Shiftbook does not model: which make pods, and whether those are in the input."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

import msgspec

from shiftbook.inputs.folders import Sources
from shiftbook.inputs.manifests import Manifest, at, plainly
from shiftbook.inputs.operators import CLUSTER_OF_POOL, KAFKA, OPERATORS, operated_sets
from shiftbook.model.kube import Meta, OperatedSet, Ref, Resource
from shiftbook.model.labels import has_all
from shiftbook.model.objects import NotJudged, Objects, Source
from shiftbook.text import listing

_AUDIT = "| shiftbook audit --from -"
_LIVE = "Audit the cluster that it runs in, or add its pods to the input."
_NEED_NO_ZONE = {"DaemonSet", "Job", "CronJob", "Workflow", "CronWorkflow", "WorkflowTemplate", "ScaledJob"}
_NEED_NO_ZONE |= {"ClusterWorkflowTemplate", "AnalysisTemplate", "ClusterAnalysisTemplate", "Task", "Pipeline"}
# Kinds that make pods even with none of the fields below.
_MAKE_PODS = {
    *("Kafka", "KafkaConnect", "KafkaBridge", "KafkaMirrorMaker2", "RabbitmqCluster", "Pooler", "Dragonfly"),
    *("Elasticsearch", "Kibana", "ApmServer", "EnterpriseSearch", "Logstash", "Agent", "Beat", "ElasticMapsServer"),
    *("PrometheusAgent", "ThanosRuler", "Grafana", "Jaeger", "OpenTelemetryCollector", "VMCluster", "VMSingle"),
    *("Redis", "RedisCluster", "MongoDBCommunity", "CephCluster", "Keycloak", "ArgoCD", "IstioOperator", "Gateway"),
    *("FluxInstance", "ResourceSet", "InferenceService", "EventBus", "EventSource", "Sensor", "Tenant"),
}
_OF_PODS = {"containers", "podTemplate", "podSpec", "replicas", "replicaCount", "instances", "numberOfInstances"}
_OF_PODS |= {"image", "imageName", "affinity", "topologySpreadConstraints", "volumeClaimTemplates", "nodeSets"}
# API groups whose kinds have such fields, but only to describe the pods of others.
_ABOUT_PODS = (
    *("kyverno.io", "gatekeeper.sh", "apiextensions.k8s.io", "kustomize.config.k8s.io", "cert-manager.io"),
    *("image.toolkit.fluxcd.io", "autoscaling.k8s.io", "autoscaling.x-k8s.io", "eksctl.io"),
)
_MAKE_NONE = (
    "KafkaTopic",
    "PodTemplate",
    "ControllerRevision",
    "Instrumentation",
    "ImageCatalog",
    "ClusterImageCatalog",
    "Scale",
    "Event",
)
_DEEPEST = 6


class Custom:
    def __init__(self) -> None:
        self._kept: dict[tuple[str, Ref], Manifest] = {}  # by API group too
        self._read_from: dict[Ref, str] = {}
        self._hidden: list[NotJudged] = []
        self._harmless: Counter[str] = Counter()
        self._need_no_zone: dict[Ref, None] = {}

    def add(self, manifest: Manifest, read_from: str) -> None:
        ref, group = manifest.ref, manifest.group
        if ref.kind in _NEED_NO_ZONE:
            self._need_no_zone |= {} if at(manifest.body, "metadata.uid") else {ref: None}
        elif _how_to_render(manifest) or _makes_pods(manifest):
            earlier, self._kept[group, ref] = self._kept.get((group, ref)), manifest
            if earlier and _is_operated(earlier) and earlier.body.get("spec") != manifest.body.get("spec"):
                self._hidden.append(hidden(ref, self._read_from[ref], accepting(earlier)))
            self._read_from[ref] = read_from
        elif "." in group and not group.endswith(".k8s.io"):
            self._harmless[ref.kind] += 1

    def finish(self, objects: Objects, found: list[Resource], sources: Sources) -> Iterator[tuple[OperatedSet, Source]]:
        """Yields the operators' workloads that can be judged, and lists the rest in `objects.not_judged`."""
        shown = _Shown(found, sources)
        kafkas = {manifest.ref: manifest for manifest in self._kept.values() if _kind(manifest) == KAFKA}
        pooled = set(map(_kafka_of, self._kept.values()))
        for manifest in self._kept.values():
            ref, source = manifest.ref, Source(manifest.source, manifest.line or 1)
            try:
                sets = list(operated_sets(_with_template_of(kafkas.get(_kafka_of(manifest)), manifest)))
                why = _how_to_render(manifest) or f"Shiftbook cannot tell what pods this {ref.kind} makes. {_LIVE}"
            except (msgspec.ValidationError, ValueError, TypeError, AttributeError, RecursionError) as error:
                sets, why = [], f"It has a field that cannot be read: {plainly(error)}."
            yield from ((made, source) for made, labels in sets if not shown.has_pods(ref.namespace, labels))
            if not (sets or ref in pooled or shown.has_workloads_of(manifest)):
                objects.not_judged.append(NotJudged(ref, why, accepting(manifest)))
                objects.sources.setdefault(ref.key, source)
        objects.not_judged += self._hidden
        for unrendered in (one for one in sources.unrendered if not shown.has_chart(one.chart)):
            objects.not_judged.append(unrendered.not_judged)
            objects.sources[unrendered.not_judged.subject.key] = Source(unrendered.source, 1)

    @property
    def notes(self) -> Iterator[str]:
        if refs := sorted(ref.key for ref in self._need_no_zone):
            yield f"These belong to a node or run to completion, so no zone's loss is judged: {listing(refs, most=50)}."
        if self._harmless:
            kinds = listing((f"{kind} ({count})" for kind, count in self._harmless.most_common()), most=50)
            yield f"Assumed: these make no pods: {kinds}."


def hidden(ref: Ref, source: str, accepting: str) -> NotJudged:
    """Returns the entry for a definition that a later one hides, as when two overlays define the same workload."""
    return NotJudged(
        ref, f"It is defined in several ways, and that from {source} is not judged. Audit it alone.", accepting
    )


def accepting(manifest: Manifest) -> str:
    annotations = at(manifest.body, "metadata.annotations")
    return str(annotations.get("shiftbook/accept") or "") if isinstance(annotations, dict) else ""


class _Shown:
    """An index of the pods and workloads in the rest of the input."""

    def __init__(self, found: list[Resource], sources: Sources) -> None:
        self._pods: dict[str, list[dict[str, str]]] = defaultdict(list)
        self._found, self._folders = found, sources.folders
        self._makers: set[tuple[str, str]] | None = None

    def has_pods(self, namespace: str, labels: dict[str, str]) -> bool:
        if not self._pods:
            self._pods[""] = []
            for pod in (one for one in self._found if one.ref.kind == "Pod"):
                self._pods[pod.namespace].append(pod.labels)
        return any(has_all(other, labels) for other in self._pods[namespace])

    def has_chart(self, name: str) -> bool:
        return bool(name) and self._has("Chart", name)

    def has_workloads_of(self, manifest: Manifest) -> bool:
        kind, namespace, name = manifest.ref
        if self._has(kind, f"{namespace}/{name}") or self._has(kind, name):
            return True
        spec = manifest.body.get("spec")
        origins = at(spec, "sources") or [at(spec, "source") or spec]
        paths = [at(origin, "path") for origin in origins if not at(origin, "ref")] if isinstance(origins, list) else []
        return kind in ("Kustomization", "Application") and bool(paths) and all(map(self._has_folder, paths))

    def _has_folder(self, path: object) -> bool:
        """Returns whether a folder that was read ends in this path, which is relative to a repository."""
        parts = PurePosixPath(path).parts if isinstance(path, str) else ()
        return bool(parts) and any(folder.parts[-len(parts) :] == parts for folder in self._folders)

    def _has(self, kind: str, name: str) -> bool:
        if self._makers is None:
            running = (one for one in self._found if one.ref.kind in ("Deployment", "StatefulSet", "Rollout", "Pod"))
            self._makers = {maker for one in running for maker in _makers_of(one.metadata)}
        return (kind, name) in self._makers


def _makers_of(metadata: Meta) -> Iterator[tuple[str, str]]:
    labels, annotations, namespace = metadata.labels, metadata.annotations, metadata.namespace
    yield from ((owner.kind, f"{namespace}/{owner.name}") for owner in metadata.owner_references)
    for kind, tool in (("HelmRelease", "helm"), ("Kustomization", "kustomize")):
        if name := labels.get(f"{tool}.toolkit.fluxcd.io/name"):
            yield kind, f"{labels.get(f'{tool}.toolkit.fluxcd.io/namespace', namespace)}/{name}"
    if tracked := annotations.get("argocd.argoproj.io/tracking-id") or labels.get("argocd.argoproj.io/instance"):
        yield "Application", tracked.partition(":")[0].rpartition("_")[2]
    if chart := labels.get("helm.sh/chart") or labels.get("chart"):
        yield "Chart", re.sub(r"-v?\d+\..*", "", chart)
    if release := labels.get("app.kubernetes.io/instance") if chart else "":
        yield "HelmRelease", f"{namespace}/{release}"


def _kind(manifest: Manifest) -> str:
    return f"{manifest.group}/{manifest.body['kind']}"


def _is_operated(manifest: Manifest) -> bool:
    return any(row.kind == _kind(manifest) for row in OPERATORS)


def _kafka_of(manifest: Manifest) -> Ref:
    labels = at(manifest.body, "metadata.labels") if manifest.body["kind"] == "KafkaNodePool" else None
    return Ref("Kafka", manifest.ref.namespace, str(labels.get(CLUSTER_OF_POOL)) if isinstance(labels, dict) else "")


def _with_template_of(kafka: Manifest | None, pool: Manifest) -> Manifest:
    if not kafka or at(pool.body, "spec.template.pod"):
        return pool
    return pool._replace(
        body=pool.body | {"spec": pool.body["spec"] | {"template": at(kafka.body, "spec.kafka.template")}}
    )


def _how_to_render(manifest: Manifest) -> str:
    """Returns how to render a GitOps resource into workloads, or an empty string for any other kind."""
    (_, namespace, name), spec = manifest.ref, manifest.body.get("spec")
    name, namespace, path = (shlex.quote(str(text)) for text in (name, namespace, at(spec, "path") or "."))
    chart = shlex.quote(str(at(spec, "chart.spec.chart") or at(spec, "chartRef.name") or "CHART"))
    command = {
        "helm.toolkit.fluxcd.io/HelmRelease": f"helm template {name} REPOSITORY/{chart} -n {namespace} -f VALUES",
        "helm.cattle.io/HelmChart": f"helm template {name} CHART -n {namespace} -f VALUES",
        "kustomize.toolkit.fluxcd.io/Kustomization": f"flux build kustomization {name} -n {namespace} --path {path}",
        "argoproj.io/Application": f"argocd app manifests {name}",
        "argoproj.io/ApplicationSet": "argocd app manifests EACH-OF-ITS-APPLICATIONS",
    }.get(_kind(manifest))
    return f"Its workloads are not in the input. Render them: {command} {_AUDIT}" if command else ""


def _makes_pods(manifest: Manifest) -> bool:
    kind, group = manifest.body["kind"], manifest.group
    if _is_operated(manifest):
        return True
    if group.endswith(_ABOUT_PODS) or kind in _MAKE_NONE or (kind == "Gateway" and group == "networking.istio.io"):
        return False
    return (kind in _MAKE_PODS and "." in group) or _has_pod_fields(manifest.body.get("spec"), _DEEPEST)


def _has_pod_fields(value: object, depth: int) -> bool:
    if isinstance(value, dict) and _OF_PODS & value.keys():
        return True
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth > 0 and any(_has_pod_fields(item, depth - 1) for item in inner)
