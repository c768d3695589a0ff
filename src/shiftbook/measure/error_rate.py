"""The error rate of the cluster's load balancers during a drill, against its level before the drill. Pure."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from itertools import chain, pairwise
from statistics import median
from typing import NamedTuple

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
_LEAST_ERRORS = 5  # in a minute, or in the whole shift
_CALM = 3  # minutes without errors, which end a burst or an outage
_WORST_BURST = 0.1  # above the usual rate. Worse errors are an outage, however often they come
_MOST_NAMED = 3
_HIGH = 0.01  # the plan names a usual rate from here on


def stops_on_errors(settings: Settings, conditions: Conditions) -> bool:
    """Returns whether the error rate is a stop condition. By default it is, if nothing else shows what users see.

    A power interruption always has a stop alarm, which cannot show when users were served again.
    """
    if settings.drill.stop_on_errors is not None:
        return settings.drill.stop_on_errors
    has_alarm = conditions.power_targets is None and any(alarm.role == "outcome" for alarm in conditions.alarms)
    return not (settings.probes or settings.guards or has_alarm)


class Breach(NamedTuple):
    came_first: bool  # the errors began before the shift
    what: str

    def __str__(self) -> str:
        first = " The errors began before the shift, so they are not counted against it."
        return self.what + (first if self.came_first else "")


class _Balancer:
    """One load balancer's minutes. Its usual rate and its limits are fixed when it is first read."""

    def __init__(self, counts: ErrorCounts, minutes: list[Minute], planned: datetime, margin: float) -> None:
        self.name, self.type, self.minutes = counts.balancer, counts.type, list[Minute]()
        earlier = [minute for minute in minutes if minute.at < planned]
        self.usual = _usual(earlier, margin) if earlier else None
        # Resets also end healthy connections, so their rate varies more than that of 5xx answers.
        steady = (self.usual or 0) * (2 if self.type == "NLB" else 1) + margin
        bursts = _bursts(earlier, steady)
        self.burst = _repeated_rate(bursts, at_most=(self.usual or 0) + _WORST_BURST)
        self.limit = max(steady, self.burst + margin)
        # Bursts of one minute add to a shift's total too.
        outage = _outage(bursts, earlier)
        others = [minute for minute in earlier if minute not in outage]
        has_bursts = any(burst != outage for burst in bursts)
        self.total_limit = max(self.limit, _rate(others) + margin) if has_bursts else self.limit

    def add(self, minutes: list[Minute]) -> None:
        self.minutes = sorted({minute.at: minute for minute in [*self.minutes, *minutes]}.values())

    def describe(self, rate: float) -> str:
        did = f"reset {rate:.1%} of connections" if self.type == "NLB" else f"answered {rate:.1%} of requests with 5xx"
        return f"Load balancer {self.name} {did}"

    def levels(self, limit: float) -> str:
        usual = "no traffic before the drill" if self.usual is None else f"{self.usual:.1%} before the drill"
        return f"against {usual} and a limit of {min(limit, 1):.1%}"

    def breaches(self, start: datetime, end: datetime, shifted: datetime) -> Iterator[Breach]:
        """Yields each two minutes in a row past the limit, if the second overlaps that time. The last come first."""
        inherited = self.inherited(shifted)
        for first, second in reversed(list(pairwise(self.minutes))):
            is_in_time = start - _MINUTE < second.at < end and second.at - first.at == _MINUTE
            if is_in_time and _is_past([first], self.limit) and _is_past([second], self.limit):
                what = f"{self.describe(_rate([first, second]))} for two minutes, {self.levels(self.limit)}."
                yield Breach(first.at in inherited, what)

    def inherited(self, shifted: datetime) -> set[datetime]:
        """Returns the minutes past the limit that ended before the shift, and those that follow with no break."""
        found = set[datetime]()
        for minute in self.minutes:
            if (minute.at + _MINUTE <= shifted or minute.at - _MINUTE in found) and _is_past([minute], self.limit):
                found.add(minute.at)
        return found

    def total(self, minutes: list[Minute]) -> str:
        rate = _rate(minutes)
        said = f"{self.describe(rate)} over {plural(len(minutes), 'minute')}, {self.levels(self.total_limit)}."
        worst = max((_rate([minute]) for minute in minutes if _is_past([minute], self.limit)), default=0)
        return f"{said} Its worst minute had {worst:.1%}." if worst > rate else said


