from datetime import UTC, datetime

import pytest

from shiftbook.changes.workloads import Scale
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.outlook import forecast
from shiftbook.model.conditions import HoldTargets
from shiftbook.model.gitops import ARGO, FLUX_HELM, Manager
from shiftbook.model.kube import Meta, ScaledObject, ScaledObjectSpec, ScaledTarget
from shiftbook.plans.assessment import assess
from shiftbook.plans.hold import Earlier, plan_hold
from shiftbook.plans.next_steps import cannot_help
from shiftbook.rules.evidence import Evidence
from support.builders import settings
from support.clusters import containers, deployment, load, node_class, nodes, pool, ref, spread, stateful_set, thing

TAINT = {"key": "capacity-purpose", "value": "n1-odcr", "effect": "NoSchedule"}


def reserved(**how):
    (made,) = pool("odcr", taints=[TAINT], **how)
    made["spec"]["template"]["metadata"] = {"labels": {"capacity-purpose": "n1-odcr"}}
    return [made, *node_class()]


def not_ready():
    made, *rest = reserved()
    return [made | {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}, *rest]


def only_reserved(zone):
    made, its_class = reserved()
    bought = {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["reserved"]}
    made["spec"]["template"]["spec"]["requirements"] = [bought]
    held = [{"id": "cr-1", "availabilityZone": zone, "instanceType": "m5.xlarge"}]
    its_class["status"]["capacityReservations"] = held
    return [made, its_class]


def hpa(least, most, **metadata):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}, "minReplicas": least, "maxReplicas": most}
    made = thing("HorizontalPodAutoscaler", "web", spec=spec)
    made["metadata"] |= metadata
    return [made]


def planned(*parts, earlier=None, managers=None, scaled=(), **hold):
    hold_targets = HoldTargets(managers=managers or {}, scaled_objects=list(scaled))
    return plan_hold(load(nodes(), *parts), hold_targets, settings(hold=hold), "c", "run", earlier or Earlier(), [])


def said(step):
    return " ".join([*(change.describe() for change in step.changes), *step.notes, step.skipped])


@pytest.mark.parametrize(
    ("on", "more", "text"),
    [
        ("a b c c", [], "Scale shop/web from 4 to 6"),
        ("a b c!", [], "Scale shop/web from 3 to 4"),
        ("a b", [], "has no pod in c"),
        ("a b c c", hpa(2, 10), "minReplicas of HPA shop/web from 2 to 6"),
        ("a b c c", hpa(2, 5), "from 2 to 5 shop/web needs 6 replicas, but its autoscaler's maximum is 5"),
        ("a b c", hpa(2, 9, ownerReferences=[{"kind": "Operator", "name": "x", "controller": True}]), "would rewrite"),
    ],
)
def test_a_floor_covers_what_the_zone_carried(on, more, text):
    assert text in said(planned(deployment("web", on), more, raise_floors=["shop/*"]).floors)


KEDAS = hpa(1, 9, ownerReferences=[{"kind": "ScaledObject", "name": "events", "controller": True}])


@pytest.mark.parametrize(
    ("annotations", "idle", "more", "text"),
    [
        ({}, None, KEDAS, "Raise minReplicaCount of ScaledObject shop/events from 0 to 4"),
        ({"autoscaling.keda.sh/paused": "false"}, 0, KEDAS, "to 4 While none of its triggers is active"),
        ({"autoscaling.keda.sh/paused": "true"}, None, [], "Scale shop/web from 3 to 4"),
        ({"autoscaling.keda.sh/paused-replicas": "3"}, None, [], "is not raised: its ScaledObject events is paused"),
    ],
)
def test_a_scaled_object_that_is_paused_or_may_be_idle(annotations, idle, more, text):
    about = Meta(name="events", namespace="shop", annotations=annotations)
    scaled = ScaledObject(about, ScaledObjectSpec(ScaledTarget("web"), idle_replica_count=idle))
    assert text in said(planned(deployment("web", "a b c"), more, scaled=[scaled], raise_floors=["*"]).floors)


def test_floors_do_not_pile_up():
    raised = [Scale(workload=ref("web"), before=3, after=4)]
    web = deployment("web", "a b c c")
    assert "raised already" in said(planned(web, earlier=Earlier(raised), raise_floors=["*"]).floors)
    assert "from 4 to 5" in said(planned(web, earlier=Earlier([], raised), raise_floors=["*"]).floors)


