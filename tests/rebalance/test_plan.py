import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbook.model.drill_report import InOneZone
from shiftbook.model.labels import HOST, ZONE
from shiftbook.rebalance.offer import advise
from shiftbook.rebalance.plan import plan_rebalance
from support.builders import SOFT_SPREAD, app, node, settings, snapshot
from support.clusters import PREFERRED, containers, deployment, load, node_class, nodes, pool, ref, spread, terms


@given(st.lists(st.integers(0, 9), min_size=3, max_size=3))
def test_it_evicts_the_fewest_pods_that_even_the_spread(counts):
    zones = "".join(zone * count for zone, count in zip("abc", counts, strict=True))
    plan = plan_rebalance(snapshot(app("web", zones, **SOFT_SPREAD)), settings())
    share, extra = divmod(sum(counts), 3)
    even = [share + (index < extra) for index in range(3)]
    fewest = sum(max(0, has - keeps) for has, keeps in zip(sorted(counts, reverse=True), even, strict=True))
    assert len({eviction.pod for eviction in plan.changes}) == len(plan.changes) == fewest


@pytest.mark.parametrize(
    ("extra", "why"),
    [
        ({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]}, "bound to volumes"),
        ({"volumes": [{"emptyDir": {}}]}, "local storage"),
        ({"priority": 2_000_000_000}, "system-critical"),
        ({"priority": 10_000}, "priority_threshold"),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "do-not-disrupt"),
        ({"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}, "prefer-no-eviction"),
    ],
)
def test_what_should_not_move_says_why(extra, why):
    (step,) = plan_rebalance(snapshot(app("web", "bbcc", **SOFT_SPREAD, **extra)), settings()).steps
    assert why in step.skipped


SCRATCH = {"volumes": [{"emptyDir": {}}]}


@pytest.mark.parametrize(
    ("extra", "moves"),
    [
        (SCRATCH, 1),
        ({"priority": 2_000_000_000}, 1),
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, 0),
    ],
)
def test_a_drill_moves_back_only_the_workloads_whose_pods_it_took(extra, moves):
    cluster = snapshot(*(app(name, "bb", **SOFT_SPREAD, **extra) for name in ("taken", "untouched")))
    plan = plan_rebalance(cluster, settings(), displaced={ref("taken")})
    assert [len(step.changes) for step in plan.steps] == [moves, 0]


def test_rebalance_is_advised_only_for_what_it_would_move():
    apps = {"plain": {}, "cache": SCRATCH, "pinned": {"nodeSelector": {ZONE: "b"}}}
    cluster = snapshot(*(app(name, "bb", **SOFT_SPREAD, **extra) for name, extra in apps.items()))
    advise(found := [InOneZone(f"shop/{name}", "b", "") for name in apps], cluster, settings())
    assert [one.command[:32] for one in found] == ["shiftbook rebalance", "kubectl -n shop delete pod cache", ""]
    assert [bool(one.obstacle) for one in found] == [False, False, True]


def test_a_zone_that_cannot_take_a_pod_is_not_counted():
    web = app("web", "bbcc", **SOFT_SPREAD)
    for closed in (node("a", unschedulable=True), node("a", taints=[{"key": "gpu", "effect": "NoSchedule"}])):
        assert plan_rebalance(snapshot(web, nodes=[closed, node("b"), node("c")]), settings()).changes == []


def test_the_cap_is_for_the_whole_run():
    apps = [app(name, "bbbccc", **SOFT_SPREAD) for name in ("one", "two", "three")]
    plan = plan_rebalance(snapshot(*apps), settings(rebalance={"max_evictions": 3}))
    assert [len(step.changes) for step in plan.steps] == [2, 1, 0]


def planned(*parts):
    objects = load(*parts)
    for workload in objects.workloads:
        status = workload.status
        status.replicas = status.updated_replicas = status.ready_replicas = workload.spec.replicas
    return plan_rebalance(snapshot(by_kind=objects.by_kind, zones=objects.node_zones), settings())


