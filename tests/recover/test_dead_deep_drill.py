"""What `recover`, the record and `history` say of a deeper drill that died or was skipped."""

from support.bench import ALARM, ZONE_A
from support.drills import deploy, put_alarm
from support.holds import for_a_power_drill
from support.waiting import eventually


def recovered(bench, drill):
    drill.kill()
    bench.expire_lock()
    ran = bench.run("recover", "--yes")
    assert ran.code == 0, ran.text
    return " ".join(ran.text.split())


def depths(bench):
    """The depth in the only record, and in its row of `history`."""
    (record,) = bench.run("history", "--format", "json").json["drills"]
    (row,) = (line.split() for line in bench.run("history").out.splitlines() if f" {record['verdict']} " in line)
    return record["zone"], record["depth"], row[3]


def test_recover_counts_the_evictions_of_a_dead_drill(registered):
    for pod in registered.items("/api/v1/pods"):  # the demo's pods could not be put back where they were
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
        registered.patch(path, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
        registered.callback(
            registered.patch, path, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": None}}}
        )
    spread = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread |= {"nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "free"}}}
    deploy(registered, "free", 6, topologySpreadConstraints=[spread])
    drill = registered.start("drill", "--zone", ZONE_A, "--depth", "evacuate", "--duration", "5m", "--yes")
    drill.said("Evicted 2 of 2 pods")
    said = recovered(registered, drill)
    for words in (f"evicted 2 pods from {ZONE_A}.", "do not move back", "shiftbook rebalance"):
        assert words in said
    assert depths(registered) == (ZONE_A, "evacuate", "evacuate")


def test_recover_says_that_a_drill_that_died_before_its_shift_had_cut_the_power(registered):
    registered.configure(**for_a_power_drill(registered, power={"shift_after": "5m"}))
    drill = registered.start("drill", "--zone", ZONE_A, "--depth", "power", "--duration", "5m", "--yes")
    drill.said("FIS is stopping the instances")
    assert f"The drill cut the power of {ZONE_A}. Pods that left do not move back" in recovered(registered, drill)
    assert depths(registered) == (ZONE_A, "power", "power")
    eventually(lambda: not registered.unreachable() and registered.all_ready())


def test_a_skipped_drill_has_its_depth(registered):
    put_alarm(registered, ALARM["name"], "ALARM")
    registered.configure(alarms=[{"name": ALARM["name"]}])
    assert registered.do("drill", "--zone", ZONE_A, "--depth", "evacuate").json["verdict"] == "skipped"
    assert depths(registered) == (ZONE_A, "evacuate", "evacuate")
