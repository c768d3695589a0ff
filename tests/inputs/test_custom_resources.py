"""Rollouts, operators, GitOps and kinds that nobody has heard of: each is judged or named."""

import pytest

from shiftbook.model.labels import ZONE
from support.clusters import deployment, dump, nodes, pods, spread
from support.commands import run_here
from support.holds import define
from support.manifests import SPREAD, audit, manifest, save, summary, workload
from support.waiting import eventually

ARGO = "argoproj.io/v1alpha1"
BLOCKED = (1, ["high spread-blocks-recovery web"], [])


def audited(capfd, *documents):
    return summary(audit(capfd, save("app.yaml", *documents)))


def by_zone(**labels):
    return {
        "topologySpreadConstraints": [
            SPREAD["topologySpreadConstraints"][0] | {"labelSelector": {"matchLabels": labels}}
        ]
    }


def postgres(**spec):
    return manifest("Cluster", "db", "postgresql.cnpg.io/v1", instances=3, storage={"size": "1Gi"}, **spec)


def kafka_pool(name, roles, **spec):
    labelled, storage = (
        {"labels": {"strimzi.io/cluster": "events"}},
        {"type": "jbod", "volumes": [{"type": "persistent-claim"}]},
    )
    return manifest(
        "KafkaNodePool",
        name,
        "kafka.strimzi.io/v1",
        labelled,
        **{"replicas": 3, "roles": roles, "storage": storage} | spec,
    )


def kafka(**spec):
    return manifest("Kafka", "events", "kafka.strimzi.io/v1", kafka=spec)


def elasticsearch(*sets):
    return manifest("Elasticsearch", "logs", "elasticsearch.k8s.elastic.co/v1", nodeSets=list(sets))


def in_zone(name, zone, **more):
    return {"name": name, "count": 1, "podTemplate": {"spec": {"nodeSelector": {ZONE: zone}}}, **more}


@pytest.mark.parametrize(
    ("documents", "findings"),
    [
        ([postgres()], ["high volume-pinned db"]),
        ([postgres(affinity={"topologyKey": ZONE})], ["low volume-pinned db"]),
        ([kafka(), kafka_pool("all", ["controller"])], ["high quorum-lost all", "high volume-pinned all"]),
        ([kafka(), kafka_pool("all", ["broker"], storage={"type": "ephemeral"})], ["medium single-zone all"]),
        (
            [
                kafka(template={"pod": by_zone(**{"strimzi.io/name": "events-kafka"})}),
                kafka_pool("all", ["controller"]),
            ],
            ["low volume-pinned all"],
        ),
        ([elasticsearch({"name": "all", "count": 3})], ["high quorum-lost logs", "high volume-pinned logs"]),
        ([elasticsearch({"name": "all", "count": 3, "zoneAwareness": {}})], ["low volume-pinned logs"]),
        (
            [elasticsearch(*(in_zone(z, f"eu-west-1{z}") for z in "abc"))],
            [f"low volume-pinned logs-{z}" for z in "abc"],
        ),
        (
            [elasticsearch(*(in_zone(z, f"eu-west-1{z}", config={"node.roles": ["data"]}) for z in "abc"))],
            [f"low volume-pinned logs-{z}" for z in "abc"],
        ),
        ([manifest("Prometheus", "k8s", "monitoring.coreos.com/v1", replicas=2)], ["medium platform-single-zone k8s"]),
        (
            [manifest("Alertmanager", "main", "monitoring.coreos.com/v1", replicas=3, **by_zone(alertmanager="main"))],
            [],
        ),
    ],
)
def test_operators(capfd, documents, findings):
    assert audited(capfd, *documents) == (bool(findings), findings, [])


def test_an_operators_resource_survives_a_snapshot_and_does_not_count_beside_its_pods(capfd):
    run_here(capfd, "snapshot", "--from", save("db.yaml", postgres(), kafka()), "-o", "saved.json")
    assert summary(audit(capfd, "saved.json")) == (1, ["high volume-pinned db"], ["Kafka events"])
    running = pods("Cluster", "db", "a b c", {}, {"cnpg.io/cluster": "db", "cnpg.io/podRole": "instance"})
    ran = audit(capfd, dump(nodes(), running, [postgres()]))
    assert ran.json["judged"] == 1
    assert summary(ran)[2] == []


@pytest.mark.parametrize("scale_down", ["never", "onsuccess"])
def test_a_rollout_takes_its_template_from_a_deployment(capfd, scale_down):
    rollout = manifest(
        "Rollout", "web", ARGO, replicas=6, workloadRef={"kind": "Deployment", "name": "web", "scaleDown": scale_down}
    )
    assert audited(capfd, rollout, workload(replicas=int(scale_down != "never"), pod=spread())) == BLOCKED
    assert audited(capfd, rollout) == (3, [], ["Rollout web"])


