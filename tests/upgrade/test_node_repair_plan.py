import re
from pathlib import Path

import pytest

from shiftbook.inputs.eksctl import parse_config
from shiftbook.model.groups import NodeGroup, Repair
from shiftbook.upgrade.node_repair_plan import plan_repair, wanted_repair
from support.builders import karpenter
from support.clusters import deployment, load, nodes
from support.commands import run_here
from support.shared import outside_file

OVERRIDE = "nodeMonitoringCondition: Ready, nodeUnhealthyReason: Gone, minRepairWaitTimeMins: 5, repairAction: Reboot"


def test_every_example_on_the_eksctl_page_is_accepted():
    page = outside_file("guides/eksctl-node-repair.txt").read_text()
    examples = re.findall(r"^(?:apiVersion:.*?\n)?managedNodeGroups:\n(?:[- ][^\n]*\n)+", page, re.S | re.M)
    wanted = [wanted_repair({}, parse_config(text), {}, ()) for text in examples]
    sent = [
        o.repair_action for one in wanted for repair in one.whole.values() for o in repair.node_repair_config_overrides
    ]
    assert len(wanted) == 7
    assert sent == ["Replace", "Reboot", "Reboot", "Replace"]
    notices = " ".join(wanted[3].notices)
    assert all(
        word in notices for word in ("Terminate is sent as Replace", "AcceleratedHardwareReady", "NetworkingReady")
    )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("maxUnhealthyNodeThresholdCount: 1, maxUnhealthyNodeThresholdPercentage: 5", "not both"),
        ("maxParallelNodesRepairedPercentage: 101", "from 1 to 100"),
        ("maxParallelNodesRepairedCount: 0", "1 or more"),
        ("maxUnhealthyNodeThresholdPercentage: 20%", "Expected int"),
        ("enable: true", "did you mean enabled"),
        (f"nodeRepairConfigOverrides: [{{{OVERRIDE.rpartition(',')[0]}}}]", "all four"),
        (f"nodeRepairConfigOverrides: [{{{OVERRIDE.replace('Reboot', 'Kill')}}}]", "Replace, Reboot or NoAction"),
        (f"nodeRepairConfigOverrides: [{{{OVERRIDE.replace('5', '0')}}}]", "1 or more"),
    ],
)
def test_nothing_is_called_with_a_bad_file(capfd, config, message):
    Path("ng.yaml").write_text(f"managedNodeGroups: [{{name: ng, nodeRepairConfig: {{{config}}}}}]")
    ran = run_here(capfd, "node-repair", "-f", "ng.yaml", "--cluster", "prod")
    assert ran.code == 2, ran.err
    assert message in ran.err


def test_nor_with_bad_flags(capfd):
    both = ("--node-repair-max-parallel-count=2", "--node-repair-max-parallel-percentage=15")
    assert run_here(capfd, "node-repair", "--enable-node-repair", *both, "--cluster", "prod").code == 2


def planned(names, now=None, gates=(), **flags):
    objects = load(
        nodes(names, labels={"eks.amazonaws.com/nodegroup": "ng", "karpenter.sh/nodepool": "pool"}),
        deployment("web", "-"),
    )
    objects.karpenter = karpenter(gates=list(gates))
    group = NodeGroup(name="ng", kind="managed", zones=[], repair=now)
    return plan_repair(objects, [group], wanted_repair({"enabled": True, **flags}, None, {}, ()), "prod")


NINE = "a1 a2 a3 b1 b2 b3 c1 c2 c3"


@pytest.mark.parametrize(
    ("names", "flags", "stops"),
    [
        (NINE, {}, True),
        ("a b c", {}, False),
        (NINE, {"maxUnhealthyNodeThresholdPercentage": 33}, True),
        (NINE, {"maxUnhealthyNodeThresholdPercentage": 34}, False),
        (NINE, {"maxUnhealthyNodeThresholdCount": 3}, False),
    ],
)
def test_what_the_threshold_means_when_a_zone_fails(names, flags, stops):
    meaning = planned(names, **flags).steps[0].notes[-1]
    assert ("so repair stops" in meaning) == stops
    assert "A zonal shift also stops" in meaning


def test_karpenters_own_repair():
    assert "3 of 9 nodes unhealthy and it allows 2, so it repairs none" in planned(NINE, gates=["NodeRepair"]).notes[0]
    assert "after 30 minutes" in planned("a b c", gates=["NodeRepair"]).notes[0]
    assert planned(NINE).notes == []


def test_a_flag_replaces_its_twin_and_keeps_the_rest():
    now = Repair(True, max_unhealthy_node_threshold_count=3, max_parallel_nodes_repaired_count=1)
    (change,) = planned(NINE, now, maxUnhealthyNodeThresholdPercentage=40).changes
    assert change.after == Repair(True, max_unhealthy_node_threshold_percentage=40, max_parallel_nodes_repaired_count=1)