def test_field_case_23_evicts_only_what_lands_better():
    both = spread()["topologySpreadConstraints"] + spread(key=HOST)["topologySpreadConstraints"]
    names = "a1 a2 a3 a4 a5 b1 b2 c1 c2"
    (step,) = planned(nodes(names), deployment("web", names, topologySpreadConstraints=both)).steps
    assert step.changes == []
    assert "It stays at 5/2/2" in step.skipped


def test_a_zone_with_no_node_and_whether_karpenter_would_launch_one():
    soft, karpenter = spread(whenUnsatisfiable="ScheduleAnyway"), (pool(), node_class())
    (step,) = planned(nodes("b c"), deployment("web", "b b c c", **soft), *karpenter).steps
    assert "a has no node for it. Karpenter would not launch one" in step.skipped
    (step,) = planned(nodes("b c"), deployment("web", "b b c c", **spread(minDomains=3)), *karpenter).steps
    assert len(step.changes) == 1
    assert step.notes[1] == "Karpenter would launch a node in a."


def test_workloads_do_not_count_on_the_same_room():
    big = {"containers": containers(3)}
    apps = [
        deployment(name, f"b{n} b{n + 1}", **spread(name, whenUnsatisfiable="ScheduleAnyway"), **big)
        for name, n in (("one", 1), ("two", 3))
    ]
    assert [len(step.changes) for step in planned(nodes("a b1 b2 b3 b4"), *apps).steps] == [1, 0]


def test_not_until_the_zone_is_schedulable():
    plan = planned(nodes("a", unschedulable=True), nodes("b c"), deployment("web", "b b c c", **spread()))
    assert plan.blockers == ["a is not schedulable yet: all its nodes are cordoned or not Ready."]


IN_B = {
    "affinity": {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": terms(ZONE, "b")["nodeSelectorTerms"][0]}]}}
}


@pytest.mark.parametrize(
    ("on", "spec", "expected"),
    [
        ("b b b c c c", {}, "0/3/3 → 2/2/2"),
        ("b b c", {}, "0/2/1 → 1/1/1"),
        ("b b b c c c", spread(whenUnsatisfiable="ScheduleAnyway", maxSkew=3), "0/3/3 → 2/2/2"),
        (
            "b b c",
            spread(key=HOST, maxSkew=5),
            "the scheduler might not choose a for a replacement. Give it a zone spread",
        ),
        ("b b c", IN_B, "would draw a replacement to b. Remove that. Without b it would have 1, and it needs 2."),
        ("b b", {"nodeSelector": {ZONE: "b"}}, "it may run only in b. Widen"),
        ("b b c", {"priority": 10_000}, "priority_threshold. Give it a zone spread"),
        ("b b c c", {}, "none has more pods in one zone than a drill accepts"),
    ],
)
def test_a_workload_that_would_fail_a_drill_is_moved_or_named_with_its_cure(on, spec, expected):
    (step,) = planned(nodes(), deployment("web", on, **spec)).steps
    assert expected in (step.notes[0] if step.changes else step.skipped)


def test_with_no_spread_a_much_fuller_node_would_not_be_chosen():
    filler = deployment(
        "filler", "a", containers=[{"name": "a", "resources": {"requests": {"cpu": 3.5, "memory": "15Gi"}}}]
    )
    (step,) = planned(nodes("a b1 b2 b3 c1 c2"), filler, deployment("web", "b1 b2 c1")).steps
    assert step.changes == []
    assert "might not choose a" in step.skipped


@pytest.mark.parametrize(("own", "evictions"), [({}, 24), ({"max_evictions": 5}, 5)])
def test_after_a_drill_only_its_workloads_move_and_the_default_cap_has_room_for_them(own, evictions):
    picture = snapshot(app("web", "bc" * 36, **SOFT_SPREAD), app("other", "bbbccc", **SOFT_SPREAD))
    plan = plan_rebalance(picture, settings(rebalance=own), moved={ref("web"): 24})
    assert [one.workload.name for one in plan.skewed] == ["web"]
    assert len(plan.changes) == evictions