def test_a_name_that_matches_nothing_is_said():
    assert "names shop/wbe" in said(planned(deployment("web", "a c"), raise_floors=["shop/wbe"]).floors)


def with_spec(workload, **spec):
    workload[0]["spec"] |= spec
    return workload


QUOTA = [thing("ResourceQuota", "pods", spec={"hard": {"pods": 3}}, status={"hard": {"pods": 3}, "used": {"pods": 3}})]


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ([deployment("web", "a b c"), reserved()], "Move shop/web to the pool"),
        ([deployment("web", "a b c")], "0 of 3 pods would run"),
        ([deployment("web", "a b c"), reserved(zones="c")], "0 of 3 pods would run"),
        # Karpenter launches for two of them. The third runs only if it fits beside one of those.
        ([deployment("web", "a b c", containers=containers(3), **spread()), reserved()], "2 of 3 pods would run"),
        ([deployment("web", "a b c"), reserved(limits={"cpu": 0})], "at its limit"),
        ([stateful_set("web", "a b c", volumes="a b c"), reserved()], "2 of 3 pods would run"),
        ([with_spec(deployment("web", "a b c"), strategy={"type": "Recreate"}), reserved()], "stops every pod"),
        ([with_spec(deployment("web", "a b c"), paused=True), reserved()], "paused"),
        ([deployment("web", "a b c"), reserved(), QUOTA], "uota"),
        ([deployment("web", "a b c"), not_ready()], "NodePool odcr is not Ready"),
        ([deployment("web", "a b c"), only_reserved("c")], "no reservation left in another zone"),
        ([deployment("web", "a b c"), only_reserved("a")], "how much of that is left was not read"),
    ],
)
def test_a_workload_is_moved_only_if_its_rollout_can_finish(parts, text):
    step = planned(*parts, move_to_reserved=["shop/web"]).reserved
    assert (text in said(step), bool(step.changes)) == (True, text.startswith("Move")), said(step)


@pytest.mark.parametrize(("tool", "key"), [(ARGO, "RespectIgnoreDifferences=true"), (FLUX_HELM, "driftDetection:")])
def test_gitops_that_is_not_paused_gets_what_to_add(tool, key):
    managers = {ref("web"): Manager(tool, "shop", reverts=True)}
    step = planned(deployment("web", "a c"), managers=managers, raise_floors=["*"], pause_gitops=tool == ARGO).gitops
    assert (step.changes, key in step.snippet, "- /spec/replicas" in step.snippet) == ([], True, True)


def assessed(*parts, zone="c", **wanted):
    cluster = Cluster(load(*parts))
    return assess(Evidence(cluster, settings(**wanted)), forecast(cluster, zone, "outage"), datetime.now(UTC))


def test_zones_that_cannot_carry_the_load_are_a_danger_and_those_that_need_launches_a_caution():
    full = [nodes(), deployment("web", "a b c", containers=containers(3))]
    assert assessed(*full).dangers == [
        "The other zones cannot carry the load. There is no room for all of shop/web (2 of 3)."
    ]
    launching = assessed(*full, pool(), node_class())
    assert (launching.dangers, "New nodes are needed for shop/web" in launching.cautions[0]) == ([], True)


@pytest.mark.parametrize(
    ("on", "dangers"),
    [
        ("a! a! a! b c", ["a looks worse than c: 3 of 3 pods not Ready."]),
        ("a! a! a! a b c! c! c!", ["a looks unhealthy too: 3 of 4 pods not Ready."]),
        ("a! a! a! a b! b! b! b c! c! c! c", []),  # a bad release
    ],
)
def test_a_zone_that_looks_worse(on, dangers):
    assert assessed(nodes(), deployment("web", on)).dangers == dangers


def test_what_a_shift_cannot_help():
    parts = nodes(), stateful_set("zk", "c c a", volumes="c c a"), deployment("web", "c c")
    stuck = cannot_help(
        Evidence(Cluster(load(*parts)), settings(workloads={"shop/zk": {"minimum": 2}})), "c", {}, datetime.now(UTC)
    )
    assert [(one.workload, one.problem.split()[:3]) for one in stuck] == [
        ("shop/zk", ["Its", "quorum", "is"]),
        ("shop/zk", ["Pods", "with", "a"]),
        ("shop/web", ["All", "its", "Ready"]),
    ]
