"""Sets up what a power interruption needs, for the demo. The sandbox's own settings allow none."""

import json

import boto3

from shiftbook.sandbox import ACCESS_KEY, FIS_ROLE_ARN, REGION
from shiftbook.sandbox.handle import Sandbox

_STOP_ALARM = "demo-stop-alarm"


def allow_power(sandbox: Sandbox) -> dict[str, str]:
    """Creates a stop alarm that never fires, and returns the settings as variables."""
    session = boto3.Session(ACCESS_KEY, ACCESS_KEY, region_name=REGION)
    cloudwatch = session.client("cloudwatch", endpoint_url=sandbox.started.aws)
    # A drill refuses an alarm whose metric has no data.
    cloudwatch.put_metric_data(Namespace="Demo", MetricData=[{"MetricName": "Errors", "Value": 0}])
    cloudwatch.put_metric_alarm(
        AlarmName=_STOP_ALARM,
        Namespace="Demo",
        MetricName="Errors",
        Statistic="Sum",
        Period=60,
        EvaluationPeriods=1,
        Threshold=1,
        ComparisonOperator="GreaterThanThreshold",
    )
    cloudwatch.set_alarm_state(AlarmName=_STOP_ALARM, StateValue="OK", StateReason="The demo has no users.")
    return {
        "SHIFTBOOK_POWER__ALLOW": "true",
        "SHIFTBOOK_DRILL__FIS_ROLE_ARN": FIS_ROLE_ARN,
        "SHIFTBOOK_ALARMS": json.dumps([{"name": _STOP_ALARM}]),
    }
