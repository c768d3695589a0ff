"""The load on the pods that survive."""

import json

import pytest
from pydantic import ValidationError

from shiftbook.forecast.cluster import Cluster
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.inputs.files import read_objects
from shiftbook.inputs.snapshot_file import snapshot_file
from support.builders import settings
from support.clusters import deployment, dump, nodes
from support.commands import run_here
from support.loads import EVEN, Forecasted, as_manifests, container, cpu_metric, hpa, measured, read, served, service

ROOMY = nodes(cpu=64)
REQUESTS_PER_SECOND = {"type": "Pods", "pods": {"metric": {"name": "rps"}, "target": {"averageValue": "10"}}}


def test_six_pods_at_80_percent_become_four_at_120(capfd):
    path = dump(ROOMY, served(limit="500m"), hpa())
    ran = run_here(capfd, "forecast", "--from", path, "--zone", "c", "--scenario", "shift", "--format", "json")
    (web,) = ran.json["workloads"]
    assert web["load"] == {"now": 0.8, "after": 1.2, "source": "hpa"}
    assert web["overloaded"] is True
    assert ran.json["size"] == "today's size"


def test_a_storefront_at_its_maximum_is_not_fine_although_its_pods_come_back():
    found = Forecasted(read(ROOMY, served(on="a b " * 17 + "c " * 11, limit="500m"), hpa(most=45)))
    assert found.counts() == (45, 34, 45)
    assert "0 workloads stop, 1 is overloaded, 0 stay short, 0 are fine. This is at today's size" in found.text
    assert "Its HPA is at its maximum of 45 pods." in found.why()


@pytest.mark.parametrize(
    ("limit", "at", "overloaded", "already"),
    [
        ("500m", 66, False, False),
        ("500m", 67, True, False),
        ("600m", 80, False, False),  # exactly at the limit
        ("1", 110, False, False),  # past its request, and below its limit
        ("1", 140, True, False),
        (None, 67, True, False),
        (None, 100, True, False),
        (None, 101, False, True),
    ],
)
def test_the_ceiling_is_the_limit_or_else_the_request(limit, at, overloaded, already):
    web = Forecasted(read(ROOMY, served(limit=limit), hpa(target=at, at=at)))["web"]
    assert (web.overloaded, web.already_overloaded) == (overloaded, already)


def test_a_workload_that_was_overloaded_already_is_told_so_and_is_not_counted_as_fine():
    found = Forecasted(read(ROOMY, served(), usage=[measured(app=3600)]))
    assert "0 are fine, 1 was overloaded already" in found.text
    assert "Before any loss, its load is 120% of its CPU request" in found.why()
    assert "It would rise to 180%." in found.why()


def test_the_fullest_zone_has_its_real_share():
    assert Forecasted(read(ROOMY, served(on="a b c c"), hpa(at=40))).load() == (0.4, 0.8, "hpa")


def test_a_workload_with_no_survivor_is_down_and_has_no_load_afterwards():
    found = Forecasted(read(ROOMY, served(on="c c"), hpa()))
    assert found.load() == (0.8, None, "hpa")
    assert not found["web"].overloaded


def test_a_measurement_wins_over_the_hpas_reading():
    found = Forecasted(read(ROOMY, served(), hpa(), usage=[measured(source="prometheus", app=1500)]))
    assert found.load() == (0.5, 0.75, "prometheus")


@pytest.mark.parametrize(
    ("spec", "now"),
    [
        ({"metrics": [cpu_metric(type="Utilization", averageUtilization=70)]}, 0.7),
        ({"metrics": [cpu_metric(type="AverageValue", averageValue="300m")]}, 0.6),
        ({"metrics": [{"type": "Resource", "resource": {"name": "cpu", "targetAverageUtilization": 50}}]}, 0.5),
        ({"metrics": None, "targetCPUUtilizationPercentage": 40}, 0.4),
        ({"metrics": None}, 0.8),
    ],
)
def test_a_manifest_has_its_hpas_target_for_its_load(spec, now):
    found = Forecasted(read(as_manifests(served(), hpa(least=6, **spec))), zone="us-west-2a")
    assert found.load() == (now, round(now * 1.5, 3), "hpa-target")
    assert "This is at the size in the manifests" in found.text


