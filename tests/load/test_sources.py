"""The metrics API, a Prometheus that fails, and which Prometheus is asked about which cluster."""

import json
from pathlib import Path

import pytest

from shiftbook.clients.kube import Kube
from shiftbook.clients.load import add_peak, add_usage
from shiftbook.clients.prometheus import Prometheus
from shiftbook.inputs.files import read_objects
from shiftbook.inputs.snapshot_file import snapshot_file
from shiftbook.settings.schema import PrometheusSettings
from support import builders
from support.clusters import deployment, dump, nodes, pod_metrics
from support.commands import run_here
from support.servers import Site

SECRET = "hunter2-hunter2"


@pytest.fixture
def site():
    with Site() as found:
        yield found


@pytest.fixture
def api():
    with Site() as found:
        found.body = json.dumps({"metadata": {}, "items": []}).encode()
        yield found


def from_the_api(api, *items, prometheus=None, seconds=30):
    api.body = json.dumps({"metadata": {}, "items": items}).encode() if items else api.body
    objects = read_objects([dump(nodes(), deployment("web", "a b c c!"))])
    add_usage(objects, Kube.with_token(f"http://{api.address}", None, lambda: "token", 30), prometheus, seconds)
    assert not objects.unread
    return objects


@pytest.mark.parametrize(
    ("readings", "total"),
    [
        (["100000000n", "200m", "0.3"], 600),
        (["100500000n", "200000u"], 450.75),
        (["100m", "100m", "100m", "3"], 300),  # the last pod is not Ready
        (["100m", "-5000000n", "NaNn"], 300),
        (["100m", "lots", "400"], 300),
        (["0", "0", "0"], 0),
    ],
)
def test_the_believable_readings_are_scaled_up_to_all_ready_pods(api, readings, total):
    items = [pod_metrics(f"web-h-{number}", app=cpu) for number, cpu in enumerate(readings)]
    (usage,) = from_the_api(api, *items, pod_metrics("gone", app="1")).usage
    assert (usage.cpu, usage.source) == ({"app": total}, "metrics-api")


def test_a_container_that_only_one_pod_has_is_not_given_to_the_others(api):
    items = [pod_metrics("web-h-0", app="100m", proxy="30m"), *(pod_metrics(f"web-h-{n}", app="100m") for n in (1, 2))]
    assert from_the_api(api, *items).usage[0].cpu == {"app": 300, "proxy": 30}


@pytest.mark.parametrize("trouble", [{"status": 403}, {"status": 404}, {"status": 503}, {"body": b"<html>"}, {}])
def test_a_metrics_api_that_fails_leaves_the_load_unknown(api, trouble):
    vars(api).update(trouble)
    objects = from_the_api(api)
    assert (objects.usage, objects.notes) == ([], [])


def test_a_slow_metrics_api_is_not_waited_for(api):
    api.delay = 0.5
    assert from_the_api(api, pod_metrics("web-h-0", app="1"), seconds=0.05).usage == []


def answer(*result):
    return {"status": "success", "data": {"resultType": "vector", "result": result}}


@pytest.mark.parametrize(
    ("trouble", "why"),
    [
        ({"status": 503}, "Prometheus answered with status 503."),
        ({"delay": 2}, "Prometheus did not answer within prometheus.timeout."),
        ({"body": "<html>"}, "is not a list of numbers from Prometheus."),
        ({"body": answer()}, "Prometheus has no series from kube-state-metrics."),
        ({"body": answer() | {"warnings": ["store.internal is down"]}}, "its answer may be partial."),
        ({"body": {"status": "error", "errorType": "execution", "error": "store.internal"}}, "refused the query."),
        ({"body": answer({"metric": [], "value": [0, "1"]})}, "cannot be understood."),
        ({"body": "x" * 2**23}, "is over 8 MiB."),
    ],
    ids=["503", "slow", "a page", "empty", "partial", "refused", "odd", "large"],
)
def test_a_prometheus_that_fails_is_mentioned_and_the_metrics_api_is_used(api, site, trouble, why):
    vars(site).update(trouble, body=json.dumps(trouble.get("body")).encode())
    timeout = "0.5s" if site.delay else "30s"
    prometheus = Prometheus(PrometheusSettings(url=f"http://{site.address}", token=SECRET, timeout=timeout), None)
    objects = from_the_api(api, pod_metrics("web-h-0", app="100m"), prometheus=prometheus)
    add_peak(objects, prometheus, [])
    assert ([one.source for one in objects.usage], objects.peak) == (["metrics-api"], None)
    for said in (*objects.notes, objects.why_no_peak):
        assert why in said
        assert not any(private in said for private in (site.address, SECRET, "store.internal"))
    assert len(objects.notes) == 1


def kubeconfig(api, monkeypatch):
    clusters = [{"name": "kind", "cluster": {"server": f"http://{api.address}"}}]
    contexts = [{"name": name, "context": {"cluster": "kind", "user": "me"}} for name in ("ours", "other")]
    users = [{"name": "me", "user": {"token": "token"}}]
    config = {"clusters": clusters, "contexts": contexts, "users": users, "current-context": "ours"}
    Path("kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(Path("kubeconfig").absolute()))


@pytest.mark.parametrize(
    ("settings", "arguments", "is_asked"),
    [
        ("", ["snapshot"], True),
        ("", ["snapshot", "--context", "other"], False),
        ('kubernetes.context = "ours"', ["snapshot", "--context", "ours"], True),
        ('cluster = "prod"', ["snapshot", "--context", "other"], False),
        ("clusters = {a = {}, b = {}}", ["snapshot", "--context", "ours"], False),
        ("", ["snapshot", "--from", "cluster.json"], True),
        ("clusters = {a = {}, b = {}}", ["snapshot", "--from", "cluster.json"], False),
        ('cluster = "prod"', ["snapshot", "--from", "prod.json"], True),
        ('cluster = "staging"', ["snapshot", "--from", "prod.json"], False),
        ("", ["upgrade-check", "--from", "cluster.json"], False),
    ],
)
def test_prometheus_is_asked_only_about_its_own_cluster(api, site, capfd, monkeypatch, settings, arguments, is_asked):
    kubeconfig(api, monkeypatch)
    dump(nodes(), deployment("web", "a b c"))
    Path("prod.json").write_bytes(b"".join(snapshot_file(builders.snapshot())))
    Path("shiftbook.toml").write_text(f'{settings}\nprometheus.url = "http://{site.address}"')
    ran = run_here(capfd, *arguments)
    assert (ran.code, bool(site.posts)) == (0, is_asked), ran.text


@pytest.mark.parametrize(
    ("command", "attempts"),
    [
        ("audit", 2),
        ("forecast --peak Observed", 2),
        *((f"{name} --peak hpa", 1) for name in ("audit", "forecast", "capacity")),
    ],
)
def test_the_peak_is_looked_for_only_if_it_is_wanted(site, capfd, command, attempts):
    Path("shiftbook.toml").write_text(f'prometheus.url = "http://{site.address}"')
    ran = run_here(capfd, *command.split(), "--from", dump(nodes(), deployment("web", "a b c")))
    assert len(site.posts) == attempts, ran.text  # the first is for today's load
    assert "The load was not read from Prometheus." in ran.text
