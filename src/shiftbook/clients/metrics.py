"""CloudWatch's figures for each zone, minute by minute. The arithmetic is ours, so that a gap stays a gap."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from shiftbook import clock
from shiftbook.clients.aws import Aws, chunks
from shiftbook.model.signals import Metrics, Minute

_LOOK_BACK = timedelta(minutes=30)
_QUERIES_PER_CALL = 500

Dimensions = Mapping[str, str]


class Measure(NamedTuple):
    namespace: str
    values: tuple[str, ...]  # metrics, which are added up
    traffic: tuple[str, ...]
    statistic: str = "Sum"  # of the values


_ALB = "AWS/ApplicationELB"
ALB_TARGET_ERRORS = Measure(_ALB, ("HTTPCode_Target_5XX_Count", "TargetConnectionErrorCount"), ("RequestCount",))
ALB_OWN_ERRORS = Measure(_ALB, ("HTTPCode_ELB_5XX_Count",), ("RequestCount",))
# RequestCount leaves out a request that had no target to go to, which the ALB answers with 503.
ALB_ERRORS = Measure(
    _ALB, ("HTTPCode_ELB_5XX_Count", "HTTPCode_Target_5XX_Count"), ("RequestCount", "HTTPCode_ELB_503_Count")
)
ALB_LATENCY = Measure(_ALB, ("TargetResponseTime",), ("RequestCount",), "Average")
NLB_RESETS = Measure("AWS/NetworkELB", ("TCP_ELB_Reset_Count", "TCP_Target_Reset_Count"), ("NewFlowCount",))
NAT_DROPS = Measure("AWS/NATGateway", ("PacketsDropCount",), ("PacketsInFromSource", "PacketsInFromDestination"))


def dimensions_of(balancer_arn: str) -> Dimensions:
    return {"LoadBalancer": balancer_arn.partition(":loadbalancer/")[2]}


def read_metrics(
    aws: Aws, measure: Measure, subjects: Mapping[str, Sequence[tuple[str, Dimensions]]]
) -> dict[str, Metrics]:
    """Returns each subject's metrics, from the dimensions that it has in each zone."""
    wanted = [
        (subject, zone, dimensions, metric)
        for subject, places in subjects.items()
        for zone, dimensions in places
        for metric in (*measure.values, *measure.traffic)
    ]
    queries = [_query(number, measure, dimensions, metric) for number, (_, _, dimensions, metric) in enumerate(wanted)]
    sums: dict[tuple[str, str, bool], Counter[datetime]] = defaultdict(Counter)
    statuses = dict.fromkeys(range(len(wanted)), "no result")
    period = {"StartTime": clock.now() - _LOOK_BACK, "EndTime": clock.now()}
    for batch in chunks(queries, _QUERIES_PER_CALL):
        for result in aws.pages(
            "cloudwatch", "get_metric_data", "MetricDataResults", MetricDataQueries=batch, **period
        ):
            subject, zone, _, metric = wanted[number := int(result["Id"][1:])]
            if statuses[number] in ("no result", "PartialData"):  # the rest of a partial series is on a later page
                statuses[number] = result.get("StatusCode", "Complete")
            sums[subject, zone, metric in measure.traffic].update(
                dict(zip(result["Timestamps"], result["Values"], strict=True))
            )

    # CloudWatch can fail one series inside a successful answer. That series is empty, like a count of no errors.
    unread: dict[str, dict[str, str]] = {subject: {} for subject in subjects}
    for (subject, zone, _, metric), status in zip(wanted, statuses.values(), strict=True):
        if status != "Complete":
            unread[subject][zone] = f"CloudWatch answered {status} for {metric}"

    def minutes(subject: str, zone: str) -> list[Minute]:
        values, traffic = sums[subject, zone, False], sums[subject, zone, True]
        times = values.keys() | traffic.keys() if measure.statistic == "Sum" else values  # a count of 0 has no point
        return [Minute(at, values[at], traffic[at]) for at in sorted(times)]

    return {
        subject: Metrics({z: minutes(subject, z) for z, _ in places if z not in unread[subject]}, unread[subject])
        for subject, places in subjects.items()
    }


def _query(number: int, measure: Measure, dimensions: Dimensions, metric: str) -> dict[str, Any]:
    named = [{"Name": name, "Value": value} for name, value in dimensions.items()]
    statistic = "Sum" if metric in measure.traffic else measure.statistic
    about = {"Namespace": measure.namespace, "MetricName": metric, "Dimensions": named}
    return {"Id": f"m{number}", "MetricStat": {"Metric": about, "Period": 60, "Stat": statistic}}
