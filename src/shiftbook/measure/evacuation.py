"""What an evacuation did, and its measurement. Pure."""

from collections.abc import Iterator

from msgspec import Struct

from shiftbook.model.drill_report import DrillCheck, LeftInZone
from shiftbook.model.kube import Ref


class EvacuationLog(Struct):
    left: list[LeftInZone]  # the plan's, and any that were found later
    evicted: dict[Ref, Ref] = {}  # each pod that the drill evicted, and its workload


def evacuation_check(log: EvacuationLog | None) -> Iterator[DrillCheck]:
    yield from ()
