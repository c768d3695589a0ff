"""A real incident, or a dead runner, while a drill has the power off."""

import re

import pytest

from shiftbook.changes.comments import is_incident_of
from shiftbook.clients.connection import Clients
from shiftbook.sandbox import CLUSTER, CLUSTER_ARN
from shiftbook.settings import load_settings
from support.bench import ID_A, ID_B, ZONE_A, ZONE_B
from support.holds import end, everything, for_a_power_drill, hours_left, power_faults, replicas, start
from support.waiting import eventually

pytestmark = pytest.mark.fault

HOLD = {"raise_floors": ["shop/flexible"]}


def cut_the_power(bench, is_shifted):
    """Returns the drill, and the state before it."""
    bench.configure(**for_a_power_drill(bench, power={"shift_after": "1ms" if is_shifted else "5m"}, hold=HOLD))
    before = everything(bench)
    drill = bench.start("drill", "--zone", ZONE_A, "--depth", "power", "--duration", "5m", "--yes", "--format", "json")
    drill.said("FIS is stopping the instances")
    if is_shifted:
        eventually(lambda: re.search(r": (\d+) of \1 nodes cordoned", drill.said("nodes cordoned")))
    eventually(
        lambda: len(bench.unreachable()) == 3 and bench.deployment("flexible")["status"].get("readyReplicas") == 4
    )
    assert (len(power_faults(bench)), len(bench.shifts())) == (1 + 3, is_shifted)
    return drill, before


def wait_for_the_power(bench):
    eventually(lambda: not power_faults(bench) and not bench.unreachable())


@pytest.mark.parametrize("drill_is", ["alive", "dead"])
@pytest.mark.parametrize("is_shifted", [False, True], ids=["before the shift", "after the shift"])
@pytest.mark.parametrize(("zone", "zone_id"), [(ZONE_A, ID_A), (ZONE_B, ID_B)], ids=["same zone", "other zone"])
def test_an_incident_restores_the_power_and_is_whole(registered, zone, zone_id, is_shifted, drill_is):
    drill, before = cut_the_power(bench := registered, is_shifted)
    if drill_is == "dead":
        drill.kill()

    bench.switch(experiment_stop_delay=600)  # as on AWS, the command ends before the instances have started
    started = start(bench, zone=zone)
    assert started.code == 0, started.text
    assert [one["state"]["status"] for one in bench.experiments()] == ["stopping"]
    if drill_is == "dead":  # one that is alive may have ended first
        assert f"WARNING: A drill had cut the power of {ZONE_A}" in started.text
    bench.switch(experiment_stop_delay=0)
    wait_for_the_power(bench)
    if drill_is == "alive":
        ran = drill.finish()
        assert ran.code == 3, ran.text

    assert bench.do("recover").code == 0
    (shift,) = Clients(load_settings()).arc.active_shifts(CLUSTER_ARN)
    assert (shift.zone_id, is_incident_of(CLUSTER, shift), hours_left(bench)) == (zone_id, True, [72])
    assert replicas(bench, "flexible") > 6
    assert {journal["state"] for journal in bench.journals()} == {"held"}

    assert (ended := end(bench)).code == 0, ended.text
    assert everything(bench) == before


@pytest.mark.parametrize("is_shifted", [False, True], ids=["before the shift", "after the shift"])
def test_fis_restores_the_power_after_a_dead_runner_with_no_recover(registered, is_shifted):
    drill, before = cut_the_power(bench := registered, is_shifted)
    drill.kill()
    promised = int(re.search(r"FIS restores the power\s+within\s+(\d+)\s+minutes", drill.so_far)[1]) * 60

    bench.age_experiments(promised)
    bench.sandbox.control("age", seconds=promised)
    wait_for_the_power(bench)
    eventually(lambda: not bench.shifts() and not bench.cordoned() and bench.all_ready())
    assert [one["state"]["status"] for one in bench.experiments()] == ["completed"]

    left = {key for key, value in everything(bench).items() if value != before[key]}
    assert left == {"journals", "templates"}  # which do no harm
    bench.expire_lock()
    assert (recovered := bench.do("recover")).code == 0, recovered.text
    assert everything(bench) == before
