from datetime import timedelta

import pytest

from shiftbook.measure.descheduler import has_run, seconds_to_wait
from shiftbook.measure.timeline import Timeline
from shiftbook.model.conditions import Conditions, Descheduler
from shiftbook.model.kube import Ref
from support.builders import NOW


@pytest.mark.parametrize(
    ("schedule", "time_zone", "seconds"),
    [
        ("0 3 * * *", "", 0),
        ("@hourly", "", 0),
        ("15 10 ? * *", "", 300 + 600),
        ("5 10 * * *", "", 600),  # it missed this run while it was suspended
        ("15 11 * * *", "Europe/Paris", 300 + 600),
        ("15 11 * * *", "", 0),
        ("@every 2m", "", 600),  # schedules that cannot be read get the whole objective
        ("0 3 * * *", "Mars/Olympus", 600),
    ],
)
def test_a_drill_from_ten_until_ten_past_waits_only_for_a_cron_job_that_is_due(schedule, time_zone, seconds):
    found = Descheduler(Ref("CronJob", "kube-system", "descheduler"), 1, schedule, time_zone)
    conditions = Conditions(now=NOW, deschedulers=[found])
    assert seconds_to_wait(Timeline(), conditions, 600, NOW + timedelta(minutes=10)) == seconds


@pytest.mark.parametrize(("started", "ended", "ran"), [(0, 5, False), (0, 120, True), (110, 120, True)])
def test_only_a_job_that_outlasts_or_follows_the_shift_could_restore_the_spread(started, ended, ran):
    cron_job, timeline = Ref("CronJob", "kube-system", "descheduler"), Timeline()
    timeline.cancelled = 100
    timeline.descheduler_jobs.record(started, {Ref("Job", "kube-system", "descheduler-1"): cron_job})
    timeline.descheduler_jobs.record(ended, {})
    assert has_run(timeline, Conditions(now=NOW, deschedulers=[Descheduler(cron_job, 1, "0 3 * * *")])) == ran
