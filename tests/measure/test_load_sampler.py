"""Which readings count as a measurement. The metrics API here is a server on loopback, and Prometheus is real."""

import json
from datetime import timedelta

import pytest

from shiftbook import clock
from shiftbook.clients.kube import Kube
from shiftbook.clients.prometheus import Prometheus
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.measure.load_sampler import LoadSampler
from shiftbook.measure.timeline import Timeline
from shiftbook.model.snapshot import Placement
from shiftbook.settings.schema import PrometheusSettings
from support.builders import settings
from support.clusters import deployment, nodes, pod_metrics, ref
from support.loads import hpa, read, served
from support.prometheus import running_prometheus
from support.series import Past
from support.servers import Site

WEB, SERVICE = ref("web"), ref("web", "Service")


def sampler_of(moved, changed=None):
    """A shift away from zone c. The traffic `moved`, and the pods last `changed`, so many seconds ago."""
    objects, timeline, now = read(nodes(), deployment("web", "a b c")), Timeline(), clock.monotonic()
    timeline.shifted = now - 1000
    timeline.workloads.record(now - 1001, {WEB: Placement(3, {"a": 1, "b": 1, "c": 1}, 0)})
    timeline.endpoints.record(now - 1001, {SERVICE: {"a": 1, "b": 1, "c": 1}})
    if moved:
        timeline.endpoints.record(now - moved, {SERVICE: {"a": 1, "b": 1}})
    if changed:
        timeline.workloads.record(now - changed, {WEB: Placement(4, {"a": 1, "b": 1, "c": 1}, 1)})
    forecasts = ClusterForecasts(Cluster(read(nodes(), served(on="a b c"), hpa())), settings())
    loads = {WEB: forecasts.forecast("c", "shift").workloads[WEB].load}
    return LoadSampler(timeline, "c", loads, lambda: (objects.nodes, objects.pods)), timeline


def samples(timeline):
    """Each reading's pods, and the millicores that they use together. A pod requests 500."""
    return [(one.pods, round(one.share * one.pods * 500)) for log in timeline.loads.values() for one in log.recent]


def kube_at(site, folder):
    entries = {"clusters": {"server": f"http://{site.address}"}, "users": {"token": "dummy"}}
    entries["contexts"] = {"cluster": "one", "user": "one"}
    config = {key: [{"name": "one", key[:-1]: value}] for key, value in entries.items()} | {"current-context": "one"}
    (folder / "kubeconfig").write_text(json.dumps(config))
    return Kube.from_kubeconfig(None, timeout=30, file=str(folder / "kubeconfig"))


@pytest.mark.parametrize(
    ("moved", "changed", "window", "counts"),
    [
        (120, None, "15.012s", True),
        (50, None, "15s", False),  # the reading is older than the move
        (100, None, "1m0s", False),  # its window began before the move
        (None, None, "15s", False),
        (120, 30, "15s", False),
        (120, None, "", False),
    ],
)
def test_a_reading_counts_only_if_all_of_it_is_from_after_the_traffic_moved(tmp_path, moved, changed, window, counts):
    when = {"timestamp": (clock.now() - timedelta(seconds=60)).isoformat(), "window": window}
    items = [pod_metrics(f"web-h-{number}", app=cpu) | when for number, cpu in enumerate(["140m", "160m", "5m"])]
    with Site() as site:
        site.body = json.dumps({"metadata": {}, "items": items}).encode()
        sampler, timeline = sampler_of(moved, changed)
        sampler.read_metrics_api(kube_at(site, tmp_path))
    assert timeline.load_unread == ""
    assert samples(timeline) == ([(2, 300)] if counts else [])


def test_a_cluster_with_no_metrics_api_says_so(tmp_path):
    with Site() as site:
        site.status = 404
        sampler, timeline = sampler_of(moved=120)
        sampler.read_metrics_api(kube_at(site, tmp_path))
    assert timeline.load_unread == "The cluster has no metrics API."


@pytest.mark.sandbox
def test_prometheus_gives_the_pods_outside_the_zone_once_its_window_has_passed(tmp_path):
    past = Past(1).pods("web", 1, 0.14, node="a").pods("web", 1, 0.16, node="b").pods("web", 1, 0.005, node="c")
    with running_prometheus(tmp_path) as server:
        server.backfill(past)
        prometheus = Prometheus(PrometheusSettings(url=server.url, timeout="60s"), None)
        for moved, expected in ((200, []), (400, [(2, 300)])):
            sampler, timeline = sampler_of(moved)
            sampler.read_prometheus(prometheus)
            assert samples(timeline) == expected
