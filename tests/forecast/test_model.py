"""What the judged cases and the field cases leave out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbook.errors import BadInput
from shiftbook.forecast.resources import PackedResources
from shiftbook.model.labels import HOST, NODE_POOL
from shiftbook.model.quantities import milli
from support.clusters import (
    apart,
    containers,
    counts,
    deployment,
    mount,
    node_class,
    nodes,
    outlook,
    pods,
    pool,
    spread,
    stateful_set,
    thing,
    volume,
)

BIG = {"containers": containers("3")}


@pytest.mark.parametrize(
    ("spellings", "amount"),
    [
        (["500m", "0.5", ".5", 0.5, "5e-1", "+500m", "500000u", "500000000n"], 500),
        (["1Gi", "1024Mi", 2**30, "1073741824000m", "0.0009765625Ti"], 2**30 * 1000),
        (["129M", "129e6", "129E+6", "129000k", "0.129G", 129e6], 129 * 10**9),
        (["1E", "1e18", "1000P"], 10**21),
        (["1n", "0.0001"], 1),
    ],
)
def test_every_spelling_of_a_quantity(spellings, amount):
    assert {milli(spelling) for spelling in spellings} == {amount}


@pytest.mark.parametrize("text", ["", "1GB", "1K", "-1", "1e999999", "1,5", "٣", float("nan")])
def test_what_is_not_a_quantity(text):
    with pytest.raises(ValueError, match="not a quantity"):
        milli(text)


@given(st.lists(st.tuples(*[st.integers(0, 10**22)] * 3), min_size=2, max_size=2))
def test_packed_amounts_compare_as_plain_ones_do(rows):
    packed_resources = PackedResources([])
    room, used, wanted = (dict(zip(["cpu", "memory"], column, strict=True)) for column in zip(*rows, strict=True))
    after = packed_resources.room(room) - packed_resources.demand(used) - packed_resources.demand(wanted)
    for name, guard in packed_resources.borrow_bits.items():
        left = room[name] - used[name] - wanted[name]
        assert packed_resources.left(after, name) == left
        assert bool(after & guard) == (left >= 0)


@pytest.mark.parametrize(
    ("spec", "room", "lacks"),
    [
        ({"overhead": {"cpu": "950m"}}, {"cpu": 1}, "CPU"),
        ({"resources": {"requests": {"cpu": 2}}}, {"cpu": 1}, "CPU"),
        ({"containers": [{"resources": {"limits": {"memory": "17Gi"}}}]}, {}, "memory"),
        ({"containers": [{"resources": {"limits": {"nvidia.com/gpu": 1}}}]}, {}, "nvidia.com/gpu"),
        ({}, {"pods": 0}, "pod slots"),
    ],
)
def test_what_a_node_lacks_is_named(spec, room, lacks):
    (reason,) = outlook(nodes("a", room=room), nodes("c"), deployment("web", "c", **spec)).reasons
    assert reason.text == f"1 pod Pending: no node has enough {lacks}."


@pytest.mark.parametrize(("limit", "settled"), [(1, 1), (2, 2)])
def test_attach_limits(limit, settled):
    driver = thing("CSINode", "a", spec={"drivers": [{"name": "ebs.csi.aws.com", "allocatable": {"count": limit}}]})
    assert outlook(nodes(), stateful_set("web", "a -", volumes="a a"), [driver]).settled == settled


def test_a_read_write_once_pod_claim_is_held_by_the_terminating_pod():
    shared = volume("data", modes=["ReadWriteOncePod"])
    shared[0]["spec"]["csi"]["driver"] = "efs.csi.aws.com"
    cluster = nodes(), deployment("web", "c", volumes=[mount("data")]), shared
    assert counts(*cluster) == (0, 0, 1)
    assert counts(*cluster, scenario="removed") == (0, 1, 0)


@pytest.mark.parametrize(("scope", "settled"), [({}, 1), ({"namespaces": ["shop"]}, 0), ({"namespaceSelector": {}}, 0)])
def test_anti_affinity_of_others_repels_in_the_namespaces_it_names(scope, settled):
    loner = deployment("loner", "a", "elsewhere", **apart("web", **scope))
    assert outlook(nodes("a c"), deployment("web", "c"), loner).settled == settled


def test_a_limit_range_newer_than_the_pods_applies_to_their_replacements():
    limits = thing("LimitRange", "defaults", spec={"limits": [{"type": "Container", "default": {"memory": "20Gi"}}]})
    assert counts(nodes(), deployment("web", "a c"), [limits]) == (1, 1, 1)


@pytest.mark.parametrize(("policy", "expected"), [("OrderedReady", (2, 2, 0)), ("Parallel", (2, 4, 0))])
def test_ordered_ready_stops_at_the_first_stuck_pod(policy, expected):
    assert counts(nodes(), stateful_set("web", "a c b", policy=policy), scale=5) == expected


def test_a_workload_scaled_up_from_nothing_is_made_from_its_template():
    priority = thing("PriorityClass", "high", value=10)
    found = outlook(
        nodes("a c"),
        deployment("filler", "a", **BIG),
        deployment("web", "", priorityClassName="high", **BIG),
        [priority],
        scale=2,
    )
    assert found.settled == 1
    assert found.pending == 1
    assert found.certain is True


@pytest.mark.parametrize(
    ("owner", "labels", "kind", "settled", "certain"),
    [
        ("ReplicaSet", {"rollouts-pod-template-hash": "h"}, "Rollout", 2, True),
        ("StrimziPodSet", {}, "StrimziPodSet", 1, False),
    ],
)
def test_pods_of_other_controllers_are_grouped_under_their_owner(owner, labels, kind, settled, certain):
    found = outlook(nodes(), pods(owner, "web-h" if labels else "web", "a c", {}, labels))
    assert found.ref.kind == kind
    assert found.desired == 2
    assert found.settled == settled
    assert found.certain == certain


@pytest.mark.parametrize(
    ("spec", "assumption"),
    [({"schedulerName": "volcano"}, "volcano"), ({"resourceClaims": [{"name": "gpu"}]}, "resource claims")],
)
def test_what_is_not_modelled_is_not_certain(spec, assumption):
    assert [assumption in text for text in outlook(nodes(), deployment("web", "a c", **spec)).assumptions] == [True]
    assert outlook(nodes(), deployment("web", "a b", **spec)).certain


@pytest.mark.parametrize("bystanders", [0, 25_000], ids=["by trials", "by margin"])
def test_a_race_for_the_last_seat_is_not_certain(bystanders):
    rivals = deployment("web", "c1", **BIG), deployment("api", "c2", **BIG)
    crowd = pods("DaemonSet", "agent", "b " * bystanders, {}, {})
    assert not outlook(nodes("a c1 c2"), *rivals, nodes("b", cpu=0), crowd).certain
    assert outlook(nodes("a1 a2 a3 c1 c2"), *rivals, nodes("b", cpu=0), crowd).certain


@pytest.mark.parametrize(
    ("spec", "pools", "with_launches"),
    [
        ({}, pool(), 2),
        ({}, pool(zones="c"), 1),
        ({}, pool() + node_class("c"), 1),
        ({}, pool(taints=[{"key": "gpu", "effect": "NoSchedule"}]), 1),
        ({"tolerations": [{"key": "gpu"}]}, pool(taints=[{"key": "gpu", "effect": "NoSchedule"}]), 2),
        ({"nodeSelector": {"team": "x"}}, pool(), 1),
        ({"nodeSelector": {"team": "x"}}, pool(requirements=[{"key": "team", "operator": "Exists"}]), 2),
        ({"nodeSelector": {"kubernetes.io/arch": "arm64"}}, pool(), 2),
        ({"nodeSelector": {NODE_POOL: "other"}}, pool(), 1),
        (apart(key=HOST), pool(), 2),
        (spread(key=HOST), pool(), 2),
    ],
)
def test_what_karpenter_would_launch(spec, pools, with_launches):
    found = outlook(nodes("a c"), deployment("web", "a c", **BIG, **spec), pools)
    assert (found.settled, found.with_launches) == (1, with_launches)


def test_an_absurd_number_of_replicas_is_refused():
    with pytest.raises(BadInput, match="shop/web wants 2,000,000,000 pods"):
        outlook(nodes(), deployment("web", "a"), scale=2 * 10**9)


def test_a_pod_on_a_node_that_is_dead_already_is_replaced_too():
    dead = nodes("a2", taints=[{"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}])
    dead[0]["status"] = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    assert counts(nodes(), dead, deployment("web", "a2! b c")) == (1, 3, 0)


def test_an_ephemeral_volume_follows_its_class():
    there = [{"matchLabelExpressions": [{"key": "topology.kubernetes.io/zone", "values": ["c"]}]}]
    scratch = {"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": {"storageClassName": "local"}}}}
    cluster = (
        nodes(),
        deployment("web", "c", volumes=[scratch]),
        [thing("StorageClass", "local", allowedTopologies=there)],
    )
    assert counts(*cluster) == (0, 0, 1)


def test_pods_that_were_resized_are_not_certain():
    assert not outlook(nodes(), deployment("web", "a c", **BIG)[:1], deployment("web", "a c")[1:]).certain


def test_a_large_zone_takes_longer_to_evict():
    many = nodes(" ".join(f"c{number}" for number in range(100)))
    assert round(outlook(nodes("a"), many, deployment("web", "c0")).recovery_seconds / 60) == 23


@pytest.mark.parametrize(
    ("key", "value", "with_launches"),
    [("node.kubernetes.io/instance-type", "g5.xlarge", 0), ("eks.amazonaws.com/compute-type", "auto", 1)],
)
def test_a_label_that_the_pool_does_not_state(key, value, with_launches):
    general = pool(
        requirements=[{"key": "karpenter.k8s.aws/instance-category", "operator": "In", "values": ["c", "m"]}]
    )
    cluster = nodes("c", labels={key: value, NODE_POOL: "default"}), nodes("a"), general
    assert outlook(*cluster, deployment("web", "c", nodeSelector={key: value})).with_launches == with_launches
