"""Usage and the observed peak, from a real Prometheus. Each test's series have a label of their own."""

import json
import math
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import httpx
import msgspec
import pytest

from shiftbook.clients.kube import Kube
from shiftbook.clients.load import add_peak, add_usage
from shiftbook.clients.prometheus import Prometheus
from shiftbook.inputs.files import read_objects
from shiftbook.load.reading import add_load_to_files
from shiftbook.model.aws import Zone
from shiftbook.settings.schema import PrometheusSettings
from support import builders
from support.clusters import deployment, dump, nodes, pod_metrics, pods, ref, spread, stateful_set, thing
from support.commands import run_here
from support.manifests import manifest, save, workload
from support.prometheus import running_prometheus
from support.records import keep, stored_drill, write_up
from support.series import Past
from support.servers import Site

pytestmark = [pytest.mark.sandbox, pytest.mark.xdist_group("prometheus")]
WEEK = 7 * 24 + 6  # hours
CREATED = 1_700_000_000
KUBE_SYSTEM = thing("Namespace", "kube-system")
KUBE_SYSTEM["metadata"]["creationTimestamp"] = "2023-11-14T22:13:20Z"
SEVERAL = "Prometheus has the series of several clusters. Set prometheus.labels to the labels of this cluster's series."


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with running_prometheus(tmp_path_factory.mktemp("prometheus")) as found:
        yield found


@pytest.fixture
def store(server, request):
    """Stores the pasts, and returns a client that sees only those."""

    def store(*pasts, **labels):
        ours = {"test": request.node.name}
        server.backfill((series | ours, samples) for past in pasts for series, samples in past)
        return Prometheus(PrometheusSettings(url=server.url, labels=ours | labels, timeout="60s"), None)

    return store


def cluster(*more):
    return read_objects([dump(nodes(), deployment("web", "a b c"), *more)])


def cpu(usage):
    return {one.workload.name: one.cpu for one in usage}


def used(prometheus, objects=None):
    add_usage(objects := objects or cluster(), None, prometheus, 1)
    return cpu(objects.usage) or objects.notes


def peak(prometheus, *more, left_out=()):
    add_peak(objects := cluster(*more), prometheus, left_out)
    return objects.peak or objects.why_no_peak


def replicas(found):
    return {workload.name: count for workload, count in found.replicas}


def test_usage_is_the_total_by_container_whatever_the_exporters(store):
    past = Past(1, copies=2).pods("web", 2, {"app": 0.2, "proxy": 0.05})
    past.pods("web", 1, {"app": 0.2, "proxy": 0.05}, revision="old").pods("web-api", 1, 0.7)
    past.pods("db", 2, 1, kind="StatefulSet").pods("canary", 1, 0.3, kind="Rollout").pods("backup", 1, 1, kind="Job")
    of_rollout = pods("ReplicaSet", "canary-h", "a", {}, {"rollouts-pod-template-hash": "h"})
    objects = cluster(deployment("web-api", "a"), stateful_set("db", "a b"), of_rollout)
    assert used(store(past), objects) == {
        "web": {"app": 600, "proxy": 150},
        "web-api": {"app": 700},
        "db": {"app": 2000},
        "canary": {"app": 300},
    }
    assert ({one.source for one in objects.usage}, objects.notes) == ({"prometheus"}, [])


def test_a_pod_with_no_reading_counts_as_the_mean_and_an_unready_pod_does_not_count(store):
    past = Past(1).pods("web", 1, 0.1).pods("web", 1, 0.3).pods("web", 1, None).pods("web", 1, 3, ready=0)
    assert used(store(past)) == {"web": {"app": 600}}


def test_just_after_a_rollout_the_work_of_the_old_pods_counts(store):
    past = Past(1).pods("web", 3, 0.2, until=0, revision="old").pods("web", 3, 0.2, since=2 / 60)
    assert used(store(past))["web"]["app"] >= 600  # the new pods alone, two minutes old, give 240


