"""Offers a rebalance at the end of another runbook. Neither a no nor a failure changes that run's exit code."""

from collections.abc import Mapping
from typing import NamedTuple

from shiftbook.errors import Rejected, ShiftbookError
from shiftbook.model.kube import Ref
from shiftbook.rebalance.plan import plan_rebalance
from shiftbook.rebalance.runbook import apply_rebalance
from shiftbook.runtime.approval import show
from shiftbook.runtime.reading import read_again
from shiftbook.runtime.run import Run
from shiftbook.suggested_command import suggest


class Offer(NamedTuple):
    was_taken: bool = False
    warning: str = ""  # why pods that could have moved did not


def offer(run: Run, only_show: bool, moved: Mapping[Ref, int] | None = None) -> Offer:
    """Plans a rebalance, asks, and applies it. Release the lock first, since the question may stay open for long.

    With `only_show`, the plan is shown and nobody is asked. `moved` is as for `plan_rebalance`.
    """
    try:
        if not (plan := plan_rebalance(read_again(run), run.settings, moved=moved)).changes:
            return Offer()
        if only_show:
            show(run, plan)
            raise Rejected
        return Offer(apply_rebalance(run, plan))
    except Rejected:
        return Offer(warning=f"Some workloads are still skewed. When you are ready, run `{suggest('rebalance')}`.")
    except ShiftbookError as error:
        return Offer(warning=f"The rebalance did not finish. {error}")
