"""`--peak`: the cluster grows first, and then loses the zone."""

import pytest

from shiftbook.errors import BadInput
from shiftbook.forecast.manifest_placement import ready_to_forecast
from shiftbook.forecast.peak import at_size
from shiftbook.model.labels import INSTANCE_TYPE, NODE_POOL
from shiftbook.model.load import ObservedPeak
from support.builders import NOW
from support.clusters import deployment, node_class, nodes, pool, ref, spread, stateful_set, thing
from support.loads import Forecasted, as_manifests, hpa, measured, read, served

ROOMY = nodes(cpu=64)
XLARGE = [{"key": INSTANCE_TYPE, "operator": "In", "values": ["m6i.xlarge"]}]


def with_karpenter(limits=None):
    labels = {NODE_POOL: "default", INSTANCE_TYPE: "m6i.xlarge"}
    return nodes(labels=labels) + pool(limits=limits, requirements=XLARGE) + node_class()


def grown(objects, *peak):
    return at_size(ready_to_forecast(objects), peak)


def observed(replicas, usage=()):
    return ObservedPeak(NOW, [(ref(name), count) for name, count in replicas.items()], list(usage))


def test_peak_grows_before_the_loss_and_scale_grows_after_it():
    objects = read(ROOMY, served(**spread()))
    assert Forecasted(objects, "shift", peak=["shop/web=24"])["web"].surviving == 16
    assert Forecasted(objects, peak=["shop/web=24"]).counts()[:2] == (24, 16)
    assert Forecasted(objects, scale=["shop/web=24"]).counts()[:2] == (6, 4)


def test_a_grown_cluster_gives_the_forecast_of_one_that_is_really_that_size():
    at_peak = Forecasted(read(ROOMY, served(**spread()), hpa(most=24)), peak=["hpa"])["web"]
    real = Forecasted(read(ROOMY, served(on="a b c " * 8, **spread()), hpa(most=24)))["web"]
    assert (at_peak.ready, at_peak.surviving, at_peak.settled) == (real.ready, real.surviving, real.settled)
    assert (at_peak.load, at_peak.overloaded) == (real.load, True)


def test_karpenter_launches_the_nodes_that_the_growth_needs():
    objects = grown(read(with_karpenter(), served(**spread())), "shop/web=48")
    assert len(objects.size.new_nodes) == 3  # eight pods fit a node
    assert sorted(node.zone for node in objects.nodes) == list("aabbcc")
    assert sum(pod.ready for pod in objects.pods) == 48


def test_the_nodes_of_the_growth_count_against_the_pools_limit():
    objects = read(with_karpenter(limits={"cpu": 24}), served())
    assert Forecasted(objects).counts() == (6, 4, 6)
    assert Forecasted(objects, peak=["shop/web=48"]).counts() == (48, 32, 32)


def test_pods_that_have_no_room_even_with_every_zone_are_named_and_make_the_others_busier():
    found = Forecasted(read(nodes(), served(), hpa(most=30)), peak=["hpa"])
    assert "At this size, 6 pods of shop/web cannot run even with every zone." in found.notes
    assert found.load()[0] == 1.0
    assert not found.json.now.workloads  # nothing is wrong today


def test_a_quota_stops_the_growth():
    quota = thing("ResourceQuota", "pods", spec={"hard": {"pods": 9}}, status={"used": {"pods": 6}})
    assert Forecasted(read(ROOMY, served(), [quota]), peak=["4x"]).counts()[0] == 9


def test_a_stateful_sets_new_pods_get_volumes_in_their_zones():
    found = Forecasted(read(ROOMY, stateful_set("db", "a b c", volumes="a b c", **spread("db"))), peak=["shop/db=6"])
    assert found.counts("db") == (6, 4, 4)


def test_added_pods_do_not_look_like_a_rollout():
    assert Forecasted(read(ROOMY, served(**spread())), peak=["2"])["web"].certain


@pytest.mark.parametrize(("placement", "replicas"), [({}, 12), (spread(), 13)])
def test_counts_are_not_certain_where_the_scheduler_may_choose_the_zone(placement, replicas):
    assert not Forecasted(read(ROOMY, served(**placement)), peak=[f"shop/web={replicas}"])["web"].certain


def test_at_the_hpas_maximum_a_quiet_workload_runs_at_its_target():
    for at in (0, 20):
        found = Forecasted(read(ROOMY, served(), hpa(at=at, most=12)), peak=["hpa"])
        assert (found.counts()[0], found.load()) == (12, (0.8, 1.2, "hpa"))
    assert "This is at a peak with each HPA at its maximum" in found.text


