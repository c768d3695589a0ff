"""What moto lacks of CloudWatch: a new alarm's lack of a state, log alarms, and the metrics of linked accounts."""

import time
from typing import Any

from moto.backends import get_backend

from shiftbook.sandbox import ACCOUNT, REGION
from shiftbook.sandbox.aws.protocol import Json
from shiftbook.sandbox.switches import Switches


class Alarms:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches
        self.reset()

    def reset(self) -> None:
        self._unevaluated: dict[str, float] = {}  # by name, when each was put
        self._of_logs: dict[str, Json] = {}
        self._queries: dict[str, list[Json]] = {}  # by alarm. moto drops their AccountId

    def state(self, arn: str) -> str | None:
        states = {alarm.alarm_arn: alarm.state_value for alarm in _backend().alarms.values()}
        return (states | {alarm["AlarmArn"]: alarm["StateValue"] for alarm in self._of_logs.values()}).get(arn)

    def evaluate(self) -> None:
        """Gives each new alarm its first state, which depends only on whether its metric has data."""
        for name, put in list(self._unevaluated.items()):
            if time.time() - put >= self._switches.alarm_delay:
                del self._unevaluated[name]
                if alarm := _backend().alarms.get(name):
                    dimensions = [{"Name": found.name, "Value": found.value} for found in alarm.dimensions]
                    has_data = _backend().get_filtered_metrics(alarm.metric_name, alarm.namespace, dimensions)
                    states = {"notBreaching": "OK", "breaching": "ALARM"}
                    alarm.state_value = "OK" if has_data else states.get(alarm.treat_missing_data, "INSUFFICIENT_DATA")

    def amend_PutMetricAlarm(self, request: Json, answer: Json) -> None:
        _backend().alarms[request["AlarmName"]].state_value = "INSUFFICIENT_DATA"
        self._unevaluated[request["AlarmName"]] = time.time()
        self._queries[request["AlarmName"]] = request.get("Metrics", [])
        self.evaluate()

    def PutLogAlarm(self, request: Json) -> Json:
        arn = f"arn:aws:cloudwatch:{REGION}:{ACCOUNT}:alarm:{request['AlarmName']}"
        self._of_logs[request["AlarmName"]] = request | {"AlarmArn": arn, "StateValue": "OK"}
        return {}

    def SetAlarmState(self, request: Json) -> Json | None:
        self._unevaluated.pop(name := request["AlarmName"], None)
        if name not in self._of_logs:
            return None
        self._of_logs[name]["StateValue"] = request["StateValue"]
        return {}

    def ListMetrics(self, request: Json) -> Json | None:
        """Lists a linked account's metrics, which takes both arguments. Every other account counts as linked."""
        if not (request.get("IncludeLinkedAccounts") and (owner := request.get("OwningAccount"))):
            return None
        wanted = (request.get("MetricName"), request.get("Namespace"), request.get("Dimensions", []))
        metrics = [
            {
                "Namespace": metric.namespace,
                "MetricName": metric.name,
                "Dimensions": [{"Name": found.name, "Value": found.value} for found in metric.dimensions],
            }
            for metric in _backend(owner).get_filtered_metrics(*wanted)
        ]
        return {"Metrics": metrics, "OwningAccounts": [owner] * len(metrics)}

    def amend_DescribeAlarms(self, request: Json, answer: Json) -> None:
        for alarm in answer.get("MetricAlarms", []):
            if queries := self._queries.get(alarm["AlarmName"]):
                alarm["Metrics"] = queries
        if "LogAlarm" in request.get("AlarmTypes", []):
            names = request.get("AlarmNames", self._of_logs)
            answer["LogAlarms"] = [alarm for name, alarm in self._of_logs.items() if name in names]


def _backend(account: str = ACCOUNT) -> Any:
    return get_backend("cloudwatch")[account][REGION]
