"""An exercise is retried for as long as the shift lasts, and no longer."""

from unittest.mock import Mock

import pytest

from shiftbook.changes.journal import Entry
from shiftbook.changes.workloads import Scale
from shiftbook.drill.exercises import _apply, _NotMade
from shiftbook.errors import Transient
from shiftbook.model.kube import Ref

MADE, STUCK = (Scale(workload=Ref("Deployment", "shop", name), before=1, after=2) for name in ("made", "stuck"))


def test_the_end_of_the_shift_names_only_what_was_not_made_and_why():
    drill, tries = Mock(over=False), []
    drill.engine.journal.entries = [Entry(MADE, "made"), Entry(STUCK, "begun")]

    def fail(changes, before_batch, during_batch):
        before_batch()
        tries.append(changes)
        drill.over = len(tries) == 3
        raise Transient("The webhook timed out.", 500)

    drill.engine.apply = fail
    with pytest.raises(_NotMade) as raised:
        _apply(Mock(), drill, [MADE, STUCK])
    assert str(raised.value) == f"The shift ended before this was done: {STUCK.describe()}. The webhook timed out."
    assert len(tries) == 3
