import re
import shlex

import pytest
import yaml

from shiftbook.changes.capacity import CREATABLE
from shiftbook.changes.records import ensure_namespace
from shiftbook.clients.kube import path_to
from shiftbook.inputs.manifests import Manifest
from shiftbook.model.labels import INSTANCE_TYPE
from shiftbook.sandbox.loading import load
from support.bench import KARPENTER, ZONE_A, ZONE_B, ZONE_C
from support.drills import deploy, start_drill
from support.holds import remove_capacity
from support.servers import Site
from support.shared import outside_file
from support.waiting import eventually

POOL = "/apis/karpenter.sh/v1/nodepools/default"
SURGE = {"shop/flexible": {"scale_to": 14, "floor": 9}}
SEATS = ("capacity", "--peak", "shop/flexible=14", "--workload", "shop/flexible")


@pytest.fixture
def full(registered):
    """Two of flexible's pods fill a node, and a surge to 14 needs more nodes than there are."""
    registered.configure(workloads=SURGE)
    registered.callback(remove_capacity, registered)
    eventually(lambda: len(registered.items("/api/v1/nodes")) == 9)
    return registered


def preemptions(bench):
    return len(bench.items("/api/v1/namespaces/shiftbook/events", fieldSelector="reason=Preempted"))


@pytest.mark.slow
def test_warm_seats_carry_a_surge_that_failed_without_them(full):
    before = full.state()
    full.patch(POOL, {"spec": {"limits": {"cpu": "24"}}})  # which it has reached
    full.callback(full.patch, POOL, {"spec": {"limits": {"cpu": "200"}}})
    surging = start_drill(full)
    surging.said("shop/flexible: 10 of 14 Ready")
    assert surging.time_is_up().check("floor")["result"] == "fail"

    full.forget_calls()
    assert full.do(*SEATS, "--apply", "--dry-run").code == 0
    assert full.writes() == []
    applied = full.do(*SEATS, "--apply")
    assert applied.code == 0, applied.text
    assert "No pod of yours is on a spare node." in applied.steps["Check the placement"]["details"]
    assert full.do(*SEATS, "--apply").json["changes"] == []
    assert "buffer-unusable" not in full.run("audit").out

    full.respread("flexible")  # its rollout may have left room outside the zone
    eventually(full.all_ready)
    full.configure(workloads=SURGE, timing={"rollout_timeout": "3s"})  # it need not see the seats replaced
    surging = start_drill(full)
    surging.said("shop/flexible: 14 of 14 Ready")
    drill = surging.time_is_up()
    assert drill.code == 0, drill.problems
    eventually(lambda: preemptions(full) >= 2)
    full.configure()

    toleration = {"key": "capacity-purpose", "operator": "Exists"}
    deploy(full, "guest", 1, tolerations=[toleration], nodeSelector={"capacity-purpose": "n1-buffer"})
    assert "NodePool n1-buffer carries shop/" in full.do("offboard").problems
    full.kube.send("DELETE", "/apis/apps/v1/namespaces/shop/deployments/guest")
    full.scale("flexible", 0)
    eventually(lambda: not full.items("/api/v1/pods", labelSelector="app in (flexible, guest)"))
    assert full.do("offboard").code == 0
    full.scale("flexible", 6)
    assert full.state() == before


@pytest.mark.smoke("capacity")
def test_seats_stay_free_and_a_second_run_changes_nothing(full):
    for name in ("one", "two"):
        deploy(full, name, 3)
    seats = ("capacity", "--peak", "shop/flexible=14", "--workload", "shop/flexible", "--workload", "shop/[ot]*")
    assert {row["held"] for row in full.run(*seats, "--format", "json").json["seats"]} == {0}
    applied = full.do(*seats, "--apply")
    assert applied.code == 0, applied.text
    uneven = [f"shop/{name}" for name in ("flexible", "one", "two") if max(s := full.spread(name)[:3]) - min(s) > 1]
    assert sorted(name.split()[0] for name in applied.json["still_uneven"]) == uneven

    full.forget_calls()
    assert full.do(*seats, "--apply").json["changes"] == []
    assert full.writes() == []
    assert all(row["held"] == row["needed"] > 0 for row in full.run(*seats, "--format", "json").json["seats"])
    full.scale("one", 9)  # the spare nodes have room for these, and are the emptiest
    eventually(full.all_ready)
    spare = {node["metadata"]["name"] for node in full.items("/api/v1/nodes", labelSelector="capacity-purpose")}
    assert spare
    assert [pod for pod in full.items("/api/v1/namespaces/shop/pods") if pod["spec"]["nodeName"] in spare] == []
    assert full.do("offboard").code == 0


