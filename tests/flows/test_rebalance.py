from support.bench import ZONE_A, eventually

DEPLOYMENTS = "/apis/apps/v1/namespaces/shop/deployments"


def skewed(bench, replicas=6, avoid_the_zone=False):
    """A soft-spread Deployment that was started while the first zone was shifted away."""
    selector = {"matchLabels": {"app": "soft"}}
    spread = {
        "topologyKey": "topology.kubernetes.io/zone",
        "maxSkew": 1,
        "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": selector,
    }
    # With avoid_the_zone, filler pods leave no node there with this much free.
    container = {"name": "app", "image": "app", "resources": {"requests": {"memory": "1Gi"}}}
    template = {
        "metadata": {"labels": {"app": "soft"}},
        "spec": {"containers": [container], "topologySpreadConstraints": [spread]},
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
    if avoid_the_zone:
        for node in bench.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_A}"):
            name = node["metadata"]["name"]
            filler = {"name": "app", "image": "app", "resources": {"requests": {"memory": "13500Mi"}}}
            bench.create(
                "/api/v1/namespaces/shop/pods",
                {"metadata": {"name": name}, "spec": {"nodeName": name, "containers": [filler]}},
            )
    bench.forget_calls()


def budget(bench, **spec):
    path = "/apis/policy/v1/namespaces/shop/poddisruptionbudgets"
    bench.create(path, {"metadata": {"name": "soft"}, "spec": {"selector": {"matchLabels": {"app": "soft"}}, **spec}})
    eventually(lambda: bench.kube.send("GET", f"{path}/soft")["status"]["currentHealthy"])


def evictions(bench):
    return [write for write in bench.writes() if "/eviction" in write]


def test_the_spread_is_restored_within_the_budget(registered):
    skewed(registered, replicas=12)
    budget(registered, maxUnavailable=1)
    ran = registered.do("rebalance")
    assert ran.code == 0, ran.text
    assert registered.spread("soft") == [4, 4, 4, 0]
    assert ran.steps["Rebalance shop/soft"]["details"] == ["0/6/6 → 4/4/4, with 4 evictions."]
    assert not [write for write in registered.writes() if write.startswith("delete") and "/pods/" in write]
    assert registered.journals() == []


def test_it_stops_when_an_eviction_does_not_help(registered):
    skewed(registered, avoid_the_zone=True)
    ran = registered.do("rebalance")
    assert "did not help" in ran.steps["Rebalance shop/soft"]["details"][0]
    assert len(evictions(registered)) == 1


def test_a_budget_that_allows_nothing_is_respected(registered):
    skewed(registered)
    budget(registered, minAvailable=6)
    ran = registered.do("rebalance")
    assert "PDB allows no eviction" in ran.steps["Rebalance shop/soft"]["details"][0]
    assert evictions(registered) == []
