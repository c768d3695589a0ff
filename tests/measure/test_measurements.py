import pickle
from typing import get_args

import pytest
from msgspec.structs import replace

from shiftbook.drill.conclusion import name_gaps
from shiftbook.drill.migration import migrate
from shiftbook.drill.verdict import gaps_of, verdict_of
from shiftbook.measure.expectations import expect
from shiftbook.measure.goals import Goal
from shiftbook.measure.measurements import measure
from shiftbook.measure.probing import ProbeLog
from shiftbook.measure.timeline import ChangeLog, NodeState, Timeline
from shiftbook.model.aws import Proof
from shiftbook.model.conditions import Conditions
from shiftbook.model.drill_report import CheckKind, DownPeriod
from shiftbook.model.kube import Owner, Ref
from shiftbook.model.signals import GuardState
from shiftbook.model.snapshot import Placement
from shiftbook.runtime.result import Result
from support.builders import NOW, ZONES, app, settings, snapshot

WEB, SERVICE = Ref("Deployment", "shop", "web"), Ref("Service", "shop", "web")
NODES = {"a1": NodeState("a", cordoned=False), "b1": NodeState("b", cordoned=False)}
NEVER_STORED_WITHOUT_A_KIND = {"error-rate", "load", "power", "detection", "evacuation", "recovery", "users"}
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


def measured(timeline, expected=False, goal=None, pods="abc", **wanted):
    wanted = settings(timing={"karpenter_lag": "30s"}, **wanted)
    against = expect(snapshot(app("web", pods)), Conditions(now=NOW), wanted, ZONES[0], [])
    against.goals[WEB] = Goal(True, 1, None, 3, expected, **goal or {})
    report = measure(timeline, against, wanted, "shift", now=140)
    report.verdict = verdict_of(report, "passed", was_declined=False, fail_on_gaps=False).result
    return report, {check.name: check for check in report.checks}


def test_a_stored_checks_name_gives_the_kind_that_it_is_measured_with(timeline):
    timeline.balancers = {"web": Proof("pass", "Its targets have left.")}
    timeline.drain = ("b1", 5, "")
    timeline.unreadable.record(40, {"/api/v1/pods": "Cannot reach it."})
    timeline.workloads.record(40, {})
    timeline.guards["errors"] = [(0, GuardState("errors", "pass", "", 0))]
    wanted = settings(
        probes=[{"name": "web", "url": "http://127.0.0.1:9"}],
        prometheus={"url": "http://127.0.0.1:9"},
        guards=[{"name": "errors", "query": "errors", "max": 1}],
    )
    timeline.probes = [ProbeLog(wanted.probes[0])]
    against = expect(snapshot(app("web", "bbc")), Conditions(now=NOW), wanted, ZONES[0], [])
    against.not_shifted, against.unmeasured = {"load balancer api": "It is NOT shifted."}, [Ref("Rollout", "shop", "r")]
    report = measure(timeline, against, wanted, "shift", now=140)
    kinds = [check.kind for check in report.checks]
    assert kinds == [kind for kind in get_args(CheckKind) if kind not in NEVER_STORED_WITHOUT_A_KIND]

    report.checks = [replace(check, kind=None) for check in report.checks]
    assert [check.kind for check in migrate(Result(flow="drill", run="1", drill=report)).drill.checks] == kinds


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
    assert check.result == "pass"
    assert "fail-safe" in check.detail
    timeline.endpoints.record(40, {SERVICE: {"a": 1, "b": 1}})
    assert measured(timeline)[1]["endpoints"].result == "fail"


@pytest.mark.parametrize(("expected", "verdict"), [(False, "fail"), (True, "pass")])
def test_a_shortfall_is_shown_either_way(timeline, expected, verdict):
    timeline.workloads.record(50, {WEB: Placement(3, {"a": 1, "b": 1}, 1)})
    timeline.workloads.record(120, {WEB: Placement(3, {"a": 2, "b": 1}, 0)})
    report, _ = measured(timeline, expected)
    (workload,) = report.workloads
    assert report.verdict == verdict
    assert workload.state == "short"
    assert workload.outside == 1
    assert workload.pending == 1
    assert workload.after == 3


