"""The error rate of the cluster's load balancers during a drill, against its level before the drill. Pure."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median

from shiftbook.durations import format_duration
from shiftbook.model.conditions import Conditions
from shiftbook.model.drill_report import BalancerErrors, CheckResult, DrillCheck
from shiftbook.model.signals import ErrorCounts, Minute
from shiftbook.settings import Settings
from shiftbook.text import listing, plural
from shiftbook.zone_health.suspect import LEAST_TRAFFIC, wilson_bound

_MINUTE = timedelta(minutes=1)
_DELAY = timedelta(minutes=3)  # until CloudWatch has a minute that has ended
_RECENT = timedelta(minutes=6)  # errors that ended before this are no reason to stop
_LEAST_ERRORS = 5  # in a minute
_MOST_NAMED = 3
_HIGH = 0.01  # the plan names a usual rate from here on


def stops_on_errors(settings: Settings, conditions: Conditions) -> bool:
    """Returns whether the error rate is a stop condition. By default it is, if nothing else shows what users see."""
    if settings.drill.stop_on_errors is not None:
        return settings.drill.stop_on_errors
    return not (settings.probes or settings.guards or any(alarm.role == "outcome" for alarm in conditions.alarms))


class _Balancer:
    """One load balancer's minutes. Its usual rate is fixed when it is first read."""

    def __init__(self, counts: ErrorCounts, minutes: list[Minute], planned: datetime, margin: float) -> None:
        self.name, self.type, self.minutes = counts.balancer, counts.type, list[Minute]()
        earlier = [_rate([minute]) for minute in minutes if minute.at < planned]
        self.usual = median(earlier) if earlier else None
        # Resets also end healthy connections, so their rate varies more than that of 5xx answers.
        self.limit = (self.usual or 0) * (2 if self.type == "NLB" else 1) + margin

    def add(self, minutes: list[Minute]) -> None:
        self.minutes = sorted({minute.at: minute for minute in [*self.minutes, *minutes]}.values())

    def describe(self, rate: float) -> str:
        did = f"reset {rate:.1%} of connections" if self.type == "NLB" else f"answered {rate:.1%} of requests with 5xx"
        return f"Load balancer {self.name} {did}"

    @property
    def levels(self) -> str:
        usual = "no traffic before the drill" if self.usual is None else f"{self.usual:.1%} before the drill"
        return f"against {usual} and a limit of {min(self.limit, 1):.1%}"

    def breach(self, start: datetime, end: datetime) -> str:
        """Describes the last two minutes in a row that were past the limit, if the second overlaps that time."""
        for first, second in reversed(list(pairwise(self.minutes))):
            is_in_time = start - _MINUTE < second.at < end and second.at - first.at == _MINUTE
            if is_in_time and self._is_past_limit(first) and self._is_past_limit(second):
                return f"{self.describe(_rate([first, second]))} for two minutes, {self.levels}."
        return ""

    def _is_past_limit(self, minute: Minute) -> bool:
        return minute.value >= _LEAST_ERRORS and wilson_bound(minute.value, minute.traffic, sigmas=-2) > self.limit


