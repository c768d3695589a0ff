"""A drill's measurements, from its timeline. Pure. What was not seen is unknown, never a pass."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from shiftbook.durations import format_duration, format_time
from shiftbook.measure.chart import chart_of
from shiftbook.measure.descheduler import has_run, next_run
from shiftbook.measure.evacuation import evacuation_check
from shiftbook.measure.expectations import Expectations
from shiftbook.measure.guard_results import guard_results
from shiftbook.measure.load_results import load_check, load_results
from shiftbook.measure.power_results import detection_check, power_check
from shiftbook.measure.recovery import add_recoveries, recovery_check
from shiftbook.measure.timeline import ClusterEvent, NodeState, Timeline, should_leave
from shiftbook.measure.user_signals import leave_to_the_users_check, signal_recoveries, users_check
from shiftbook.measure.workload_results import (
    WorkloadHistory,
    histories,
    newly_skewed,
    not_recovered,
    periods_down,
    removed_workloads,
    workload_results,
    worse_in_an_outage,
)
from shiftbook.model.drill_report import CheckKind, CheckResult, DrillCheck, DrillReport, WorkloadResult
from shiftbook.model.kube import Ref
from shiftbook.settings import Settings
from shiftbook.text import listing, plural

_MOST_EVIDENCE = 30


def measure(timeline: Timeline, expected: Expectations, settings: Settings, via: str, now: float) -> DrillReport:
    """Returns what the timeline shows. The report has no verdict yet."""
    shift = _Shift(timeline, expected, settings, now)
    guards = list(guard_results(timeline, settings.guards, shift.end))
    began, ended = timeline.time_of(shift.start), timeline.time_of(shift.end)
    errors, error_rates = timeline.errors.result(began, ended) if timeline.errors else (None, [])
    loads = load_results(timeline, expected, shift.end)
    for workload in shift.workloads:
        workload.load = loads.get(Ref(workload.kind, workload.namespace, workload.name))
    add_recoveries(shift.workloads, shift.during, timeline, expected, settings, shift.end)
    alarms = [alarm.name for alarm in expected.conditions.alarms]
    if shift.cuts_power:  # a stop alarm is set for unbearable harm, so its silence does not show that users were served
        alarms = [
            a.name for a in expected.conditions.alarms if a.role == "outcome" and a.name not in expected.stop_alarms
        ]
    signals = signal_recoveries(timeline, shift.start, shift.end, alarms, error_rates) if shift.takes_pods else []
    by_kind: dict[CheckKind, Iterable[DrillCheck]] = {
        "pods": _no_pods(expected),
        "workloads": _removed(expected, shift.during),
        "other-kinds": _other_kinds(expected),
        "power": power_check(timeline.power),
        "detection": detection_check(timeline, shift.zone, shift.end),
        "cordon": [shift.cordon()],
        "endpoints": [shift.endpoints()],
        "evacuation": evacuation_check(timeline.evacuation, shift.any_moved_out()),
        "recovery": recovery_check(shift.workloads, settings),
        "users": users_check(signals, settings.objectives.recovery),
        "target": shift.targets(),
        "load": load_check(loads, timeline, expected),
        "launches": [shift.launches()],
        "platform": [shift.platform()],
        "state": [shift.state()],
        "capacity": [shift.capacity()],
        "descheduler": [shift.descheduler()],
        "drain": shift.drain(),
        "probe": shift.probes(),
        "load-balancer": shift.balancers(),
        "not-shifted": [DrillCheck(name, "pass", why, gap=True) for name, why in expected.not_shifted.items()],
        "guard": [check for check, _ in guards],
        "error-rate": [errors] if errors else [],
        "return": [shift.zone_return()],
        "watches": shift.watches(),
    }
    checks = [replace(check, kind=kind) for kind, found in by_kind.items() for check in found]
    if expected.depth == "power":
        leave_to_the_users_check(checks, signals)
    for check in checks:
        check.gap &= check.result == "pass"
        if len(check.evidence) > _MOST_EVIDENCE:
            check.evidence[_MOST_EVIDENCE:] = [f"{len(check.evidence) - _MOST_EVIDENCE} more."]
    return DrillReport(
        zone=expected.zone,
        via=via,
        power=timeline.power,
        kept_power=expected.kept_power,
        signals=signals,
        depth=expected.depth,
        left_in_zone=timeline.evacuation.left_with_counts() if timeline.evacuation else [],
        has_karpenter=expected.has_karpenter,
        seconds=round(shift.end - shift.start, 1),
        checks=checks,
        workloads=shift.workloads,
        new_nodes=dict(sorted(Counter(node.zone for _, node in shift.joined.values()).items())),
        no_pod_outside=sorted(workload.label for workload in shift.workloads if not workload.outside),
        probes=[service for log in timeline.probes for service in log.summary()],
        outage=worse_in_an_outage(expected.goals, expected.outage),
        chart=chart_of(
            timeline,
            checks,
            shift.joined,
            list(periods_down(shift.during, shift.workloads, shift.zone, shift.end)),
            now,
        ),
        guards=[trace for _, trace in guards],
        size=expected.size,
        error_rates=error_rates,
        alarms=alarms,
        balancers=timeline.balancers_shifted,
        uneven=[str(ref) for ref in newly_skewed(timeline, expected.goals)] if timeline.returned else [],
    )


def _no_pods(expected: Expectations) -> Iterator[DrillCheck]:
    if not expected.has_pods:
        detail = f"Nothing was tested, since no workload had a pod in {expected.zone.name}."
        yield DrillCheck("pods", "unknown", f"{detail} Spread the workloads over the zones, and drill again.")


def _removed(expected: Expectations, during: Mapping[Ref, WorkloadHistory]) -> Iterator[DrillCheck]:
    if removed := [str(ref) for ref in removed_workloads(expected, during)]:
        detail = f"Deleted or scaled to zero during the drill, and so not tested: {listing(removed)}."
        yield DrillCheck("workloads", "pass", detail, evidence=[*removed], gap=True, workloads=removed)


def _other_kinds(expected: Expectations) -> Iterator[DrillCheck]:
    if others := [ref.key for ref in expected.unmeasured]:
        detail = f"Not measured, since a drill follows only Deployments and StatefulSets: {listing(others)}."
        workloads = [str(ref) for ref in expected.unmeasured]
        yield DrillCheck("other kinds", "pass", detail, evidence=others, gap=True, workloads=workloads)


class _Shift:
    def __init__(self, timeline: Timeline, expected: Expectations, settings: Settings, now: float) -> None:
        self.timeline, self.goals, self.zone = timeline, expected.goals, expected.zone.name
        self.settings, self.objectives, self.conditions = settings, settings.objectives, expected.conditions
        self.start, self.now = timeline.began or 0, now
        self.end = min(timeline.shift_end(self.zone, now), timeline.power_restored or now)
        self.takes_pods, self.cuts_power = expected.depth != "shift", expected.depth == "power"
        self.during = histories(timeline, self.start, self.end)
        self.workloads = workload_results(timeline, expected, self.during, self.end - self.objectives.floor)
        known = timeline.nodes.at(self.start)
        self.joined: dict[str, tuple[float, NodeState]] = {}
        for at, name, node in timeline.nodes.between(self.start, self.end):
            if node and node.zone and name not in known:  # a new node gets its labels a moment later
                self.joined[name] = (self.joined.get(name, (at,))[0], node)

    def cordon(self) -> DrillCheck:
        if (shifted := self.timeline.shifted) is None:
            return DrillCheck("cordon", "unknown", "The drill ended before the shift.")
        _, there = self.timeline.cordoned(self.zone, shifted)
        at, left = self.timeline.cordoned(self.zone, self.end)
        if uncordoned := self._uncordoned():
            when, names = self._since(min(uncordoned.values())), listing(sorted(uncordoned))
            detail = f"Nodes in {self.zone} were uncordoned {when} into the shift: {names}."
            return DrillCheck("cordon", "unknown", f"{detail} Find what uncordons them, and drill again.")
        if not there and self.timeline.late_by:
            return DrillCheck("cordon", "pass", f"{self.zone} was cordoned before the watch began.")
        if not there and self.cuts_power:
            return DrillCheck("cordon", "not-applicable", f"No node in {self.zone} was left for the shift to cordon.")
        if not there:
            return DrillCheck("cordon", "unknown", f"No node in {self.zone} was schedulable to begin with.")
        if at is None:
            return DrillCheck("cordon", "unknown", f"EKS never cordoned {listing(sorted(left))}, so little was tested.")
        check = self._timed("cordon", f"{plural(len(there), 'node')} cordoned", at - shifted)
        if still_open := sorted(left & self.joined.keys()):
            check.detail += f" Joined later, and not cordoned by the end: {listing(still_open)}."
        return check

    def _uncordoned(self) -> dict[str, float]:
        """Returns the zone's nodes that went from cordoned to schedulable during the shift, and when each first did."""
        cordoned = {name for name, node in self.timeline.nodes.at(self.start).items() if node.cordoned}
        found: dict[str, float] = {}
        for at, name, node in self.timeline.nodes.between(self.start, self.end):
            if node and node.cordoned:
                cordoned.add(name)
            elif node and node.zone == self.zone and name in cordoned:
                found.setdefault(name, at)
        return found

    def endpoints(self) -> DrillCheck:
        ending, most = self.timeline.endpoints.at(self.end), self.objectives.endpoints
        kept = sorted(str(ref) for ref, zones in ending.items() if 0 < zones.get(self.zone, 0) == sum(zones.values()))
        evidence = [f"EKS's fail-safe kept {name} in the zone: it has no endpoint elsewhere." for name in kept]
        at, left = self.timeline.endpoints.cleared(partial(should_leave, self.zone), self.start, self.end)
        lasted = self.end - self.start + self.timeline.late_by
        if left and at is None and self.timeline.last_known_on is not None and lasted < most:
            detail = (
                f"The shift is known to have lasted only {format_duration(lasted)}, too short to see Services leave."
            )
            check = DrillCheck("endpoints", "unknown", detail, objective=_within(most))
        elif left:
            detail = f"Still sending traffic to {self.zone}: {listing(sorted(map(str, left)))}."
            check = DrillCheck("endpoints", "fail", detail, objective=_within(most))
        elif self.cuts_power and at is not None and at > self.start:
            # Services should not need the shift to leave dead nodes, so the time counts from the power interruption.
            check = self._timed("endpoints", "Services left the zone", at - self.start)
        elif at is None or (at == self.start and not self.timeline.late_by):
            check = DrillCheck(
                "endpoints", "not-applicable", f"No Service had endpoints both in and out of {self.zone}."
            )
        else:
            check = self._timed("endpoints", "Services left the zone", at - self.start, most)
        check.detail += f" EKS's fail-safe kept {listing(kept)} there." if kept else ""
        if fargate := sorted(str(ref) for ref, zones in self.timeline.on_fargate.items() if zones.get(self.zone)):
            check.detail += f" Not covered, since a shift leaves pods on Fargate alone: {listing(fargate)}."
        check.evidence = evidence
        return check

    def any_moved_out(self) -> bool:
        evicted = (self.during[one.ref] for one in self.workloads if one.recovery)
        return any(now.outside(self.zone) > past[0][1].outside(self.zone) for past in evicted for _, now in past)

    def targets(self) -> Iterator[DrillCheck]:
        """Yields the check of the protected workloads. An evacuated one is covered from its recovery on."""
        covered = [one for one in self.workloads if not one.recovery]
        for one in self.workloads if not self.cuts_power else ():
            if one.recovery and one.recovery.recovered:  # its pods that were not evicted count towards its target
                covered.append(one if one.seconds_to_floor is None else replace(one, state="fine"))
        if protected := [workload for workload in covered if workload.protected]:
            yield self._targets(protected)
        elif not any(workload.recovery for workload in self.workloads):
            yield DrillCheck("floor", "not-applicable", "No workload is protected.")

    def _targets(self, protected: list[WorkloadResult]) -> DrillCheck:
        most = self.objectives.floor
        times = {one.label: one.seconds_to_floor for one in protected if one.can_fail_drill and not one.fails}
        below_target = [workload for workload in protected if workload.state != "fine"]
        fine = f"{len(protected) - len(below_target)} of {len(protected)} protected"
        if failing := [workload.label for workload in protected if workload.fails]:
            check = DrillCheck(
                "floor", "fail", f"Below their minimum or target: {listing(failing)}.", None, _within(most)
            )
        elif slowest := max((seconds or 0 for seconds in times.values()), default=0):
            check = self._timed("floor", f"{fine} were at their target", slowest, most, from_the_start=False)
        else:
            check = DrillCheck("floor", "pass", f"{fine} stayed at their target.", 0, _within(most))
        if below_target and not failing:
            if expected := sum(not one.already_short for one in below_target):
                check.detail += f" {expected} fell short, as expected."
            if earlier := [one.label for one in below_target if one.already_short]:
                check.detail += f" Already short before the shift: {listing(earlier)}."
            check.gap = True
        check.workloads = [one.label for one in below_target]
        check.evidence = [
            f"{one.label} had {one.outside}, and needs {max(one.floor, one.minimum)}." for one in below_target
        ]
        check.evidence += [f"{name} took {format_duration(seconds)}." for name, seconds in times.items() if seconds]
        return check

    def launches(self) -> DrillCheck:
        changes = self.timeline.nodes.between(self.start, self.end)
        drained = {name: node.zone for _, name, node in changes if node and node.draining}
        evidence = [f"{name} joined {node.zone} after {self._since(at)}." for name, (at, node) in self.joined.items()]
        evidence += [f"Karpenter began to drain {name}, in {zone}." for name, zone in drained.items()]
        counts = Counter(node.zone for _, node in self.joined.values())
        by_zone = listing(f"{count} in {name}" for name, count in sorted(counts.items()))
        lag, late_by = self.settings.timing.karpenter_lag, self.timeline.late_by
        there = {name: at for name, (at, node) in self.joined.items() if node.zone == self.zone}
        shifted = self.timeline.shifted or self.end
        late = sorted(name for name, at in there.items() if at - shifted + late_by > lag)
        result: CheckResult = "fail" if late else "pass" if self.joined else "not-applicable"
        if late:
            detail = f"New nodes joined the shifted zone, {self.zone}: {listing(late)}."
        elif there and self.cuts_power:
            detail = f"New nodes: {by_zone}. A real outage allows no launch in {self.zone}, but FIS let these through."
        elif counts[self.zone]:
            detail = f"New nodes: {by_zone}. Those in {self.zone} were already on their way."
        elif self.joined:
            detail = f"New nodes only in healthy zones: {by_zone}."
        else:
            detail = "No node joined during the shift."
        detail += f" Karpenter drained {plural(len(drained), 'node')}." if drained else ""
        objective = f"none in the zone after {format_duration(lag)}"
        return DrillCheck("launches", result, detail, None, objective, evidence, gap=bool(there) and self.cuts_power)

    def platform(self) -> DrillCheck:
        parts = {ref: history for ref, history in self.during.items() if ref in self.goals and self.goals[ref].platform}
        if not parts:
            return DrillCheck("platform", "not-applicable", "No CoreDNS or platform controller was found.")
        evidence, dipped, stranded = [], list[Ref](), list[Ref]()
        for ref, history in parts.items():
            before, lowest = history[0][1].total, min(placement.total for _, placement in history)
            outside = history[-1][1].outside(self.zone)
            evidence.append(f"{ref}: {before} Ready, never below {lowest}, and {outside} outside the zone.")
            least = max(before, 1) if self.timeline.observed_only else before  # an observer may have missed the loss
            if self.takes_pods:  # the drill itself takes the pods that are in the zone
                least -= history[0][1].ready.get(self.zone, 0)
            if any(now.total < min(least, now.desired) for _, now in history):
                dipped.append(ref)
            elif history[-1][1].desired and not outside:
                stranded.append(ref)
        found = {
            "Lost Ready pods": list(map(str, dipped)),
            f"No pod outside {self.zone}": list(map(str, stranded)),
            "Ready outside the zone" if self.takes_pods else "Stayed Ready": [
                ref.name for ref in parts if ref not in dipped + stranded and parts[ref][-1][1].total
            ],
        }
        detail = " ".join(f"{what}: {listing(names)}." for what, names in found.items() if names) or "None was running."
        fails = any(not self.goals[ref].expected for ref in dipped) or any(
            self.goals[ref].can_fail_drill for ref in stranded
        )
        objective = f"no {'other ' if self.takes_pods else ''}Ready pod lost, and one outside the zone"
        harmed = [str(ref) for ref in dipped + stranded]
        result: CheckResult = "fail" if fails else "pass"
        return DrillCheck("platform", result, detail, None, objective, evidence, bool(harmed), workloads=harmed)

    def state(self) -> DrillCheck:
        planned = (one for one in self.workloads if not one.created)
        with_goals = ((one, self.goals[Ref(one.kind, one.namespace, one.name)]) for one in planned)
        stateful = [(workload, goal) for workload, goal in with_goals if goal.quorum or goal.has_volumes]
        if not stateful:
            return DrillCheck("state", "not-applicable", "No workload has a quorum or a volume.")
        troubles = [
            (workload, f"{workload.label} had {workload.lowest} outside the zone, and its quorum is {goal.quorum}.")
            for workload, goal in stateful
            if workload.lowest < goal.quorum
        ]
        troubles += [
            (workload, f"{workload.label} had {plural(workload.pending, 'pod')} Pending on a volume.")
            for workload, _ in stateful
            if workload.pending and "volume" in workload.why_pending.lower() and not workload.recovery
        ]
        failing = [text for workload, text in troubles if workload.can_fail_drill]
        excuse = "Each of these workloads is expected to fall short, is not protected, or was already short."
        excused = " ".join([*(text for _, text in troubles[:3]), excuse])
        otherwise = (
            excused
            if troubles
            else f"No quorum was lost{'' if self.takes_pods else ', and no pod waited for a volume'}."
        )
        detail = " ".join(failing[:3]) or otherwise
        objective, evidence = "no quorum lost, and no pod Pending on a volume", [text for _, text in troubles]
        harmed = list(dict.fromkeys(workload.label for workload, _ in troubles))
        result: CheckResult = "fail" if failing else "pass"
        return DrillCheck("state", result, detail, None, objective, evidence, bool(harmed), workloads=harmed)

    def capacity(self) -> DrillCheck:
        refusals = list(dict.fromkeys(found.what for found in self._happened("no-capacity", self.end)))
        placeholders = {ref for ref, goal in self.goals.items() if goal.preemptible}
        preempted = [found for found in self._happened("preempted", self.end) if found.workload in placeholders]
        reserved = sum(node.reserved for _, node in self.joined.values())
        unreserved, most = len(self.joined) - reserved, self.objectives.unreserved_nodes
        waiting = [one for one in self.workloads if one.pending and _is_for_room(one.why_pending)]
        waiting = [
            one for one in waiting if one.can_fail_drill or Ref(one.kind, one.namespace, one.name) not in placeholders
        ]
        starved = [one.label for one in waiting if one.can_fail_drill and not one.recovery]
        surge = sum(max(history[-1][1].desired - history[0][1].desired, 0) for history in self.during.values())
        surge += sum(workload.recovery is not None for workload in self.workloads)
        sources = {"placeholder": len(preempted), "reserved node": reserved, "unreserved node": unreserved}
        used = listing(plural(count, name) for name, count in sources.items() if count) or "spare room alone"
        limit = "" if most is None else f", and at most {plural(most, 'unreserved node')}"
        result: CheckResult
        if refusals and not self.cuts_power:  # in a power interruption, FIS refuses launches on purpose
            result, detail = "fail", f"EC2 had no capacity for {plural(len(refusals), 'launch attempt')}."
        elif starved:
            result, detail = "fail", f"Still Pending for lack of room: {listing(starved)}."
        elif most is not None and unreserved > most:
            result, detail = "fail", f"The surge needed {used}."
        elif not (waiting or surge or any(sources.values())):
            result, detail = "not-applicable", "Nothing needed more room."
        elif unread := self.timeline.capacity_events_unread:
            result, detail = "unknown", f"Karpenter's events could not be read. {unread}"
        elif waiting:
            result, detail = "pass", f"Still Pending for lack of room: {listing(one.label for one in waiting)}."
        else:
            result, detail = "pass", f"The surge took {used}{'' if refusals else ', with no capacity error'}."
        evidence = refusals + [f"{event.what} gave way." for event in preempted]
        objective, pending = f"no capacity error{limit}", [one.label for one in waiting]
        return DrillCheck("capacity", result, detail, None, objective, evidence, bool(pending), workloads=pending)

    def descheduler(self) -> DrillCheck:
        timeline, most = self.timeline, self.objectives.skew
        running = {ref for ref, on in timeline.deschedulers.at(self.start).items() if on}
        running |= {ref for _, ref, on in timeline.deschedulers.between(self.start, self.end) if on}
        ours = set(map(str, timeline.evacuation.evicted)) if timeline.evacuation else set()
        evicted = [event for event in self._happened("evicted", self.now) if event.what not in ours]
        harmed = [event.what for event in evicted if event.should_stay]
        workloads = [str(ref) for ref in newly_skewed(timeline, self.goals)]
        skewed = listing(workloads)
        # A drill that takes pods skews workloads on purpose. Its own rebalance follows, and says what stays uneven.
        left = f"{'Skewed before any rebalance' if self.takes_pods else 'Left skewed'}: {skewed}."
        is_gap = bool(skewed) and not self.takes_pods
        result: CheckResult = "fail"
        if not self.conditions.deschedulers:
            result = "not-applicable"
            detail = "There is no descheduler." + (f" {left}" if skewed else "")
        elif running:
            detail = f"It was not paused for the whole shift: {listing(sorted(map(str, running)))}."
        elif harmed:
            detail = f"Pods with a volume, or that ask to stay, were evicted: {listing(harmed)}."
        elif not skewed:
            result, detail = "pass", "It stayed paused, and the spread is as it was."
        elif not any(found.replicas for found in self.conditions.deschedulers):
            result, detail = "pass", f"It stayed paused, and is suspended still. {left}"
        elif timeline.resumed is None:
            result, detail = "unknown", "It stayed paused. The drill ended before it could restore the spread."
        elif not has_run(timeline, self.conditions):
            due = next_run(self.conditions)
            when = f" Its CronJob is scheduled for {format_time(due)}." if due else ""
            result, detail = "pass", f"The descheduler has not run since the shift.{when} {left}"
        else:
            detail = f"It stayed paused, but has not restored the spread of {skewed}."
        evidence = [f"{found.what} was evicted after {self._since(found.at)}." for found in evicted]
        objective = f"paused, then the spread restored {_within(most)}"
        return DrillCheck("descheduler", result, detail, None, objective, evidence, is_gap, workloads=workloads)

    def drain(self) -> Iterator[DrillCheck]:
        if self.timeline.drain:
            node, seconds, obstacle = self.timeline.drain
            objective = _within(self.objectives.drain)
            if seconds is not None:
                detail = f"{node} was drained in {format_duration(seconds)}."
                yield DrillCheck("drain", "pass", detail, round(seconds, 1), objective)
            else:
                detail = f"{node} was not drained. {obstacle}".strip()
                yield DrillCheck("drain", "fail" if obstacle else "unknown", detail, None, objective)

    def probes(self) -> Iterator[DrillCheck]:
        for log in self.timeline.probes:
            probe, name = log.probe, f"probe {log.probe.name}"
            objective = f"{1 - probe.error_budget:.1%} answered, 95% within {format_duration(probe.latency_budget)}"
            if not (during := next((found for found in log.summary() if found.phase == "during"), None)):
                yield DrillCheck(name, "unknown", "No request ended during the shift.", None, objective)
                continue
            over = during.availability < 1 - probe.error_budget or during.p95 > probe.latency_budget * 1000
            detail = f"{during.availability:.1%} of {during.requests} answered, 95% within {during.p95:g} ms."
            failed = over or (not self.timeline.cancelled and log.over_budget())
            yield DrillCheck(name, "fail" if failed else "pass", detail, None, objective)

    def balancers(self) -> Iterator[DrillCheck]:
        for name, proof in self.timeline.balancers.items():
            yield DrillCheck(f"load balancer {name}", proof.result, proof.detail)

    def zone_return(self) -> DrillCheck:
        timeline, most = self.timeline, self.objectives.zone_return
        if timeline.cancelled is None and timeline.observed_only:
            return DrillCheck("return", "not-applicable", "The shift had not ended.")
        if timeline.cancelled is None or timeline.returned is None:
            return DrillCheck("return", "unknown", "The drill ended before the zone's return was measured.")
        seconds = timeline.returned - timeline.cancelled
        # Whoever else ended it did so at some time after it was last seen.
        detail = f"The zone was back {'within' if timeline.observed_only else 'after'} {format_duration(seconds)}."
        if lagging := [ref for ref in not_recovered(timeline) if ref in self.goals and not self.goals[ref].placeholder]:
            detail += f" Not as Ready as before the drill: {listing(map(str, lagging))}."
        fails = seconds > most or any(self.goals[ref].can_fail_drill for ref in lagging)
        check = DrillCheck("return", "fail" if fails else "pass", detail, round(seconds, 1), _within(most))
        check.gap, check.workloads = bool(lagging), [str(ref) for ref in lagging]
        return check

    def watches(self) -> Iterator[DrillCheck]:
        unseen = [(self.start, why) for why in self.timeline.unreadable.at(self.start).values()]
        unseen += [(at, why) for at, _, why in self.timeline.unreadable.between(self.start, self.end) if why]
        if unseen:
            evidence = list(dict.fromkeys(f"After {self._since(at)}: {why}" for at, why in unseen))
            yield DrillCheck("watches", "unknown", f"Some of the shift went unseen. {unseen[0][1]}", evidence=evidence)
        elif self.timeline.observed_only and self.end - self.start < self.settings.timing.poll:
            yield DrillCheck("watches", "unknown", "The shift ended before enough of it was seen to judge it.")

    def _timed(
        self, name: str, what: str, seconds: float, most: float | None = None, from_the_start: bool = True
    ) -> DrillCheck:
        total = seconds + self.timeline.late_by if from_the_start else seconds
        objective = _within(most) if most else ""
        if not seconds and self.timeline.late_by:  # already true at the first sample, so only a bound is known
            result: CheckResult = "pass" if not most or total <= most else "unknown"
            detail = f"{what} before the watch began, {format_duration(total)} into the shift."
            return DrillCheck(name, result, detail, None, objective)
        result = "fail" if most and total > most else "pass"
        return DrillCheck(name, result, f"{what} after {format_duration(total)}.", round(total, 1), objective)

    def _happened(self, kind: str, until: float) -> list[ClusterEvent]:
        return [found for found in self.timeline.events if found.kind == kind and self.start < found.at <= until]

    def _since(self, at: float) -> str:
        return format_duration(at - self.start + self.timeline.late_by)


def _is_for_room(why_pending: str) -> bool:
    return ("Insufficient" in why_pending or "Too many" in why_pending) and "spread" not in why_pending


def _within(seconds: float) -> str:
    return f"within {format_duration(seconds)}"
