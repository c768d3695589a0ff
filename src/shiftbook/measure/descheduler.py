"""Whether a descheduler has had its chance to restore the spread after a shift. Pure."""

import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from shiftbook.measure.timeline import Timeline
from shiftbook.model.conditions import Conditions, Descheduler

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def has_run(timeline: Timeline, conditions: Conditions) -> bool:
    """Returns whether a descheduler has been at work since the shift ended. A Job that was paused starts again."""
    ended, jobs = timeline.cancelled or math.inf, timeline.descheduler_jobs
    always_on = any(found.replicas and found.ref.kind == "Deployment" for found in conditions.deschedulers)
    return always_on or bool(jobs.at(ended) or any(job for _, _, job in jobs.between(ended, math.inf)))


def next_run(conditions: Conditions) -> datetime | None:
    """Returns when a CronJob is first due after the drill began, or None if a schedule cannot be read.

    That may be in the past: Kubernetes makes up for a run that a CronJob missed while it was suspended.
    """
    try:
        times = [_due(found, conditions.now) for found in conditions.deschedulers if found.replicas]
    except (CronSimError, StopIteration, KeyError, ValueError):
        return None
    return min(times, default=None)


def seconds_to_wait(timeline: Timeline, conditions: Conditions, objective: float, now: datetime) -> float:
    """Returns how long to wait for the spread: the objective from the next run, unless that run is further off."""
    if has_run(timeline, conditions) or not (due := next_run(conditions)):
        return objective
    until_due = max((due - now).total_seconds(), 0)
    return until_due + objective if until_due <= objective else 0


def _due(found: Descheduler, after: datetime) -> datetime:
    schedule = _MACROS.get(found.schedule, found.schedule).replace("?", "*")
    zone = ZoneInfo(found.time_zone) if found.time_zone else UTC  # the zone of EKS's control plane
    return next(CronSim(schedule, after.astimezone(zone))).astimezone(UTC)
