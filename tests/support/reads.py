"""Keeps a read that a command has abandoned from running on into the next test.

A real command's process ends, and its threads end with it. A command that runs in the test's process leaves them.
"""

from concurrent.futures import wait
from contextlib import contextmanager
from unittest.mock import patch

from shiftbook import waiting

_PATIENCE = 120


@contextmanager
def waiting_for_abandoned_reads():
    start_thread, reads = waiting._start_thread, []

    def start_and_remember(name, *arguments, **options):
        reads.append((name, future := start_thread(name, *arguments, **options)))
        return future

    with patch.object(waiting, "_start_thread", start_and_remember):
        yield
        with patch.object(waiting.Retries, "allow", return_value=False):
            for name, future in reads:  # A read may start another, which this loop then also reaches.
                assert wait([future], _PATIENCE).done, f"A thread that waits for {name} has outlived the test."
