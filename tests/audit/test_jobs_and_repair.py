import pytest

from shiftbook.audit.pipeline import audit
from shiftbook.model.aws import Surroundings
from shiftbook.model.groups import NodeGroup, Repair
from shiftbook.model.labels import NODE_POOL, ZONE
from support.builders import karpenter, settings, snapshot
from support.clusters import REQUIRED, containers, deployment, findings, load, mount, nodes, terms, thing, volume

WEB = deployment("web", "a b c")


def cron_job(suspend=False, **pod):
    job = {"spec": {"template": {"spec": {"containers": containers(), **pod}}}}
    return [thing("CronJob", "nightly", spec={"suspend": suspend, "jobTemplate": job}), *volume("dumps", "b")]


@pytest.mark.parametrize("cluster", [[*nodes(), *WEB], WEB[:1]], ids=["a dump", "manifests"])
@pytest.mark.parametrize(
    ("job", "zones"),
    [
        (cron_job(nodeSelector={ZONE: "a"}), ["a"]),
        (cron_job(affinity={"nodeAffinity": {REQUIRED: terms(ZONE, "c")}}), ["c"]),
        (cron_job(volumes=[mount("dumps")]), ["b"]),
        (cron_job(affinity={"nodeAffinity": {REQUIRED: terms(ZONE, "a", "c")}}), None),
        (cron_job(suspend=True, nodeSelector={ZONE: "a"}), None),
        (cron_job(), None),
    ],
)
def test_a_cronjob_that_is_tied_to_one_zone(cluster, job, zones):
    found = findings(cluster, job).get(("cronjob-single-zone", "nightly"))
    assert (found and found.zones) == zones


def test_a_cronjob_whose_only_nodes_are_in_one_zone():
    found = findings(nodes(), nodes("b9", labels={"disk": "big"}), WEB, cron_job(nodeSelector={"disk": "big"}))
    assert found["cronjob-single-zone", "nightly"].zones == ["b"]


@pytest.mark.parametrize(
    ("repair", "stops"),
    [
        (Repair(enabled=True), True),
        (Repair(enabled=True, max_unhealthy_node_threshold_percentage=40), False),
        (Repair(), False),
    ],
)
def test_the_audit_says_when_node_repair_would_stop(repair, stops):
    labels = {"eks.amazonaws.com/nodegroup": "main", NODE_POOL: "default"}
    objects = load(nodes("a a2 a3 b b2 b3 c c2 c3", labels=labels), WEB)
    around = Surroundings(node_groups=[NodeGroup(name="main", kind="managed", zones=[], repair=repair)])
    gates = ["NodeRepair"] if stops else []
    cluster = snapshot(by_kind=objects.by_kind, surroundings=around, karpenter=karpenter(gates=gates))
    notes = " ".join(audit(cluster, settings()).notes)
    assert ("group main: If a fails, it has 3 of its 9 nodes" in notes) == stops
    assert ("so it repairs none" in notes) == stops
