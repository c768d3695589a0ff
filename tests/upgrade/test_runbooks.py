from pathlib import Path

import pytest

from shiftbook.sandbox import CLUSTER
from support.account import scaling_group
from support.bench import ZONE_A

FILE = """
metadata: {name: elsewhere}
managedNodeGroups:
- name: gpu
  nodeRepairConfig:
    enabled: true
    maxUnhealthyNodeThresholdPercentage: 25
    nodeRepairConfigOverrides:
    - nodeMonitoringCondition: NetworkNotReady
      nodeUnhealthyReason: Down
      minRepairWaitTimeMins: 9
      repairAction: Restart
"""


def repair(bench):
    return bench.eks.describe_nodegroup(clusterName=CLUSTER, nodegroupName="system")["nodegroup"].get(
        "nodeRepairConfig"
    )


@pytest.mark.smoke("node-repair")
def test_node_repair_is_shown_set_read_back_and_undone_step_by_step(bench):
    assert "Repair is off" in bench.run("node-repair").out
    Path("ng.yaml").write_text(FILE)
    assert "pass --nodegroup" in bench.do("node-repair", "-f", "ng.yaml").problems
    diff = bench.do("node-repair", "-f", "ng.yaml", "--nodegroup", "system", "--dry-run")
    assert bench.writes() == []
    assert "so repair stops" in diff.err
    assert "Restart is sent as Reboot" in diff.err

    assert bench.do("node-repair", "-f", "ng.yaml", "--nodegroup", "system").code == 0
    first = repair(bench)
    assert first["nodeRepairConfigOverrides"][0]["repairAction"] == "Reboot"
    bench.configure(node_repair={"*": {"enabled": True, "maxParallelNodesRepairedCount": 2}})
    assert bench.do("node-repair").code == 0
    assert repair(bench) == {"enabled": True, "maxParallelNodesRepairedCount": 2, "nodeRepairConfigOverrides": []}
    assert bench.do("offboard").json["changes"] == []
    assert bench.do("node-repair", "--undo").code == 0
    assert repair(bench) == first
    assert bench.do("node-repair", "--undo").code == 0
    assert repair(bench)["enabled"] is False
    assert bench.journals() == []

    bench.switch(update_fails=True)
    failed = bench.do("node-repair", "--enable-node-repair", "--node-repair-max-unhealthy-count=5")
    assert failed.code == 3
    assert "ended as Failed" in failed.problems
    assert bench.journals() == []


@pytest.mark.smoke("upgrade-check")
def test_upgrade_check_reads_managed_and_self_managed_groups(bench):
    from shiftbook.flows.upgrade_check import upgrade_check

    assert bench.run("upgrade-check").code == 0  # Karpenter can launch there
    pool = "/apis/karpenter.sh/v1/nodepools/default"
    bench.patch(pool, {"spec": {"limits": {"cpu": "0"}}})
    bench.callback(bench.patch, pool, {"spec": {"limits": {"cpu": "200"}}})
    subnets = bench.eks.describe_cluster(name=CLUSTER)["cluster"]["resourcesVpcConfig"]["subnetIds"]
    (at_risk,) = bench.run("upgrade-check", "--format", "json").json["pods"]
    assert at_risk["verdict"] == "at-risk"
    assert subnets[0] in at_risk["cure"]
    assert upgrade_check.fn().is_failed()
    assert upgrade_check.fn(replace=["system"], zones=[ZONE_A]).is_completed()

    scaling_group(bench, "db", zones=1, MinSize=1)
    assert bench.run("snapshot", "-o", "saved.json").code == 0
    saved = bench.run("upgrade-check", "--from", "saved.json")
    assert saved.code == 0
    assert "Group db is only in that zone" in saved.out
