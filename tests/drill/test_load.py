"""A drill forecasts the load on the pods that keep serving, and measures it."""

from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from shiftbook.drill.conclusion import conclude_drill
from shiftbook.drill.plan import DrillRequest, plan_drill
from shiftbook.drill.record_report import describe_record
from shiftbook.measure.load_log import LoadLog, LoadSample
from shiftbook.measure.load_results import record_load
from shiftbook.measure.measurements import measure
from shiftbook.measure.timeline import NodeState, Timeline
from shiftbook.model.conditions import Conditions, HoldTargets
from shiftbook.model.load import ObservedPeak
from shiftbook.model.snapshot import Placement
from shiftbook.render.terminal import as_text
from shiftbook.runtime.result import Result
from support.bench import ID_A, ZONE_A
from support.builders import NOW, settings, snapshot
from support.clusters import nodes, ref
from support.drills import start_drill
from support.loads import hpa, measured, read, served
from support.roles import become
from support.waiting import eventually

ROOMY = nodes(cpu=64)
TESTED = {"shop/strict": {"max_load": "100%"}}


def plan(*parts, zone="c", hold=False, usage=(), peak=None, room=ROOMY, **wanted):
    cluster = replace(snapshot(), by_kind=read(room, *parts).by_kind, usage=list(usage), peak=peak)
    conditions = Conditions(now=NOW, hold_targets=HoldTargets() if hold else None)
    return plan_drill(cluster, conditions, settings(**wanted), "run", DrillRequest(zone, 600, "shift", hold))


def web(**own):
    return {"workloads": {"shop/web": own}}


@pytest.mark.parametrize(
    ("limit", "at", "how", "outcome"),
    [
        ("500m", 60, {}, "go"),
        ("500m", 65, {}, "warning"),  # so near its limit that it would be throttled
        ("500m", 80, {}, "no-go"),
        (None, 80, {}, "warning"),
        (None, 80, web(max_load="110%"), "no-go"),
        (None, 80, web(max_load="130%"), "go"),
        ("500m", 80, web(expected=True), "warning"),
        ("500m", 80, web(scale_to=8), "warning"),
        ("500m", 90, web(scale_to=7), "no-go"),
        ("500m", 80, {"hold": True}, "warning"),
        ("500m", 80, {"hold": True, "room": nodes(cpu=1)}, "no-go"),
        (None, 120, web(max_load="110%"), "no-go"),  # past it already
        (None, 120, web(max_load="110%") | {"hold": True}, "warning"),  # and no worse with the added pods
    ],
)
def test_an_overload_past_a_limit_is_a_no_go_unless_the_drills_own_pods_end_it(limit, at, how, outcome):
    planned = plan(served(limit=limit), hpa(at=at), **how)
    warned = any(note.startswith("WARNING") and "CPU request" in note for note in planned.notes)
    assert (bool(planned.no_go), warned) == (outcome == "no-go", outcome == "warning")


def test_the_no_go_has_the_figures_and_what_to_do():
    (why,) = plan(served(limit="500m"), hpa()).no_go
    assert why.startswith(
        "Without c, shop/web would go from 80% to 120% of its CPU request, which is past its CPU limit of 100%. "
        "To add pods as an incident would, pass --hold. "
    )
    assert "The forecast assumes that CPU use follows traffic." in why
    assert 'set max_load above the forecast under [workloads."shop/web"]' in why
    assert not plan(served(limit="500m"), hpa(), **web(max_load="125%")).no_go
    (why,) = plan(served(limit="500m"), hpa(), hold=True, room=nodes(cpu=1)).no_go
    assert "None of its new pods can run" in why
    assert "--hold" not in why


def test_a_zone_that_would_overload_is_passed_over():
    planned = plan(served(on="a a a b c", limit="500m"), hpa(at=70), zone=None)
    assert (planned.zone.name, planned.no_go) == ("b", [])
    assert "from 70% to 175%" in planned.passed_over


def test_an_unknown_load_is_said_in_the_plan():
    assert "The load of shop/web is unknown, so an overload cannot be ruled out." in plan(served()).notes


def drilled(planned, *samples, **wanted):
    """A shift from 10 to 100. Each sample has its time, the serving pods, and the millicores of each, if read."""
    timeline = Timeline()
    timeline.nodes.record(0, {zone: NodeState(zone, cordoned=False) for zone in "abc"})
    timeline.workloads.record(0, {ref("web"): Placement(6, {"a": 2, "b": 2, "c": 2}, 0)})
    timeline.shifted, timeline.cancelled, timeline.returned = 10, 100, 130
    for at, pods, each in samples:
        timeline.workloads.record(at, {ref("web"): Placement(6, {"a": 2, "b": pods - 2, "c": 2}, 0)})
        if each:
            record_load(timeline, "c", planned.expected.loads[ref("web")], measured(app=pods * each), at, pods)
    report = measure(timeline, planned.expected, settings(**wanted), "shift", now=140)
    report.checks = [check for check in report.checks if check.kind == "load"]
    conclude_drill(result := Result(flow="drill", run="1", drill=report), fail_on_gaps=False)
    return result


