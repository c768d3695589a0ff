import signal

import pytest

from shiftbook.interrupts import Interrupted, interruptible_once


def test_the_first_signal_is_remembered_and_later_ones_are_ignored():
    with interruptible_once() as interrupts:
        with pytest.raises(Interrupted):
            signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
    assert interrupts.stopped_by == "SIGTERM"