def test_a_workload_that_does_not_come_back_fails(timeline):
    timeline.workloads.record(120, {WEB: Placement(3, {"b": 1, "c": 1}, 1)})
    assert measured(timeline)[1]["return"].result == "fail"


def test_a_gap_in_the_watches_is_not_a_pass(timeline):
    timeline.unreadable.record(40, {"/api/v1/pods": "Cannot reach it."})
    timeline.unreadable.record(45, {})
    assert measured(timeline)[0].verdict == "unknown"


def test_the_time_to_the_target_is_the_longest_stretch_below_it(timeline):
    for at, ready in ((30, 1), (40, 2), (50, 1), (75, 2)):
        timeline.workloads.record(at, {WEB: Placement(3, {"a": 1, "b": ready}, 0)})
    assert [measured(timeline, objectives={"floor": most})[1]["floor"].result for most in ("25s", "24s")] == [
        "pass",
        "fail",
    ]
    assert measured(timeline)[0].workloads[0].seconds_to_floor == 25


@pytest.mark.parametrize(("scaled_at", "result"), [(98, "pass"), (20, "fail")])
def test_an_hpas_scale_up_gets_its_time(timeline, scaled_at, result):
    timeline.workloads.record(scaled_at, {WEB: Placement(9, {"a": 1, "b": 1, "c": 1}, 6)})
    assert measured(timeline, objectives={"floor": "1m"})[1]["floor"].result == result


def test_a_restart_after_the_return_is_not_the_drills_doing(timeline):
    timeline.workloads.record(139, {WEB: Placement(3, {"b": 1, "c": 1}, 1)})
    assert measured(timeline)[1]["return"].result == "pass"


@pytest.mark.parametrize(("late_by", "result"), [(20, "pass"), (600, "unknown")])
def test_what_happened_before_an_observer_came_has_only_a_bound(timeline, late_by, result):
    timeline.shifted, timeline.late_by = 30, late_by
    check = measured(timeline)[1]["endpoints"]
    assert (check.result, check.seconds) == (result, None)


def test_unreserved_nodes_count_against_their_objective(timeline):
    timeline.nodes.record(50, SHIFTED | {"new": NodeState("b", False, reserved=True), "newer": NodeState("b", False)})
    results = [measured(timeline, objectives={"unreserved_nodes": most})[1]["capacity"].result for most in (1, 0)]
    assert results == ["pass", "fail"]


def test_a_steady_cluster_adds_nothing_however_long_it_is_watched(timeline):
    log = ProbeLog(settings(probes=[{"name": "web", "url": "http://127.0.0.1:9"}]).probes[0])

    def size_after(seconds):
        for at in seconds:
            timeline.nodes.record(at, dict(SHIFTED))
            log.record(at, "during", 0.01 + at % 50 / 1000, "")
        return len(
            pickle.dumps([timeline.nodes, {name: kept for name, kept in vars(log).items() if "writing" not in name}])
        )

    assert size_after(range(1000, 2000)) * 1.05 > size_after(range(2000, 50_000))


@pytest.mark.parametrize(("goal", "result"), [({"protected": False}, "gap"), ({"expected": True}, "gap"), ({}, "fail")])
def test_no_measurement_passes_beside_evidence_against_it(timeline, goal, result):
    wanted = settings()
    against = expect(snapshot(app("web", "abc")), Conditions(now=NOW), wanted, ZONES[0], [])
    against.goals[WEB] = replace(Goal(True, 1, None, 3, False, platform=True, has_volumes=True), **goal)
    for why, also in (("1 node(s) had volume node affinity conflict", "state"), ("Insufficient cpu", "capacity")):
        timeline.workloads.record(50, {WEB: Placement(3, {"a": 3}, 1, why)})
        checks = {check.name: check for check in measure(timeline, against, wanted, "shift", now=140).checks}
        assert checks["platform"].shown == result
        assert checks[also].shown == result
        assert checks["platform"].detail == "No pod outside a: shop/web."
        assert checks["floor"].shown != "pass"
        assert [checks[name].workloads for name in ("platform", also)] == [["shop/web"]] * 2


