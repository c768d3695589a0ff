"""Which reading of a workload's CPU `status` and an incident use."""

from datetime import timedelta

import msgspec
import pytest

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.pod_metrics import TimedPodMetrics
from shiftbook.zone_health.usage_reading import Answer, best_readings, from_metrics, own_share, traffic_moved
from support.builders import NOW, settings
from support.clusters import deployment, nodes, pod_metrics
from support.loads import Forecasted, container, measured, read, served, service


@pytest.mark.parametrize(("fresh", "slow", "source"), [(600, 360, "metrics-api"), (400, 480, "prometheus")])
def test_neither_source_hides_the_others_higher_reading(fresh, slow, source):
    answers = [Answer([measured(app=fresh)]), Answer([measured(source="prometheus", app=slow)])]
    assert best_readings(answers) == [measured(source=source, app=max(fresh, slow))]


def test_in_a_shift_the_freshest_reading_of_the_serving_pods_comes_first():
    serving, slow = measured(app=320), [measured(source="prometheus", app=480)]
    for prometheus in (Answer(slow), Answer(outside_the_zone=slow)):
        assert best_readings([Answer([measured(app=480)], [serving]), prometheus]) == [serving]


@pytest.mark.parametrize(
    ("cordoned", "seconds_ago", "total"),
    [(True, 45, 320), (True, 44, 480), (False, 600, 480), (True, None, 480)],
    ids=["the traffic has moved", "the reading is from before", "EKS has not acted", "a cordon with no shift"],
)
def test_the_zones_pods_are_left_out_once_their_traffic_has_moved(cordoned, seconds_ago, total):
    objects = read(nodes("a b"), nodes("c", unschedulable=cordoned), served())
    items = [pod_metrics(f"web-h-{number}", app="80m") | {"timestamp": NOW.isoformat()} for number in range(6)]
    moved = traffic_moved(objects, "c", seconds_ago and NOW - timedelta(seconds=seconds_ago), cordon_lag=180)
    answer = from_metrics(msgspec.convert(items, list[TimedPodMetrics]), objects, moved)
    assert best_readings([answer]) == [measured(app=total)]


def test_traffic_that_moved_between_one_deployment_for_each_zone_counts_once():
    each = (deployment(f"web-{z}", f"{z} {z}", labels={"app": "web"}, containers=[container()]) for z in "abc")
    objects = read(nodes(), *each, service())
    forecasts = ClusterForecasts(Cluster(objects), settings())
    objects.usage = [own_share(forecasts, "c", measured("web-a", app=2 * 450))]
    assert Forecasted(objects, "shift").load("web-a") == (0.6, 0.9, "metrics-api")
