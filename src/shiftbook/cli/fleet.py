"""Asks every cluster of a fleet at once. A cluster that fails gets a row in the table, like the others."""

import logging
from collections.abc import Callable
from multiprocessing.pool import ThreadPool

from shiftbook.cli.options import Target
from shiftbook.errors import Exit, ShiftbookError
from shiftbook.render.fleet import ClusterResult
from shiftbook.suggested_command import suggesting_for

log = logging.getLogger(__name__)

_AT_ONCE = 16


def ask_each(
    fleet: list[Target], ask: Callable[[Target], ClusterResult], at_once: int = _AT_ONCE
) -> dict[str, ClusterResult]:
    import shiftbook.clients.collect  # noqa: F401  (threads that import one package at once can see it half done)

    def attempt(target: Target) -> tuple[str, ClusterResult]:
        try:
            with suggesting_for(target.cluster or ""):
                answer = ask(target)
        except ShiftbookError as error:
            answer = ClusterResult(error.exit_code, error=str(error))
        except Exception as error:
            answer = ClusterResult(Exit.REFUSED, error=f"Shiftbook failed on it: {error!r}")
        log.info("%s: %s", target.cluster, answer.error or answer.headline)  # a slow cluster delays only the table
        return target.cluster or "", answer

    with ThreadPool(min(len(fleet), at_once)) as pool:  # its threads, unlike an executor's, do not outlast Ctrl-C
        return dict(pool.map(attempt, fleet, chunksize=1))
