"""cluster-proportional-autoscaler, from files and from a cluster. The expected counts follow its Go source."""

import json
from pathlib import Path

import pytest
import yaml

from support.clusters import audited, deployment, dump, findings, nodes
from support.commands import run_here
from support.drills import template
from support.roles import become, refused

RULE = "autoscaler-shrinks"
IMAGE = "registry.k8s.io/cpa/cluster-proportional-autoscaler"
NINE = nodes("a1 a2 a3 b1 b2 b3 c1 c2 c3", cpu="3920m")
EACH_NODE = {"linear": {"nodesPerReplica": 1}}
ALL_NODES = {"linear": {"nodesPerReplica": 1, "includeUnschedulableNodes": True}}


def container(*flags, version="v1.10.3"):
    arguments = ["--namespace=kube-system", "--configmap", "sizes", "--target=Deployment/CoreDNS", *flags]
    return {"name": "autoscaler", "image": f"{IMAGE}:{version}", "args": arguments}


def autoscaler(*flags, on="a1", **more):
    return deployment("sizer", on, "kube-system", containers=[container(*flags, **more)])


def defaults(parameters):
    return f"--default-params={json.dumps(parameters)}"


def config_map(parameters):
    data = {mode: json.dumps(values) for mode, values in parameters.items()}
    metadata = {"name": "sizes", "namespace": "kube-system"}
    return [{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}]


def finding(*parts):
    return findings(*parts).get((RULE, "sizer"))


def messages(ran):
    return [found["message"] for found in ran.json["findings"] if found["rule"] == RULE]


@pytest.mark.parametrize(
    ("parameters", "counts"),
    [
        (EACH_NODE, "9 replicas to 6"),
        (ALL_NODES, None),
        ({"linear": {"NodesPerReplica": 2, "max": None}}, "5 replicas to 3"),
        ({"linear": {"coresPerReplica": 5, "nodesPerReplica": 16}}, "8 replicas to 5"),
        ({"linear": {"nodesPerReplica": 1, "min": 8}}, "9 replicas to 8"),
        ({"linear": {"nodesPerReplica": 1, "max": 7}}, "7 replicas to 6"),
        ({"linear": {"nodesPerReplica": 1, "max": 6}}, None),
        ({"linear": {"nodesPerReplica": 8}}, "2 replicas to 1"),
        ({"linear": {"nodesPerReplica": 8, "preventSinglePointFailure": True}}, None),
        ({"ladder": {"nodesToReplicas": [[9, 5], [1, 1], [6, 3]]}}, "5 replicas to 3"),
        ({"ladder": {"nodesToReplicas": [[7, 2], [9, 4]]}}, "4 replicas to 2"),
        ({"ladder": {"coresToReplicas": [[1, 1], [36, 4]], "nodesToReplicas": [[1, 2]]}}, "4 replicas to 2"),
        ({"ladder": {"nodesToReplicas": [[1, 1], [6, 3]]}}, None),
    ],
)
def test_it_says_from_how_many_replicas_to_how_many(parameters, counts):
    found = finding(NINE, autoscaler(), config_map(parameters))
    expected = counts and f"When a shift cordons a, this autoscaler shrinks kube-system/coredns from {counts}."
    assert (found and found.message) == expected


def test_the_config_map_overrides_the_defaults():
    assert not finding(NINE, autoscaler(defaults(EACH_NODE)), config_map(ALL_NODES))
    assert "default-params" not in finding(NINE, autoscaler(defaults(ALL_NODES)), config_map(EACH_NODE)).message
    assert "the input lacks its ConfigMap" in finding(NINE, autoscaler(defaults(EACH_NODE))).message


@pytest.mark.parametrize("selector", ["pool=dns", "pool==dns,kubernetes.io/hostname", "pool in (dns, x),!gpu"])
def test_it_counts_the_selected_nodes_that_take_pods(selector):
    ours = {"pool": "dns"}
    counted, down = nodes("a4 b4 b5", labels=ours), nodes("b6", labels=ours)
    down[0]["status"]["conditions"] = []
    cordoned = nodes("b7", labels=ours, unschedulable=True)
    found = finding(NINE, counted, down, cordoned, autoscaler(f"--nodelabels={selector}"), config_map(EACH_NODE))
    assert found.zones == ["a", "b"]
    assert "cordons b, this autoscaler shrinks kube-system/coredns from 3 replicas to 1." in found.message


