"""A Service's demand, as the metrics API shows it through the real API server."""

import pytest

from shiftbook.errors import ApiError
from support.bench import ZONE_A
from support.waiting import eventually

METRICS = "/apis/metrics.k8s.io/v1beta1"


def test_a_shift_moves_the_demand_to_the_pods_that_still_serve(registered):
    registered.demand("strict", "480m")
    eventually(lambda: registered.usage("strict") == [80] * 6)
    assert registered.kubectl("top", "pods", "--all-namespaces").count(" 80m ") == 6
    registered.shift()
    eventually(lambda: registered.usage("strict") == [0, 0, 120, 120, 120, 120])


def test_pods_have_no_metrics_on_a_dead_node_or_without_a_demand(bench):
    assert bench.items(f"{METRICS}/pods") == []
    bench.demand("strict", "480m")
    bench.demand("flexible", "plenty")
    bench.switch(failed_zone=ZONE_A, eviction_delay=3600)
    eventually(lambda: bench.usage("strict") == [120] * 4)
    assert len(bench.items(f"{METRICS}/pods")) == 4


def test_each_container_is_throttled_at_its_own_limit(bench):
    def container(name, limit):
        return {"name": name, "image": name, "resources": {"limits": {"cpu": limit}}}

    first = [container("setup", "10m"), container("proxy", "50m") | {"restartPolicy": "Always"}]
    spec = {"containers": [container("app", "100m")], "initContainers": first}
    bench.create("/api/v1/namespaces/shop/pods", {"metadata": {"name": "web", "labels": {"app": "web"}}, "spec": spec})
    service = {"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}}
    bench.create("/api/v1/namespaces/shop/services", service)
    bench.demand("web", "300m, proxy=20m")
    eventually(lambda: bench.usage("web") == [120])
    assert bench.kube.send("GET", f"{METRICS}/namespaces/shop/pods/web")["containers"] == [
        {"name": "app", "usage": {"cpu": "100000000n", "memory": "0"}},
        {"name": "proxy", "usage": {"cpu": "20000000n", "memory": "0"}},
    ]


def test_label_selectors(bench):
    bench.demand("strict", "1")
    bench.demand("ledger", "1")
    eventually(lambda: len(bench.items(f"{METRICS}/pods")) == 7)
    wanted = {"app!=strict": 1, "app in (ledger, strict),pod-template-hash": 6, "!app": 0, "app notin (a,ledger)": 6}
    assert {text: len(bench.items(f"{METRICS}/pods", labelSelector=text)) for text in wanted} == wanted
    assert bench.items(f"{METRICS}/namespaces/default/pods") == []
    with pytest.raises(ApiError, match="label selector"):
        bench.items(f"{METRICS}/pods", labelSelector="app in ledger")


def test_a_namespace_can_still_be_deleted(bench):
    """The namespace controller waits for as long as any aggregated API does not answer."""
    bench.kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": "brief"}})
    bench.kube.send("DELETE", "/api/v1/namespaces/brief")
    eventually(lambda: not bench.kube.find("/api/v1/namespaces/brief"))
