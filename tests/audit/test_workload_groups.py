"""Applications of several workloads, their voters, their storage, and the webhooks in their way."""

import pytest

from shiftbook.model.labels import ZONE
from support.clusters import (
    audited,
    containers,
    counts,
    deployment,
    mount,
    node_class,
    nodes,
    outlook,
    stateful_set,
    thing,
)

COMPONENT, INSTANCE = "app.kubernetes.io/component", "app.kubernetes.io/instance"


def labelled(parts, **labels):
    for part in (part for part in parts if part["kind"] == "Pod"):
        part["metadata"]["labels"] = part["metadata"]["labels"] | labels
    return parts


def above_low(*parts):
    return [f"{one.rule} {one.subject.name}" for one in audited(nodes(), *parts).findings if one.severity != "low"]


def per_zone(zones="abc", **more):
    return [
        deployment(f"web-{zone}", f"{zone} {zone}", labels={"tier": "web"}, nodeSelector={ZONE: zone}, **more)
        for zone in zones
    ]


SERVICE = [thing("Service", "web", spec={"selector": {"tier": "web"}})]
BUDGET = [thing("PodDisruptionBudget", "web", spec={"selector": {"matchLabels": {"tier": "web"}}})]


@pytest.mark.parametrize("front", [SERVICE, BUDGET])
def test_workloads_behind_one_front_stand_in_for_each_other(front):
    assert above_low(*per_zone(), front) == []
    assert len(above_low(*per_zone())) == 3


@pytest.mark.parametrize(
    "unlike", [{"containers": containers(image="other")}, {"labels": {"tier": "web", COMPONENT: "compactor"}}]
)
def test_an_unlike_part_behind_the_same_service_is_on_its_own(unlike):
    alone = deployment("alone", "c c", **{"labels": {"tier": "web"}} | unlike)
    assert above_low(*per_zone(), alone, SERVICE) == ["single-zone alone"]


def voters(name, on, image, **labels):
    return labelled(stateful_set(name, on, containers=containers(image=image)), **{INSTANCE: "one"} | labels)


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([voters(f"zk-{zone}", zone, "zookeeper") for zone in "abc"], []),
        ([voters("zk-1", "a a", "zookeeper"), voters("zk-2", "b", "zookeeper")], ["quorum-lost zk-1"]),
        (
            [voters("db", "a b", "mongodb"), voters("judge", "a", "mongodb", **{COMPONENT: "arbiter"})],
            ["quorum-lost db"],
        ),
        (
            [voters("db", "a b", "mongodb"), voters("other", "a b c", "mongodb", **{INSTANCE: "two"})],
            ["quorum-lost db"],
        ),
        ([voters("es-master", "a b c", "elasticsearch"), voters("es-data", "a a b", "elasticsearch")], []),
        (
            [voters("os-master", "a a b", "opensearch"), voters("os-data", "a b c", "opensearch")],
            ["quorum-lost os-master"],
        ),
    ],
)
def test_quorum_is_counted_among_the_voters(parts, expected):
    assert above_low(*parts) == expected


@pytest.mark.parametrize(
    ("csi", "parameters", "zones"),
    [
        ({"driver": "fsx.csi.aws.com"}, {}, []),
        ({"driver": "fsx.csi.aws.com"}, {"subnetId": "subnet-b"}, ["b"]),
        ({"driver": "fsx.openzfs.csi.aws.com"}, {"DeploymentType": '"SINGLE_AZ_1"'}, []),
        ({"driver": "s3.csi.aws.com", "volumeAttributes": {"bucketName": "data--usw2-az1--x-s3"}}, {}, []),
        ({"driver": "fsx.openzfs.csi.aws.com"}, {"DeploymentType": '"MULTI_AZ_1"'}, None),
        ({"driver": "efs.csi.aws.com"}, {}, None),
    ],
)
def test_storage_in_one_zone_with_no_node_affinity(csi, parameters, zones):
    storage = [
        thing("StorageClass", "shared", provisioner=csi["driver"], parameters=parameters),
        thing("PersistentVolume", "pv", spec={"csi": csi}),
        thing("PersistentVolumeClaim", "data", spec={"volumeName": "pv", "storageClassName": "shared"}),
    ]
    parts = nodes(), node_class(), storage, deployment("web", "a b c", volumes=[mount("data")])
    assert [one.zones for one in audited(*parts).findings] == ([] if zones is None else [zones])
    assert outlook(*parts, zone="b").certain == (zones is None)


@pytest.mark.parametrize(
    ("operation", "resource", "selector", "expected"),
    [
        ("CREATE", "pods/binding", {}, (2, 2, 1)),
        ("CREATE", "*/binding", {}, (2, 2, 1)),
        ("CREATE", "pods/*", {}, (2, 2, 0)),
        ("CREATE", "pods/binding", {"matchLabels": {"app": "web"}}, (2, 3, 0)),
        ("DELETE", "pods", {}, (2, 2, 0)),
        ("UPDATE", "pods/status", {}, (2, 2, 0)),
        ("CREATE", "pods/eviction", {}, (2, 3, 0)),
    ],
)
def test_a_webhook_in_the_way_of_a_replacement(operation, resource, selector, expected):
    rule = {"operations": [operation], "apiGroups": [""], "resources": [resource]}
    hook = {
        "clientConfig": {"service": {"namespace": "shop", "name": "hook"}},
        "rules": [rule],
        "objectSelector": selector,
    }
    guard = [
        thing("ValidatingWebhookConfiguration", "hook", webhooks=[hook]),
        thing("Service", "hook", spec={"selector": {"app": "hook"}}),
    ]
    parts = deployment("web", "a b c"), deployment("hook", "c"), guard
    assert counts(nodes(), *parts) == expected
    assert ("webhook-single-zone hook" in above_low(*parts)) == (expected[1] == 2)
