from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from shiftbook.capacity.calculation import CapacityRequest, plan_capacity
from shiftbook.capacity.report import describe_capacity
from shiftbook.model.labels import HOST, INSTANCE_TYPE, NODE_POOL
from shiftbook.model.load import ObservedPeak
from support.builders import settings
from support.clusters import (
    apart,
    containers,
    deployment,
    dump,
    load,
    node_class,
    nodes,
    pool,
    ref,
    spread,
    stateful_set,
    thing,
)
from support.commands import run_here

LABELS = {NODE_POOL: "default", INSTANCE_TYPE: "m6i.xlarge"}
CLUSTER = nodes("a1 a2 b1 b2 c1 c2", labels=LABELS), pool(), node_class()
ON = "a1 a1 a2 a2 b1 b1 b2 b2 c1 c1 c2 c2"
FULL = deployment("web", ON, containers=containers(2))
SPREAD = deployment("web", ON, containers=containers(2), **spread())
M6I = {"key": INSTANCE_TYPE, "operator": "In", "values": ["m6i.xlarge"]}
ONE_TYPE = pool(requirements=[M6I])
TO_THE_BUFFER = {"key": "capacity-purpose", "value": "n1-buffer"}


def capacity(capfd, *parts, flags=()):
    return run_here(capfd, "capacity", "--from", dump(*CLUSTER, *parts), "--format", "json", *flags)


def row(ran, size="today"):
    found = ran.json[size][0]
    return found["pods"], found["cpu"], found["pods_with_no_room"], found["nodes"]


def kinds(ran):
    return [manifest["kind"] for manifest in ran.json["manifests"]]


def hpa(most):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "maxReplicas": most}
    return [thing("HorizontalPodAutoscaler", "web", spec=spec)]


def seats(ran):
    return [manifest["spec"]["replicas"] for manifest in ran.json["manifests"] if manifest["kind"] == "Deployment"]


def costs(ran):
    return [ran.json[part]["nodes"] for part in ("growth", "survival")]


def test_the_sum_today_and_at_the_hpas_maximum(capfd):
    ran = capacity(capfd, SPREAD, hpa(18), ONE_TYPE)
    assert len(ran.json["today"]) == 6
    assert row(ran) == (2, 4, 2, {"m6i.xlarge": 1})
    assert row(ran, "peak") == (3, 6, 3, {"m6i.xlarge": 2})
    assert (ran.json["size"], costs(ran), seats(ran)) == ("today's size", [0, 3], [2, 2, 2])
    said = run_here(capfd, "capacity", "--from", "cluster.json").err
    assert "its maximum, the cluster needs 3 nodes to grow, and 6 more to survive" in " ".join(said.split())
    assert capacity(capfd, FULL, hpa(18), flags=("--peak", "now")).json["peak"] is None
    assert capacity(capfd, FULL, hpa(6000)).json["peak"] is None


@pytest.mark.parametrize("peak", ["hpa", "shop/web=24", "2x"])
def test_a_peak_needs_the_same_spare_capacity_as_a_cluster_that_has_that_size(capfd, peak):
    grown = capacity(capfd, SPREAD, hpa(24), ONE_TYPE, flags=("--peak", peak))
    names = [zone + number for zone in "abc" for number in "1234"]
    web = deployment("web", " ".join(names * 2), containers=containers(2), **spread())
    real = capacity(capfd, nodes(" ".join(names), labels=LABELS), web, ONE_TYPE)
    assert costs(grown) == [6, 6]
    assert grown.json["peak"] == real.json["today"]
    for part in ("survival", "cost", "manifests", "patches"):
        assert grown.json[part] == real.json[part]