def test_a_counter_that_starts_again_keeps_its_rate(store):
    past = Past(1).pods("web", 3, 0.2, restart=2 / 60)
    assert used(store(past)) == {"web": {"app": pytest.approx(600)}}


@pytest.mark.parametrize("cores", [math.nan, math.inf, 9])
def test_an_impossible_reading_is_unknown(store, cores):
    (note,) = used(store(Past(1).pods("web", 3, cores)))
    assert note.endswith("is not a number, or is more than the nodes have.")


def test_one_impossible_workload_leaves_the_others(store):
    past = Past(1).pods("web", 3, 0.2).pods("api", 1, 900)
    assert used(store(past), cluster(deployment("api", "a"))) == {"web": {"app": 600}}


def test_the_metrics_api_covers_only_the_workloads_that_prometheus_lacks(store):
    objects, items = cluster(deployment("api", "a")), [pod_metrics(f"{name}-h-0", app="9m") for name in ("web", "api")]
    with Site() as api:
        api.body = json.dumps({"metadata": {}, "items": items}).encode()
        add_usage(objects, Kube.with_token(f"http://{api.address}", None, lambda: "t", 30), store(production()), 30)
    assert [(one.workload.name, one.source) for one in objects.usage] == [("web", "prometheus"), ("api", "metrics-api")]


def test_a_manifest_gets_todays_load_unless_an_autoscaler_decides_its_size(store):
    hpa = manifest("HorizontalPodAutoscaler", "api", "autoscaling/v2", maxReplicas=20)
    hpa["spec"]["scaleTargetRef"] = {"kind": "Deployment", "name": "api"}
    objects = read_objects([save("app.yaml", workload("web", 2), workload("api", None), hpa)])
    assert used(store(Past(1).pods("web", 3, 0.2).pods("api", 9, 0.5)), objects) == {"web": {"app": 600}}


def staging(hours=1, nodes="x y z", **more):
    return Past(hours, nodes, **more).pods("web", 3, 0.9)


def production(**more):
    return Past(1, **more).pods("web", 3, 0.2)


def test_the_nodes_tell_which_cluster_label_is_ours(store):
    assert used(store(production(cluster="p"), staging(cluster="s"))) == {"web": {"app": 600}}


def test_an_old_dump_is_known_by_when_its_cluster_was_created(store):
    prometheus = store(production(nodes="d e f", created=CREATED, cluster="p"), staging(created=1, cluster="s"))
    assert used(prometheus, cluster([KUBE_SYSTEM])) == {"web": {"app": 600}}


@pytest.mark.parametrize("other", [{}, {"nodes": "a b c", "created": 1}], ids=["other nodes", "the same nodes"])
def test_clusters_under_an_unusual_label_are_not_mixed(store, other):
    ours = production(env='p"} or {\\ é\U0001f680', created=other.get("created") and CREATED)
    prometheus = store(ours, staging(env="s", **other))
    assert (used(prometheus), peak(prometheus)) == ([f"The load was not read from Prometheus. {SEVERAL}"], SEVERAL)
    prometheus.settings.labels["env"] = 'p"} or {\\ é\U0001f680'
    assert used(prometheus) == {"web": {"app": 600}}


def test_manifests_cannot_choose_between_clusters(store):
    objects = read_objects([save("app.yaml", workload())])
    assert used(store(production(cluster="p"), staging(cluster="s")), objects)[0].endswith(SEVERAL)


def test_a_prometheus_of_another_cluster_is_not_used(store):
    assert peak(store(staging())).startswith("The series in Prometheus are of another cluster.")


def test_labels_that_match_nothing_are_named(store):
    assert "prometheus.labels" in peak(store(production(cluster="p"), cluster="typo"))