@pytest.mark.parametrize("answer", ["y", "n"])
def test_seats_are_created_once_for_where_the_pods_are_after_the_restarts(full, answer):
    full.configure(timing={"lease": "5m"})
    before = full.state()
    applying = full.start(*SEATS, "--apply", "--format", "json", SLEEP_BEFORE="PATCH .*/deployments/flexible")
    applying.type(f"y\n{answer}")
    eventually(lambda: applying.is_asleep)
    deploy(full, "moved", 2, cpu="1500m", nodeSelector={"topology.kubernetes.io/zone": ZONE_C})
    applied = applying.wake()
    assert applied.code == (0 if answer == "y" else 3), applied.text
    assert len(applied.json["approvals"]) == 2
    seats = full.run(*SEATS, "--format", "json").json["seats"]
    assert all(row["held"] == row["needed"] for row in seats) == (answer == "y")
    (journal,) = full.journals()
    assert {entry["change"]["kind"] for entry in journal["entries"]} == {"admit-to-buffer", "create-object"}

    full.kube.send("DELETE", "/apis/apps/v1/namespaces/shop/deployments/moved")
    assert full.do("offboard").code == 0
    assert full.state() == before
    assert [pool["metadata"]["name"] for pool in full.items("/apis/karpenter.sh/v1/nodepools")] == ["default"]


def test_applying_asks_prometheus_for_the_peak_and_says_if_it_is_unknown(full):
    with Site() as site:
        full.configure(prometheus={"url": f"http://{site.address}"})
        ran = full.run("capacity", "--apply", "--dry-run")
    assert ran.code == 0, ran.text
    assert "At today's size, because the peak is unknown" in " ".join(ran.text.split())


def test_capacity_is_not_resized_while_the_peak_is_unknown(full):
    with Site() as site:
        full.configure(prometheus={"url": f"http://{site.address}"})
        assert full.do("capacity", "--apply", "--peak", "observed").code == 3
        assert full.do(*SEATS, "--apply").code == 0
        full.forget_calls()
        ran = full.do("capacity", "--apply", "--workload", "shop/flexible")
    assert ran.code == 3
    assert "The peak is unknown, so the spare capacity was not changed." in ran.text
    assert full.writes() == []


def test_with_no_capacity_only_the_reserved_pool_gets_nodes(full):
    deploy(full, "checkout", 2, cpu="2")
    insurance = ("capacity", "--option", "launch-insurance", "--workload", "shop/checkout", "--format", "json")
    for wanted in full.run(*insurance).json["reservations"]:
        flags = dict(zip(*[iter(shlex.split(wanted["command"])[3:])] * 2, strict=True))
        tags = [
            {"Key": key, "Value": value}
            for key, value in re.findall(r"Key=(.*?),Value=(.*?)}", flags["--tag-specifications"])
        ]
        full.client("ec2").create_capacity_reservation(
            AvailabilityZone=flags["--availability-zone"],
            InstanceType=flags["--instance-type"],
            InstanceCount=int(flags["--instance-count"]),
            InstancePlatform=flags["--instance-platform"],
            InstanceMatchCriteria=flags["--instance-match-criteria"],
            TagSpecifications=[{"ResourceType": "capacity-reservation", "Tags": tags}],
        )
    bought = full.run(*insurance).json["reservations"]
    assert [(r["zone"], r["held"], r["command"]) for r in bought] == [
        (zone, 1, "") for zone in (ZONE_A, ZONE_B, ZONE_C)
    ]

    full.switch(no_capacity=True)
    full.forget_calls()
    applied = full.run(*insurance, "--apply", "--yes")
    assert applied.code == 0, applied.text
    assert full.calls("CreateCapacityReservation") == []
    assert "reserv" not in " ".join(
        finding["rule"] for finding in full.run("audit", "--format", "json").json["findings"]
    )
    full.scale("flexible", 18)
    full.scale("checkout", 3)
    eventually(lambda: full.spread("checkout") == [1, 1, 1, 0] and full.spread("flexible") == [4, 4, 4, 6])
    new = full.items("/api/v1/nodes", labelSelector="karpenter.sh/capacity-type=reserved")
    assert len(new) == 3
    assert len(full.items("/api/v1/nodes")) == 12

    full.scale("flexible", 6)
    assert full.do("offboard").code == 0
    assert [pool["metadata"]["name"] for pool in full.items("/apis/karpenter.sh/v1/nodepools")] == ["default"]


