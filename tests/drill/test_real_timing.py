"""Drills by the installed command, with nothing patched, no clock moved on, and the stand-ins at their own speed."""

import os
from pathlib import Path

import msgspec
import pytest

from shiftbook.changes.lock import lock_holder
from shiftbook.sandbox import CLUSTER, REGION
from shiftbook.sandbox.switches import Switches
from support.bench import ZONE_A
from support.waiting import eventually

pytestmark = pytest.mark.waits

DRILL = ("drill", "--zone", ZONE_A, "--yes", "--format", "json")
SCALED = '\n[workloads."shop/flexible"]\nscale_to = 8\n'


@pytest.fixture
def unhurried(bench, prefect):
    bench.switch(**msgspec.to_builtins(Switches()))
    bench.register()
    return bench


def write_settings(text):
    Path(os.environ["SHIFTBOOK_CONFIG"]).write_text(text)


def sandbox_settings(bench):
    return (bench.sandbox.folder / "shiftbook.toml").read_text()


def test_a_drill_with_the_default_timing_lasts_its_duration_and_renews_its_shift(unhurried):
    write_settings(f'cluster = "{CLUSTER}"\nregion = "{REGION}"\nload_balancers = []')
    before = unhurried.state()
    ran = unhurried.start_installed(*DRILL, "--duration", "2m").finish(timeout=360)
    assert ran.code == 0, ran.text
    assert ran.check("cordon")["result"] == "pass"
    (started,), (cancelled,) = unhurried.calls("StartZonalShift"), unhurried.calls("CancelZonalShift")
    assert cancelled["at"] - started["at"] >= 120
    assert unhurried.calls("UpdateZonalShift")  # A third of the shift's five minutes has passed.
    assert unhurried.state() == before


def test_a_drill_runs_its_exercise_and_outlasts_its_first_expiry(unhurried):
    write_settings(sandbox_settings(unhurried) + SCALED)  # Each shift expires after one minute.
    before = unhurried.state()
    ran = unhurried.start_installed(*DRILL, "--duration", "70s").finish(timeout=360)
    assert ran.code == 0, ran.text
    assert ran.workload("flexible")["desired"] == 8
    assert unhurried.shifts("EXPIRED") == []
    assert unhurried.state() == before


@pytest.mark.fault
def test_the_shift_and_the_lock_of_a_killed_drill_expire_by_themselves(unhurried):
    write_settings(sandbox_settings(unhurried) + SCALED)
    before = unhurried.state()
    drill = unhurried.start_installed(*DRILL, "--duration", "10m")
    drill.said("shop/flexible: 8 of 8 Ready")
    drill.kill()
    assert unhurried.shifts()

    eventually(lambda: not unhurried.shifts() and not unhurried.cordoned())
    assert unhurried.calls("CancelZonalShift") == []
    assert lock_holder(unhurried.kube) is None
    recovered = unhurried.start_installed("recover", "--yes").finish()
    assert recovered.code == 0, recovered.text
    assert unhurried.state() == before
