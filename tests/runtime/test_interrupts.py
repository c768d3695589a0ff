import signal

import pytest

from shiftbook.runtime.ending import run_with_cleanup
from shiftbook.runtime.interrupts import Interrupted, interruptible_once
from shiftbook.runtime.run import Run
from shiftbook.runtime.terminal import Terminal
from support.builders import settings


def test_the_first_signal_is_remembered_and_later_ones_are_ignored():
    with interruptible_once() as interrupts:
        with pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert interrupts.stopped_by == "SIGTERM"


def test_a_signal_that_comes_as_a_run_winds_up_is_not_lost():
    class SignalledWhileRead(Terminal):
        def show_result(self, result):
            signal.raise_signal(signal.SIGTERM)

    with run_with_cleanup(run := Run("watch", settings(), terminal=SignalledWhileRead("text"))):
        pass
    assert (run.result.exit_code, run.stopped_by) == (0, "SIGTERM")


def test_a_later_signal_is_answered_without_logging(caplog, capfd):
    with interruptible_once() as interrupts:
        interrupts.ignored = True
        signal.raise_signal(signal.SIGTERM)
    assert (caplog.records, "Still finishing" in capfd.readouterr().err) == ([], True)