def test_what_is_generated_is_accepted_under_the_real_crds(full):
    for path in outside_file("corpus/karpenter-crds").glob("*.yaml"):
        crd = yaml.safe_load(path.read_text())
        crd["spec"]["group"] += ".real.example"  # beside the sandbox's own
        crd["metadata"] = {"name": f"{crd['spec']['names']['plural']}.{crd['spec']['group']}"}
        load(full.kube, [Manifest(path.name, crd)])
    gate = {"name": "controller", "env": [{"name": "FEATURE_GATES", "value": "CapacityBuffer=true"}]}
    full.kube.send(
        "PATCH",
        KARPENTER,
        {"spec": {"template": {"spec": {"containers": [gate]}}}},
        "application/strategic-merge-patch+json",
    )
    ensure_namespace(full.kube)
    deploy(full, "checkout", 2, cpu="2")

    kinds = set()
    for option in ("warm-seats", "launch-insurance", "capacity-buffer"):
        flags = ("--option", option, "--workload", "shop/checkout", "--peak", "shop/checkout=9")
        for manifest in yaml.safe_load_all(full.run("capacity", *flags).out):
            if kind := CREATABLE.get(manifest["kind"]):
                path = path_to(kind, manifest["metadata"].get("namespace", ""))
                if "karpenter" in path or "x-k8s" in path:
                    group = manifest["apiVersion"].partition("/")[0]
                    path, manifest["apiVersion"] = (
                        text.replace(group, f"{group}.real.example") for text in (path, manifest["apiVersion"])
                    )
                full.kube.send("POST", path, manifest, dryRun="All", fieldValidation="Strict")
                kinds.add(manifest["kind"])
    assert kinds == CREATABLE.keys()


@pytest.mark.parametrize(("replicas", "error"), [(24, 0), (45, 1)])
def test_a_peak_costs_what_the_cluster_needs_once_it_has_really_grown(full, replicas, error):
    """With an odd number of pods in each zone, the number of half-empty nodes depends on the order of launches."""
    requirements = full.kube.find(POOL)["spec"]["template"]["spec"]["requirements"]
    one_type = {"key": INSTANCE_TYPE, "operator": "In", "values": ["m6i.xlarge"]}  # all that the stand-in launches
    full.patch(POOL, {"spec": {"template": {"spec": {"requirements": [*requirements, one_type]}}}})
    full.callback(full.patch, POOL, {"spec": {"template": {"spec": {"requirements": requirements}}}})
    forecast = full.run("capacity", "--peak", f"shop/flexible={replicas}", "--format", "json").json
    full.scale("flexible", replicas)
    eventually(lambda: sum(full.spread("flexible")[:3]) == replicas and full.all_ready())
    real = full.run("capacity", "--format", "json").json
    assert forecast["growth"]["nodes"] == pytest.approx(len(full.items("/api/v1/nodes")) - 9, abs=error)
    assert forecast["survival"]["nodes"] == pytest.approx(real["survival"]["nodes"], abs=error)
    assert forecast["cost"]["nodes"] == pytest.approx(real["cost"]["nodes"], abs=error)
