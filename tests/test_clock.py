import time
from email.utils import formatdate

import pytest

from shiftbook import clock


@pytest.fixture(autouse=True)
def unset(monkeypatch):
    monkeypatch.setattr(clock, "_offset", None)


def ahead_by():
    return clock.now().timestamp() - time.time()


@pytest.mark.parametrize("seconds", [-600, 600])
def test_the_time_is_the_servers(seconds):
    asked = clock.monotonic()
    clock.set_from(formatdate(time.time() + seconds, usegmt=True), asked)
    assert ahead_by() == pytest.approx(seconds, abs=30)


@pytest.mark.parametrize("date", [None, "", "yesterday", "then"])
def test_a_reply_with_no_date_or_one_that_was_read_after_a_sleep_changes_nothing(date):
    clock.set_from(formatdate(time.time() - 600, usegmt=True) if date == "then" else date, clock.monotonic() - 601)
    assert ahead_by() == pytest.approx(0, abs=30)
