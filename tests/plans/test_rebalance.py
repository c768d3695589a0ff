import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftbook.plans.rebalance import plan_rebalance
from support.builders import SOFT_SPREAD, app, node, settings, snapshot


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
        ({"annotations": {"karpenter.sh/do-not-disrupt": "true"}}, "do-not-disrupt"),
        ({"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}, "prefer-no-eviction"),
    ],
)
def test_what_should_not_move_says_why(extra, why):
    (step,) = plan_rebalance(snapshot(app("web", "bbcc", **SOFT_SPREAD, **extra)), settings()).steps
    assert why in step.skipped


def test_a_zone_that_cannot_take_a_pod_is_not_counted():
    web = app("web", "bbcc", **SOFT_SPREAD)
    for closed in (node("a", unschedulable=True), node("a", taints=[{"key": "gpu", "effect": "NoSchedule"}])):
        assert plan_rebalance(snapshot(web, nodes=[closed, node("b"), node("c")]), settings()).changes == []


def test_the_cap_is_for_the_whole_run():
    apps = [app(name, "bbbccc", **SOFT_SPREAD) for name in ("one", "two", "three")]
    plan = plan_rebalance(snapshot(*apps), settings(rebalance={"max_evictions": 3}))
    assert [len(step.changes) for step in plan.steps] == [2, 1, 0]
