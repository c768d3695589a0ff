"""Which pods an evacuation evicts, how fast, and what its check says."""

import msgspec
import pytest

from shiftbook.drill.evacuation_pace import Allowance, Readiness, next_evictions, seconds_for_a_replacement
from shiftbook.drill.evacuation_plan import plan_evacuation
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.measure.evacuation import EvacuationLog, evacuation_check
from shiftbook.measure.goals import Goal
from shiftbook.model.aws import Zone
from shiftbook.model.drill_report import LeftInZone
from shiftbook.model.kube import PodDisruptionBudget, Ref
from shiftbook.model.labels import ZONE
from support.builders import app, settings
from support.clusters import budget, containers, deployment, load, mount, nodes, pods, ref, stateful_set, thing, volume

SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}


def plan(*parts, also_evict=(), approved=None):
    today = ClusterForecasts(Cluster(load(nodes(), *parts)), settings(drill={"also_evict": list(also_evict)}))
    return plan_evacuation(today, Zone("a", "id-1"), approved)


def evicted(evacuation):
    return [change.pod.name for change in evacuation.step.changes]


def annotated(annotations):
    made = deployment("x", "a b")
    made[1]["metadata"]["annotations"] = annotations
    return made


def on_efs():
    claim = volume("shared", modes=("ReadWriteMany",))
    claim[0]["spec"]["csi"]["driver"] = "efs.csi.aws.com"
    return [*deployment("x", "a b", volumes=[mount("shared")]), *claim]


def on_fargate():
    return [*nodes("a-fargate", labels={"eks.amazonaws.com/compute-type": "fargate"}), *deployment("x", "a-fargate b")]


def under_quota(most):
    return [*deployment("x", "a b"), thing("ResourceQuota", "pods", spec={"hard": {"pods": most}})]


