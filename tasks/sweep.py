"""`recover`, unattended."""

import logging
from contextlib import suppress

from shiftbook.changes.lock import lock_holder
from shiftbook.errors import ApiError
from shiftbook.recovery import find_dead, undo_dead
from shiftbook.tasks.run import Run, step

log = logging.getLogger(__name__)


@step("Recover dead runs")
def recover_dead_runs(run: Run) -> None:
    run.connect()
    with suppress(ApiError):  # a dead drill's shift can be found without Kubernetes
        if holder := lock_holder(run.clients.kube):
            log.info("The lock belongs to %s. If that is dead, the next sweep finds it lapsed.", holder)
            return
    dead, reachable = find_dead(run.clients, run.result)
    if dead:
        undo_dead(run.clients, dead, run.result, abandon=False, reachable=reachable)
