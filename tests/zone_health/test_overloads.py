"""What leaving a zone would overload, as `status` and an incident say it."""

import re
import socket
from datetime import timedelta

import pytest
from msgspec import convert

from shiftbook import clock
from shiftbook.audit.workload_states import states_if_left
from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.hold.plan import Earlier, plan_hold
from shiftbook.incident.report import describe_assessment
from shiftbook.model.aws import Zone
from shiftbook.model.conditions import HoldTargets
from shiftbook.model.pod_metrics import TimedPodMetrics
from shiftbook.render.terminal import as_text
from shiftbook.zone_health import usage_reading
from shiftbook.zone_health.assessment import after_the_hold, assess, overloads_if_left
from support.bench import ZONE_A
from support.builders import NOW, settings
from support.clusters import nodes, pod_metrics, ref
from support.holds import STARTING, end, replicas, start
from support.loads import EVEN, hpa, measured, read, served
from support.waiting import eventually

ROOMY = nodes(cpu=64)
SHIFTED = nodes("a b", cpu=64) + nodes("c", cpu=64, unschedulable=True)
NOT_READY = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
IN_OUTAGE = nodes("a b", cpu=64) + [node | {"status": node["status"] | NOT_READY} for node in nodes("c", cpu=64)]
MAY_BE_HIGHER = "so the demand is at least this, and may be higher."
FIGURES = "shop/strict goes from 80% to 120% of its CPU request, which is past its tested maximum of 100%."
ENDED = "The hold's added pods bring the load to 80%, which ends the overload."
TOO_LATE = "The load was not read from Prometheus, because it did not answer in time."
UNKNOWN = r"This is at today's size. The load of \d workloads is unknown"
API_SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"


def assessed(*parts, usage=(), before=(), **wanted):
    forecasts = ClusterForecasts(Cluster(read(*parts, usage=usage)), settings(**wanted))
    return assess(forecasts, forecasts.forecast("c", "outage"), NOW, dict(before))


def overloads(*parts, **how):
    found = assessed(*parts, **how)
    hold = plan_hold(found.objects, HoldTargets(), found.settings, "c", "run", Earlier(), [])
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
    assert one.detail.startswith("shop/web is at 99% of its CPU request, which is within 5% of its CPU limit")
    assert overloads(ROOMY, served(limit="500m"), usage=usage) == []


@pytest.mark.parametrize("wanted", [{}, {"workloads": {"shop/web": {"max_load": "90%"}}}], ids=["limit", "tested"])
@pytest.mark.parametrize(
    ("room", "on", "pinned", "with_hold"),
    [(ROOMY, EVEN, 6, 1.0), (SHIFTED, EVEN, 4, 0.667), (IN_OUTAGE, "a a b b c! c!", 4, 0.667)],
    ids=["before the shift", "in a shift", "in an outage"],
)
def test_no_end_is_promised_for_pods_that_were_read_at_their_limit(room, on, pinned, with_hold, wanted):
    (one,) = overloads(room, served(on=on, limit="500m"), usage=[measured(app=pinned * 500)], **wanted)
    assert (one.at_least, one.stays, one.past_a_limit, one.with_hold) == (True, True, True, with_hold)
    assert MAY_BE_HIGHER in one.detail
    assert f"{with_hold:.0%} or more" in one.detail
    assert "ends the overload" not in one.detail


def test_a_throttled_workload_at_its_hpas_maximum_may_stay_overloaded():
    (one,) = overloads(SHIFTED, served(limit="500m"), hpa(most=7), usage=[measured(app=4 * 500)])
    assert one.detail.endswith("80% or more. The workload may stay overloaded, because its HPA allows at most 7 pods.")


def test_an_hpa_is_not_trusted_to_end_an_overload_of_unknown_size():
    parts = ROOMY, served(limit="500m"), hpa(target=30)
    for used, stays in ((400, False), (490, True)):
        (one,) = overloads(*parts, usage=[measured(app=6 * used)], hold={"raise_floors": []})
        assert (one.stays, "Its HPA should add enough pods" in one.detail) == (stays, not stays)