@pytest.mark.parametrize("factor", ["2", "2x", "2X", " 2.0 x "])
def test_a_factor_multiplies_the_traffic_and_stops_at_the_hpas_maximum(factor):
    dns = deployment("coredns", "a b", namespace="kube-system")
    found = Forecasted(read(ROOMY, served(), hpa(target=60, at=60, most=9), served("api"), dns), peak=[factor])
    assert [found.counts(name)[0] for name in ("web", "api", "coredns")] == [9, 12, 2]
    assert found.load() == (0.8, 1.2, "hpa")
    assert found.json.size == "2 times today's size"


def test_an_hpa_that_a_factor_grows_is_at_its_target():
    assert Forecasted(read(ROOMY, served(), hpa(at=30)), peak=["1.5x"]).load() == (0.8, 1.2, "hpa")


def test_a_factor_applies_over_the_hpas_maximums():
    found = Forecasted(read(ROOMY, served(), hpa()), peak=["2x", "hpa"])
    assert (found.counts()[0], found.load()) == (30, (1.6, 2.4, "hpa"))
    assert found.json.size == "a peak with each HPA at its maximum and 2 times that traffic"


def test_a_factor_does_not_multiply_what_does_not_grow_with_traffic():
    fixed = [deployment("karpenter", "a b"), deployment("placeholder", "a b", priority=-10), stateful_set("db", "a b")]
    found = Forecasted(read(ROOMY, *fixed), peak=["2x"])
    assert [row.desired for row in found.json.workloads] == [2, 2, 2]


def test_an_hpa_whose_workload_cannot_be_grown_is_named():
    operated = hpa(scaleTargetRef={"kind": "Kafka", "name": "events"})
    assert (
        "no pod template for it: Kafka shop/events" in Forecasted(read(ROOMY, served(), operated), peak=["hpa"]).notes
    )


def test_manifests_grow_too():
    found = Forecasted(read(as_manifests(served(), hpa(most=24))), peak=["hpa"], zone="us-west-2b")
    assert (found.counts()[:2], found.load()) == ((24, 16), (0.8, 1.2, "hpa-target"))


def test_the_observed_peak_is_the_default_where_there_is_one():
    peak = observed({"web": 12, "gone": 3}, [measured(source="prometheus", app=4800)])
    objects = read(ROOMY, served(), hpa(at=30), peak=peak)
    found = Forecasted(objects)
    assert (found.counts()[0], found.load()) == (12, (0.8, 1.2, "prometheus"))
    assert "This is at the peak of 2027-01-05 10:00 UTC" in found.text
    assert Forecasted(objects, peak=["now"]).counts()[0] == 6
    assert Forecasted(objects, peak=["1.5x", "observed"]).counts()[0] == 18


def test_a_fix_that_was_made_since_the_peak_counts():
    peak = observed({"web": 12, "api": 1}, [measured(source="prometheus", app=4800)])
    found = Forecasted(read(ROOMY, served(), hpa(target=60, at=30), served("api"), peak=peak))
    assert (found.counts("web")[0], found.counts("api")[0]) == (16, 6)
    assert not found["web"].overloaded


def test_an_autoscaled_workload_may_be_smaller_at_the_clusters_peak():
    assert Forecasted(read(ROOMY, served(), hpa(), peak=observed({"web": 0}))).counts()[0] == 3


@pytest.mark.parametrize("peak", [[], ["observed"]])
def test_with_too_little_history_the_headline_says_that_the_peak_is_unknown(peak):
    found = Forecasted(read(ROOMY, served(), why_no_peak="Prometheus has 2 hours of history."), peak=peak)
    assert "This is at today's size, because the peak is unknown" in found.text
    assert "Prometheus has 2 hours of history." in found.notes


def test_growing_leaves_the_input_as_it_was():
    objects = read(with_karpenter(), served(), hpa())
    grown(objects, "hpa")
    assert objects == read(with_karpenter(), served(), hpa())


@pytest.mark.parametrize(
    ("peak", "message"),
    [
        (["observed"], "needs Prometheus"),
        (["peak"], "cannot be 'peak'"),
        ([""], "cannot be ''"),
        (["0.5"], "one factor, of 1 or more"),
        (["2", "3"], "one factor"),
        (["observed", "now"], "not from both"),
        (["shop/wbe=3"], "has no Deployment or StatefulSet shop/wbe"),
        (["shop/web=999999"], "The limit is 200,000"),
    ],
)
def test_a_bad_peak_is_refused(peak, message):
    with pytest.raises(BadInput, match=message):
        Forecasted(read(ROOMY, served()), peak=peak)
