"""A drill never goes on blind."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest

from shiftbook.drill.stop_conditions import StopConditions
from shiftbook.measure.recorder import Recorder
from shiftbook.measure.supervised_thread import SupervisedThread
from support.bench import ZONE_A
from support.drills import put_alarm, start_drill
from support.holds import through_a_proxy
from support.waiting import eventually

pytestmark = pytest.mark.fault


def drill_while(bench, meanwhile):
    """In this process, so that `meanwhile` can break one of its threads."""

    def act():
        eventually(bench.cordoned)
        meanwhile()

    with ThreadPoolExecutor() as others:
        acting = others.submit(act)
        ran = bench.do("drill", "--zone", ZONE_A, "--duration", "5m")
        acting.result()
    assert bench.shifts() == []
    assert bench.journals() == []
    return ran


def breaking(bench, owner, method, fault):
    return lambda: bench.enter_context(patch.object(owner, method, side_effect=fault))


def test_an_alarm_ends_the_drill_although_the_sampler_has_failed(registered):
    def meanwhile():
        broken = breaking(registered, Recorder, "_sample_cluster", KeyError("zone"))()
        registered.scale("flexible", 7)
        eventually(lambda: broken.call_count > 1)
        put_alarm(registered, "errors", "ALARM")

    put_alarm(registered, "errors")
    registered.configure(alarms=[{"name": "errors"}], drill={"grace": "1h"})
    ran = drill_while(registered, meanwhile)
    assert ran.json["outcome"] == "aborted"
    assert "Error in Shiftbook's sampler" in ran.check("watches")["detail"]


def test_a_guard_that_fails_ends_the_drill(registered):
    ran = drill_while(registered, breaking(registered, StopConditions, "_check_alarms_and_probes", KeyError("zone")))
    assert ran.code == 3
    assert "Error in its guard: KeyError" in ran.problems


def test_a_guard_that_hangs_ends_the_drill(registered):
    registered.callback((released := threading.Event()).set)
    ran = drill_while(registered, breaking(registered, StopConditions, "_check_alarms_and_probes", released.wait))
    assert ran.code == 3
    assert "no answer from the drill's guard" in ran.problems


def test_the_shift_is_not_renewed_while_a_source_is_down(registered):
    proxy = through_a_proxy(registered, drill={"grace": "1h"})
    command = start_drill(registered)
    proxy.cut = True
    command.said("Lost sight of")
    registered.sandbox.control("age", seconds=25)  # it is due for renewal after 20
    registered.forget_calls()
    eventually(lambda: len(registered.calls("GetManagedResource")) > 2)
    assert registered.calls("UpdateZonalShift") == []
    proxy.cut = False
    eventually(lambda: registered.calls("UpdateZonalShift"))


def test_a_loop_tells_of_an_error_or_of_silence_until_it_works_again():
    stop, outcomes = threading.Event(), [KeyError("zone")]

    def work():
        if isinstance(outcome := outcomes[-1], Exception):
            raise outcome
        outcome.wait()

    loop = SupervisedThread("the sampler", work, every=0.01, stop=stop, patience=0.5)
    eventually(lambda: "Error in the sampler: KeyError" in loop.problem)
    outcomes.append(stop_hanging := threading.Event())
    stop_hanging.set()
    eventually(lambda: not loop.problem)
    stop_hanging.clear()
    eventually(lambda: "no answer from the sampler" in loop.problem)
    stop.set(), stop_hanging.set()


def test_a_start_that_is_being_retried_is_given_up_when_an_alarm_fires(registered):
    put_alarm(registered, "errors")
    registered.fault("arc-zonal-shift:StartZonalShift", "throttled", times=9999)
    registered.configure(alarms=[{"name": "errors"}], timing={"retry": "2s"})
    command = registered.start("drill", "--yes", "--format", "json")
    command.said("Trying again")
    put_alarm(registered, "errors", "ALARM")
    assert command.finish().json["outcome"] == "aborted"
    assert registered.shifts("CANCELED") == []
