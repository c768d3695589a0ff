"""What leaving a zone would overload, as `status` and an incident say it."""

import re
import socket

import pytest

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.hold.plan import Earlier, plan_hold
from shiftbook.model.conditions import HoldTargets
from shiftbook.zone_health.assessment import after_the_hold, assess, overloads_if_left
from support.bench import ZONE_A
from support.builders import NOW, settings
from support.clusters import nodes
from support.holds import STARTING, end, replicas, start
from support.loads import hpa, measured, read, served
from support.waiting import eventually

ROOMY = nodes(cpu=64)
FIGURES = "shop/strict goes from 80% to 120% of its CPU request, which is past its tested maximum of 100%."
ENDED = "The hold's added pods bring the load to 80%, which ends the overload."
UNKNOWN = r"This is at today's size. The load of \d workloads is unknown"
API_SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"


def overloads(*parts, usage=(), **wanted):
    objects, wanted = read(*parts, usage=usage), settings(**wanted)
    forecasts = ClusterForecasts(Cluster(objects), wanted)
    found = assess(forecasts, forecasts.forecast("c", "outage"), NOW)
    hold = plan_hold(objects, HoldTargets(), wanted, "c", "run", Earlier(), [])
    return overloads_if_left(found, after_the_hold(found, hold.replicas_after))


@pytest.mark.parametrize(
    ("room", "most", "wanted", "stays", "said"),
    [
        (ROOMY, 30, {}, False, ENDED),
        (nodes(cpu=1), 30, {}, True, "stays overloaded, at 135%, because not all of its new pods can run."),
        (ROOMY, 7, {}, True, "stays overloaded, at 108%, because its HPA allows at most 7 pods."),
        (ROOMY, 30, {"hold": {"raise_floors": []}}, True, "because the hold adds no more pods to it."),
    ],
)
def test_it_says_whether_the_hold_ends_the_overload(room, most, wanted, stays, said):
    at = 90 if stays else 80
    (one,) = overloads(room, served(limit="500m"), hpa(at=at, target=at, most=most), **wanted)
    assert one.detail.startswith(f"shop/web goes from {at}% to {at * 1.5:.0f}% of its CPU request")
    assert (one.stays, one.detail.endswith(said)) == (stays, True), one.detail


def test_a_busy_workload_with_no_pod_in_the_zone_is_not_named():
    assert overloads(ROOMY, served(on="a b"), hpa(at=150)) == []


def test_pods_that_are_throttled_in_a_shift_are_overloaded_although_they_use_no_more_than_their_limit():
    shifted = nodes("a b", cpu=64) + nodes("c", cpu=64, unschedulable=True)
    usage = [measured(app=4 * 495)]
    (one,) = overloads(shifted, served(limit="500m"), usage=usage)
    assert one.detail.startswith("shop/web is at 99% of its CPU request, which is at its CPU limit of 100%.")
    assert overloads(ROOMY, served(limit="500m"), usage=usage) == []


@pytest.fixture
def busy(registered):
    registered.demand("strict", "480m")
    eventually(lambda: registered.usage("strict") == [80] * 6)
    return registered


def configure(bench, raised=("shop/strict",), tested=True, **more):
    workloads = {"shop/strict": {"max_load": "100%"}} if tested else {}
    bench.configure(workloads=workloads, hold={"raise_floors": list(raised)}, **more)


def hanging_prometheus(bench):
    """It takes connections, and never answers."""
    port = bench.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    return {"url": f"http://127.0.0.1:{port}", "timeout": "1h"}


def zone_a(bench):
    return next(zone for zone in bench.run("status", "--format", "json").json["zones"] if zone["name"] == ZONE_A)


def test_status_and_the_question_name_the_overload_although_prometheus_hangs(busy):
    configure(busy, prometheus=hanging_prometheus(busy), incident={"forecast_budget": "12s"})
    shown = busy.run("status").out
    assert f"{FIGURES} {ENDED}" in shown
    assert "overloaded: shop/strict" in shown
    assert re.search(UNKNOWN, shown)

    asking = busy.start(*STARTING)
    question = asking.said("Type y or n")
    assert f"{FIGURES} {ENDED}" in question
    assert "add pods to 1 workload" in question
    assert asking.finish().code == 3


def test_the_shift_and_the_hold_do_not_wait_for_the_load(busy):
    configure(busy, prometheus=hanging_prometheus(busy), incident={"forecast_budget": "4h"})
    starting = busy.start(*STARTING, "--yes")
    eventually(lambda: replicas(busy, "strict") == 8)
    assert (len(busy.shifts()), starting.code) == (1, None)


def test_with_no_source_of_load_the_question_still_has_its_forecast(busy):
    configure(busy, prometheus=hanging_prometheus(busy), incident={"forecast_budget": "12s"})
    service = busy.kube.send("GET", API_SERVICE)["spec"]["service"]
    busy.callback(eventually, lambda: is_available(busy))
    busy.callback(busy.patch, API_SERVICE, {"spec": {"service": service}})
    busy.patch(API_SERVICE, {"spec": {"service": {"name": "gone"}}})
    eventually(lambda: not is_available(busy))
    asking = busy.start(*STARTING)
    question = asking.said("Type y or n")
    assert re.search(UNKNOWN, question)
    assert FIGURES not in question
    assert "add pods to 1 workload" in question
    assert asking.finish().code == 3


def is_available(bench):
    return bench.kube.send("GET", API_SERVICE)["status"]["conditions"][0]["status"] == "True"


def test_an_overload_that_the_hold_ends_is_no_problem(busy):
    configure(busy)
    assert not any("shop/strict" in danger for danger in zone_a(busy)["dangers"])
    ran = start(busy)
    (one,) = ran.json["incident"]["overloads"]
    assert (ran.code, one["after"], one["with_hold"], one["stays"]) == (0, 1.2, 0.8, False), ran.text
    eventually(lambda: busy.usage("strict") == [0, 0] + [80] * 6)
    assert zone_a(busy)["overloads"] == []
    assert end(busy).code == 0


@pytest.mark.parametrize(("tested", "code"), [(True, 3), (False, 0)], ids=["a limit", "only its request"])
def test_the_closing_message_names_a_workload_that_stays_overloaded(busy, tested, code):
    configure(busy, raised=[], tested=tested)
    assert any("stays overloaded" in danger for danger in zone_a(busy)["dangers"]) == tested
    ran = busy.run(*STARTING, "--yes")
    (warning,) = (line for line in ran.out.splitlines() if "WARNING: shop/strict" in line)
    assert "120% of its CPU request" in warning
    assert "The workload stays overloaded, because the hold adds no more pods to it." in warning
    assert ran.code == code, ran.text
    assert end(busy).code == 0
