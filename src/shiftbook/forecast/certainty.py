"""Whether a count would be the same whatever order things happened in, and whatever Karpenter chose."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from shiftbook.forecast.cohorts import NO_NODE, Group
from shiftbook.forecast.launches import Launcher, karpenter_is_down, launch
from shiftbook.forecast.margins import Margins
from shiftbook.forecast.nodes import bits
from shiftbook.forecast.simulation import Simulation

MOST_TRIALS = 40
MOST_COMPETING = 900  # moving pods, among workloads that are tried together
_ENOUGH_TRIALS = 10
_PLACEMENTS_FOR_TRIALS = 10_000
_LAUNCHES_FOR_TRIALS = 1_000  # Pending pods. Planning a node for one takes far longer than placing it
ORDER = "the order of scheduling"


class Trials:
    """Reruns of a settled simulation, with other choices.

    On a large cluster, they cover only the workloads with no margin.
    """

    def __init__(self, run: Simulation, most_trials: int = MOST_TRIALS) -> None:
        self._run = run
        self._settled: dict[Group, set[tuple[int, int]]] = defaultdict(set)
        self._launched: dict[Group, set[int]] = defaultdict(set)
        self.launch_doubts: dict[Group, str] = {}
        self.untried: set[Group] = set()  # workloads with no margin, and too many rivals to try
        self._launches_tried: set[Group] | None = set()  # None for all
        self._open_to_preemption = set(_open_to_extra_preemption(run))
        self._moving = {group: _moving(run, group) for group in {*run.slots, *(pod.group for pod in run.waiting)}}
        work = sum(self._moving.values())
        size = work + sum(len(group.members) for group in run.cluster.groups.values()) // 20
        if work and (trials := min(most_trials, _PLACEMENTS_FOR_TRIALS // size)) >= _ENOUGH_TRIALS:
            self._try(None, trials, self._launch_trials(None))
        elif work:
            self._try_those_that_compete()
        else:
            self._launches_tried = None

    def order_assumption(self, group: Group, counts: tuple[int, int]) -> str:
        if group in self.untried:
            return f"The counts may depend on {ORDER}."
        found = self._settled.get(group, set()) | {counts}
        least, most = min(found)[0], max(found)[0]
        if least < most:
            return f"The counts depend on {ORDER}: from {least} to {most} may settle."
        return f"The counts depend on {ORDER}." if len(found) > 1 or group in self._open_to_preemption else ""

    def has_tried_launches(self, group: Group) -> bool:
        return self._launches_tried is None or group in self._launches_tried

    def may_be_preempted(self, group: Group) -> bool:
        """Returns whether the real scheduler might preempt the workload needlessly, which no trial does."""
        return group in self._open_to_preemption

    def launch_assumption(self, group: Group, with_launches: int) -> str:
        found = self._launched.get(group, set()) | {with_launches}
        if len(found) > 1:
            span = f"from {min(found)} to {max(found)}"
            return f"With launches, {span} may run. It depends on timing, and on which nodes come."
        return self.launch_doubts.get(group, "")

    def _try_those_that_compete(self) -> None:
        run, margins = self._run, Margins(self._run)
        waiting = {pod.group for pod in run.waiting} if run.cluster.pools else set()
        lacking = margins.lacking_room | margins.entangled

        def small_circles(wanted: set[Group], by_room: bool) -> Iterator[list[Group]]:
            circles = margins.circles(wanted, by_room) if wanted else ()
            return (circle for circle in circles if self._work_of(circle) <= MOST_COMPETING)

        whole = [group for circle in small_circles(lacking | waiting, by_room=True) for group in circle]
        # With room to spare, only their rules tie these to others.
        rest = small_circles(margins.entangled.difference(whole), by_room=False)
        roomy = [group for circle in rest if margins.lacking_room.isdisjoint(circle) for group in circle]
        if work := self._work_of(whole):
            trials = min(max(_PLACEMENTS_FOR_TRIALS // work, _ENOUGH_TRIALS), MOST_TRIALS)
            self._try(whole, trials, self._launch_trials(whole))
        if self._work_of(roomy):  # the choice of node matters little to these workloads
            self._try(roomy, _ENOUGH_TRIALS, launching=0)
        self.untried = lacking.difference(whole, roomy)

    def _work_of(self, groups: Iterable[Group]) -> int:
        return sum(self._moving.get(group, 0) for group in groups)

    def _try(self, only: list[Group] | None, trials: int, launching: int) -> None:
        """Runs the trials and records their counts. The first `launching` of them also launch nodes."""
        run = self._run
        if launching:
            self._launches_tried = None if only is None else set(only)
        for trial in range(trials):
            other = Simulation(run.cluster, run.zone, run.scenario, trial, only=only).run()
            for group in only or run.slots | other.slots:
                self._settled[group].add(other.counts(group))
            if trial >= launching:
                continue
            is_launching = run.cluster.pools and other.waiting
            self._note_launches(other, only, launch(other) if is_launching else None)
            if is_launching and trial % 4 == 0 and not karpenter_is_down(other):
                # Karpenter does not wait for the last eviction.
                eager = Simulation(run.cluster, run.zone, run.scenario, trial, only=only)
                eager.launch = launcher = Launcher(eager.scheduler, eager.chance)
                self._note_launches(eager.run(), only, launcher)

    def _launch_trials(self, only: list[Group] | None) -> int:
        """Returns how many trials with launches are affordable, or zero if that is too few to tell."""
        run = self._run
        pending = sum(run.counts(group)[1] for group in only or self._moving) if run.cluster.pools else 0
        trials = _LAUNCHES_FOR_TRIALS // pending if pending else MOST_TRIALS
        return trials if trials >= _ENOUGH_TRIALS else 0

    def _note_launches(self, other: Simulation, only: list[Group] | None, launcher: Launcher | None) -> None:
        for group in only or self._run.slots | other.slots:
            self._launched[group].add(other.counts(group)[0])
        if launcher:
            self.launch_doubts |= {other.cluster.groups[cohort.owner]: why for cohort, why in launcher.doubts.items()}


def _moving(run: Simulation, group: Group) -> int:
    """Returns how many of the workload's pods move, or would if they had a node."""
    pairs = zip(run.pods_of(group), group.slots, strict=True)
    return sum(now is not before or now is None or now.node == NO_NODE for now, before in pairs)


def _open_to_extra_preemption(run: Simulation) -> Iterator[Group]:
    """Yields the workloads that may be preempted needlessly.

    While a preemptor waits for its victims to go, its siblings do not count it, and may preempt needlessly.
    """
    for cohort in run.preemptors:
        reach, filters = run.scheduler.filters(cohort)
        if filters and sum(pod.cohort is cohort for pod in run.placed) > 1:
            for node in bits(reach):
                yield from (pod.group for pod in run.scheduler.residents(node) if pod.cohort.priority < cohort.priority)