def test_a_live_rollout_is_read(bench):
    define(bench, "argoproj.io", "Rollout")
    rollout = workload("canary", 4, "Rollout", ARGO) | {"status": {"observedGeneration": "1"}}
    eventually(
        lambda: bench.kube.find(path := f"/apis/{ARGO}/namespaces/shop/rollouts") and bench.create(path, rollout)
    )
    assert [one["kind"] for one in bench.run("audit", "--format", "json").json["not_judged"]] == ["Rollout"]


@pytest.mark.parametrize(
    "unknown",
    [
        workload("x", kind="CloneSet", api="apps.kruise.io/v1alpha1"),
        workload("x", kind="ReplicaSet"),
        workload("x", kind="ReplicationController", api="v1"),
        manifest("Service", "x", "serving.knative.dev/v1", template={"spec": {"containers": []}}),
        manifest("Database", "x", "example.com/v1", primary={"replicas": 2}),
        manifest("RabbitmqCluster", "x", "rabbitmq.com/v1beta1"),
        manifest("Cluster", "x", "postgresql.cnpg.io/v1", instances="many"),
        manifest("Application", "x", ARGO, source={"path": "apps/x"}),
        manifest("Kustomization", "x", "kustomize.toolkit.fluxcd.io/v1", path="./apps/x"),
    ],
    ids=lambda unknown: unknown["kind"],
)
def test_what_makes_pods_that_cannot_be_seen_is_named_and_can_be_accepted(capfd, unknown):
    assert audited(capfd, workload(), unknown) == (3, [], [f"{unknown['kind']} x"])
    assert summary(audit(capfd, dump([workload(), unknown])))[0] == 3
    accepting = unknown | {
        "metadata": unknown["metadata"] | {"annotations": {"shiftbook/accept": "not-judged: theirs"}}
    }
    assert audited(capfd, workload(), accepting) == (0, [], [f"{unknown['kind']} x"])


def test_what_makes_no_lasting_pod_is_only_noted(capfd):
    topic = manifest("KafkaTopic", "orders", "kafka.strimzi.io/v1", replicas=3)
    policy = manifest("ClusterPolicy", "images", "kyverno.io/v1", rules=[{"containers": []}])
    ran = audit(capfd, save("app.yaml", workload(), topic, policy, workload("once", kind="Job", api="batch/v1")))
    assert summary(ran) == (0, [], [])
    assert "Job shop/once" in ran.out
    assert "KafkaTopic (1) and ClusterPolicy (1)" in ran.out


def test_gitops_whose_workloads_are_in_the_input_is_not_named(capfd):
    save("repo/apps/web/web.yaml", workload(metadata={"labels": {"helm.toolkit.fluxcd.io/name": "web"}}))
    save(
        "repo/gitops.yaml",
        manifest("HelmRelease", "web", "helm.toolkit.fluxcd.io/v2"),
        manifest("Kustomization", "web", "kustomize.toolkit.fluxcd.io/v1", path="./apps/web"),
        manifest("Application", "web", ARGO, sources=[{"path": "apps/web"}]),
    )
    assert summary(audit(capfd, "repo")) == (0, [], [])


def autoscaler(least):
    target = {"kind": "Deployment", "name": "web"}
    return manifest(
        "HorizontalPodAutoscaler", "web", "autoscaling/v2", scaleTargetRef=target, minReplicas=least, maxReplicas=9
    )


@pytest.mark.parametrize(
    ("replicas", "more", "is_running", "desired"),
    [
        (1, [], True, 1),
        (None, [], True, 3),
        (1, [autoscaler(2)], True, 3),
        (None, [autoscaler(4)], True, 4),
        (None, [autoscaler(2)], False, 2),
        (5, [autoscaler(2)], False, 2),
        (
            None,
            [manifest("ScaledObject", "s", "keda.sh/v1alpha1", scaleTargetRef={"name": "web"}, minReplicaCount=4)],
            False,
            4,
        ),
        (None, [], False, 1),
    ],
)
def test_a_manifests_size_is_what_the_cluster_would_give_it(capfd, replicas, more, is_running, desired):
    files = [
        save("app.yaml", workload(replicas=replicas), *more),
        *([dump(nodes(), deployment("web", "a b c"))] if is_running else []),
    ]
    assert run_here(capfd, "forecast", "--from", *files, "--format", "json").json["workloads"][0]["desired"] == desired


@pytest.mark.parametrize(
    ("pod", "surviving"), [({}, 0), (spread(maxSkew=4), 0), (spread(maxSkew=3), 1), (spread(), 2), (SPREAD, 2)]
)
@pytest.mark.parametrize("zone", [[], ["--zone", "eu-west-1b"]])
def test_manifests_are_judged_in_their_worst_placement_for_any_zone(capfd, pod, surviving, zone):
    ran = run_here(
        capfd, "forecast", "--from", save("app.yaml", workload(replicas=4, pod=pod)), *zone, "--format", "json"
    )
    assert {one["surviving"] for one in ran.json["workloads"]} == {surviving}


def test_no_zone_that_was_made_up_is_named(capfd):
    ran = run_here(capfd, "audit", "--from", save("app.yaml", workload(pod={}), postgres()))
    assert "us-west" not in ran.out
    assert "2 workloads judged, 0 not judged" in ran.out
