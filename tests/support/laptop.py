"""A forked command's machine, which may have a wrong clock, or go to sleep at the worst moment."""

import itertools
import os
import re
import signal
import threading
import time
from datetime import timedelta
from unittest.mock import patch

from botocore.client import BaseClient

from shiftbook.clients.kube import Kube

READS = ("Get", "List", "Describe", "Simulate")
# Those that Shiftbook once had, to show that the sequences can fail.
FAULTS = {
    "inherits-an-onboarding": ("shiftbook.changes.journal.Journal.is_temporary", True),
    "remembers-its-shift": ("shiftbook.incident.start.check_start", lambda *_: None),
    "cancels-an-extended-shift": ("shiftbook.changes.comments._LONGEST_DRILL_SHIFT", timedelta(days=9)),
}


def set_up(stack):
    if fault := os.environ.get("PUT_BACK"):
        stack.enter_context(patch(*FAULTS[fault]))
    if wrong_by := float(os.environ.get("CLOCK_AHEAD", 0)):
        right = time.time
        stack.enter_context(patch("time.time", lambda: right() + wrong_by))
    if pattern := os.environ.get("SLEEP_BEFORE"):
        _sleep_before(stack, pattern, int(os.environ.get("SLEEP_AFTER", 0)))


def _sleep_before(stack, pattern, passing):
    """A write that matches, once so many have passed. It is past every check by then, and about to be sent."""
    seen, to_kubernetes, to_aws = itertools.count(), Kube._open, BaseClient._make_api_call

    def before(write):
        if threading.current_thread().name != "lock" and re.search(pattern, write) and next(seen) == passing:
            os.write(2, f"[asleep before {write}]\n".encode())
            signal.raise_signal(signal.SIGSTOP)

    def kubernetes(kube, method, path, *rest, **options):
        if method != "GET":
            before(f"{method} {path}")
        return to_kubernetes(kube, method, path, *rest, **options)

    def aws(client, operation, arguments):
        if not operation.startswith(READS):
            before(operation)
        return to_aws(client, operation, arguments)

    stack.enter_context(patch.object(Kube, "_open", kubernetes))
    stack.enter_context(patch.object(BaseClient, "_make_api_call", aws))
