"""A patch does no harm on the way. The real control plane judges each kind."""

import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from shiftbook.errors import NotFound
from shiftbook.forecast.admission import UNREACHABLE
from shiftbook.forecast.rolling_update import harmful_updates
from shiftbook.model.labels import HOST, ZONE
from shiftbook.sandbox.programs import find_programs
from support.clusters import (
    PREFERRED,
    REQUIRED,
    apart,
    audited,
    containers,
    deployment,
    load,
    nodes,
    ref,
    spread,
    terms,
)
from support.drills import deploy
from support.holds import DEPLOYMENTS, HPAS
from support.waiting import eventually

ONE_BY_ONE = {"maxSurge": 0, "maxUnavailable": 1}
PODS = "/api/v1/namespaces/shop/pods"
POOL = "/apis/karpenter.sh/v1/nodepools/default"


def with_strategy(parts, **strategy):
    parts[0]["spec"]["strategy"] = strategy
    return parts


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ((nodes(), deployment("web", "a b c", **apart())), "with a strategy"),
        ((nodes(), deployment("web", "a b c", **apart(key=HOST))), "with a strategy"),
        ((nodes(), with_strategy(deployment("web", "a b c", **apart()), rollingUpdate=ONE_BY_ONE)), "alone"),
        ((nodes(), deployment("web", "a a b b c c", **spread())), "alone"),
        ((nodes("a b"), deployment("web", "a b", **apart())), "never finish"),
        ((nodes(), with_strategy(deployment("web", "a a b b c c", **spread()), type="Recreate")), "Recreate"),
    ],
)
def test_a_patch_has_the_strategy_that_it_needs_or_is_not_written(parts, expected):
    found = audited(*parts)
    if expected in ("alone", "with a strategy"):
        assert ["strategy" in one.patch.body["spec"] for one in found.proven] == [expected != "alone"]
    else:
        assert found.proven == []
        assert expected in found.findings[0].fix


def test_a_pod_that_is_stuck_on_a_dead_node_is_not_rolled_again():
    (dead,) = nodes("a", taints=[{"key": UNREACHABLE, "effect": one} for one in ("NoSchedule", "NoExecute")])
    dead["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    objects = load(
        [dead], nodes("b c"), with_strategy(deployment("web", "b a! c", **spread()), rollingUpdate=ONE_BY_ONE)
    )
    assert "would never finish" in harmful_updates(objects, {ref("web"): objects.workloads[0]})[ref("web")]


def has_rolled_out(bench):
    """The scheduler of 1.34 takes five minutes to notice that a repelling pod has gone. A new pod is tried at once."""
    for pod in bench.items(PODS, labelSelector="app=apart", fieldSelector="spec.nodeName="):
        if pod["status"].get("conditions"):
            with suppress(NotFound):
                bench.kube.send("DELETE", f"{PODS}/{pod['metadata']['name']}")
    return bench.all_ready()


def apply_patches(bench, folder):
    """Returns the rules that they cure."""
    bench.run("audit", "--patches", folder)
    files = [path.read_text() for path in sorted(Path(folder).iterdir())]
    for command in (line[2:] for text in files for line in text.splitlines() if line.startswith("# kubectl")):
        subprocess.run(f"{find_programs(None)}/{command}", shell=True, check=True, cwd=folder)
    eventually(lambda: has_rolled_out(bench))
    return {text[2:].partition(":")[0] for text in files}


def test_each_kind_rolls_out_on_the_real_control_plane_and_cures_its_finding(bench):
    bench.callback(
        bench.patch, f"{DEPLOYMENTS}/strict", {"spec": {"template": bench.deployment("strict")["spec"]["template"]}}
    )
    deploy(bench, "apart", 3, **apart("apart"))
    deploy(bench, "alone", 1)
    spreads = spread("typo", whenUnsatisfiable="ScheduleAnyway")["topologySpreadConstraints"]
    deploy(bench, "typo", 3, topologySpreadConstraints=spreads + spread("tpyo", HOST)["topologySpreadConstraints"])
    deploy(bench, "capped", 3, **spread("capped", whenUnsatisfiable="ScheduleAnyway"))
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "capped"}
    bench.create(
        HPAS, {"metadata": {"name": "capped"}, "spec": {"scaleTargetRef": target, "minReplicas": 3, "maxReplicas": 3}}
    )
    cured = apply_patches(bench, "fixes")
    assert cured == {
        "spread-blocks-recovery",
        "anti-affinity-blocks-recovery",
        "single-zone",
        "spread-selects-nothing",
        "hpa-ceiling",
    }
    assert not cured & {one["rule"] for one in bench.run("audit", "--format", "json").json["findings"]}

    bench.scale("flexible", 12)
    eventually(bench.all_ready)
    bench.callback(bench.patch, POOL, {"spec": {"limits": bench.kube.find(POOL)["spec"].get("limits")}})
    in_pool = bench.items("/api/v1/nodes", labelSelector="karpenter.sh/nodepool=default")
    bench.patch(POOL, {"spec": {"limits": {"cpu": sum(int(node["status"]["capacity"]["cpu"]) for node in in_pool)}}})
    assert "nodepool-limit" in apply_patches(bench, "more")
    assert "nodepool-limit" not in bench.run("audit", "--format", "json").out


@pytest.mark.parametrize(
    ("parts", "why"),
    [
        (
            deployment("cache", "a", containers=containers(image="public.ecr.aws/docker/library/redis:7")),
            "its own data",
        ),
        (deployment("db", "a", containers=containers(ports=[{"containerPort": 5432}])), "port 5432"),
        (with_strategy(deployment("web", "a"), type="Recreate"), "Recreate"),
        (with_strategy(deployment("web", "a"), rollingUpdate=ONE_BY_ONE), "maxSurge is 0"),
        (deployment("celery-beat", "a"), '"beat"'),
        (deployment("web", "a"), ""),
        (deployment("exporter", "a", containers=containers(image="redis-exporter")), ""),
    ],
)
def test_a_second_replica_is_written_only_where_nothing_says_that_it_is_unsafe(parts, why):
    found = audited(nodes(), parts)
    assert [one.patch.body["spec"]["replicas"] for one in found.proven] == ([] if why else [2])
    assert why in found.findings[0].fix
    assert ("may not be safe" in found.findings[0].fix) == bool(why)


@pytest.mark.parametrize("from_manifests", [False, True])
@pytest.mark.parametrize(
    "affinity",
    [
        {
            "nodeAffinity": {
                PREFERRED: [{"weight": 100, "preference": terms(ZONE, "us-west-2a")["nodeSelectorTerms"][0]}]
            }
        },
        {
            "podAffinity": {
                PREFERRED: [{"weight": 100, "podAffinityTerm": apart()["affinity"]["podAntiAffinity"][REQUIRED][0]}]
            }
        },
    ],
)
def test_no_spread_is_promised_against_a_preferred_affinity(affinity, from_manifests):
    zones = [nodes(letter, labels={ZONE: f"us-west-2{letter}"}) for letter in "abc"]
    web = deployment("web", "a a a", affinity=affinity)
    found = audited(web[:1]) if from_manifests else audited(*zones, web)
    assert found.proven == []
    assert "can outweigh a spread" in found.findings[0].fix