def test_a_hold_that_leaves_the_load_at_the_limit_does_not_end_the_overload():
    (one,) = overloads(ROOMY, served(limit="500m"), hpa(most=7), usage=[measured(app=6 * 400)])
    assert (one.with_hold, one.stays, one.at_least) == (0.96, True, False)


def test_in_an_outage_the_hold_is_credited_only_with_its_own_pods():
    (one,) = overloads(IN_OUTAGE, served(on="a a b c! c! c!"), usage=[measured(app=3 * 600)])
    assert (one.with_hold, one.stays) == (0.6, False)
    assert "The hold's added pods bring the load to 60%, which ends the overload." in one.detail
    assert one.detail.endswith("Replacing the lost pods takes up to about 6 min, and brings the load to 40%.")


def test_in_an_outage_a_workload_at_its_maximum_stays_overloaded_until_its_pods_are_replaced():
    parts, usage = (IN_OUTAGE, served(on="a a b b c! c!"), hpa(most=6)), [measured(app=4 * 570)]
    (one,) = overloads(*parts, usage=usage)
    assert (one.with_hold, one.stays) == (1.14, True)
    assert "stays overloaded for now, at 114%, because its HPA allows at most 6 pods. Replacing" in one.detail
    assert states_if_left(assessed(*parts, usage=usage), [one]) == {ref("web"): "OVERLOADED"}


def test_with_a_hold_in_place_the_cause_is_still_the_hpas_maximum():
    parts = SHIFTED, served(on="a a a b b c c"), hpa(most=7)
    found = assessed(*parts, usage=[measured(app=5 * 570)], before={ref("web").key: 6})
    (one,) = overloads_if_left(found, after_the_hold(found, {}))
    assert one.detail.endswith("stays overloaded, at 114%, because its HPA allows at most 7 pods.")


@pytest.mark.parametrize(("room", "used"), [(ROOMY, 6 * 400), (SHIFTED, 4 * 500)], ids=["forecast", "throttled"])
def test_the_table_agrees_with_the_list_of_overloads(room, used):
    parts, usage = (room, served(limit="500m")), [measured(app=used)]
    document = describe_assessment(assessed(*parts, usage=usage), Zone("c", "az3"), overloads(*parts, usage=usage))
    shown = " ".join(as_text(document).split())
    assert "1 is overloaded, 0 stay short, 0 are fine" in shown
    assert "OVERLOADED shop/web" in shown
    assert "The overload lasts" not in shown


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
    assert TOO_LATE in shown

    asking = busy.start(*STARTING)
    question = asking.said("Type y or n")
    assert f"{FIGURES} {ENDED}" in question
    assert TOO_LATE in question
    assert "add pods to 1 workload" in question
    assert asking.finish().code == 3


def test_the_report_after_the_shift_says_that_prometheus_hangs(busy):
    configure(busy, prometheus=hanging_prometheus(busy), incident={"forecast_budget": "12s"})
    assert TOO_LATE in busy.run(*STARTING, "--yes").text
    assert end(busy).code == 0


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


def test_cpu_that_the_shifted_zones_pods_use_is_not_charged_to_the_others(busy, monkeypatch):
    def always_80m(kube):
        pods = busy.items("/api/v1/namespaces/shop/pods", labelSelector="app=strict")
        later = {"timestamp": (clock.now() + timedelta(minutes=1)).isoformat()}
        return convert([pod_metrics(pod["metadata"]["name"], app="80m") | later for pod in pods], list[TimedPodMetrics])

    configure(busy)
    monkeypatch.setattr(usage_reading, "read_timed_metrics", always_80m)
    start(busy)
    eventually(lambda: busy.usage("strict") == [0, 0] + [80] * 6)
    again = start(busy)
    assert (again.code, again.json["incident"]["overloads"], zone_a(busy)["overloads"]) == (0, [], [])
    assert "shop/strict is at" not in busy.run(*STARTING, "--dry-run").text
    assert end(busy).code == 0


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