def test_the_peak_is_one_real_moment(store):
    past = Past(WEEK + 12, copies=2, cluster="p").gap(150, 140).pods("web", 1, 0.1).pods("api", 1, 0.1)
    past.pods("web", 9, 0.5, 100, 98, revision="old").pods("db", 2, 0.25, 101, 97, kind="StatefulSet")
    past.pods("api", 9, 0.5, 50, 48).pods("canary", 1, 0.1, 101, 97, kind="Rollout")
    past.pods("backup", 30, 1, 30, 29, kind="Job").pods("done", 30, None, 20, 19, phase="Succeeded")
    larger = staging(WEEK, cluster="s").pods("web", 40, 1, 10, 9)
    more = [deployment("api", "a"), deployment("new", "a"), stateful_set("db", "a"), [thing("Rollout", "canary")]]
    found = peak(store(past, larger), *more)
    assert past.at(100) <= found.at <= past.at(98)
    assert replicas(found) == {"web": 10, "api": 1, "db": 2, "canary": 1}
    assert cpu(found.usage) == {"web": {"app": 4600}, "api": {"app": 100}, "db": {"app": 500}, "canary": {"app": 100}}


@pytest.mark.parametrize(("memory", "expected"), [(1, {"web": 4, "api": 1}), (8, {"web": 1, "api": 2})])
def test_the_resource_that_is_further_above_today_decides(store, memory, expected):
    past = Past(WEEK).pods("web", 1, 0.1).pods("api", 1, 0.1).pods("web", 3, 0.1, 100, 99, requests=(1, 2**20))
    past.pods("api", 1, 0.1, 50, 49, requests=(0.1, memory * 2**30))
    assert replicas(peak(store(past), deployment("api", "a"))) == expected


def test_with_no_requests_the_replicas_decide(store):
    past = Past(WEEK).pods("web", 2, None, requests=()).pods("web", 5, None, 60, 59, requests=())
    found = peak(store(past))
    assert (replicas(found), found.usage) == ({"web": 7}, [])