def test_an_old_ladder_ignores_the_setting_and_no_replica_is_worse():
    ladder = config_map({"ladder": {"nodesToReplicas": [[0, 0], [7, 2]], "includeUnschedulableNodes": True}})
    assert not finding(NINE, autoscaler(version="v1.9.0"), ladder)
    found = finding(NINE, autoscaler(version="1.8.9"), ladder)
    assert found.severity == "high"
    assert "Upgrade it to 1.9.0" in found.fix


def test_an_autoscaler_that_is_scaled_to_zero_shrinks_nothing():
    assert not finding(NINE, deployment("web", "a1 b1"), autoscaler(on=""), config_map(EACH_NODE))


@pytest.mark.parametrize(
    ("parts", "why"),
    [
        ([autoscaler()], "Add its ConfigMap to the input."),
        ([autoscaler(), config_map({"linear": {}})], "It has no valid parameters."),
        ([autoscaler(), config_map({"linear": []})], "It has no valid parameters."),
        ([autoscaler(), config_map(EACH_NODE | {"ladder": {}})], "It has no valid parameters."),
        ([autoscaler("--nodelabels=$(POOL)"), config_map(EACH_NODE)], "Shiftbook cannot parse its `--nodelabels`."),
    ],
)
def test_what_cannot_be_read_is_a_note(parts, why):
    assert f"The autoscaler kube-system/sizer was not checked. {why}" in audited(NINE, *parts).notes


def test_a_rendered_chart_gets_the_smallest_cluster_that_is_hit(capfd):
    manifest = autoscaler()[0]
    del manifest["metadata"]["uid"]
    parameters = config_map({"linear": {"nodesPerReplica": 16, "preventSinglePointFailure": True}})
    Path("chart.yaml").write_text(yaml.safe_dump_all([manifest, *parameters]))
    (alone,) = messages(run_here(capfd, "audit", "--from", "chart.yaml", "--format", "json"))
    assert "a third of 33 nodes with 4 CPUs each, this autoscaler shrinks kube-system/coredns from 3 replicas" in alone

    live = dump(NINE, autoscaler(defaults(EACH_NODE)))
    assert messages(run_here(capfd, "audit", "--from", live, "chart.yaml", "--format", "json")) == []


def test_a_snapshot_keeps_the_numbers_and_no_argument(capfd):
    parameters = config_map({"linear": {"nodesPerReplica": 1, "comment": "hunter2"}})
    saved = run_here(capfd, "snapshot", "--from", dump(NINE, autoscaler("--log-dir=hunter2"), parameters)).out
    assert "hunter2" not in saved
    assert "--target" not in saved
    Path("saved.json").write_text(saved)
    assert "9 replicas to 6" in messages(run_here(capfd, "audit", "--from", "saved.json", "--format", "json"))[0]

    older = json.loads(saved)
    del older["shiftbook"]["proportional_autoscalers"]
    Path("saved.json").write_text(json.dumps(older))
    assert messages(run_here(capfd, "audit", "--from", "saved.json", "--format", "json")) == []


def test_the_audit_role_reads_it_from_a_cluster(bench):
    pods = template("sizer")
    pods["spec"]["containers"] = [container(defaults(ALL_NODES))]
    spec = {"selector": {"matchLabels": {"app": "sizer"}}, "template": pods}
    bench.create("/apis/apps/v1/namespaces/kube-system/deployments", {"metadata": {"name": "sizer"}, "spec": spec})
    bench.create("/api/v1/namespaces/kube-system/configmaps", config_map(EACH_NODE)[0])
    become(bench, "audit")
    (message,) = messages(bench.run("audit", "--format", "json"))
    assert message.endswith("shrinks kube-system/coredns from 9 replicas to 6.")
    assert refused(bench) == []