# Each case has a workload shop/x with one pod in the zone, a word of its reason, and the weakest name that evicts it.
STAYING = {
    "singleton": (deployment("x", "a"), "one replica", "*"),
    "zonal volume": (stateful_set("x", "a b c", "a b c"), "volume", "*"),
    "pinned": (deployment("x", "a -", nodeSelector={ZONE: "a"}), "only in this zone", "*"),
    "serves alone": (deployment("x", "a b!"), "too few Ready pods", "*"),
    "quorum": (stateful_set("x", "a b c!", annotations={"shiftbook/quorum": "2"}), "too few Ready pods", "*"),
    "voter's disk": (deployment("x", "a b c", annotations={"shiftbook/quorum": "2"}, **SCRATCH), "quorum", "name"),
    "over its quota": (under_quota(1), "ResourceQuota pods has no pods left", "name"),
    "DaemonSet": (pods("DaemonSet", "x", "a b", {}, {}), "DaemonSet", "name"),
    "Job": (pods("Job", "x", "a", {}, {}), "Job", "name"),
    "operator": (pods("Cluster", "x", "a b", {}, {}), "cannot measure", "name"),
    "Karpenter": (annotated({"karpenter.sh/do-not-disrupt": "true"}), "ask not", "name"),
    "descheduler": (annotated({"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}), "ask not", "name"),
    "autoscaler": (annotated({"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}), "ask not", "name"),
    "no controller": (pods(None, "x", "a", {}, {}), "no controller", None),
    "static": (pods("Node", "x", "a", {}, {}), "static", None),
    "Fargate": (on_fargate(), "Fargate", None),
    "worker": (deployment("x", "a b", containers=containers(image="ecr/shiftbook:1")), "run this drill", None),
    "server": (deployment("x", "a b", containers=containers(image="prefecthq/prefect:3")), "run this drill", None),
    "flow run": (pods("Job", "x", "a", {}, {"prefect.io/flow-run-id": "1"}), "run this drill", None),
}


@pytest.mark.parametrize(("parts", "why", "evicted_by"), STAYING.values(), ids=STAYING)
def test_a_pod_stays_until_the_settings_name_it_closely_enough(parts, why, evicted_by):
    unnamed = plan(parts)
    (left,) = unnamed.left
    assert (evicted(unnamed), left.pods) == ([], 1)
    assert why in left.why
    assert f"Not evicted, because {left.why}: {left.workload}." in unnamed.step.notes
    for broad in ("*", "shop/*"):
        assert bool(evicted(plan(parts, also_evict=[broad]))) == (evicted_by == "*")
    assert bool(evicted(plan(parts, also_evict=["shop/x*"]))) == (evicted_by is not None)


def test_only_the_zones_pods_are_evicted_and_a_regional_volume_can_move():
    spare = deployment("headroom", "a b", priority=-1, containers=containers(image="pause"))
    evacuation = plan(deployment("web", "a b a! c"), on_efs(), spare)
    assert (evicted(evacuation), evacuation.left) == (["web-h-0", "web-h-2", "x-h-0"], [])
    assert "Evicted in shop: web (2) and x (1)." in evacuation.step.notes


def test_the_plan_warns_of_lost_data_closed_pdbs_and_pods_that_cannot_move():
    parts = deployment("cache", "a b", **SCRATCH), deployment("web", "a b"), budget("web"), stateful_set("db", "a", "a")
    warned = dict(note.rpartition(": ")[::2] for note in plan(*parts, also_evict=["shop/db"]).step.notes)
    expected = {"emptyDir": "shop/cache.", "allow no eviction": "shop/web.", "down until the drill ends": "shop/db."}
    assert {word: next(who for text, who in warned.items() if word in text) for word in expected} == expected


def test_a_quota_that_is_only_full_admits_the_replacement_and_one_that_is_exceeded_is_a_gap():
    full, exceeded = plan(under_quota(2)), plan(under_quota(1), deployment("alone", "a", "other"))
    assert (evicted(full), [one.workload for one in exceeded.refused]) == (["x-h-0"], ["shop/x"])
    assert "1 pod of 1 workload is evicted" in full.step.notes[0]


def test_a_misspelt_name_blocks_the_drill_and_an_idle_pattern_only_warns():
    assert "shop/wbe" in plan(deployment("web", "a b"), also_evict=["shop/wbe"]).step.blocked
    step = plan(deployment("web", "a b"), also_evict=["batch/report-*"]).step
    assert step.changes
    assert "WARNING: batch/report-* in drill.also_evict matches no workload." in step.notes


def test_a_workload_that_the_approver_did_not_see_stays():
    shown = plan(deployment("web", "a b"), deployment("api", "b c"))
    again = plan(deployment("web", "a a b"), deployment("api", "a b c"), approved=shown.workloads)
    assert evicted(again) == ["web-h-0", "web-h-1"]
    assert [(one.workload, "after the plan" in one.why) for one in again.left] == [("shop/api", True)]


def goal(minimum=1, quorum=0):
    return Goal(protected=True, minimum=minimum, target=None, zones=3, expected=False, quorum=quorum)


def allowing(*counts):
    made = [budget()[0] | {"status": {"disruptionsAllowed": count}} for count in counts]
    return Allowance(msgspec.convert(made, list[PodDisruptionBudget]))


@pytest.mark.parametrize(
    ("kind", "needs", "ready", "budgets", "count", "why"),
    [
        ("Deployment", goal(), Readiness(12, 12), (), 3, "replacements"),  # no PDB, and still not all at once
        ("Deployment", goal(), Readiness(10, 12), (), 1, "replacements"),
        ("Deployment", goal(), Readiness(9, 12), (), 0, "replacements"),
        ("Deployment", goal(), Readiness(40, 40), (), 4, ""),
        ("Deployment", goal(), Readiness(40, 40), (2,), 2, "its PDB, web"),
        ("Deployment", goal(), Readiness(40, 40), (9, 9), 0, "more than one PDB"),
        ("Deployment", goal(minimum=11), Readiness(12, 12), (), 1, "minimum of 11"),
        ("Deployment", goal(7, quorum=7), Readiness(12, 12), (), 1, "replacements"),
        ("StatefulSet", goal(), Readiness(12, 12), (), 1, "replacements"),
        ("Deployment", goal(), Readiness(1, 1), (), 0, "minimum of 1"),
        ("Deployment", goal(), Readiness(1, 1, may_stop=True), (), 1, "replacements"),
    ],
)
def test_the_pace(kind, needs, ready, budgets, count, why):
    chosen, reason = next_evictions(ref("web", kind), needs, app("web", "aaaa")[1], ready, allowing(*budgets))
    assert (len(chosen), bool(reason)) == (count, bool(why))
    assert why in reason


def test_no_pod_is_evicted_without_time_for_its_replacement():
    allowance, waiting = allowing(1), app("web", "aa")[1]
    chosen, why = next_evictions(ref("web"), goal(), waiting, Readiness(8, 8), allowance, has_time=False)
    assert (chosen, "too little of the drill was left" in why, allowance.take(waiting[0])) == ([], True, "")
    assert [seconds_for_a_replacement(*known) for known in ((0, 720), (0, 60), (10, 720))] == [120, 30, 15]


def test_workloads_share_the_allowance_of_their_pdb():
    allowance, waiting = allowing(3), app("web", "aa")[1]
    rounds = [next_evictions(ref(name), goal(), waiting, Readiness(40, 40), allowance) for name in ("blue", "green")]
    assert [len(chosen) for chosen, _ in rounds] == [2, 1]


ONE_POD = {Ref("Pod", "shop", "web-1"): ref("web")}
STUCK = [LeftInZone("shop/api", "its PDB, api, allowed no more evictions", 2)]


@pytest.mark.parametrize(
    ("log", "shown", "said"),
    [
        (EvacuationLog([], ONE_POD, seconds=75), "pass", "Evicted 1 pod of 1 workload in 1m"),
        (EvacuationLog([]), "unknown", "No pod was evicted"),
        (EvacuationLog(STUCK, unfinished=STUCK), "unknown", "2 pods of shop/api stayed, because its PDB"),
        (EvacuationLog(STUCK, ONE_POD, unfinished=STUCK), "gap", "Not tested: 2 pods of shop/api"),
        (EvacuationLog([], ONE_POD, refused={ref("web"): "exceeded quota"}), "gap", "refused: exceeded quota."),
        (EvacuationLog([], ONE_POD, returned=[ref("web")]), "gap", "in the shifted zone: shop/web"),
    ],
)
def test_only_a_whole_evacuation_is_a_plain_pass(log, shown, said):
    (check,) = evacuation_check(log)
    assert check.shown == shown
    assert said in check.detail
