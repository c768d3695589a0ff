"""Evicts the shifted zone's pods, within PDBs and minimums. The stop conditions are checked all the while."""

from shiftbook.drill.shift import ActiveDrill
from shiftbook.runtime.run import Run


def evacuate(run: Run, drill: ActiveDrill) -> None:
    if drill.plan.evacuation:
        raise NotImplementedError


def offer_rebalance(run: Run) -> None:
    raise NotImplementedError
