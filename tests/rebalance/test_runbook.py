from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from shiftbook.errors import TimedOut
from support.bench import ZONE_A
from support.drills import JOBS, deploy, descheduler, evict
from support.waiting import eventually

DEPLOYMENTS = "/apis/apps/v1/namespaces/shop/deployments"


def skewed(bench, replicas=6, **spec):
    """A soft-spread Deployment that was started while the first zone was shifted away."""
    selector = {"matchLabels": {"app": "soft"}}
    spread = {
        "topologyKey": "topology.kubernetes.io/zone",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector,
    }
    container = {"name": "app", "image": "app", "resources": {"requests": {"memory": "1Gi"}}}
    template = {
        "metadata": {"labels": {"app": "soft"}},
        "spec": {"containers": [container], "topologySpreadConstraints": [spread], **spec},
    }
    shift = bench.shift("usw2-az2")
    eventually(lambda: len(bench.cordoned()) >= 3)
    bench.create(
        DEPLOYMENTS,
        {"metadata": {"name": "soft"}, "spec": {"replicas": replicas, "selector": selector, "template": template}},
    )
    eventually(lambda: bench.spread("soft") == [0, replicas // 2, replicas // 2, 0])
    refused = bench.do("rebalance")
    assert refused.code == 3
    bench.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: not bench.cordoned() and bench.all_ready())
    bench.forget_calls()


def budget(bench, **spec):
    path = "/apis/policy/v1/namespaces/shop/poddisruptionbudgets"
    bench.create(path, {"metadata": {"name": "soft"}, "spec": {"selector": {"matchLabels": {"app": "soft"}}, **spec}})
    eventually(lambda: bench.kube.send("GET", f"{path}/soft")["status"]["currentHealthy"])


def evictions(bench):
    return [write for write in bench.writes() if "/eviction" in write]


@pytest.mark.smoke("rebalance")
def test_the_spread_is_restored_within_the_budget(registered):
    skewed(registered, replicas=12)
    budget(registered, maxUnavailable=1)
    ran = registered.do("rebalance")
    assert ran.code == 0, ran.text
    assert registered.spread("soft") == [4, 4, 4, 0]
    assert ran.steps["Rebalance shop/soft"]["details"] == ["0/6/6 → 4/4/4, skew 6 → 0, with 4 evictions."]
    assert not [write for write in registered.writes() if write.startswith("delete") and "/pods/" in write]
    assert registered.journals() == []


def test_it_stops_when_an_eviction_does_not_help(registered):
    skewed(registered)
    reluctant = {"key": "reluctant", "effect": "PreferNoSchedule"}  # which the forecast does not weigh
    for node in registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_A}"):
        registered.patch(path := f"/api/v1/nodes/{node['metadata']['name']}", {"spec": {"taints": [reluctant]}})
        registered.callback(registered.patch, path, {"spec": {"taints": None}})
    ran = registered.do("rebalance")
    assert "did not help. It is still uneven" in ran.steps["Rebalance shop/soft"]["details"][0]
    assert len(evictions(registered)) == 1
    assert [name.split()[0] for name in ran.json["still_uneven"]] == ["shop/soft"]


def test_workloads_with_no_spread_are_moved_by_the_real_scheduler_or_named(registered):
    registered.empty("flexible")  # its large pods would make the scheduler's choice turn on which nodes they fill
    shift = registered.shift("usw2-az2")
    eventually(lambda: len(registered.cordoned()) >= 3)
    for name, replicas, spec in (
        ("six", 6, {}),
        ("three", 3, {}),
        ("cache", 3, {"volumes": [{"name": "a", "emptyDir": {}}]}),
    ):
        deploy(registered, name, replicas, **spec)
    registered.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: not registered.cordoned() and registered.all_ready())
    ran = registered.run("rebalance", "--yes")
    assert [registered.spread(name) for name in ("six", "three")] == [[2, 2, 2, 0], [1, 1, 1, 0]], ran.text
    assert "Rebalance on sandbox finished. Left uneven over the zones: shop/cache (0/" in ran.out
    assert "local storage. Give it a zone spread" in ran.out


def test_a_budget_that_allows_nothing_is_respected(registered):
    skewed(registered)
    budget(registered, minAvailable=6)
    ran = registered.do("rebalance")
    assert "PDB allows no eviction" in ran.steps["Rebalance shop/soft"]["details"][0]
    assert evictions(registered) == []


def test_a_replacement_that_never_comes_fails_its_step(registered):
    skewed(registered)
    with patch("shiftbook.rebalance.methods._counts_once_settled", side_effect=TimedOut("No pod became Ready.")):
        ran = registered.do("rebalance")
    assert ran.code == 3
    assert ran.steps["Rebalance shop/soft"]["status"] == "failed"
    assert len(evictions(registered)) == 1


def test_by_a_restart(registered):
    skewed(registered)
    ran = registered.do("rebalance", "--method", "restart")
    assert ran.code == 0
    assert evictions(registered) == []
    assert registered.spread("soft")[0] > 0
    assert ran.steps["Rebalance shop/soft"]["details"][0].startswith("0/3/3 → ")


def test_by_one_pass_of_the_users_descheduler(registered):
    def play_the_descheduler():
        job = eventually(lambda: [j for j in registered.items(JOBS) if j["metadata"]["name"].startswith("shiftbook")])[
            0
        ]
        evict(
            registered,
            registered.items("/api/v1/namespaces/shop/pods", labelSelector="app=soft")[0]["metadata"]["name"],
        )
        pods, own = "/api/v1/namespaces/kube-system/pods", f"job-name={job['metadata']['name']}"
        (pod,) = eventually(lambda: registered.items(pods, labelSelector=own, fieldSelector="status.phase=Running"))
        registered.patch(f"{pods}/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})

    skewed(registered)
    assert "no descheduler CronJob" in registered.do("rebalance", "--method", "descheduler").problems
    descheduler(registered)
    with ThreadPoolExecutor() as others:
        playing = others.submit(play_the_descheduler)
        ran = registered.do("rebalance", "--method", "descheduler")
        playing.result()
    assert ran.code == 0
    assert len(registered.items(JOBS)) == 1
    assert registered.journals() == []
    assert ran.steps["Rebalance shop/soft"]["details"][0].startswith("0/3/3 → 1/")