class ErrorLog:
    """What CloudWatch has shown of each load balancer, from half an hour before the drill was planned."""

    def __init__(self, conditions: Conditions, zone: str, margin: float) -> None:
        self._planned, self._zone, self._margin = conditions.now, zone, margin
        self._balancers: dict[str, _Balancer] = {}
        self._unread, self._read_at = "", conditions.now
        self._shifted: datetime | None = None
        self.breach: Breach | None = None  # why the drill must stop, or not start
        self.stopped_for: Breach | None = None  # the breach that ended the drill
        self.record(conditions.error_counts, conditions.now)

    def note_start(self, now: datetime) -> None:
        """Notes when the drill first moves traffic. Its load balancers are shifted before the cluster."""
        self._shifted = self._shifted or now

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
        recent = (one.breaches(now - _RECENT, now, self._shifted or now) for one in self._balancers.values())
        self.breach = _worst(chain.from_iterable(recent))

    def minutes_past_the_limit(self, start: datetime, end: datetime) -> dict[datetime, bool]:
        """Returns whether any load balancer was past its limit, by the end of each minute that CloudWatch has."""
        found: dict[datetime, bool] = {}
        for one in self._balancers.values():
            for minute in (minute for minute in one.minutes if start < minute.at + _MINUTE <= end and one.limit < 1):
                found[minute.at + _MINUTE] = found.get(minute.at + _MINUTE) or _is_past([minute], one.limit)
        return found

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
            stop = f"The drill stops above {one.limit:.1%}." if one.limit < 1 else "That cannot stop the drill."
            if one.burst:
                yield f"{one.describe(one.burst)} in repeated bursts in the last half hour. {stop}"
            elif one.usual is not None and one.usual >= _HIGH:
                yield f"{one.describe(one.usual)} in a usual minute of the last half hour. {stop}"

    def result(self, began: datetime, ended: datetime) -> tuple[DrillCheck, list[BalancerErrors]]:
        """Returns the measurement of the shift. What CloudWatch did not show is a gap."""
        shifted = min(began, self._shifted or began)
        first_whole = began.replace(second=0, microsecond=0) + _MINUTE
        is_too_early = first_whole + _MINUTE > min(ended, self._read_at - _DELAY)
        rates, breaches, seen, quiet, unclear = [], list[Breach](), [], [], []
        for one in self._balancers.values():
            until = max(ended, first_whole) - _MINUTE
            during = [minute for minute in one.minutes if shifted - _MINUTE < minute.at <= until]
            breaches += filter(None, [_worst(one.breaches(shifted, ended, shifted))])
            inherited = one.inherited(shifted)
            own = [minute for minute in during if minute.at not in inherited]
            if is_past := _is_past(own, one.total_limit):
                breaches.append(Breach(False, one.total(own)))
            # Most of the first minute may be from before the shift, so that minute alone cannot pass a drill.
            has_whole_minute = any(began <= minute.at <= ended - _MINUTE for minute in during)
            is_enough = has_whole_minute and sum(minute.traffic for minute in during) >= LEAST_TRAFFIC
            rate = _rate(during) if is_enough or is_past else None
            rates.append(BalancerErrors(one.name, one.type, one.usual, rate, min(one.limit, 1), len(during)))
            if one.limit >= 1:
                unclear.append(f"{one.describe(one.usual or 0)} before the drill, so a rise would not show.")
            elif rate is not None:
                seen.append((rate, one.total(during)))
                if rate > one.total_limit:
                    unclear.append(f"{one.total(during)} So few errors may be chance.")
            elif one.usual is None or not is_too_early:
                quiet.append(one.name)
        gaps = [_cannot_read(self._unread)] if self._unread else []
        if quiet and not self._unread:
            gaps.append(f"Too little traffic to measure at load balancer {listing(quiet, _MOST_NAMED)}.")
        measured = [text for _, text in sorted(seen, reverse=True)]
        result: CheckResult = "pass"
        if breach := _worst(filter(None, [*breaches, self.stopped_for])):
            result, detail = "unknown" if breach.came_first else "fail", str(breach)
        elif gaps := gaps + unclear:
            detail = " ".join(gaps[:_MOST_NAMED])
        elif measured:
            detail = measured[0]
        else:
            lasted = format_duration((ended - began).total_seconds())
            result, detail = "not-applicable", f"The shift lasted {lasted}, and CloudWatch has no whole minute of it."
        objective = f"no rise of {self._margin * 100:g} percentage points, for two minutes or over the whole shift"
        evidence = list(dict.fromkeys([*map(str, breaches), *measured]))
        return DrillCheck("error rate", result, detail, None, objective, evidence, bool(gaps)), rates


