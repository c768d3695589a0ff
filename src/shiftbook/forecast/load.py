"""The load on a workload's serving pods when a zone is lost, and how long an overload lasts."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

from shiftbook.durations import rough_duration
from shiftbook.forecast.autoscaler import Pods, unchecked_metrics, wanted_replicas
from shiftbook.forecast.demand import Ceiling, Demand
from shiftbook.forecast.scheduler_state import Scenario
from shiftbook.model.kube import HorizontalPodAutoscaler
from shiftbook.model.load import LoadSource
from shiftbook.text import listing, plural

_HPA_SECONDS = 120  # a round guess: for metrics to arrive, for the HPA to act, and for its pods to start


@dataclass(slots=True)
class Counts:
    """The pods that share a Service's traffic. They may belong to several workloads, as with one for each zone."""

    desired: int
    ready: int
    surviving: int
    recovered: int
    recovery_seconds: int | None


@dataclass
class Load:
    """Loads are shares of the CPU request. They say what is asked of a pod, which may be more than its limit gives."""

    demand: Demand
    ceilings: list[Ceiling]  # the more serious first
    scenario: Scenario
    own: Counts
    shared: Counts
    hpa: HorizontalPodAutoscaler | None
    assumptions: list[str]

    @property
    def source(self) -> LoadSource:
        return self.demand.usage.source

    @property
    def now(self) -> float:
        return self.demand.load

    @cached_property
    def after(self) -> float | None:
        """The load at the moment of the loss. None if no pod is left to carry it."""
        return self.with_pods(self.shared.surviving) if self.own.surviving else None

    def with_pods(self, serving: int) -> float:
        """Returns the load when this many pods share the Service's traffic."""
        return self.now * self.shared.ready / serving

    @cached_property
    def ceiling(self) -> Ceiling:
        """The most serious ceiling that the load passes, or else the lowest."""
        load = self.after or self.now
        return next((one for one in self.ceilings if one.is_passed_by(load)), None) or min(self.ceilings)

    @property
    def was_overloaded(self) -> bool:
        return self.ceiling.is_passed_by(self.now)

    @property
    def overloaded(self) -> bool:
        """Whether it is the loss that takes the workload past its ceiling."""
        return self.ceiling.is_passed_by(self.after or 0) and not self.was_overloaded

    @property
    def passes_a_limit(self) -> bool:
        """Whether the loss raises the load, to above a CPU limit or a tested maximum."""
        after = self.after or 0
        return after > self.now and self.ceiling.kind != "request" and self.ceiling.is_passed_by(after)

    @cached_property
    def hpa_replicas(self) -> int | None:
        """The replicas that the HPA wants just after the loss. None if there is no HPA, or that cannot be told."""
        if not self.hpa or self.after is None:
            return None
        own, lost = self.own, self.own.ready - self.own.surviving
        idle = lost if self.scenario == "shift" else 0
        pods = Pods(own.desired, own.surviving, idle, max(own.desired - own.surviving - idle, 0))
        return wanted_replicas(self.hpa, self.demand, self.after, pods)

    @property
    def seconds(self) -> int | None:
        """How long the overload lasts. None if there is none, or if it does not end by itself."""
        if not self.overloaded:
            return None
        added = self._added_by_hpa()
        if self._is_enough(self.shared.surviving + added):
            return _HPA_SECONDS
        return self.shared.recovery_seconds if self._is_enough(self.shared.recovered + added) else None

    @property
    def certain(self) -> bool:
        return not self.assumptions

    @property
    def summary(self) -> str:
        """One sentence with the figures. It is empty unless the workload is overloaded, or was already."""
        if self.overloaded:
            is_close = f"{self.after:.0%}" == f"{self.ceiling.share:.0%}"
            after = f"{self.after:.1%}" if is_close else f"{self.after:.0%}"
            is_shared = self.shared.ready - self.shared.surviving > self.own.ready - self.own.surviving
            its = "It takes the traffic of other workloads behind its Service, so its" if is_shared else "Its"
            return f"{its} load goes from {self.now:.0%} to {after} of its CPU request{self._past()}."
        if not self.was_overloaded:
            return ""
        rise = f" It would rise to {self.after:.0%}." if self.after and self.after > self.now else ""
        return f"Before any loss, its load is {self.now:.0%} of its CPU request{self._past()}.{rise}"

    @property
    def explanation(self) -> list[str]:
        if not self.overloaded:
            return [self.summary, *self.assumptions] if self.was_overloaded else list(self.assumptions)
        return [self.summary, *self.hpa_reaction(), self.duration, *self.assumptions]

    @property
    def duration(self) -> str:
        if self.seconds is not None:
            if_there_is_room = ", if the HPA's new pods find room" if self._added_by_hpa() else ""
            return f"The overload lasts about {rough_duration(self.seconds)}{if_there_is_room}."
        end = "the shift ends" if self.scenario == "shift" else "the zone returns"
        return f"The overload lasts until {end}, or until someone adds pods that can run."

    def hpa_reaction(self) -> Iterator[str]:
        if not self.hpa:
            return
        wanted, desired, most = self.hpa_replicas, self.own.desired, self.hpa.spec.max_replicas
        others = listing(unchecked_metrics(self.hpa))
        if wanted is not None and wanted > desired:
            yield f"Its HPA goes to {wanted} pods{', which is its maximum' if wanted == most else ''}."
        elif wanted is not None and wanted < desired and self._is_throttled_in_a_shift() and not others:
            pods = plural(wanted, "pod")
            yield f"In a shift, throttling lowers its average CPU, so its HPA may even shrink it to {pods}, or fewer."
        elif desired >= most:
            yield f"Its HPA is at its maximum of {most} pods."
        elif wanted is not None:
            yield "Its HPA adds no pod for CPU, because it counts the zone's pods as idle in its average."
        if others:
            yield f"Its HPA scales on {others}, which is not checked."

    def _past(self) -> str:
        return ", and it has no CPU limit" if self.ceiling.kind == "request" else f", which is past {self.ceiling}"

    def _is_enough(self, serving: int) -> bool:
        return not self.ceiling.is_passed_by(self.with_pods(serving))

    def _added_by_hpa(self) -> int:
        """Where the pods that it wants today cannot all run, more pods cannot run either."""
        own = self.own
        running = own.ready if self.scenario == "shift" else own.recovered
        return max((self.hpa_replicas or 0) - own.desired, 0) if running >= own.desired else 0

    def _is_throttled_in_a_shift(self) -> bool:
        limits = (one for one in self.demand.ceilings if one.kind == "limit")
        return self.scenario == "shift" and any(one.is_passed_by(self.after or 0) for one in limits)


def together(counts: list[Counts]) -> Counts:
    def total(of: Callable[[Counts], int]) -> int:
        return sum(map(of, counts))

    seconds = max((one.recovery_seconds for one in counts if one.recovery_seconds is not None), default=None)
    ready, surviving = total(lambda one: one.ready), total(lambda one: one.surviving)
    return Counts(total(lambda one: one.desired), ready, surviving, total(lambda one: one.recovered), seconds)
