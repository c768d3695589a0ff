"""One loss of one zone: evictions, the controllers' replacements, and scheduling, until nothing moves."""

from collections import Counter, deque
from collections.abc import Callable, Iterable

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cohorts import NO_NODE, Cohort, Group, Member
from shiftbook.forecast.gates import Gate, Quota
from shiftbook.forecast.preemption import Preemptor
from shiftbook.forecast.scheduler_state import Scenario, SchedulerState
from shiftbook.forecast.scoring import DefaultScoring, RandomScoring

_MOST_ROUNDS = 200


class Simulation:
    """A simulation of one zone's loss. With no zone, nothing is lost, and only missing or Pending pods are placed."""

    def __init__(
        self,
        cluster: Cluster,
        zone: str | None,
        scenario: Scenario,
        trial: int | None = None,
        scoring: type[DefaultScoring] = DefaultScoring,
        only: Iterable[Group] | None = None,
    ) -> None:
        """Prepares a simulation. With `only`, the other workloads stay as they are."""
        self._groups = cluster.groups.values() if only is None else only
        self.cluster, self.zone, self.scenario = cluster, zone, scenario
        self.scheduler = SchedulerState(cluster, zone, scenario)
        self.slots: dict[Group, list[Member | None]] = {}  # for each group in which anything happened
        self.refusals: dict[Cohort, str | Gate] = {}
        self.preempted: dict[Group, Cohort] = {}  # each victim's preemptor
        self.preemptors: set[Cohort] = set()
        self.placed: list[Member] = []
        self.launch: Callable[[Cohort], int | None] | None = None
        self._choices = scoring(self.scheduler) if trial is None else RandomScoring(self.scheduler, trial)
        self.chance = self._choices.chance
        self._preemptor = Preemptor(self.scheduler, self.chance)
        self._staggered = trial is not None and trial % 2 == 0
        self._used: dict[Quota, Counter[str]] = {}
        self.waiting: list[Member] = []
        self._failed_at: dict[Cohort, int] = {}
        self._frontier: dict[Group, int] = {}

    def run(self) -> "Simulation":
        doomed = []
        for group in self._groups:
            for member in group.members:
                if member.slot is None:  # scaled down, or Terminating already
                    if not member.terminating:
                        self._scale_down(member)
                elif member.node == NO_NODE:
                    self.waiting.append(member)
                elif member.zone == self.zone and self._is_doomed(member):
                    doomed.append(member)
            if None in group.slots:
                self._slots_of(group)
        if self._staggered:
            self._evict_one_by_one(doomed)
        else:
            for member in doomed:
                self._evict(member)
        self.settle()
        return self

    def settle(self) -> None:
        self._failed_at.clear()
        for _ in range(_MOST_ROUNDS):  # each round must place a pod, so only a chain of preemptions runs long
            before = self.scheduler.changes
            created = self._create([pod for group in list(self.slots) for pod in self._wanted(group)])
            pods, self.waiting = self.waiting + created, []
            self._schedule(self._choices.in_order(pods))
            if self.scheduler.changes == before:
                return

    def pods_of(self, group: Group) -> list[Member | None]:
        return self.slots.get(group, group.slots)

    def counts(self, group: Group) -> tuple[int, int]:
        """Returns how many of the workload's pods are settled, and how many are Pending."""
        settled = pending = 0
        for pod in filter(None, self.pods_of(group)):
            if pod.node == NO_NODE:
                pending += 1
            elif (pod.ready or pod.starting) and pod.zone != self.zone:
                settled += 1
        return settled, pending

    def is_ready(self, pod: Member | None) -> bool:
        """Returns whether the pod is Ready, or is starting. In a shift, the zone's pods stay Ready."""
        return pod is not None and (pod.ready or pod.starting) and (pod.zone != self.zone or self.scenario == "shift")

    def _is_doomed(self, member: Member) -> bool:
        if self.scenario == "outage":
            return not member.terminating and self.cluster.evicted_after(member.cohort) is not None
        return self.scenario == "removed"

    def _scale_down(self, member: Member) -> None:
        """Removes a surplus pod. A trial may free the room of another pod of the Deployment instead."""
        if member.node == NO_NODE:
            self._free_its_quota(member)
            return
        self._delete(member)
        running = (pod for pod in member.group.slots if pod and pod.node != NO_NODE and pod.zone != self.zone)
        others = [pod for pod in running if pod not in self.scheduler.gone] if self.chance else []
        if self.chance and others and member.group.controller == "replaces" and self.chance.random() < 0.5:
            self.scheduler.remove(self.chance.choice(others))
            if member.zone != self.zone:
                self.scheduler.add(Member(member.cohort, member.group, "", member.node, member.zone, ready=True))

    def _evict_one_by_one(self, doomed: list[Member]) -> None:
        """Evicts the pods in turn, so that each replacement is scheduled while its siblings in the zone still count."""
        chance = self.chance
        waiting: dict[Group, list[Member]] = {}
        assert chance
        chance.shuffle(doomed)
        if chance.random() < 0.5:
            self.settle()
        for pod in self.waiting:
            waiting.setdefault(pod.group, []).append(pod)
        for member in doomed:
            self._evict(member)
            self.waiting = []
            self._schedule(waiting.pop(member.group, []) + self._create(self._wanted(member.group)))
            for pod in self.waiting:
                waiting.setdefault(pod.group, []).append(pod)
        self.waiting = [pod for pods in waiting.values() for pod in pods]

    def _evict(self, member: Member) -> None:
        if self.scenario == "removed":
            self._delete(member)
            return
        self.scheduler.terminate(member)
        if member.group.controller == "replaces":
            self._vacate(member)

    def _delete(self, member: Member) -> None:
        self.scheduler.remove(member)
        self._free_its_quota(member)
        self._vacate(member)

    def _free_its_quota(self, member: Member) -> None:
        for quota in self.cluster.quotas.get(member.cohort.owner.namespace, ()):
            self._used_of(quota).subtract(quota.charge(member.cohort))

    def _vacate(self, member: Member) -> None:
        if member.slot is not None:
            self._slots_of(member.group)[member.slot] = None
            self._frontier[member.group] = min(self._frontier.get(member.group, 0), member.slot)

    def _wanted(self, group: Group) -> list[Member]:
        if group.controller == "none":
            return []
        slots = self._slots_of(group)
        if group.controller == "ordered":
            number = self._frontier.get(group, 0)
            while number < len(slots) and self.is_ready(slots[number]):
                number += 1
            self._frontier[group] = number
            empty = [number] if number < len(slots) and slots[number] is None else []
        else:
            empty = [number for number, pod in enumerate(slots) if pod is None] if None in slots else []
        return [Member(group.successors[n], group, group.names[n] if group.names else "", slot=n) for n in empty]

    def _create(self, wanted: list[Member]) -> list[Member]:
        if self.cluster.quotas or self.cluster.gates:  # controllers race for what a quota has left
            wanted = [pod for pod in self._choices.in_order(wanted) if self._admits(pod.cohort)]
        for pod in wanted:
            self.slots[pod.group][pod.slot or 0] = pod
        return wanted

    def shut_gate(self, cohort: Cohort, at_binding: bool) -> Gate | None:
        for gate in (gate for gate in self.cluster.gates_of(cohort) if gate.at_binding == at_binding):
            if not any(self.is_ready(pod) for backend in gate.backends for pod in self.scheduler.members(backend)):
                self.refusals[cohort] = gate
                return gate
        return None

    def _admits(self, cohort: Cohort) -> bool:
        if self.cluster.gates and self.shut_gate(cohort, at_binding=False):
            return False
        quotas = self.cluster.quotas.get(cohort.owner.namespace, ())
        for quota in quotas:
            if why := quota.refuses(cohort, self._used_of(quota)):
                self.refusals[cohort] = why
                return False
        for quota in quotas:
            self._used_of(quota).update(quota.charge(cohort))
        return True

    def _schedule(self, pods: list[Member]) -> None:
        queue, scheduler = deque(pods), self.scheduler
        while queue:
            pod = queue.popleft()
            node = None if self._failed_at.get(pod.cohort) == scheduler.changes else self._node_for(pod)
            if node is None:
                self._failed_at[pod.cohort] = scheduler.changes
                self.waiting.append(pod)
                continue
            zone = self.cluster.nodes.zone_of[node]
            placed = Member(pod.cohort, pod.group, pod.name, node, zone, ready=True, slot=pod.slot)
            scheduler.add(placed)
            self.placed.append(placed)
            self._slots_of(pod.group)[pod.slot or 0] = placed
            if pod.group.controller == "ordered":
                queue.extend(self._create(self._wanted(pod.group)))

    def _node_for(self, pod: Member) -> int | None:
        cohort = pod.cohort
        if pod.group.ref.kind == "DaemonSet" or (self.cluster.gates and self.shut_gate(cohort, at_binding=True)):
            return None
        if pod.group in self.cluster.on_fargate:  # Fargate makes a node for each pod
            return next((node for zone, node in self.cluster.nodes.launched.items() if zone != self.zone), None)
        allowed = self.scheduler.allowed(cohort)
        if self.zone is None:  # a first placement decides what survives
            allowed = self.scheduler.favoured(cohort, allowed)
        if allowed and (node := self._choices.node_for(pod, allowed)) is not None:
            return node
        if eviction := self._preemptor.choose(cohort):
            self.preemptors.add(cohort)
            for victim in eviction.victims:
                self.preempted[victim.group] = cohort
                self._delete(victim)
            return eviction.node
        return self.launch(cohort) if self.launch else None

    def _slots_of(self, group: Group) -> list[Member | None]:
        if group not in self.slots:
            self.slots[group] = group.slots.copy()
        return self.slots[group]

    def _used_of(self, quota: Quota) -> Counter[str]:
        if quota not in self._used:
            self._used[quota] = quota.used.copy()
        return self._used[quota]
