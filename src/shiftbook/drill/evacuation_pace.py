"""Decides which of a workload's pods may be evicted now, and what the others wait for. Pure."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from shiftbook.measure.goals import Goal
from shiftbook.model.kube import Pod, PodDisruptionBudget, Ref

_AT_ONCE = 0.25  # of a workload's pods, as in a Deployment's default rollout
_FIRST_REPLACEMENT = 120  # seconds: enough for a launch and a start
_MARGIN = 1.5  # the next replacement may be slower than those so far


class Allowance:
    """The evictions that the PDBs allow now. Several workloads can share one PDB.

    Kubernetes has the last word. Asking only for what it will allow spares the journal two writes for each refusal.
    """

    def __init__(self, budgets: Iterable[PodDisruptionBudget]) -> None:
        self._budgets: dict[str, list[PodDisruptionBudget]] = {}
        self._used = Counter[Ref]()
        for budget in budgets:
            self._budgets.setdefault(budget.namespace, []).append(budget)

    def take(self, pod: Pod, only_ask: bool = False) -> str:
        """Takes one eviction for the pod, or returns why there is none."""
        budgets = [one for one in self._budgets.get(pod.namespace, ()) if one.covers(pod.namespace, pod.labels)]
        if len(budgets) > 1:
            return "more than one PDB covers it, so Kubernetes refuses its evictions"
        for budget in budgets if pod.ready else ():
            if self._used[budget.ref] >= budget.status.disruptions_allowed:
                return f"its PDB, {budget.name}, allowed no more evictions"
            self._used[budget.ref] += not only_ask
        return ""


class Readiness(NamedTuple):
    """A workload's Ready pods, in all zones."""

    now: int
    usual: int  # as the evacuation began, or fewer if the workload has been scaled down since
    may_stop: bool = False  # the settings name it, and it has one replica, which cannot leave without going down


def seconds_for_a_replacement(slowest: float, duration: float) -> float:
    """Returns the time that must be left for an eviction. `slowest` is 0 until a replacement has been timed."""
    return slowest * _MARGIN if slowest else min(_FIRST_REPLACEMENT, duration / 2)


def next_evictions(
    workload: Ref,
    goal: Goal | None,
    waiting: Sequence[Pod],
    ready: Readiness,
    allowance: Allowance,
    has_time: bool = True,
) -> tuple[list[Pod], str]:
    """Returns the waiting pods to evict now, and why the others must wait.

    A shift takes no work from a queue's consumers, so even a workload with no PDB loses only a few pods at a time.
    """
    is_stateless = workload.kind in ("Deployment", "Rollout", "DaemonSet") and not (goal and goal.quorum)
    at_once = max(int(ready.usual * _AT_ONCE), 1) if is_stateless else 1
    minimum = 0 if not goal else goal.quorum if ready.may_stop else goal.minimum
    chosen, left = list[Pod](), ready.now
    for pod in sorted(waiting, key=lambda pod: not pod.ready):  # one that is not Ready may be about to serve
        if left - pod.ready < ready.usual - at_once or len(chosen) >= at_once:
            return chosen, "the replacements of its other pods were not Ready"
        if pod.ready and left <= minimum:
            return chosen, f"it would have fallen below its minimum of {minimum}"
        if why := allowance.take(pod, only_ask=not has_time):
            return chosen, why
        if not has_time:  # last, since a longer drill does not help a pod that has another reason to stay
            return chosen, "too little of the drill was left for a replacement to become Ready"
        chosen.append(pod)
        left -= pod.ready
    return chosen, ""
