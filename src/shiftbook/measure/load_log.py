"""The busiest stretch of one workload's load during a shift. Pure."""

from typing import NamedTuple

from shiftbook.model.load import LoadSource

_STRETCH = 5  # readings in a row. Their median is their load, so one spike does not count
_KEPT = 4 * _STRETCH  # an observer learns late when the shift ended, and then leaves out the last few


class LoadSample(NamedTuple):
    share: float  # of one pod's CPU request
    at: float
    pods: int  # Ready, outside the zone
    source: LoadSource


class LoadLog(NamedTuple):
    """Has the last readings, and only the busiest stretch of the earlier ones, so its size is fixed."""

    recent: tuple[LoadSample, ...] = ()
    earlier: tuple[LoadSample, ...] = ()  # the median reading of that stretch, if there is one

    def plus(self, sample: LoadSample) -> "LoadLog":
        recent = (*self.recent, sample)
        if len(recent) <= _KEPT:
            return LoadLog(recent)
        return LoadLog(recent[1:], (max([*self.earlier, _median(recent[:_STRETCH])]),))

    def busiest(self, end: float) -> LoadSample | None:
        """Returns the median reading of the busiest stretch until `end`. Too few readings are one stretch."""
        recent = tuple(sample for sample in self.recent if sample.at <= end)
        stretches = [recent[first : first + _STRETCH] for first in range(len(recent) - _STRETCH + 1)]
        if recent and not (stretches or self.earlier):
            return _median(recent)
        return max([*self.earlier, *map(_median, stretches)], default=None)


def _median(samples: tuple[LoadSample, ...]) -> LoadSample:
    return sorted(samples)[(len(samples) - 1) // 2]
