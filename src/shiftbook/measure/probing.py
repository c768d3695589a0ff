"""HTTP probes, kept as counts, so that a long drill takes no more memory than a short one."""

import math
import threading
from collections import Counter, deque
from typing import NamedTuple

from shiftbook.model.drill_report import Phase, ProbeResult
from shiftbook.settings.schema import Probe

_FEWEST = 5


class _Sample(NamedTuple):
    at: float
    seconds: float
    problem: str


class ProbeLog:
    def __init__(self, probe: Probe) -> None:
        self.probe = probe
        self._recent: deque[_Sample] = deque()
        self._latencies: dict[Phase, Counter[float]] = {}
        self._failures: Counter[Phase] = Counter()
        self._writing = threading.Lock()

    def record(self, at: float, phase: Phase, seconds: float, problem: str) -> None:
        with self._writing:
            self._recent.append(_Sample(at, seconds, problem))
            while len(self._recent) > _FEWEST and self._recent[0].at < at - self.probe.window:
                self._recent.popleft()
            self._latencies.setdefault(phase, Counter())[float(f"{seconds * 1000:.2g}")] += 1
            self._failures[phase] += bool(problem)

    def over_budget(self) -> str | None:
        with self._writing:
            recent, probe = list(self._recent), self.probe
        if len(recent) < _FEWEST:
            return None
        if len(problems := [sample.problem for sample in recent if sample.problem]) > probe.error_budget * len(recent):
            return f"Probe {probe.name} failed {len(problems)} of its last {len(recent)} requests ({problems[-1]})"
        if (slow := _percentile(Counter(sample.seconds for sample in recent), 0.95)) > probe.latency_budget:
            return f"Probe {probe.name} took {slow:.2f}s at the 95th percentile, over its {probe.latency_budget:g}s"
        return None

    def summary(self) -> list[ProbeResult]:
        with self._writing:
            return [self._service(phase, latencies) for phase, latencies in self._latencies.items()]

    def _service(self, phase: Phase, latencies: Counter[float]) -> ProbeResult:
        availability = round(1 - self._failures[phase] / latencies.total(), 4)
        p50, p95 = _percentile(latencies, 0.5), _percentile(latencies, 0.95)
        return ProbeResult(self.probe.name, phase, latencies.total(), availability, p50, p95)


def _percentile(counts: Counter[float], share: float) -> float:
    left = math.ceil(counts.total() * share)
    for value in sorted(counts):
        if (left := left - counts[value]) <= 0:
            return value
    return 0
