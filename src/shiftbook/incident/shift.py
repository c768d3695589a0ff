"""The first half of `incident start`: traffic leaves the zone. It needs only ARC.

Keep the imports few, since nothing else happens until this is done.
"""

import logging
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from functools import partial

from shiftbook import clock
from shiftbook.durations import format_duration
from shiftbook.errors import NoGo, ShiftbookError
from shiftbook.incident.shift_decision import ShiftDecision
from shiftbook.incident.shifter import Shifter
from shiftbook.waiting import read_with_timeout, writing_in_background

log = logging.getLogger(__name__)

# In seconds.
_BALANCERS_HEAD_START = 5
_DECISION_LASTS = 1
_COUNTDOWN_STEP = 10


def shift_at_once(shifter: Shifter) -> None:
    """Shifts before the rest of the runbook is imported. A shift that needs a countdown is left to the runbook."""
    decision = shifter.decide_for_cluster()
    if decision.action != "replace" or not shifter.spacing:
        shift_away(shifter, decision)


def shift_away(shifter: Shifter, decision: ShiftDecision, during_countdown: Callable[[], object] | None = None) -> None:
    """Ends a shift that is in the way, shifts the load balancers, and then shifts the cluster."""
    decided = not_before = clock.monotonic()
    if decision.action == "refuse":
        raise NoGo(decision.why)
    if decision.action == "replace" and decision.found and shifter.end_other_shift(decision.found):
        not_before = clock.monotonic() + shifter.spacing

    with ExitStack() as background:  # the cluster's shift waits for none of this work, but the block's end does
        if _may_have_other_resources(shifter):
            balancers = writing_in_background(_BALANCERS_HEAD_START, "load balancers", partial(_shift_first, shifter))
            wait([background.enter_context(balancers)], _BALANCERS_HEAD_START)
        if (countdown := not_before - clock.monotonic()) > 0:
            if during_countdown:
                background.enter_context(writing_in_background(countdown, "countdown", during_countdown))
            _count_down(shifter, not_before)
        is_current = decision.action != "replace" and clock.monotonic() - decided < _DECISION_LASTS
        shifter.shift_cluster(decision if is_current else None)


def preview_first_shifts(shifter: Shifter) -> list[ShiftDecision] | None:
    """Returns a decision for each resource that will leave before the cluster, or None if ARC is too slow."""

    def decide_all() -> list[ShiftDecision]:
        kinds = shifter.clients.settings.shifted_kinds
        return [shifter.decide(arn) for kind in kinds for arn in shifter.registered_in_zone(kind)]

    with suppress(ShiftbookError):  # the error is reported after the shift
        return read_with_timeout(_BALANCERS_HEAD_START, "ARC", decide_all)
    return None


def _may_have_other_resources(shifter: Shifter) -> bool:
    settings = shifter.clients.settings
    return any(settings.cluster_resources != [] or settings.listed(kind) for kind in settings.shifted_kinds)


def _shift_first(shifter: Shifter) -> None:
    """Shifts the registered load balancers and groups. One that fails is tried again after the cluster's shift."""
    deadline = clock.monotonic() + _BALANCERS_HEAD_START
    for kind in shifter.clients.settings.shifted_kinds:
        with suppress(ShiftbookError):  # one kind's API may be down while the other's works
            arns = read_with_timeout(deadline - clock.monotonic(), kind.noun, partial(shifter.registered_in_zone, kind))
            shifter.shift_each(arns, timeout=_BALANCERS_HEAD_START / 4)


def _count_down(shifter: Shifter, until: float) -> None:
    shifter.log_events()
    log.warning("EKS and Karpenter need %s between two shifts. --now skips it.", format_duration(shifter.spacing))
    while (left := until - clock.monotonic()) > 0:
        log.info("Shifting away from %s in %s.", shifter.zone, format_duration(left))
        time.sleep(min(left, _COUNTDOWN_STEP))