def readings(*stretches):
    """One a second. Each stretch has its seconds, the serving pods, and the millicores of each."""
    each_second = (rest for seconds, *rest in stretches for _ in range(seconds))
    return [(at, *rest) for at, rest in enumerate(each_second, 11)]


@pytest.mark.parametrize(
    ("limit", "own", "samples", "verdict", "load"),
    [
        ("500m", {}, [(50, 4, 450)], "passed", 0.9),
        ("500m", {}, [(50, 4, 490)], "failed", 0.98),  # throttled: it cannot use more than its limit
        ("500m", {"expected": True}, [(50, 4, 490)], "passed with gaps", 0.98),
        ("500m", {}, [(40, 4, 450), (50, 4, 440), (60, 4, 500)], "passed", 0.9),  # one spike
        ("500m", {}, [(40, 4, 500), (50, 4, 500), (60, 6, 300)], "failed", 1.0),  # the drill did not add these pods
        ("500m", {}, readings((10, 4, 450), (45, 4, 500), (30, 4, 450)), "failed", 1.0),
        ("500m", {}, readings((3, 4, 500), (80, 4, 450)), "failed", 1.0),
        ("500m", {}, readings((10, 4, 450), (2, 4, 500), (70, 4, 450)), "passed", 0.9),
        ("500m", {}, readings(*[(1, 4, 500), (1, 3, 500)] * 5, (70, 4, 450)), "failed", 1.0),  # a pod came and went
        ("500m", {}, readings((90, 4, 450), (10, 4, 500)), "passed", 0.9),  # the rise is from after the shift
        ("500m", {}, [(50, 4, 450), (110, 6, 300)], "passed", 0.9),  # the second is from after the shift
        (None, {}, [(50, 4, 600)], "passed", 1.2),
        (None, {"max_load": "110%"}, [(50, 4, 540)], "passed", 1.08),
        (None, {"max_load": "110%"}, [(50, 4, 600)], "failed", 1.2),
    ],
)
def test_a_load_that_is_measured_at_a_limit_decides_the_verdict(limit, own, samples, verdict, load):
    result = drilled(plan(served(limit=limit), hpa(at=60), **web(**own)), *samples)
    (found,) = (workload.load for workload in result.drill.workloads)
    assert (result.verdict, found.before, found.forecast, found.measured) == (verdict, 0.6, 0.9, load)


def test_a_long_shift_keeps_few_readings_and_its_busiest_stretch():
    log = LoadLog()
    for at in range(5000):
        log = log.plus(LoadSample(1.0 if 100 <= at < 103 else 0.5, at, 4, "metrics-api"))
    assert (len(log.recent) + len(log.earlier), log.busiest(5000).share) == (21, 1.0)


@pytest.mark.parametrize(
    ("stretches", "shown", "at_first", "load"),
    [
        ([(40, 4, 500), (40, 6, 400)], "pass", 1.0, 0.8),
        ([(40, 4, 500), (1, 6, None)], "not-applicable", 1.0, None),  # the pods came too late for a reading
        ([(80, 4, 500)], "fail", None, 1.0),  # the pods never came
        ([(40, 4, 500), (10, 6, 500), (30, 6, 400)], "fail", 1.0, 1.0),
        ([(40, 4, 500), (10, 6, 400), (10, 4, 500), (20, 6, 400)], "fail", 1.0, 1.0),  # the pods were lost again
    ],
)
def test_the_wait_for_the_holds_pods_is_reported_and_does_not_fail(stretches, shown, at_first, load):
    drill = drilled(plan(served(limit="500m"), hpa(at=80), hold=True), *readings(*stretches)).drill
    (check,), found = drill.checks, drill.workloads[0].load
    assert (check.shown, found.measured_at_first, found.measured) == (shown, at_first, load)
    said = "Until its added pods were Ready, 41s into the shift, shop/web ran at 100% of its CPU request"
    assert (said in " ".join(check.evidence), said in check.detail) == (bool(at_first), shown != "fail")


