"""Sits between a forked command and both APIs. It lists the command's writes, loses their replies, or kills it."""

import json
import os
import re
import signal
import threading
from pathlib import Path

from shiftbook.changes.journal import parse_journal
from shiftbook.errors import Transient


class Wire:
    """The file `trace` gets a line for each write but a retry, before the write is sent.

    The command is killed before write number `kill_before`, or before the first write after it has made every kind of
    change in `kill_once_made`.
    """

    def __init__(self, trace, loses_replies=False, kill_before=None, kill_once_made=None):
        self._trace, self._loses_replies = Path(trace), loses_replies
        self._kill_before, self._kill_once_made = kill_before, kill_once_made
        self._seen, self._made, self._turn = set(), set(), threading.Lock()

    def __call__(self, write, body, send):
        if "/leases" in write:
            return send()
        with self._turn:
            if is_new := (key := (write, _without_times(body))) not in self._seen:
                self._before(write, body)
                self._seen.add(key)
        answer = send()
        if is_new and self._loses_replies:
            lost = Transient("The reply was lost.", 500)
            lost.retry_after = 0.001  # so that it uses no retry: one step can have more writes than it has retries
            raise lost
        return answer

    def _before(self, write, body):
        is_all_made = self._kill_once_made and self._made >= set(self._kill_once_made)
        is_fatal = is_all_made or len(self._seen) == self._kill_before
        self._made |= _kinds_made(body)
        with self._trace.open("a") as trace:
            print(json.dumps({"write": write, "made": sorted(self._made)}), file=trace)
        if is_fatal:
            os.kill(os.getpid(), signal.SIGKILL)


def read_trace(path):
    """Returns the writes so far, and the kinds of change that the command's journals have shown as made."""
    lines = [json.loads(line) for line in path.read_text().splitlines(keepends=True) if line.endswith("\n")]
    return [line["write"] for line in lines], set(lines[-1]["made"] if lines else ())


def _kinds_made(body):
    if not body.startswith("{") or '"journal.json"' not in body:
        return set()
    journal = parse_journal(json.loads(body)["data"]["journal.json"])
    return {type(entry.change).__name__ for entry in journal.entries if entry.state == "made"}


def _without_times(body):
    """Returns what a retry has in common with the first try."""
    return re.sub(r'"resourceVersion":"\d+"|\d{4}-\d\d-\d\dT[\d:.]+', "", body)