def error_log(conditions: Conditions, settings: Settings, zone: str) -> ErrorLog | None:
    """Returns None if the error rate is not a stop condition, or the cluster has no load balancer."""
    if conditions.power_targets is not None:
        zone = ""  # until the shift, the errors in the zone are what users see, so no zone is left out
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


def _worst(breaches: Iterable[Breach]) -> Breach | None:
    """Returns the first breach that the shift may have caused, or else the first."""
    return min(breaches, key=lambda breach: breach.came_first, default=None)


def _usual(minutes: list[Minute], margin: float) -> float:
    """Returns the median minute's rate, or the last minutes' if the median is that of an outage that has ended."""
    usual, last = median(_rate([minute]) for minute in minutes), minutes[-_CALM:]
    has_ended = all(wilson_bound(minute.value, minute.traffic, sigmas=2) < usual - margin for minute in last)
    return _rate(last) if has_ended else usual


def _bursts(minutes: list[Minute], limit: float) -> list[list[Minute]]:
    """Groups the minutes that were above the limit. A short pause does not divide a burst."""
    bursts: list[list[Minute]] = []
    for minute in minutes:
        if minute.value >= _LEAST_ERRORS and _rate([minute]) > limit:
            if not bursts or minute.at - bursts[-1][-1].at > _CALM * _MINUTE:
                bursts.append([])
            bursts[-1].append(minute)
    return bursts


def _outage(bursts: list[list[Minute]], minutes: list[Minute]) -> list[Minute]:
    """Returns the worst burst, which may have been an outage. Errors that came and went all the time were not one."""
    half = len(minutes) / 2
    single = (burst for burst in bursts if not len(burst) <= half + 1 < (burst[-1].at - burst[0].at) / _MINUTE)
    return max(single, key=lambda burst: sum(minute.value for minute in burst), default=[])


def _repeated_rate(bursts: list[list[Minute]], at_most: float) -> float:
    """Returns the highest rate that two bursts each kept for two minutes, or 0. What happened once is not usual."""
    kept = []
    for burst in bursts:
        in_a_row = [(first, second) for first, second in pairwise(burst) if second.at - first.at == _MINUTE]
        kept.append(max((min(_rate([first]), _rate([second])) for first, second in in_a_row), default=0))
    mild = sorted(rate for rate in kept if rate <= at_most)
    return mild[-2] if len(mild) > 1 else 0


def _is_past(minutes: list[Minute], limit: float) -> bool:
    errors, traffic = sum(minute.value for minute in minutes), sum(minute.traffic for minute in minutes)
    return errors >= _LEAST_ERRORS and wilson_bound(errors, traffic, sigmas=-2) > limit


def _rate(minutes: list[Minute]) -> float:
    return sum(minute.value for minute in minutes) / sum(minute.traffic for minute in minutes)


def _cannot_read(why: str) -> str:
    return f"The load balancers' errors could not be read. {why}"
