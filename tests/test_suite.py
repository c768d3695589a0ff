"""The test suite's own machinery."""

import re
from contextlib import chdir
from pkgutil import resolve_name
from threading import Event
from unittest.mock import MagicMock, patch

import pytest

from shiftbook.cli import build_app
from shiftbook.errors import TimedOut, Transient
from shiftbook.waiting import read_with_timeout, retrying
from support.bench import PAUSES, ROOT, SharedSandbox
from support.clusters import dump, nodes
from support.laptop import FAULTS
from support.reads import waiting_for_abandoned_reads
from support.selection import GB, count_workers


def commands_of(app):
    for name in (name for name in app if not name.startswith("-")):
        if app[name].default_command:
            yield name
        else:
            yield from (f"{name} {below}" for below in commands_of(app[name]))


def test_every_command_has_a_smoke_test():
    sources = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    markers = re.findall(r"^@pytest\.mark\.smoke\((.*?)\)", sources, re.M | re.S)
    assert set(re.findall(r'"(.*?)"', "".join(markers))) == set(commands_of(build_app()))


@pytest.mark.parametrize(
    ("cores", "gigabytes", "workers"),
    [(2, 24, 6), (2, 8, 4), (2, 1, 1), (64, 256, 12)],
    ids=["few cores", "little memory", "too little memory", "a large machine"],
)
def test_the_workers_fit_the_machine(cores, gigabytes, workers):
    assert count_workers(cores, gigabytes * GB, per_core=3, each_has_a_sandbox=True) == workers


def test_a_sandbox_that_could_not_be_restored_is_stopped_and_replaced(tmp_path_factory):
    broken, fresh = MagicMock(), MagicMock()
    with patch("support.bench.start_sandbox", side_effect=[broken, fresh]), SharedSandbox(tmp_path_factory) as shared:
        first = shared.get()
        assert shared.get() is first
        with pytest.raises(pytest.fail.Exception), shared.replaced_after_an_error():
            pytest.fail("The reset timed out.")
        broken.__exit__.assert_called_once()
        assert shared.get() is not first


@PAUSES
def test_a_run_that_an_earlier_test_left_waiting_is_not_answered(bench, prefect):
    earlier = bench.start("onboard")
    bench.paused_run()
    earlier.kill()
    bench.end_waiting_runs()
    assert "No run is waiting for an answer" in bench.run("reject").err


def test_an_abandoned_read_ends_with_its_test():
    ended = Event()

    def unavailable():
        raise Transient("The server is down.", 503)

    def read():
        try:
            retrying(unavailable, first_delay=0.5)
        finally:
            ended.set()

    with waiting_for_abandoned_reads(), pytest.raises(TimedOut):
        read_with_timeout(0, "the server", read)
    assert ended.is_set()


def test_a_cluster_is_not_written_into_the_repository():
    with chdir(ROOT), pytest.raises(AssertionError, match="inside a test"):
        dump(nodes())


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_that_can_be_put_back_replaces_something_that_exists(name):
    target, faulty = FAULTS[name]
    assert resolve_name(target) != faulty