def test_a_workload_that_was_down_for_a_time_is_a_gap_and_is_charted(timeline):
    timeline.workloads.record(30, {WEB: Placement(3, {"a": 1}, 2)})
    timeline.workloads.record(45, {WEB: Placement(3, {"a": 1, "b": 1, "c": 1}, 0)})
    report, _ = measured(timeline)
    assert name_gaps(report) == "1 workload went down for a time: shop/web."
    assert report.chart.down == [DownPeriod("shop/web", 20, 35)]


@pytest.mark.parametrize(("name", "gaps"), [("warm-seats-a", []), ("batch", ["shop/batch"])])
def test_a_placeholder_is_no_outage_and_other_pods_of_low_priority_are(timeline, name, gaps):
    image = "registry.k8s.io/pause:3.10" if gaps == [] else "app"
    low = app(name, "aa", priority=-10, containers=[{"name": "a", "image": image}])
    timeline.workloads.record(1, {**timeline.workloads.latest, low[0].ref: Placement(2, {"a": 2}, 0)})
    against = expect(snapshot(app("web", "abc"), low), Conditions(now=NOW), settings(), ZONES[0], [])
    report = measure(timeline, against, settings(), "shift", now=140)
    assert [gap.subject for gap in gaps_of(report)] == gaps
    assert report.no_pod_outside == gaps
    assert [o.workload for o in report.outage] == gaps


@pytest.mark.parametrize("last_seen", [12, 60])
def test_what_follows_a_cancel_that_was_seen_late_is_not_judged(timeline, last_seen):
    timeline.cancelled, timeline.last_known_on = None, last_seen
    timeline.endpoints.record(70, {SERVICE: {"a": 1, "b": 2}})
    timeline.nodes.record(75, NODES | {"a2": NodeState("a", cordoned=False)})
    report, checks = measured(timeline)
    assert [checks[name].result for name in ("cordon", "endpoints", "launches")] == ["pass", "pass", "not-applicable"]
    assert report.seconds == max(last_seen, 22) - 10


def test_a_shift_too_short_to_show_anything_is_unknown(timeline):
    timeline.endpoints = ChangeLog()
    timeline.endpoints.record(0, {SERVICE: {"a": 1, "b": 2}})
    timeline.cancelled = None
    for last_seen, result in ((20, "unknown"), (135, "fail")):
        timeline.last_known_on = last_seen
        assert measured(timeline)[1]["endpoints"].result == result


def test_only_a_node_in_the_zone_is_said_to_have_joined_it(timeline):
    timeline.nodes.record(50, SHIFTED | {"a2": NodeState("a", cordoned=False), "b2": NodeState("b", cordoned=False)})
    assert measured(timeline)[1]["launches"].detail == "New nodes joined the shifted zone, a: a2."


@pytest.mark.parametrize("cordoned_again", [False, True])
def test_a_zone_that_was_uncordoned_during_the_shift_is_not_a_pass(timeline, cordoned_again):
    timeline.nodes.record(18, NODES)
    timeline.nodes.record(60, SHIFTED if cordoned_again else NODES)
    report, checks = measured(timeline)
    assert report.verdict == "unknown"
    assert checks["cordon"].result == "unknown"
    assert "uncordoned 8s into the shift: a1" in checks["cordon"].detail


def test_an_observer_who_came_after_the_cordon_sees_an_uncordon_too(timeline):
    timeline.shifted, timeline.late_by = 30, 20
    timeline.nodes.record(40, NODES)
    assert measured(timeline)[1]["cordon"].result == "unknown"


@pytest.mark.parametrize("left", [{}, {WEB: Placement(0, {}, 0)}], ids=["deleted", "scaled to zero"])
def test_workloads_that_come_and_go_during_the_shift_are_named(timeline, left):
    pinned, healthy = (Ref("Deployment", "shop", name) for name in ("we", "healthy"))
    timeline.workloads.record(40, left | {pinned: Placement(2, {}, 2), healthy: Placement(2, {}, 2)})
    timeline.workloads.record(45, {**timeline.workloads.latest, healthy: Placement(2, {"b": 2}, 0)})
    report, _ = measured(timeline)
    created, removed = gaps_of(report)
    assert created.subject == "shop/we"
    assert created.state == "down"
    assert "created during the drill" in created.detail
    assert report.verdict == "pass"
    assert removed.detail in name_gaps(report)
    assert "shop/web" in removed.detail


