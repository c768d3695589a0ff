"""What the judged cases do not show: where sizes come from, and how a doubt about launches reaches a verdict."""

import pytest
from msgspec.structs import replace

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.machines import Catalogue
from shiftbook.forecast.outlook import forecast
from shiftbook.forecast.resources import ONE
from shiftbook.model.instance_types import InstanceType
from shiftbook.model.objects import Objects
from support.clusters import apart, containers, deployment, dump, load, node_class, nodes, pool, ref
from support.commands import run_here

TYPE = "node.kubernetes.io/instance-type"
FULL = [nodes(), deployment("web", "a b c", containers=containers(3)), node_class()]


def only(name):
    return pool(requirements=[{"key": TYPE, "operator": "In", "values": [name]}])


@pytest.mark.parametrize(("cpus", "found"), [(None, (3, False)), (4, (3, True)), (2, (2, True))])
def test_a_size_that_only_a_name_suggests_is_not_certain(cpus, found):
    sizes = [InstanceType("zz9.xlarge", cpus, 16384, 58)] if cpus else None
    objects = replace(load(*FULL, only("zz9.xlarge")), instance_types=sizes)
    outlook = forecast(Cluster(objects), "c", "outage").workloads[ref("web")]
    assert outlook.certain
    assert (outlook.with_launches, outlook.launches_certain) == found


def test_a_launch_in_the_lost_zone_is_blamed_on_the_rule_that_asks_for_it():
    controller = deployment("karpenter", "a1 b1", "karpenter", {"app.kubernetes.io/name": "karpenter"})
    objects = load(nodes(), deployment("web", "a b c", **apart()), pool(), node_class(), controller)
    outlook = forecast(Cluster(objects), "c", "removed").workloads[ref("web")]
    assert [(one.cause, "setting is not on" in one.text) for one in outlook.obstacles] == [("anti-affinity", True)]


def test_memory_is_what_karpenter_was_seen_to_expect():
    machine = Catalogue(Objects(instance_types=[InstanceType("t3.medium", 2, 4096, 17)]))["t3.medium"]
    assert machine.room["cpu"] == 1930
    assert machine.room["memory"] // ONE >> 20 == 3246


def test_the_largest_of_any_choice_of_machines_is_found():
    sizes = [InstanceType(f"m{number}.large", cpus, 16384, 58) for number, cpus in enumerate((8, 2, 16, 2, 8))]
    (found,) = Cluster(replace(load(*FULL, pool()), instance_types=sizes)).pools
    cpus = [machine.capacity["cpu"] for machine in found.machines]
    assert len(cpus) == len(sizes)
    for chosen in range(1, 1 << len(cpus)):
        assert found.largest("cpu", chosen) == max(one for number, one in enumerate(cpus) if chosen >> number & 1)


def test_an_audit_says_when_its_verdict_rests_on_launches(capfd):
    file = dump(*FULL, only("zz9.xlarge"))
    assert "The verdict on 1 rests on Karpenter's launches, which is not certain for 1" in " ".join(
        run_here(capfd, "audit", "--from", file).out.split()
    )
    (resting,) = run_here(capfd, "audit", "--from", file, "--format", "json").json["rests_on_launches"]
    assert resting["name"] == "web"
    assert resting["launches_certain"] is False
    assert "(+1) ?" in run_here(capfd, "forecast", "--from", file, "--zone", "c").out