def test_the_observed_peak_is_the_default_and_is_in_the_headline():
    objects = load(*CLUSTER, SPREAD, ONE_TYPE)
    objects.peak = ObservedPeak(datetime(2026, 11, 27, 18, tzinfo=UTC), [(ref("web"), 24)])
    found = plan_capacity(objects, settings(), CapacityRequest())
    assert (found.sized_for.growth.total, found.sized_for.survival.total) == (6, 6)
    assert describe_capacity(found)[0].text.startswith("At the peak of 2026-11-27")
    assert plan_capacity(objects, settings(), CapacityRequest(peak=["now"])).sized_for.survival.total == 3


@pytest.mark.parametrize(
    ("pools", "pods", "not_launched"), [([], 12, 6), (pool(limits={"cpu": 36}, requirements=[M6I]), 6, 3)]
)
def test_pods_that_get_no_node_with_every_zone_are_a_cost_of_growing(capfd, pools, pods, not_launched):
    arguments = ("capacity", "--from", dump(CLUSTER[0], pools, node_class(), SPREAD), "--peak", "2x")
    ran = run_here(capfd, *arguments, "--format", "json")
    assert costs(ran) == [6, 6]
    assert ran.json["growth"]["pods_with_no_room"] == pods
    assert ran.json["growth"]["nodes_not_launched"] == not_launched
    said = " ".join(run_here(capfd, *arguments).text.split())
    assert f"{pods} pods of shop/web cannot run even with every zone" in said
    assert f"The growth includes {not_launched} nodes that Karpenter would not launch." in said


def test_a_guessed_instance_type_in_the_growth_is_said(capfd):
    def notes(pools):
        return " ".join(capacity(capfd, SPREAD, pools, flags=("--peak", "2x")).json["notes"])

    assert "Shiftbook guessed the instance types" in notes(pool())
    assert "guessed" not in notes(ONE_TYPE)


def test_the_growth_does_not_use_up_the_spare_capacity_that_exists(capfd):
    flags = ("--peak", "2x")
    before = capacity(capfd, SPREAD, ONE_TYPE, flags=flags)
    made = before.json["manifests"]
    admitted = deployment("web", ON, containers=containers(2), tolerations=[TO_THE_BUFFER], **spread())
    labels = LABELS | {NODE_POOL: "n1-buffer", "capacity-purpose": "n1-buffer"}
    warm = nodes("a3 a4 b3 b4 c3 c4", labels=labels, taints=made[2]["spec"]["template"]["spec"]["taints"])
    after = capacity(capfd, admitted, ONE_TYPE, made, warm, flags=flags)
    assert costs(after) == costs(before) == [6, 6]
    assert after.json["manifests"] == made
    assert [(one["needed"], one["held"]) for one in after.json["seats"]] == [(4, 4)] * 3


def test_it_says_when_nothing_is_needed(capfd):
    ran = run_here(capfd, "capacity", "--from", dump(*CLUSTER, deployment("web", "a1 b1 c1")))
    assert ran.code == 0
    assert "nothing is needed" in ran.out
    assert "apiVersion" not in ran.out


def test_pods_that_keep_apart_need_a_node_each_and_pinned_ones_are_left_out(capfd):
    ran = capacity(
        capfd, deployment("web", "a1 a2 b1 b2 c1 c2", **apart(key=HOST)), stateful_set("db", "a1", volumes="a")
    )
    assert row(ran) == (1, 0.1, 1, {"m6i.xlarge": 1})
    assert "shop/db" in ran.json["notes"][0]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=3))
def test_every_pod_of_a_lost_zone_is_taken_by_another(tmp_path_factory, counts):
    apps = [
        deployment(f"w{n}", " ".join(("a1", "b1", "c2", "a2")[i % 4] for i in range(count)))
        for n, count in enumerate(counts)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.getbasetemp())
        objects = load(*CLUSTER, *apps)
    shares = plan_capacity(objects, settings(), CapacityRequest()).today.shares
    for zone in "abc":
        assert sum(len(s.pods) for s in shares if s.lost == zone) == sum(
            p.spec.node_name[0] == zone for p in objects.pods
        )


