"""A few seeds run by default. docs/safety.md has the commands for many, and for putting a fault back."""

import os

import pytest

from sequences.actors import Sequence
from sequences.invariants import THEIR_REPLICAS
from support.bench import ALARM, DEFAULTS
from support.holds import DEPLOYMENTS, end, everything

TURNS = 9
TIMING = {"poll": "0.1s", "lease": "5m", "shift_spacing": "1ms", "zone_timeout": "5s", "rollout_timeout": "5s"}


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(metafunc.config.getoption("--sequences") or 3))


@pytest.mark.slow
def test_any_sequence_is_safe_truthful_and_can_be_restored(holdable, seed, request):
    bench, os.environ["PUT_BACK"] = holdable, request.config.getoption("--put-back")
    bench.switch(update_delay=0, registration_delay=0, cordon_delay=0, uncordon_delay=0)
    # It has one replica and no Service. It asks for pods all the same, so that the invariants can follow its count.
    bench.patch(f"{DEPLOYMENTS}/plain", {"metadata": {"annotations": {"shiftbook/raise-floor": "true"}}})
    bench.configure(
        **DEFAULTS,
        timing=TIMING,
        alarms=[ALARM],
        practice={"autoshift": True},
        karpenter={"enable": seed % 8 == 0},
        workloads={"shop/plain": {"expected": True}},
        watch={"soak": "0.1s"},
        objectives={"skew": "1s"},  # the descheduler here evicts nothing
    )
    before = everything(bench)
    if seed % 5 < 3:
        assert bench.do("onboard").code == 0

    sequence = Sequence(bench, seed)
    for _ in range(TURNS):
        sequence.take_a_turn()
    sequence.wind_down()

    bench.sandbox.control("autoshift", zone_id=None)
    bench.expire_lock()
    bench.configure(**DEFAULTS, timing=TIMING | {"zone_timeout": "2m", "rollout_timeout": "2m"})
    for shift in bench.shifts():
        if not shift["comment"].startswith("shiftbook"):
            bench.arc.cancel_zonal_shift(zonalShiftId=shift["zonalShiftId"])
    restoring = [bench.do("recover"), end(bench, "--force")]
    if sequence.was_edited:
        restoring.append(bench.do("recover", "--abandon"))
        assert bench.deployment("plain")["spec"]["replicas"] == THEIR_REPLICAS, "someone else's value was overwritten"
        bench.scale("plain", 1)
    restoring.append(bench.do("offboard"))
    assert everything(bench) == before, [ran.json["problems"] for ran in restoring]
