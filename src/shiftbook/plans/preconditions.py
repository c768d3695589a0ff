"""Go or no go: every reason why a drill must not start now."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

from shiftbook.forecast.outlook import Forecast
from shiftbook.model.aws import Practice, Zone
from shiftbook.model.conditions import Conditions
from shiftbook.model.kube import CHURN, Ref
from shiftbook.model.snapshot import Snapshot
from shiftbook.plans.goals import Goal
from shiftbook.plans.plan import active_shifts
from shiftbook.settings import Settings
from shiftbook.text import listing, plural

_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")


def surroundings_forbid(snapshot: Snapshot, conditions: Conditions, zone: Zone, once_onboarded: bool) -> Iterator[str]:
    yield from active_shifts(snapshot)
    yield from (f"AWS is running an autoshift away from {zone_id}." for zone_id in snapshot.region_autoshifts)
    if snapshot.arc is None and not once_onboarded:
        yield f"ARC does not know cluster {snapshot.cluster.name}. Run `shiftbook onboard`."
    for alarm in conditions.alarms:
        if alarm.state == "ALARM":
            yield f"The {alarm.role} alarm {alarm.name} is firing."
        elif alarm.state == "MISSING" and not once_onboarded:
            yield f"The {alarm.role} alarm {alarm.name} does not exist, so it cannot guard the drill."
    yield from (f"The outcome alarm {name} has had no data for two weeks." for name in conditions.dead_alarms)
    yield from (f"{update}." for update in conditions.updates)
    yield from conditions.failing_probes
    for other in (other for other in snapshot.zones if other != zone):
        nodes = [node for node in snapshot.nodes if node.zone == other.name and not node.fargate]
        if len(unready := [node.name for node in nodes if node.is_down(conditions.now)]) > len(nodes) * CHURN:
            yield f"{other.name} is not healthy. Not Ready, of its {plural(len(nodes), 'node')}: {listing(unready)}."
        elif all(node.spec.unschedulable and not node.impaired for node in nodes):
            yield f"{other.name} is not healthy: all its nodes are cordoned."


def calendar_forbids(snapshot: Snapshot, settings: Settings, now: datetime, seconds: float) -> Iterator[str]:
    """The whole drill must fit. Where the settings have no calendar, that of ARC's practice runs applies."""
    own = settings.practice
    calendar = Practice(
        [], [], own.allowed_windows, own.blocked_windows, [day.isoformat() for day in own.blocked_dates]
    )
    if calendar == Practice([], [], [], [], []) and snapshot.arc and snapshot.arc.practice:
        calendar = snapshot.arc.practice
    moments = [now + timedelta(seconds=offset) for offset in (*range(0, int(seconds), 60), seconds)]
    if blocked := sorted({moment.date().isoformat() for moment in moments}.intersection(calendar.blocked_dates)):
        yield f"{blocked[0]} is a blocked date."
    if window := next((w for w in calendar.blocked_windows for moment in moments if _within(w, moment)), None):
        yield f"It would run in the blocked window {window} (UTC)."
    allowed = calendar.allowed_windows
    if allowed and not all(any(_within(window, moment) for window in allowed) for moment in moments):
        yield f"It would run outside the allowed windows: {listing(allowed, most=15)} (UTC)."


def workloads_forbid(
    snapshot: Snapshot, settings: Settings, goals: Mapping[Ref, Goal], shift: Forecast
) -> Iterator[str]:
    if unknown := sorted(settings.workloads.keys() - {str(workload.ref) for workload in snapshot.workloads}):
        yield f"The settings name workloads that the cluster does not have: {listing(unknown)}."
    for ref, goal in goals.items():
        outlook, way_out = shift.workloads[ref], f'or set expected = true under [workloads."{ref}"].'
        if goal.binding and outlook.surviving < goal.minimum:
            has = plural(outlook.surviving, "Ready pod")
            yield f"{ref} has {has} outside {shift.zone}, and its minimum is {goal.minimum}. Spread it, {way_out}"
        elif goal.binding and outlook.settled < min(goal.minimum, outlook.desired):
            why = " ".join(reason.text for reason in outlook.reasons if reason.cause != "stays")
            yield f"The forecast has {ref} fall to {outlook.settled}, below its minimum. {why} Make room, {way_out}"


def _within(window: str, moment: datetime) -> bool:
    start, end = window.split("-")
    return start <= f"{_DAYS[moment.weekday()]}:{moment:%H:%M}" <= end