class ErrorLog:
    """What CloudWatch has shown of each load balancer, from half an hour before the drill was planned."""

    def __init__(self, conditions: Conditions, zone: str, margin: float) -> None:
        self._planned, self._zone, self._margin = conditions.now, zone, margin
        self._balancers: dict[str, _Balancer] = {}
        self._unread, self._read_at = "", conditions.now
        self.breach = ""  # why the drill must stop, or not start
        self.stopped_for = ""  # the breach that ended the drill, whose minutes may be from just before the shift
        self.record(conditions.error_counts, conditions.now)

    def record(self, found: list[ErrorCounts] | str, now: datetime) -> None:
        """Adds a read, or why it failed."""
        if isinstance(found, str):
            self._unread = found
            return
        unread = ""
        for counts in found:
            if failed := [why for zone, why in counts.metrics.unread.items() if zone != self._zone]:
                unread = f"{failed[0]} of load balancer {counts.balancer}."
                continue
            minutes = _whole_minutes(counts, self._zone, now)
            if counts.balancer not in self._balancers:
                new = _Balancer(counts, minutes, self._planned, self._margin)
                self._balancers = self._balancers | {new.name: new}  # another thread may be reading
            self._balancers[counts.balancer].add(minutes)
        self._unread, self._read_at = unread, now
        self.breach = next(filter(None, (one.breach(now - _RECENT, now) for one in self._balancers.values())), "")

    @property
    def stop_condition(self) -> str:
        """Returns the condition's name for the plan, or nothing if no load balancer could show it."""
        names = [one.name for one in self._balancers.values() if one.limit < 1]
        return f"a rise in the errors of load balancer {listing(names, _MOST_NAMED)}" if names else ""

    def notes(self) -> Iterator[str]:
        """Yields what the plan should say of a load balancer that may not be able to stop the drill."""
        if self._unread:
            yield f"WARNING: errors at the load balancers may not stop this drill. {_cannot_read(self._unread)}"
        if idle := [one.name for one in self._balancers.values() if one.usual is None]:
            yield f"No traffic in the last half hour, so no error rate to measure: load balancer {listing(idle)}."
        for one in self._balancers.values():
            if one.usual is not None and one.usual >= _HIGH:
                stop = f"The drill stops above {one.limit:.1%}." if one.limit < 1 else "That cannot stop the drill."
                yield f"{one.describe(one.usual)} in a usual minute of the last half hour. {stop}"

    def result(self, began: datetime, ended: datetime) -> tuple[DrillCheck, list[BalancerErrors]]:
        """Returns the measurement of the shift. What CloudWatch did not show is a gap."""
        first_whole = began.replace(second=0, microsecond=0) + _MINUTE
        is_too_early = first_whole + _MINUTE > min(ended, self._read_at - _DELAY)
        rates, breaches, seen, quiet, saturated = [], list[str](), [], [], []
        for one in self._balancers.values():
            during = [minute for minute in one.minutes if began <= minute.at <= ended - _MINUTE]
            rate = _rate(during) if sum(minute.traffic for minute in during) >= LEAST_TRAFFIC else None
            rates.append(BalancerErrors(one.name, one.type, one.usual, rate, min(one.limit, 1), len(during)))
            breaches += filter(None, [one.breach(began, ended)])
            if one.limit >= 1:
                saturated.append(f"{one.describe(one.usual or 0)} before the drill, so a rise would not show.")
            elif rate is not None:
                seen.append((rate, f"{one.describe(rate)} over {plural(len(during), 'minute')}, {one.levels}."))
            elif one.usual is None or not is_too_early:
                quiet.append(one.name)
        gaps = [_cannot_read(self._unread)] if self._unread else []
        if quiet and not self._unread:
            gaps.append(f"Too little traffic to measure at load balancer {listing(quiet, _MOST_NAMED)}.")
        measured = [text for _, text in sorted(seen, reverse=True)]
        result: CheckResult = "pass"
        if breaches := breaches or ([self.stopped_for] if self.stopped_for else []):
            result, detail = "fail", breaches[0]
        elif gaps := gaps + saturated:
            detail = " ".join(gaps[:_MOST_NAMED])
        elif measured:
            detail = measured[0]
        else:
            lasted = format_duration((ended - began).total_seconds())
            result, detail = "not-applicable", f"The shift lasted {lasted}, and CloudWatch has no whole minute of it."
        objective = f"no rise of {self._margin * 100:g} percentage points for two minutes"
        return DrillCheck("error rate", result, detail, None, objective, breaches + measured, bool(gaps)), rates


def error_log(conditions: Conditions, settings: Settings, zone: str) -> ErrorLog | None:
    """Returns None if the error rate is not a stop condition, or the cluster has no load balancer."""
    return ErrorLog(conditions, zone, settings.drill.error_margin) if conditions.error_counts else None


def _whole_minutes(counts: ErrorCounts, shifted: str, now: datetime) -> list[Minute]:
    """Adds up the zones, without the shifted one: an NLB resets old connections there, even in a good shift."""
    errors, traffic = Counter[datetime](), Counter[datetime]()
    for zone, minutes in counts.metrics.minutes.items():
        if zone != shifted:
            errors.update({minute.at: minute.value for minute in minutes})
            traffic.update({minute.at: minute.traffic for minute in minutes})
    # An NLB also counts the resets of old connections, so a minute can have more errors than traffic.
    added = (Minute(at, errors[at], max(errors[at], traffic[at])) for at in sorted(traffic))
    return [minute for minute in added if minute.traffic and minute.at + _MINUTE <= now]


def _rate(minutes: list[Minute]) -> float:
    return sum(minute.value for minute in minutes) / sum(minute.traffic for minute in minutes)


def _cannot_read(why: str) -> str:
    return f"The load balancers' errors could not be read. {why}"
