import pytest

from shiftbook.model.kube import Ref
from shiftbook.model.snapshot import Placement
from shiftbook.observe.measure import measure
from shiftbook.observe.timeline import NodeState, Timeline
from shiftbook.plans.drill import Goal
from support.builders import ZONES

WEB, SERVICE = Ref("Deployment", "shop", "web"), Ref("Service", "shop", "web")
NODES = {"a1": NodeState("a", cordoned=False), "b1": NodeState("b", cordoned=False)}
SHIFTED = NODES | {"a1": NodeState("a", cordoned=True)}


@pytest.fixture
def timeline():
    """A clean drill from 10 to 100."""
    timeline = Timeline()
    timeline.nodes.record(0, NODES)
    timeline.workloads.record(0, {WEB: Placement(3, {"a": 1, "b": 1, "c": 1}, 0)})
    timeline.endpoints.record(0, {SERVICE: {"a": 1, "b": 2}})
    timeline.nodes.record(17, SHIFTED)
    timeline.endpoints.record(22, {SERVICE: {"b": 2}})
    timeline.shifted, timeline.cancelled, timeline.returned = 10, 100, 130
    return timeline


def measured(timeline, expected=False):
    report = measure(timeline, {WEB: Goal(True, 1, None, 3, expected)}, ZONES[0], karpenter_lag=30, start=10, now=140)
    return report, {check.name: check for check in report.checks}


def test_times_come_from_the_cluster(timeline):
    report, checks = measured(timeline)
    assert report.verdict == "pass"
    assert [checks[name].seconds for name in ("cordon", "endpoints", "return")] == [7, 12, 30]


@pytest.mark.parametrize(("joined", "zone", "result"), [(50, "b", "pass"), (35, "a", "pass"), (50, "a", "fail")])
def test_a_launch_in_the_zone_fails_once_karpenter_should_have_known(timeline, joined, zone, result):
    timeline.nodes.record(joined, SHIFTED | {"new": NodeState(zone, cordoned=False)})
    assert measured(timeline)[1]["launches"].result == result


def test_endpoints_that_stay_fail_unless_they_are_all_there_is(timeline):
    timeline.endpoints.record(30, {SERVICE: {"a": 1}})
    check = measured(timeline)[1]["endpoints"]
    assert (check.result, "fail-safe" in check.detail) == ("pass", True)
    timeline.endpoints.record(40, {SERVICE: {"a": 1, "b": 1}})
    assert measured(timeline)[1]["endpoints"].result == "fail"


@pytest.mark.parametrize(("expected", "verdict"), [(False, "fail"), (True, "pass")])
def test_a_shortfall_is_shown_either_way(timeline, expected, verdict):
    timeline.workloads.record(50, {WEB: Placement(3, {"a": 1, "b": 1}, 1)})
    timeline.workloads.record(120, {WEB: Placement(3, {"a": 2, "b": 1}, 0)})
    report, _ = measured(timeline, expected)
    (fate,) = report.workloads
    assert (report.verdict, fate.state, fate.outside, fate.pending, fate.after) == (verdict, "short", 1, 1, 3)


def test_a_workload_that_does_not_come_back_fails(timeline):
    timeline.workloads.record(120, {WEB: Placement(3, {"b": 1, "c": 1}, 1)})
    assert measured(timeline)[1]["return"].result == "fail"


def test_a_gap_in_the_watches_is_not_a_pass(timeline):
    timeline.gaps.record(40, {"/api/v1/pods": "Cannot reach it."})
    timeline.gaps.record(45, {})
    assert measured(timeline)[0].verdict == "unknown"