@pytest.mark.parametrize(
    "web",
    [
        served(),
        served() + hpa(at=None),  # a live HPA that cannot get its metrics
        served() + hpa(target=None, at=None, others=[REQUESTS_PER_SECOND]),
        served(containers=[container(request=None)]) + hpa(),
    ],
)
def test_an_unknown_load_is_null_and_is_counted_in_the_headline(web):
    found = Forecasted(read(ROOMY, web, deployment("worker", EVEN)))
    assert (found["web"].load, found["web"].overloaded) == (None, False)
    assert "The load of 1 workload is unknown" in found.text
    assert "The load of shop/web is unknown" in found.notes


def test_a_workload_that_is_behind_no_service_has_no_load():
    found = Forecasted(read(ROOMY, deployment("web", EVEN), hpa()))
    assert (found["web"].load, found.json.unknown_loads) == (None, 0)


def test_every_load_is_unknown_if_the_services_could_not_be_read():
    found = Forecasted(read(ROOMY, deployment("web", EVEN), hpa(), unread={"Service": "Denied."}))
    assert found.json.unknown_loads == 1


def test_a_sidecar_that_reaches_its_own_limit_overloads_the_pod():
    web = served(containers=[container(limit="2"), container("proxy", "100m", "100m")])
    found = Forecasted(read(ROOMY, web, usage=[measured(app=1200, proxy=480)]))
    assert "to 70% of its CPU request, which is past the 58% at which container proxy reaches" in found.why()
    assert not Forecasted(read(ROOMY, web, usage=[measured(app=3000, proxy=60)]))["web"].overloaded


def test_a_sidecars_large_limit_does_not_hide_the_main_containers():
    web = served(containers=[container(limit="500m"), container("proxy", "100m", "2")])
    assert Forecasted(read(ROOMY, web, hpa()))["web"].overloaded


def test_an_hpa_that_measures_one_container_gives_that_containers_load():
    web = served(containers=[container(limit="500m"), container("proxy", "500m")])
    (one,) = hpa(at=None)
    reading = {"name": "cpu", "container": "app", "current": {"averageUtilization": 90}}
    one["status"]["currentMetrics"] = [{"type": "ContainerResource", "containerResource": reading}]
    assert Forecasted(read(ROOMY, web, [one])).load() == (0.9, 1.35, "hpa")


def test_one_deployment_for_each_zone_takes_the_lost_zones_traffic():
    parts = [
        deployment(f"web-{zone}", f"{zone} {zone}", labels={"tier": "web"}, containers=[container()]) for zone in "abc"
    ]
    usage = [measured(f"web-{zone}", app=800) for zone in "abc"]
    found = Forecasted(read(ROOMY, *parts, service(tier="web"), usage=usage))
    assert found.load("web-a") == (0.8, 1.2, "metrics-api")
    assert found["web-a"].overloaded


@pytest.mark.parametrize(("most", "overloaded"), [("150%", False), ("1.5", False), (" 110 % ", True), ("1.1", True)])
def test_a_tested_maximum_replaces_the_limit(most, overloaded):
    annotated = served(limit="500m", annotations={"shiftbook/max-load": most})
    assert Forecasted(read(ROOMY, annotated, hpa()))["web"].overloaded == overloaded
    by_setting = Forecasted(read(ROOMY, served(limit="2"), hpa()), workloads={"shop/web": {"max_load": most}})
    assert by_setting["web"].overloaded == overloaded


@pytest.mark.parametrize("most", ["90", "0", "-1", "high", "nan", "1,5"])
def test_an_unclear_maximum_is_named_and_not_used(most):
    found = Forecasted(read(ROOMY, served(annotations={"shiftbook/max-load": most}), hpa()))
    assert found["web"].overloaded
    assert f"shiftbook/max-load was ignored: '{most}' is not a share" in found.notes
    with pytest.raises(ValidationError, match="like 150%"):
        settings(workloads={"shop/web": {"max_load": most}})


def test_in_a_shift_the_hpa_does_nothing_and_the_overload_does_not_end():
    found = Forecasted(read(ROOMY, served(), hpa()), "shift")
    assert (found["web"].hpa_replicas, found["web"].overload_seconds) == (6, None)
    assert "counts the zone's pods as idle" in found.why()
    assert "lasts until the shift ends" in found.why()


