"""One owner for each operation's retries, and no write from a thread that nobody waits for."""

import signal
import threading
from unittest.mock import patch

import pytest

from shiftbook.changes.lock import Lock, lock_holder
from shiftbook.clients.connection import Clients
from shiftbook.errors import Displaced, TimedOut, Transient
from shiftbook.sandbox import CLUSTER_ARN
from shiftbook.settings import load_settings
from shiftbook.waiting import RETRIES, read_with_timeout, retrying, writing_in_background
from support.bench import ID_A, LEASE, RECORDS, ZONE_A
from support.holds import start
from support.waiting import eventually

TRIES = 2 * (RETRIES + 1)  # botocore sends each again at once


def always_failing(attempts):
    def attempt():
        attempts.append(1)
        raise Transient("Throttled.")

    return attempt


def test_retries_do_not_nest():
    attempts = []
    with pytest.raises(Transient):
        retrying(lambda: retrying(always_failing(attempts), 0), 0)
    assert len(attempts) == RETRIES + 1


def test_a_server_that_asks_for_a_pause_gets_it_and_uses_up_no_retry():
    def busy():
        if len(pauses) < 2 * RETRIES:
            (error := Transient("Too many requests.", 429)).retry_after = 2
            raise error

    pauses = []
    with patch("shiftbook.waiting.time", sleep=pauses.append):
        retrying(busy, 0)
    assert len(pauses) == 2 * RETRIES
    assert min(pauses) >= 2


def test_retries_end_at_their_deadline():
    attempts = []
    each_takes_100_seconds = patch("shiftbook.clock.monotonic", lambda: 100 * len(attempts))
    with each_takes_100_seconds, pytest.raises(Transient):
        retrying(always_failing(attempts), 0)
    assert len(attempts) == 3


@pytest.mark.fault
@pytest.mark.parametrize(
    ("command", "call"),
    [
        (["drill"], "eks:ListNodegroups"),
        (["node-repair", "--enable-node-repair"], "eks:ListNodegroups"),
        (["capacity", "--apply", "--peak", "shop/flexible=14"], "arc-zonal-shift:ListAutoshifts"),
    ],
)
def test_a_read_that_is_always_throttled_under_the_lock_has_one_owner(registered, command, call):
    registered.configure(timing={"retry": "1ms"})
    running = registered.start(*command)
    running.said("Type y or n")
    registered.fault(call, "throttled", times=9999)
    registered.forget_calls()
    running.type("y")
    assert running.finish().code == 3
    assert len(registered.calls(call.partition(":")[2])) == TRIES


@pytest.mark.fault
def test_the_sweep_and_a_prefect_step_retry_once_over(registered, prefect):
    from shiftbook.flows.sweep import sweep
    from shiftbook.orchestration.server import using

    registered.configure(timing={"retry": "1ms"})
    registered.fault("arc-zonal-shift:ListZonalShifts", "throttled", times=9999)
    with using(prefect, is_local=True):
        assert sweep(return_state=True).is_cancelled()
    assert len(registered.calls("ListZonalShifts")) == 2 + TRIES  # the reminders ask once, too


def test_a_read_that_can_be_abandoned_cannot_write(registered):
    clients = Clients(load_settings()).check_identity()
    for write in (lambda: clients.arc.start(CLUSTER_ARN, ID_A, 1, ""), lambda: clients.kube.send("DELETE", RECORDS)):
        with pytest.raises(TimedOut, match="was not sent"):
            read_with_timeout(60, "a mistake", write)
    assert registered.writes() == []


def test_a_background_writer_is_joined_and_cannot_take_the_lock_late(registered):
    lock, late = Lock(Clients(load_settings()).check_identity(), "late"), threading.Event()
    with writing_in_background(0, "the lock", lambda: late.wait() and lock.acquire(by_force=True)) as writer:
        late.set()
    assert writer.done()
    assert type(writer.exception()) is TimedOut
    assert registered.kube.find(LEASE) is None


def test_a_lock_that_was_released_is_not_acquired(registered):
    lock = Lock(Clients(load_settings()).check_identity(), "released")
    lock.release()
    with pytest.raises(Displaced):
        lock.acquire()
    assert registered.kube.find(LEASE) is None


@pytest.fixture
def with_a_balancer(bench):
    bench.configure(load_balancers=["*"], karpenter={"enable": False})
    assert bench.do("onboard").code == 0
    bench.forget_calls()
    return bench


@pytest.mark.fault
def test_a_slow_lookup_shifts_no_load_balancer_after_the_start_has_failed(with_a_balancer):
    bench = with_a_balancer
    slow = {"call": "elasticloadbalancing:DescribeTags", "error": "hangs"}
    bench.switch(faults=[slow, {"call": "arc-zonal-shift:StartZonalShift", "error": "denied"}])
    ran = start(bench)
    assert ran.code == 3
    assert ran.json["summary"] == "Cluster sandbox was not shifted."

    bench.switch(faults=[])
    eventually(lambda: "the load balancers" not in [thread.name for thread in threading.enumerate()])
    assert len(bench.calls("StartZonalShift")) == 1
    assert bench.shifts() == []


@pytest.mark.fault
def test_a_slow_write_delays_only_the_closing_message_which_names_it(with_a_balancer):
    bench, call = with_a_balancer, "arc-zonal-shift:StartZonalShift"
    bench.switch(faults=[{"call": call, "error": "hangs"}, {"call": call, "error": "denied"}])
    command = bench.start("incident", "start", "--zone", ZONE_A, "--reason", "packet loss", "--yes", "--format", "json")
    eventually(lambda: len(bench.calls("StartZonalShift")) == 2)  # the cluster did not wait for it
    assert command.code is None
    bench.switch(faults=[])
    ran = command.finish()
    assert len(bench.shifts()) == 1
    assert "What is listed above stays" in ran.problems
    assert "is shifted away" in ran.steps["Shift"]["details"][0]


@pytest.mark.fault
def test_a_signal_while_a_slow_write_is_joined_does_not_hide_the_clusters_shift(with_a_balancer):
    bench = with_a_balancer
    bench.fault("arc-zonal-shift:StartZonalShift", "hangs")
    command = bench.start("incident", "start", "--zone", ZONE_A, "--reason", "packet loss", "--format", "json")
    command.type("y")
    command.said("Cluster sandbox is shifted")
    command.send(signal.SIGINT)
    bench.switch(faults=[])
    ran = command.finish()
    assert ran.code == 3
    assert ran.json["incident"]["shifted"] is True
    assert len(bench.shifts()) == 2


@pytest.mark.fault
def test_a_cancel_that_is_always_throttled_is_retried_by_one_stage_of_the_ending(registered):
    registered.configure(timing={"retry": "1ms"})
    registered.fault("arc-zonal-shift:CancelZonalShift", "throttled", times=9999)
    assert registered.do("drill").code == 4
    assert len(registered.calls("CancelZonalShift")) == TRIES + 2 * 4  # the later stages try once each


def test_a_release_that_ctrl_c_cut_short_is_finished_by_the_next(bench, monkeypatch):
    def ctrl_c(*_):
        raise KeyboardInterrupt

    lock = Lock(clients := Clients(load_settings()).check_identity(), "interrupted")
    lock.acquire()
    with monkeypatch.context() as patched:
        patched.setattr(type(clients.kube), "find", ctrl_c)
        with pytest.raises(KeyboardInterrupt):
            lock.release()
    assert lock_holder(bench.kube).run == "interrupted"
    lock.release()
    assert lock_holder(bench.kube) is None