def test_a_workload_that_was_deleted_and_created_again_was_down(timeline):
    before = timeline.workloads.latest
    timeline.workloads.record(40, {})
    timeline.workloads.record(45, before)
    assert name_gaps(measured(timeline)[0]) == "1 workload went down for a time: shop/web."


def test_a_pod_that_was_crashing_is_no_excuse_for_one_that_is_left_pending(timeline):
    timeline.workloads.record(1, {WEB: Placement(6, {"a": 2, "b": 2, "c": 1}, 0)})
    timeline.workloads.record(50, {WEB: Placement(6, {"a": 1, "b": 2, "c": 1}, 1, "volume node affinity conflict")})
    report, _ = measured(timeline, pods="abcabc")
    assert report.verdict == "fail"
    assert report.workloads[0].already_short is False


def test_a_workload_of_a_kind_that_is_not_followed_is_a_gap(timeline):
    found = snapshot(app("web", "abc"), app("db", "abc"))
    for pod in (pod for pod in found.pods if pod.name.startswith("db")):
        pod.metadata.owner_references = [Owner("Cluster", "db", controller=True)]
    against = expect(found, Conditions(now=NOW), settings(), ZONES[0], [])
    report = measure(timeline, against, settings(), "shift", now=140)
    assert "only Deployments and StatefulSets: Cluster shop/db" in name_gaps(report)


def test_a_zone_with_no_pods_tests_nothing(timeline):
    timeline.workloads.record(1, {WEB: Placement(3, {"b": 2, "c": 1}, 0)})
    report, checks = measured(timeline, pods="bbc")
    assert report.verdict == "unknown"
    assert checks["pods"].detail.startswith("Nothing was tested")


@pytest.mark.parametrize(
    ("before", "during", "verdict"),
    [
        ({"a": 1, "b": 1, "c": 1}, None, "pass"),
        ({"a": 1, "b": 1, "c": 1}, {"a": 1, "b": 1}, "fail"),  # it got worse
        ({"a": 3, "b": 1, "c": 1}, None, "fail"),  # its sixth pod would not have been enough
    ],
)
def test_a_workload_that_was_already_short_is_a_gap_unless_the_shift_adds_to_that(timeline, before, during, verdict):
    for at, ready in ((1, before), (50, during or before), (120, before)):
        timeline.workloads.record(at, {WEB: Placement(6, ready, 6 - sum(before.values()), "Insufficient cpu")})
    report, checks = measured(timeline, pods="abcabc")
    assert report.verdict == verdict
    assert checks["floor"].result == verdict
    assert checks["capacity"].result == verdict
    assert ("already short" in name_gaps(report)) == (verdict == "pass")
    assert ("already short" in gaps_of(report)[0].detail) == (verdict == "pass")


def test_an_observer_cannot_tell_that_a_workload_was_short_before_the_shift(timeline):
    timeline.workloads.record(1, {WEB: Placement(6, {"b": 1, "c": 1}, 4)})
    timeline.observed_only = True
    assert measured(timeline, pods="abcabc")[1]["floor"].result == "fail"


def test_a_controller_that_was_already_down_has_lost_no_pod(timeline):
    timeline.workloads.record(1, {WEB: Placement(1, {}, 1)})
    wanted = settings()
    against = expect(snapshot(app("web", "a")), Conditions(now=NOW), wanted, ZONES[0], [])
    against.goals[WEB].platform = True
    checks = {check.name: check for check in measure(timeline, against, wanted, "shift", now=140).checks}
    assert checks["platform"].shown == "gap"


def test_pending_pods_are_no_excuse_for_capacity_events_that_were_not_read(timeline):
    timeline.workloads.record(50, {WEB: Placement(4, {"a": 1, "b": 1, "c": 1}, 1, "Insufficient cpu")})
    timeline.capacity_events_unread = "Kubernetes did not answer."
    assert measured(timeline, expected=True)[1]["capacity"].result == "unknown"