@pytest.mark.parametrize("seconds_before_a_step", [0, 5, 150])
def test_a_cluster_of_fixed_size_peaks_when_it_uses_most(store, seconds_before_a_step):
    """The busy pods are replaced at that time. Just afterwards they still have a rate, and the new pods have none."""
    past = Past(WEEK, now=int(time.time()) // 300 * 300 - seconds_before_a_step)
    past.pods("web", 3, 0.1, until=80).pods("web", 3, 0.8, 80, 79).pods("web", 3, 0.1, 79)
    past.pods("api", 1, 0, 30, 29, requests=(0.01, 1))  # a little larger, and idle
    found = peak(store(past))
    assert (replicas(found), cpu(found.usage)) == ({"web": 3}, {"web": {"app": 2400}})


class _TooBusyForTheHistoryOfPods(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("query_range") and b"kube_pod_owner" in form:
            return self.send_error(503)
        answer = httpx.post(self.server.upstream + self.path, content=form, headers=dict(self.headers), timeout=60)
        self.send_response(answer.status_code)
        self.end_headers()
        return self.wfile.write(answer.content)


@pytest.mark.parametrize("added", [0, 2])
def test_a_busy_prometheus_gives_a_peak_only_if_the_replicas_show_one(store, added):
    settings = store(Past(WEEK).pods("web", 3, 0.1).pods("web", added, 0.1, 60, 59)).settings
    with Site() as proxy:
        proxy.RequestHandlerClass, proxy.upstream = _TooBusyForTheHistoryOfPods, settings.url
        found = peak(Prometheus(settings.model_copy(update={"url": f"http://{proxy.address}"}), None))
    assert replicas(found) == {"web": 5} if added else found == "Prometheus answered with status 503."


def test_pods_that_were_pending_at_the_peak_add_no_load(store):
    past = Past(WEEK).pods("web", 2, 0.5).pods("web", 4, None, 60, 59, ready=0)
    found = peak(store(past))
    assert (replicas(found), cpu(found.usage)) == ({"web": 6}, {"web": {"app": 1000}})


@pytest.mark.parametrize(
    ("hours", "gap", "left_out", "has"),
    [
        (2, None, None, "less than a day of this cluster's history"),
        (72, None, None, "3 days of this cluster's history"),
        (WEEK, (150, 54), None, "3 days of this cluster's history"),
        (WEEK, None, (60, 12), "5 days of this cluster's history outside drills and incidents"),
    ],
)
def test_too_little_history_is_unknown(store, hours, gap, left_out, has):
    past = Past(hours).pods("web", 1, 0.1)
    prometheus = store(past.gap(*gap) if gap else past)
    stretches = [tuple(map(past.at, left_out))] if left_out else []
    assert peak(prometheus, left_out=stretches) == f"Prometheus has {has}, and a peak needs 7 days."


def configure(prometheus):
    settings = prometheus.settings
    Path("shiftbook.toml").write_text(
        f'cluster = "prod"\nrecords = "kept"\n[prometheus]\nurl = "{settings.url}"\ntimeout = "60s"\n'
        f"labels = {{test = {json.dumps(settings.labels['test'])}}}\n"
    )


def snapshot_of(capfd, path):
    ran = run_here(capfd, "snapshot", "--from", path)
    assert ran.code == 0, ran.text
    return read_objects([save("snapshot.json", ran.out)])


def test_a_snapshot_has_the_peak_without_drills_and_incidents_and_reads_back_the_same(store, capfd):
    past = Past(WEEK + 48).pods("web", 3, 0.2).pods("web", 2, 0.2, 150, 149)
    past.pods("web", 5, 0.1, 100, 99.4).pods("web", 9, 0.1, 60, 39.5)
    configure(store(past))
    path = dump(nodes(), deployment("web", "a b c"))
    assert snapshot_of(capfd, path).peak.replicas == [(ref("web"), 12)]

    incident = write_up(Zone("a", "1"), past.at(60), past.at(40))
    keep(f"prod/{past.at(60):%Y%m%dT%H%M%SZ}-incident-write-up.json", msgspec.json.encode(incident).decode())
    assert snapshot_of(capfd, path).peak.replicas == [(ref("web"), 8)]

    keep(*stored_drill("prod", "us-west-2a", past.at(100) + timedelta(minutes=1), approvals=[]))
    first = snapshot_of(capfd, path)
    assert (first.peak.replicas, cpu(first.peak.usage)) == ([(ref("web"), 5)], {"web": {"app": 1000}})
    assert (cpu(first.usage), first.notes) == ({"web": {"app": 600}}, [])

    Path("shiftbook.toml").write_text('[prometheus]\nurl = "http://127.0.0.1:9"')
    again = snapshot_of(capfd, "snapshot.json")
    assert (again.usage, again.peak, again.notes) == (first.usage, first.peak, [])


def test_a_forecast_is_about_the_observed_peak(store, capfd):
    configure(store(Past(WEEK).pods("web", 3, 0.05).pods("web", 3, 0.11, 60, 59)))
    path = dump(
        nodes(), deployment("web", "a b c", **spread()), [thing("Service", "web", spec={"selector": {"app": "web"}})]
    )

    def web(*flags):
        ran = run_here(capfd, "forecast", "--zone", "a", "--format", "json", *flags, "--from", path)
        (found,) = ran.json["workloads"]
        return found["desired"], found["load"]["now"], found["load"]["after"], found["load"]["source"]

    assert (web(), web("--peak", "now")) == ((6, 0.8, 1.2, "prometheus"), (3, 0.5, 0.75, "prometheus"))


def test_the_shifts_that_arc_lists_are_left_out(store):
    past = Past(WEEK).pods("web", 3, 0.2).pods("web", 2, 0.2, 150, 149).pods("web", 9, 0.1, 60, 58)
    ended = builders.shift("id-1", past.at(60), past.at(58), "EXPIRED")
    snapshot = builders.snapshot(builders.app("web", "abc"), past_shifts=[ended])
    add_load_to_files(snapshot, builders.settings().model_copy(update={"prometheus": store(past).settings}))
    assert replicas(snapshot.peak) == {"web": 5}


def test_a_record_that_cannot_be_read_is_mentioned(store, capfd):
    configure(store(production()))
    keep("prod/broken.json", "{")
    (note,) = snapshot_of(capfd, dump(nodes(), deployment("web", "a b c"))).notes
    assert note.endswith("so the observed peak may be one of them.")
