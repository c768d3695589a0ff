from concurrent.futures import ThreadPoolExecutor

from support.bench import ZONE_A
from support.drills import JOBS, descheduler, evict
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
    elsewhere = {"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "NotIn", "values": [ZONE_A]}]}
    preferences = [{"weight": 100, "preference": elsewhere}]  # which the forecast does not weigh
    crowded = {"name": "app", "image": "app", "resources": {"requests": {"memory": "12Gi"}}}
    skewed(registered, affinity={"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferences}})
    for node in registered.items("/api/v1/nodes", labelSelector=f"topology.kubernetes.io/zone={ZONE_A}"):
        name = node["metadata"]["name"]
        registered.create(
            "/api/v1/namespaces/shop/pods",
            {"metadata": {"name": name}, "spec": {"nodeName": name, "containers": [crowded]}},
        )
    ran = registered.do("rebalance")
    assert "did not help" in ran.steps["Rebalance shop/soft"]["details"][0]
    assert len(evictions(registered)) == 1


def test_a_budget_that_allows_nothing_is_respected(registered):
    skewed(registered)
    budget(registered, minAvailable=6)
    ran = registered.do("rebalance")
    assert "PDB allows no eviction" in ran.steps["Rebalance shop/soft"]["details"][0]
    assert evictions(registered) == []


def test_by_a_restart(registered):
    skewed(registered)
    ran = registered.do("rebalance", "--method", "restart")
    assert (ran.code, evictions(registered), registered.spread("soft")[0] > 0) == (0, [], True)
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
    assert (ran.code, len(registered.items(JOBS)), registered.journals()) == (0, 1, [])
    assert ran.steps["Rebalance shop/soft"]["details"][0].startswith("0/3/3 → 1/")