def test_in_a_shift_throttling_makes_the_hpa_remove_pods():
    found = Forecasted(read(ROOMY, served(limit="500m"), hpa()), "shift")
    assert found["web"].hpa_replicas == 5
    assert "may even shrink it to 5 pods" in found.why()


def test_in_an_outage_the_overload_lasts_until_the_pods_are_replaced():
    web = Forecasted(read(ROOMY, served(), hpa()))["web"]
    assert web.hpa_replicas == 6
    assert web.overload_seconds == web.recovery_seconds == 370


def test_in_an_outage_with_no_room_the_overload_does_not_end():
    found = Forecasted(read(nodes(cpu=1), served(), hpa()))
    assert found["web"].overload_seconds is None
    assert "lasts until the zone returns" in found.why()


@pytest.mark.parametrize(("most", "wanted", "seconds"), [(30, 11, 120), (7, 7, None)])
def test_an_hpa_above_its_target_adds_pods_up_to_its_maximum(most, wanted, seconds):
    web = Forecasted(read(ROOMY, served(), hpa(target=50, at=90, most=most)), "shift")["web"]
    assert (web.hpa_replicas, web.overload_seconds) == (wanted, seconds)


def test_memory_and_custom_metrics_are_said_not_to_be_checked():
    memory = {"type": "Resource", "resource": {"name": "memory", "target": {"averageUtilization": 70}}}
    (keda,) = hpa("queue", target=None, at=None, others=[{"type": "External"}])
    keda["metadata"]["ownerReferences"] = [{"kind": "ScaledObject", "name": "queue"}]
    found = Forecasted(read(ROOMY, served(), hpa(others=[memory, REQUESTS_PER_SECOND]), served("queue"), [keda]))
    assert "Its HPA scales on memory and a custom metric, which is not checked." in found.why()
    assert "Autoscaling on a KEDA metric is not checked, for shop/queue." in found.notes


def test_a_snapshot_carries_the_load(tmp_path):
    objects = read(ROOMY, served(), hpa(), served("api"), usage=[measured("api", app=1500)])
    (saved := tmp_path / "snapshot.json").write_bytes(b"".join(snapshot_file(objects)))
    found = Forecasted(read_objects([saved]))
    assert (found.load("web"), found.load("api")) == ((0.8, 1.2, "hpa"), (0.5, 0.75, "metrics-api"))


def test_an_older_snapshots_hpa_is_not_given_the_default_target(tmp_path):
    items = as_manifests(served(), hpa(least=6, metrics=None))
    (saved := tmp_path / "old.json").write_text(
        json.dumps({"schema": 1, "kind": "List", "shiftbook": {}, "items": items})
    )
    assert Forecasted(read_objects([saved]), zone="us-west-2a")["web"].load is None


def test_a_reading_at_the_edge_of_the_hpas_tolerance_is_not_certain():
    def web(at):
        return Forecasted(read(ROOMY, served(on="a b c " * 4, limit="2"), hpa(target=50, at=at)), "shift")["web"]

    assert [(web(at).hpa_replicas, web(at).load_certain) for at in (55, 56, 58)] == [
        (12, True),
        (14, False),
        (14, True),
    ]


def test_an_hpa_does_not_end_an_overload_where_its_pods_have_no_room():
    assert Forecasted(read(nodes(cpu=1), served(), hpa(target=50, at=90)))["web"].overload_seconds is None


def test_a_short_workload_that_is_past_its_limit_already_is_counted_as_overloaded():
    found = Forecasted(read(nodes(cpu=1), served(limit="500m"), hpa(most=30)), peak=["hpa"])
    assert "0 stay short, 0 are fine, 1 was overloaded already" in found.text


@pytest.mark.parametrize(
    ("containers", "usage", "doubt"),
    [
        ([container(limit="500m")], [measured(app=3000)], "near its CPU limit already"),
        ([container(), container("proxy", "100m")], [], "each container is unknown"),
        ([container(limit="600m")], [], "a whole percent"),
    ],
)
def test_a_load_that_the_real_controller_showed_to_be_in_doubt(containers, usage, doubt):
    objects = read(ROOMY, served(containers=containers), hpa(), usage=usage)
    (outlook,) = ClusterForecasts(Cluster(objects), settings()).forecast("c", "shift").workloads.values()
    (assumption,) = outlook.load.assumptions
    assert doubt in assumption
