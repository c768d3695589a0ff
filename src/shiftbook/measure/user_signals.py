"""What users saw in an `evacuate` or `power` drill: which signals were bad, and when each was good again. Pure."""

from collections.abc import Iterator

from shiftbook.durations import format_duration
from shiftbook.measure.timeline import Timeline
from shiftbook.model.drill_report import BalancerErrors, CheckResult, DrillCheck, SignalRecovery
from shiftbook.text import listing, sentence

ERROR_RATE = "error rate"


def bad_signals(timeline: Timeline) -> dict[str, str]:
    """Returns what is wrong now with each outcome alarm, guard and probe that is bad, by the name of its check."""
    alarms = (alarm for alarm in timeline.alarms.latest.values() if alarm.role == "outcome" and alarm.state == "ALARM")
    guards = (history[-1][1] for history in timeline.guards.values())
    return {
        **{f"alarm {alarm.name}": f"The outcome alarm {alarm.name} fired" for alarm in alarms},
        **{f"guard {guard.name}": guard.detail.rstrip(".") for guard in guards if guard.state == "breached"},
        **{f"probe {log.probe.name}": why for log in timeline.probes if (why := log.over_budget())},
    }


def signal_recoveries(
    timeline: Timeline, start: float, end: float, alarms: list[str], rates: list[BalancerErrors]
) -> list[SignalRecovery]:
    """Returns how each signal fared. An alarm that is not among `alarms` is listed only if it fired."""
    outcomes = (alarm for alarm in timeline.alarms.latest.values() if alarm.role == "outcome" and alarm.name in alarms)
    names = [f"alarm {alarm.name}" for alarm in outcomes]
    names += [f"guard {name}" for name in timeline.guards] + [f"probe {log.probe.name}" for log in timeline.probes]
    good_after: dict[str, float | None] = dict.fromkeys(names, 0.0)
    good_after |= dict.fromkeys(timeline.bad_signals.at(start))
    for at, name, is_bad in timeline.bad_signals.between(start, end):
        good_after[name] = None if is_bad else round(max(at - start, 0.1), 1)
    found = [SignalRecovery(name, at, end - start if at is None else at) for name, at in good_after.items()]
    return found + list(_error_rate(timeline, start, end, rates))


def _error_rate(timeline: Timeline, start: float, end: float, rates: list[BalancerErrors]) -> Iterator[SignalRecovery]:
    began = timeline.time_of(start)
    minutes = timeline.errors.minutes_past_the_limit(began, timeline.time_of(end)) if timeline.errors else {}
    if last_bad := max((until for until, is_bad in minutes.items() if is_bad), default=None):
        seconds = round((last_bad - began).total_seconds(), 1)
        yield SignalRecovery(ERROR_RATE, None if last_bad == max(minutes) else seconds, max(seconds - 60, 0))
    elif any(rate.during is not None for rate in rates):
        yield SignalRecovery(ERROR_RATE, 0)


def users_check(signals: list[SignalRecovery], objective: float) -> Iterator[DrillCheck]:
    """Yields the check, unless nothing was watching. A signal must be good again in time, and stay good."""
    if not signals:
        return
    slowest = max(signal.good_after or 0 for signal in signals)
    were_bad = [signal for signal in signals if signal.good_after != 0]
    lines = [
        f"{sentence(signal.name)} was still bad after {format_duration(signal.last_bad)}, its last reading."
        if signal.good_after is None
        else f"{sentence(signal.name)} was good again after {format_duration(signal.good_after)}."
        for signal in were_bad
    ]
    is_still_bad = any(signal.good_after is None for signal in signals)
    result: CheckResult = "pass"
    if any(signal.last_bad > objective for signal in signals):
        result = "fail"
    elif is_still_bad:
        result = "unknown"
    detail = " ".join(lines) or f"These stayed good: {listing(signal.name for signal in signals)}."
    wanted = f"good again within {format_duration(objective)}"
    yield DrillCheck("users' signals", result, detail, None if is_still_bad else slowest, wanted)


def leave_to_the_users_check(checks: list[DrillCheck], signals: list[SignalRecovery]) -> None:
    """Keeps a signal that was bad for a time from failing its own check, since an outage is expected to hurt."""
    were_bad = {signal.name for signal in signals if signal.good_after != 0}
    for check in (check for check in checks if check.name in were_bad and check.result == "fail"):
        check.result, check.objective = "not-applicable", ""
        check.detail += " In a power interruption, only the time until it was good again counts."