@pytest.mark.parametrize(
    ("before", "each", "verdict", "said"),
    [
        (64, 480, "passed with gaps", "96% of its CPU request on 4 pods, which is within 5% of its CPU limit of 100%"),
        (66, 500, "passed with gaps", "which is at its CPU limit"),
        (63, 476, "passed with gaps", "within 5%"),
        (64, 500, "failed", "The forecast was 96%."),
        (80, 500, "failed", "The forecast was 120%."),  # only an observer gets this far
    ],
)
def test_a_load_near_a_limit_is_a_gap_where_the_plan_forecast_it_and_went_ahead(before, each, verdict, said):
    result = drilled(plan(served(limit="500m"), hpa(at=before)), (50, 4, each))
    assert result.verdict == verdict
    assert said in result.drill.checks[0].detail


def test_the_plan_says_that_a_load_is_near_a_limit():
    notes = " ".join(plan(served(limit="500m"), hpa(at=64)).notes)
    assert "from 64% to 96% of its CPU request, which is within 5% of its CPU limit of 100%." in notes


def test_a_load_with_no_reading_is_not_tested_and_never_a_pass():
    result = drilled(plan(served(), hpa(at=60)))
    assert result.drill.checks[0].result == "not-applicable"
    assert "The load on the pods that kept serving, since it could not be measured." in result.not_tested


@pytest.mark.parametrize(
    ("usage_then", "said"), [([measured(app=4800)], "25% of the peak"), ([], "50% of the peak")], ids=["cpu", "pods"]
)
def test_the_record_has_the_days_size_as_a_share_of_the_peak(usage_then, said):
    peak = ObservedPeak(NOW - timedelta(days=3), [(ref("web"), 12)], usage_then)
    planned = plan(served(), usage=[measured(app=1200)], peak=peak)
    stored = msgspec.json.decode(msgspec.json.encode(drilled(planned, (50, 4, 300))), type=Result)
    page = " ".join(as_text(describe_record(stored)).split())
    assert f"The forecast is for the cluster as it is now. The cluster is at {said}" in " ".join(planned.notes)
    assert f"The peak, since the cluster was at {said} of 2027-01-02 10:00 UTC" in page
    assert "shop/web 40% 60% 60% on 4 pods" in page


def with_demand(bench, cpu, **wanted):
    become(bench, "drill", **wanted)  # the API server logs the reads of a role
    bench.demand("strict", f"{cpu}m")
    eventually(lambda: bench.usage("strict") == [cpu // 6] * 6)


def load_of(ran):
    return next(one["load"] for one in ran.json["drill"]["workloads"] if one["name"] == "strict")


def after_a_reading(bench, command, usage):
    """Ends the drill once it has had time to read that usage, which the sandbox averages over one second."""
    eventually(lambda: bench.usage("strict") == usage)
    bench.forget_calls()
    eventually(lambda: sum("metrics.k8s.io" in call["requestURI"] for call in bench.kubernetes_calls()) >= 5)
    return command.time_is_up()


def test_the_hold_turns_a_no_go_into_a_drill_that_measures_the_forecast_load(registered):
    with_demand(registered, 480, workloads=TESTED, hold={"raise_floors": ["shop/strict"]})
    refused = registered.do("drill", "--zone", ZONE_A)
    assert (refused.code, registered.calls("StartZonalShift")) == (3, [])
    assert "from 80% to 120% of its CPU request, which is past its tested maximum of 100%" in refused.problems

    ran = after_a_reading(registered, start_drill(registered, "--hold"), [0, 0] + [80] * 6)
    assert ran.code == 0, ran.text
    load = load_of(ran)
    assert [load[key] for key in ("before", "at_first", "forecast", "measured", "pods")] == [0.8, 1.2, 0.8, 0.8, 6]
    assert ran.json["drill"]["size"]["share"] is None


def test_a_load_that_the_forecast_did_not_expect_fails_the_drill(registered):
    with_demand(registered, 300, workloads=TESTED)
    drill = start_drill(registered)
    registered.demand("strict", "600m")
    ran = after_a_reading(registered, drill, [0, 0] + [150] * 4)
    assert (ran.code, ran.check("load")["result"]) == (1, "fail"), ran.text
    assert "shop/strict ran at 150% of its CPU request on 4 pods" in ran.problems
    assert "The forecast was 75%." in ran.problems


def test_an_observer_does_not_refuse_an_overload(registered):
    with_demand(registered, 480, workloads=TESTED)
    registered.shift(ID_A)
    eventually(lambda: registered.usage("strict") == [0, 0] + [120] * 4)
    ran = registered.run("drill", "--observe", "--duration", "5s", "--format", "json")
    assert ran.check("load")["result"] == "fail", ran.text
    assert (load_of(ran)["forecast"], load_of(ran)["measured"]) == (1.2, 1.2)