def test_a_seat_fits_the_largest_pod_and_what_is_made_passes_the_audit_and_does_not_grow(capfd):
    small = deployment("api", "a1 b1 c1", containers=containers("10m"), nodeSelector={NODE_POOL: "default"})
    ran = run_here(capfd, "capacity", "--from", dump(*CLUSTER, FULL, small), "-o", "out")
    seats = yaml.safe_load(Path("out/deployment_shiftbook_warm-seats-a.yaml").read_text())
    assert ran.code == 0
    assert seats["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] == {"cpu": "2"}
    assert "n1-buffer" in str(
        yaml.safe_load(Path("out/patches/deployment_shop_api.yaml").read_text())["spec"]["template"]["spec"]["affinity"]
    )

    made = [
        yaml.safe_load(Path("out", name).read_text())
        for name in yaml.safe_load(Path("out/kustomization.yaml").read_text())["resources"]
    ]
    admitted = deployment(
        "web",
        "a1 a1 a2 a2 b1 b1 b2 b2 c1 c1 c2 c2",
        containers=containers(2),
        tolerations=[{"key": "capacity-purpose", "value": "n1-buffer"}],
    )
    warm = nodes(
        "a3 a4 b3 b4 c3 c4",
        labels={NODE_POOL: "n1-buffer", "capacity-purpose": "n1-buffer"},
        taints=made[2]["spec"]["template"]["spec"]["taints"],
    )
    audited = run_here(capfd, "audit", "--from", dump(*CLUSTER, admitted, small, made, warm), "--format", "json")
    assert not {finding["rule"] for finding in audited.json["findings"]} & {"pool-overlap", "buffer-unusable"}
    assert capacity(capfd, admitted, small, made, warm).json["manifests"] == made


def test_launch_insurance(capfd, monkeypatch):
    secret = [thing("EC2NodeClass", "default", spec={"role": "node", "userData": "hunter2"})]
    ran = capacity(capfd, FULL, secret, flags=("--option", "launch-insurance", "--cluster", "prod"))
    assert kinds(ran) == ["EC2NodeClass", "NodePool"]
    assert "hunter2" not in ran.text
    assert [(r["zone"], r["needed"], r["held"]) for r in ran.json["reservations"]] == [
        (zone, 3, None) for zone in "abc"
    ]
    assert "--instance-count 3" in ran.json["reservations"][0]["command"]
    assert ran.json["patches"][0]["patch"]["spec"]["template"]["spec"]["nodeSelector"] == {
        "capacity-purpose": "n1-odcr"
    }
    monkeypatch.setenv("SHIFTBOOK_HOLD__MOVE_TO_RESERVED", "shop/web")
    assert capacity(capfd, FULL, flags=("--option", "launch-insurance")).json["patches"] == []


def test_the_reserved_pool_is_a_whole_copy_and_says_what_it_leaves_out(capfd):
    spec = {"role": "node", "cpuOptions": {"nestedVirtualization": "enabled"}, "fromALaterKarpenter": [1]}
    team = {"key": "team", "operator": "In", "values": ["a"]}
    base = pool(requirements=[team], expireAfter="Never", terminationGracePeriod="1h")
    base[0]["spec"]["template"]["metadata"] = {"annotations": {"example.com/owner": "us"}}
    base[0]["spec"]["disruption"] = {"budgets": (budgets := [{"nodes": "0", "schedule": "@daily", "duration": "8h"}])}
    its_class = [thing("EC2NodeClass", "default", spec=spec | {"placementGroupSelector": {"name": "close"}})]
    found = capacity(capfd, FULL, base, its_class, flags=("--option", "launch-insurance", "--cluster", "prod")).json
    copied_class, copied = (manifest["spec"] for manifest in found["manifests"])
    assert copied_class.keys() - spec.keys() == {"capacityReservationSelectorTerms"}
    assert spec.items() <= copied_class.items()
    node = copied["template"]["spec"]
    assert node["expireAfter"] == "Never"
    assert node["terminationGracePeriod"] == "1h"
    assert node["requirements"][-1] == team
    assert copied["template"]["metadata"]["annotations"] == {"example.com/owner": "us"}
    assert copied["disruption"]["budgets"] == budgets
    assert "placementGroupSelector of EC2NodeClass default is left out" in " ".join(found["notes"])


def test_a_snapshot_file_has_no_tags_or_annotations_and_capacity_says_to_copy_them(capfd):
    base = pool()
    base[0]["spec"]["template"]["metadata"] = {"annotations": {"example.com/owner": "private-owner"}}
    its_class = [thing("EC2NodeClass", "default", spec={"role": "node", "tags": {"ticket": "private-ticket"}})]
    saved = run_here(capfd, "snapshot", "--from", dump(*CLUSTER, FULL, base, its_class)).out
    assert "EC2NodeClass" in saved
    assert "private-" not in saved

    Path("saved.json").write_text(saved)
    annotations, tags = (
        "Copy the template's annotations from NodePool default",
        "Copy the tags from EC2NodeClass default",
    )
    for option, expected in (("warm-seats", [annotations]), ("launch-insurance", [annotations, tags])):
        flags = ("--option", option, "--cluster", "prod")
        found = run_here(capfd, "capacity", "--from", "saved.json", "--format", "json", *flags).json
        assert [note.partition(".")[0] for note in found["notes"] if note.startswith("Copy the")] == expected
        assert "not-kept" not in str(found["manifests"])

    whole = capacity(capfd, FULL, base, its_class, flags=flags)
    assert "private-owner" in whole.out
    assert "private-ticket" in whole.out
    assert "Copy the" not in whole.out


def karpenter(gates):
    controller = [{"name": "controller", "env": [{"name": "FEATURE_GATES", "value": gates}]}]
    return deployment(
        "karpenter", "a1 b1", "kube-system", {"app.kubernetes.io/name": "karpenter"}, containers=controller
    )


def test_a_capacity_buffer_is_offered_only_where_its_gate_is_on(capfd):
    on, off = (karpenter(f"NodeRepair=true,CapacityBuffer={value}") for value in ("true", "false"))
    assert "--option capacity-buffer" in " ".join(capacity(capfd, FULL, on).json["notes"])
    assert kinds(capacity(capfd, FULL, on, flags=("--option", "capacity-buffer")))[:4] == [
        "Namespace",
        "NodePool",
        "PodTemplate",
        "CapacityBuffer",
    ]
    assert capacity(capfd, FULL, off, flags=("--option", "capacity-buffer")).code == 3


@pytest.mark.parametrize(
    "flags",
    [
        ("--peak", "lots"),
        ("--peak", "shop/web=999999"),
        ("--workload", "shop/wbe"),
        ("--instance-type", "big; rm"),
        ("--apply",),
    ],
)
def test_bad_input(capfd, flags):
    ran = capacity(capfd, FULL, flags=flags)
    assert ran.code == 2
    assert ran.out == ""


def test_the_cost_beside_the_cluster_and_in_money(capfd):
    assert capacity(capfd, FULL).json["cost"]["per_month"] is None
    Path("shiftbook.toml").write_text('[capacity]\ncurrency = "EUR"\nprices = {"m6i.xlarge" = 0.2}\n')
    said = run_here(capfd, "capacity", "--from", dump(*CLUSTER, FULL)).err
    assert "3 m6i.xlarge nodes (50% of the cluster's 6), with 12 CPUs (50% of its 24), at 438 EUR a month." in said


def test_a_reservation_that_exceeds_the_nodes_to_add_is_explained(capfd):
    ran = capacity(capfd, FULL, flags=("--option", "launch-insurance"))
    assert "A zone reserves 3, and has at most 1 to add. That is because" in " ".join(ran.json["notes"])
