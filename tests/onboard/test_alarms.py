"""Alarms as accounts really have them."""

import boto3
import pytest

from shiftbook.sandbox import ACCOUNT
from support.bench import ALARM, ZONE_A
from support.drills import put_alarm
from support.holds import configure_practice, register_all

BALANCER = {"LoadBalancer": "app/shop/1"}
ERRORS = {"name": "5xx", "namespace": "AWS/ApplicationELB", "metric": "HTTPCode_ELB_5XX_Count", "threshold": 9}


def test_an_error_count_with_no_points_is_a_healthy_alarm(bench):
    def onboard(alarm, *flags):
        bench.configure(alarms=[alarm], karpenter={"enable": False})
        return bench.do("onboard", *flags)

    dimensions = [{"Name": name, "Value": value} for name, value in BALANCER.items()]
    bench.cloudwatch.put_metric_data(
        Namespace="AWS/ApplicationELB",
        MetricData=[{"MetricName": "RequestCount", "Value": 5, "Dimensions": dimensions}],
    )
    bench.switch(alarm_delay=1)
    assert onboard(ERRORS | {"dimensions": BALANCER}).code == 0
    assert [alarm["StateValue"] for alarm in bench.cloudwatch.describe_alarms()["MetricAlarms"]] == ["OK"]
    assert bench.do("drill", "--zone", ZONE_A, "--via", "practice-run", "--dry-run").code == 0

    mistyped = ERRORS | {"name": "other", "dimensions": {"LoadBalancer": "app/shop/2"}}
    assert "sparse = true" in onboard(mistyped).problems
    assert onboard(mistyped | {"sparse": True}, "--dry-run").code == 0


@pytest.mark.parametrize("via", ["shift", "practice-run", "fis"])
def test_an_alarm_with_no_state_stops_a_drill_before_anything_moves(bench, via):
    register_all(bench)
    configure_practice(bench)
    put_alarm(bench, "errors", "INSUFFICIENT_DATA")
    bench.configure(load_balancers=["*"], drill={"fis_role_arn": f"arn:aws:iam::{ACCOUNT}:role/fis"})
    bench.forget_calls()
    ran = bench.do("drill", "--zone", ZONE_A, "--via", via)
    assert ran.json["outcome"] == "skipped", ran.text
    assert "INSUFFICIENT_DATA" in ran.problems, ran.text
    assert bench.writes() == [], ran.text


def test_a_log_alarm_guards_a_drill(bench):
    schedule = {"ScheduleExpression": "rate(1 minute)", "StartTimeOffset": 60}
    query = {"QueryString": "filter level = 'error'", "AggregationExpression": "count(*)"}
    query |= {"ScheduledQueryRoleARN": f"arn:aws:iam::{ACCOUNT}:role/logs", "ScheduleConfiguration": schedule}
    bench.cloudwatch.put_log_alarm(
        AlarmName="logged", ScheduledQueryConfiguration=query, QueryResultsToEvaluate=1, QueryResultsToAlarm=1,
        Threshold=1, ComparisonOperator="GreaterThanThreshold",
    )  # fmt: skip
    bench.configure(alarms=[{"name": "logged"}, ALARM], karpenter={"enable": False})
    assert (ran := bench.do("onboard")).code == 0, ran.text
    bench.cloudwatch.set_alarm_state(AlarmName="logged", StateValue="ALARM", StateReason="a test")
    assert "alarm logged is firing" in bench.do("drill").problems


@pytest.mark.parametrize(("account", "goes"), [("111122223333", True), ("444455556666", False)])
def test_an_alarm_on_another_accounts_metric_has_data_if_that_account_sends_it(registered, account, goes):
    def sent_by_a_linked_account(request, **_):
        request.headers["x-moto-account-id"] = "111122223333"

    linked = boto3.client("cloudwatch", endpoint_url=registered.sandbox.started.aws)
    linked.meta.events.register("before-send", sent_by_a_linked_account)
    linked.put_metric_data(Namespace="Linked", MetricData=[{"MetricName": "ErrorRate", "Value": 0}])
    stat = {"Metric": {"Namespace": "Linked", "MetricName": "ErrorRate"}, "Period": 60, "Stat": "Average"}
    registered.cloudwatch.put_metric_alarm(
        AlarmName="linked", Metrics=[{"Id": "m", "AccountId": account, "MetricStat": stat}], EvaluationPeriods=1,
        Threshold=1, ComparisonOperator="GreaterThanThreshold",
    )  # fmt: skip
    registered.cloudwatch.set_alarm_state(AlarmName="linked", StateValue="OK", StateReason="a test")
    registered.configure(alarms=[{"name": "linked"}])
    ran = registered.do("drill", "--zone", ZONE_A, "--dry-run")
    assert (ran.code == 0) == goes, ran.text
    assert ("has had no data" in ran.text) == (not goes), ran.text


def test_alarms_can_be_added_without_weekly_practice_runs(bench):
    bench.configure(alarms=[ALARM], practice={"weekly": False}, karpenter={"enable": False})
    ran = bench.do("onboard")
    assert ran.code == 0, ran.text
    assert bench.calls("CreatePracticeRunConfiguration") == []
    assert len(bench.calls("PutMetricAlarm")) == 1
