"""Pods' metrics, and KEDA's ScaledObjects, in the files of --from."""

import json

import pytest
import yaml

from shiftbook.errors import BadInput
from shiftbook.inputs.files import read_objects
from shiftbook.inputs.snapshot_file import snapshot_file
from shiftbook.model.autoscaling import CpuLevel
from shiftbook.model.kube import HorizontalPodAutoscaler
from shiftbook.model.load import Usage
from support.clusters import deployment, dump, nodes, pod_metrics, ref
from support.manifests import manifest, save, workload

API = {"apiVersion": "metrics.k8s.io/v1beta1"}
ITEMS = [pod_metrics("web-h-0", app="100000000n"), pod_metrics("web-h-1", app="300m")]
WHOLE = [item | API | {"kind": "PodMetrics"} for item in ITEMS]
FORMS = {
    "raw.json": json.dumps(API | {"kind": "PodMetricsList", "items": ITEMS}),
    "raw.yaml": yaml.safe_dump(API | {"kind": "PodMetricsList", "items": ITEMS}),
    "list.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": WHOLE}),
    "each.yaml": yaml.safe_dump_all(WHOLE),
}


@pytest.mark.parametrize("name", FORMS)
def test_pod_metrics_give_the_usage_and_a_snapshot_keeps_it(name):
    metrics = save(name, FORMS[name])
    objects = read_objects([metrics, dump(nodes(), deployment("web", "a b c")), metrics])
    assert objects.usage == [Usage(ref("web"), {"app": 600}, "metrics-api")]
    assert objects.notes + objects.left_out + objects.not_judged == []
    assert read_objects([save("snapshot.json", b"".join(snapshot_file(objects)).decode())]).usage == objects.usage


def test_pod_metrics_without_their_pods_are_mentioned():
    objects = read_objects([save("app.yaml", workload(), *WHOLE)])
    assert (objects.usage, objects.notes[0][:28]) == ([], "The PodMetrics are not used,")


def test_damaged_pod_metrics_are_refused_with_their_place():
    damaged = json.dumps(API | {"kind": "PodMetricsList", "items": [ITEMS[0] | {"containers": "app"}]})
    with pytest.raises(BadInput, match=r"top\.json: PodMetrics shop/web-h-0: .*containers"):
        read_objects([save("top.json", damaged)])


def with_keda(*more, **spec):
    scaled = manifest("ScaledObject", "s", "keda.sh/v1alpha1", scaleTargetRef={"name": "web"}, **spec)
    return read_objects([save("app.yaml", workload(replicas=None), scaled, *more)])


def trigger(kind, value, metric_type=None, **metadata):
    return {"type": kind, "metricType": metric_type, "metadata": {"value": value} | metadata}


@pytest.mark.parametrize(
    ("given", "kind", "targets"),
    [
        (trigger("cpu", "60", "Utilization"), "Resource", [CpuLevel("", 60, None)]),
        (trigger("cpu", 60, type="Utilization"), "Resource", [CpuLevel("", 60, None)]),
        (trigger("cpu", "0.5", "AverageValue", containerName="app"), "ContainerResource", [CpuLevel("app", None, 500)]),
        (trigger("memory", "1Gi", "AverageValue"), "Resource", []),
        (trigger("kafka", "5"), "External", []),
    ],
)
def test_a_scaled_object_gives_the_hpa_that_keda_would_make(given, kind, targets):
    (hpa,) = with_keda(triggers=[given], minReplicaCount=0).all(HorizontalPodAutoscaler)
    assert (hpa.name, hpa.is_kedas, hpa.target) == ("keda-hpa-s", True, ref("web"))
    assert (hpa.spec.min_replicas, hpa.spec.max_replicas) == (1, 100)
    assert ([metric.type for metric in hpa.spec.metrics], hpa.cpu_targets) == ([kind], targets)


def test_a_scaled_objects_limits_count():
    objects = with_keda(triggers=[trigger("kafka", "5")], minReplicaCount=4, maxReplicaCount=9)
    assert (objects.workloads[0].spec.replicas, objects.all(HorizontalPodAutoscaler)[0].spec.max_replicas) == (4, 9)


def test_an_hpa_in_the_input_is_not_doubled():
    target = {"kind": "Deployment", "name": "web"}
    real = manifest("HorizontalPodAutoscaler", "real", "autoscaling/v2", scaleTargetRef=target, maxReplicas=7)
    assert [hpa.name for hpa in with_keda(real, triggers=[trigger("kafka", "5")]).all(HorizontalPodAutoscaler)] == [
        "real"
    ]


@pytest.mark.parametrize("spec", [{}, {"triggers": [trigger("cpu", "${TARGET}", "Utilization")]}])
def test_of_a_scaled_object_that_cannot_be_read_only_the_minimum_counts(spec):
    objects = with_keda(minReplicaCount=4, **spec)
    assert (objects.workloads[0].spec.replicas, objects.all(HorizontalPodAutoscaler)) == (4, [])
    assert objects.notes[0].startswith("Only the minimum of ScaledObject shop/s is used")
