"""The go or no-go of the deeper drills, and their verdict against the recovery time."""

from datetime import timedelta
from itertools import pairwise

import pytest
from msgspec.structs import replace

from shiftbook.drill.conclusion import conclude_drill, next_step
from shiftbook.drill.depth_plan import power_question
from shiftbook.drill.plan import DrillRequest, drill_request, plan_drill
from shiftbook.drill.record_report import describe_record
from shiftbook.errors import BadInput
from shiftbook.measure.error_rate import error_log
from shiftbook.measure.evacuation import EvacuationLog
from shiftbook.measure.load_results import record_load
from shiftbook.measure.measurements import measure
from shiftbook.measure.one_zone import left_in_one_zone
from shiftbook.measure.probing import ProbeLog
from shiftbook.measure.timeline import NodeState, Timeline
from shiftbook.model.conditions import AlarmState, Conditions, Descheduler
from shiftbook.model.drill_report import LeftInZone
from shiftbook.model.kube import Ref
from shiftbook.model.power import CUT_SUBNETS, STOP_INSTANCES, ActionResult, PowerResult
from shiftbook.model.power_targets import PowerTargets
from shiftbook.model.signals import ErrorCounts, Metrics, Minute
from shiftbook.model.snapshot import Placement
from shiftbook.render.terminal import as_text
from shiftbook.runtime.result import Result
from support.builders import NOW, settings, snapshot
from support.clusters import deployment, mount, node_class, nodes, pool, ref, spread, stateful_set, volume
from support.loads import EVEN, hpa, measured, read, served

WEB = deployment("web", EVEN)
STRICT = deployment("web", EVEN, **spread())
BUSY = served(limit="500m") + hpa(at=80)
STOPPED = ActionResult("stop", STOP_INSTANCES, "Stop 1 instance", "running", started=NOW)
CUT, SHIFTED = 100, 400


def plan(*parts, depth="power", seconds=600, **wanted):
    cluster = replace(snapshot(), by_kind=read(nodes(cpu=64), *parts).by_kind)
    conditions = Conditions(now=NOW, power_targets=PowerTargets() if depth == "power" else None)
    request = DrillRequest("c", seconds, "shift", depth=depth)
    return plan_drill(cluster, conditions, settings(**wanted), "run", request)


def own(name="web", **values):
    return {"workloads": {f"shop/{name}": values}}


class Drilled:
    """A drill of zone c. `pods` has the Ready pods outside and inside the zone, by the seconds since its start."""

    def __init__(self, workload, pods, depth="power", lasts=900, **wanted):
        self.wanted, self.end = settings(**wanted), CUT + lasts
        self.expected = plan(workload, depth=depth, **wanted).expected
        (self.ref,) = self.expected.goals
        timeline = self.timeline = Timeline()
        timeline.epoch = NOW - timedelta(seconds=CUT)
        timeline.nodes.record(0, {"c": NodeState("c", False)})
        desired = sum(pods[0])
        for at, (outside, inside) in pods.items():
            ready = {"a": outside - outside // 2, "b": outside // 2, "c": inside}
            timeline.workloads.record(CUT + at if at else 0, {self.ref: Placement(desired, ready, 0)})
        if depth == "power":
            timeline.power_cut, timeline.power = CUT, PowerResult("EXP1", "running", "", [STOPPED])
            timeline.nodes.record(CUT + 45, {"c": NodeState("c", False, ready=False)})
            timeline.shifted, timeline.power_restored = min(SHIFTED, self.end - 10), self.end
        else:
            timeline.shifted = CUT
            left = ((at, was - now) for (_, (_, was)), (at, (_, now)) in pairwise(pods.items()))
            times = [CUT + at for at, count in left for _ in range(count)]
            evicted = {Ref("Pod", "shop", f"gone-{n}"): self.ref for n in range(len(times))}
            timeline.evacuation = EvacuationLog([], evicted, evicted_at={self.ref: times})
        timeline.nodes.record(timeline.shifted + 5, {"c": timeline.nodes.latest["c"]._replace(cordoned=True)})
        timeline.cancelled, timeline.returned = self.end + 60 * (depth == "power"), self.end + 70
        timeline.workloads.record(self.end + 65, {self.ref: Placement(desired, {"a": desired}, 0)})

    def left_on(self, places):
        now = read(nodes(), deployment("web", places))
        return left_in_one_zone(self.result().drill.workloads, now.pods, now.zone_of_node)

    def result(self, **later):
        report = replace(measure(self.timeline, self.expected, self.wanted, "shift", self.end + 80), **later)
        conclude_drill(result := Result(flow="drill", run="1", cluster="prod", drill=report), fail_on_gaps=False)
        return result


def check(result, kind):
    return next(found for found in result.drill.checks if found.kind == kind)


@pytest.mark.parametrize(
    ("workload", "wanted", "refusal"),
    [
        (WEB, {}, ""),
        (WEB, {"objectives": {"recovery": "5m"}}, "would take about 6 min to recover, and its recovery time is 5m"),
        (WEB, {"objectives": {"recovery": "5m"}} | own(recovery="7m"), ""),
        (STRICT, {}, "would not recover, and would have 4 of 6 pods"),
        (STRICT, own(floor=4), ""),
        (STRICT, own(expected=True), ""),
        (deployment("web", "c"), {}, ""),
        (deployment("web", "c"), {"objectives": {"recovery": "2m"}}, "would be down for about 6 min"),
        (stateful_set("web", "c", volumes="c"), {}, "would be down until the power returns"),
        (stateful_set("web", "c", volumes="c"), own(expected=True), ""),
        (stateful_set("web", "a b c", volumes="a b c"), {}, ""),
        (deployment("web", "c c"), {}, "has 0 Ready pods outside c"),
    ],
)
def test_a_power_interruption_needs_the_forecasts_go(workload, wanted, refusal):
    no_go = plan(workload, **wanted).no_go
    assert [refusal in why for why in no_go] == ([True] if refusal else [])


def test_an_evacuation_that_is_forecast_to_fail_does_no_harm_and_goes_ahead():
    planned = plan(STRICT, depth="evacuate")
    assert not planned.blockers
    assert planned.notes[0].startswith("WARNING: this drill is forecast to fail, because shop/web would not recover")


def test_a_workload_that_tolerates_the_cordon_is_not_forecast_to_fail():
    tolerant = deployment("web", EVEN, tolerations=[{"operator": "Exists"}], **spread())
    assert not any("forecast to fail" in note for note in plan(tolerant, depth="evacuate").notes)


def test_an_evacuation_forecasts_the_load_of_the_pods_that_it_evicts():
    load = plan(BUSY, depth="evacuate").expected.loads[ref("web")]
    assert (load.now, load.after, load.own.recovered) == (pytest.approx(0.8), pytest.approx(1.2), 6)


def test_the_plan_says_which_signals_get_the_recovery_time():
    alarms = [AlarmState(name, "outcome", "OK") for name in ("severe", "mild")]
    conditions = Conditions(now=NOW, alarms=alarms, power_targets=PowerTargets())
    wanted = settings(power={"stop_alarms": ["severe"]}, probes=[{"name": "home", "url": "http://127.0.0.1:9"}])
    notes = plan_drill(snapshot(), conditions, wanted, "run", DrillRequest("c", 600, "shift", depth="power")).notes
    assert notes[-2:] == [
        "It ends early for alarm severe and a protected workload below its minimum.",
        "These end the drill only from 10m after the power is cut: alarm mild and probe home.",
    ]


def test_the_second_question_names_what_goes_down_and_the_approval_covers_no_more():
    approved, later = plan(WEB, deployment("cron", "c")), plan(WEB, deployment("cron", "c"), deployment("new", "c"))
    assert power_question("prod", approved.power, approved.expected).title.endswith("taking down shop/cron")
    assert (later.is_as_approved(approved), approved.is_as_approved(later)) == (False, True)


def test_a_workload_that_arrives_after_the_approval_is_not_evicted():
    approved = plan(WEB, depth="evacuate")
    cluster = replace(snapshot(), by_kind=read(nodes(cpu=64), WEB, deployment("new", EVEN)).by_kind)
    later = plan_drill(cluster, Conditions(now=NOW), settings(), "run", approved.request)
    assert later.is_as_approved(approved)
    assert (later.evacuation.workloads, [one.workload for one in later.evacuation.left]) == ({ref("web")}, ["shop/new"])


@pytest.mark.parametrize(
    ("depth", "wanted", "seconds"),
    [
        (None, {}, 600),
        (None, {"drill": {"depth": "evacuate"}}, 720),
        ("evacuate", {"drill": {"duration": "10m"}}, 600),
        ("power", {}, 600),
        ("power", {"objectives": {"recovery": "30m"}}, 1860),
    ],
)
def test_by_default_a_deeper_drill_outlasts_the_recovery_time(depth, wanted, seconds):
    assert drill_request(settings(**wanted), None, None, depth=depth).seconds == seconds


def test_flags_that_do_not_go_with_a_depth_are_refused():
    for flags in ({"observe": True, "depth": "evacuate"}, {"via": "practice-run", "depth": "power"}):
        with pytest.raises(BadInput, match="--depth"):
            drill_request(settings(), None, None, **flags)
    with pytest.raises(ValueError, match="depth"):
        settings(drill={"depth": "power"})
    assert drill_request(settings(drill={"depth": "evacuate"}), None, None, observe=True).depth == "shift"


LOST = {0: (4, 2), 45: (4, 0)}
ONE_BY_ONE = {0: (4, 2), 200: (4, 1), 230: (5, 1), 700: (5, 0), 720: (6, 0)}  # a PDB makes the second pod wait


@pytest.mark.parametrize(
    ("workload", "pods", "how", "verdict", "times"),
    [
        (WEB, LOST | {400: (6, 0)}, {}, "passed", (400, 0, 400)),  # from the cut, and not from when it was noticed
        (WEB, LOST | {700: (6, 0)}, {}, "failed", (700, 0, 700)),
        (WEB, LOST | {700: (6, 0)}, own(recovery="15m"), "passed", (700, 0, 700)),
        (WEB, LOST | {700: (6, 0)}, own(expected=True), "passed with gaps", (700, 0, 700)),
        (WEB, LOST | {400: (6, 0), 500: (5, 0), 800: (6, 0)}, {}, "failed", (700, 0, 700)),
        (WEB, LOST | {400: (6, 0), 800: (5, 0), 820: (6, 0)}, {}, "passed", (420, 0, 420)),
        (WEB, LOST, {}, "failed", (900, 0, 900)),  # pods that return with the power have not recovered
        (WEB, LOST, {"lasts": 200}, "stopped", (200, 0, 200)),
        (STRICT, LOST, {"lasts": 200}, "failed", (200, 0, 200)),
        (STRICT, LOST, own(floor=4), "passed", (0, 0, 0)),
        (WEB, LOST | {400: (4, 2)}, {}, "stopped", (900, 0, 900)),  # Karpenter launched in the zone
        (deployment("web", "c"), {0: (0, 1), 45: (0, 0), 380: (1, 0)}, {}, "passed with gaps", (380, 380, 0)),
        (stateful_set("web", "a b c"), {0: (2, 1), 45: (2, 0)}, {}, "passed with gaps", (900, 0, 900)),
        (WEB, ONE_BY_ONE, {"depth": "evacuate"}, "passed", (30, 0, 50)),
        (WEB, {0: (4, 2), 20: (4, 1)}, {"depth": "evacuate"}, "failed", (880, 0, 880)),
    ],
)
def test_the_verdict_is_against_the_recovery_time(workload, pods, how, verdict, times):
    result = Drilled(workload, pods, **how).result()
    recovery = result.drill.workloads[0].recovery
    assert (result.verdict, (recovery.seconds, recovery.down, recovery.short)) == (verdict, times)
    assert ("shop/web" in result.headline) == (verdict != "passed")


def test_overlapping_evictions_are_timed_one_by_one():
    pods = {0: (24, 12), 1: (24, 11)} | {1 + 5 * n: (23 + n, 11 - n) for n in range(1, 12)} | {61: (35, 0), 66: (36, 0)}
    result = Drilled(deployment("web", "a b c " * 12), pods, "evacuate", objectives={"recovery": "20s"}).result()
    recovery = result.drill.workloads[0].recovery
    assert (result.verdict, recovery.seconds, recovery.short) == ("passed", 10, 65)


def test_a_pod_that_flaps_is_no_replacement():
    result = Drilled(WEB, {0: (4, 2), 20: (4, 1), 30: (3, 1), 40: (4, 1)}, "evacuate").result()
    assert (result.verdict, result.drill.workloads[0].recovery.recovered) == ("failed", False)


@pytest.mark.parametrize(
    ("later", "floor", "verdict"),
    [
        ({899: (5, 0)}, "pass", "passed"),  # a rollout
        ({800: (3, 0)}, "fail", "failed"),
        ({721: (3, 0), 890: (6, 0)}, "fail", "failed"),
    ],
)
def test_a_dip_after_the_last_replacement_is_for_the_floor_check(later, floor, verdict):
    result = Drilled(WEB, ONE_BY_ONE | later, "evacuate", objectives={"floor": "1m"}).result()
    recovery = result.drill.workloads[0].recovery
    assert (recovery.result, recovery.seconds) == ("pass", 30)
    assert (check(result, "target").result, result.verdict) == (floor, verdict)


def test_the_floor_check_does_not_count_the_wait_for_a_pdb():
    pods = {0: (2, 4), 600: (2, 3), 610: (3, 3)}
    result = Drilled(deployment("web", "a b c c c c"), pods, "evacuate", objectives={"floor": "1m"}).result()
    assert (check(result, "target").result, result.verdict) == ("pass", "passed with gaps")


@pytest.mark.parametrize(("later", "verdict"), [({}, "stopped"), ({40: (4, 1), 50: (5, 1)}, "passed with gaps")])
def test_a_replacement_in_the_shifted_zone_is_no_recovery(later, verdict):
    drilled = Drilled(WEB, {0: (4, 2), 20: (4, 1), 30: (4, 2)} | later, "evacuate")
    drilled.timeline.evacuation.returned = [drilled.ref]
    result = drilled.result()
    assert (result.verdict, result.drill.workloads[0].recovery.recovered) == (verdict, False)


@pytest.mark.parametrize(("depth", "pods"), [("power", LOST), ("evacuate", {0: (4, 2), 20: (4, 1)})])
def test_only_a_zonal_volume_excuses_a_workload(depth, pods):
    efs = volume("shared", modes=("ReadWriteMany",))
    efs[0]["spec"]["csi"]["driver"] = "efs.csi.aws.com"
    on_efs = [*deployment("web", EVEN, volumes=[mount("shared")], **spread()), *efs]
    assert Drilled(on_efs, pods, depth).result().verdict == "failed"
    on_ebs = stateful_set("web", EVEN, volumes=EVEN)
    assert Drilled(on_ebs, pods, depth, drill={"also_evict": ["*"]}).result().verdict == "passed with gaps"


@pytest.mark.parametrize(("depth", "pods"), [("power", LOST | {400: (6, 0)}), ("evacuate", ONE_BY_ONE)])
def test_launches_are_not_tested_unless_there_was_one(depth, pods):
    line = "Launches by Karpenter, since the replacements fitted on existing nodes."
    assert line not in Drilled(WEB, pods, depth).result().not_tested
    drilled = Drilled([*WEB, *pool(), *node_class()], pods, depth)
    assert line in drilled.result().not_tested
    drilled.timeline.nodes.record(CUT + 500, {**drilled.timeline.nodes.latest, "new": NodeState("a", False)})
    assert line not in drilled.result().not_tested


def test_skew_that_an_evacuation_made_is_no_gap_of_a_descheduler_that_is_suspended():
    drilled = Drilled(deployment("web", EVEN, **spread(whenUnsatisfiable="ScheduleAnyway")), ONE_BY_ONE, "evacuate")
    drilled.expected.conditions.deschedulers = [Descheduler(Ref("CronJob", "kube-system", "descheduler"), 0)]
    drilled.timeline.nodes.record(drilled.end, {zone: NodeState(zone, zone == "c") for zone in "abc"})
    found = check(drilled.result(), "descheduler")
    assert (found.shown, "Skewed before any rebalance: shop/web." in found.detail) == ("pass", True)


def test_a_workload_that_was_partly_evicted_has_its_count():
    drilled = Drilled(WEB, {0: (4, 2), 20: (4, 1), 30: (5, 1)}, "evacuate")
    drilled.timeline.evacuation.left = [LeftInZone("shop/web", "the drill ended first", 1)]
    assert any("of 1 of the zone's 2 pods of shop/web." in line for line in drilled.result().not_tested)


@pytest.mark.parametrize(("depth", "pods"), [("power", LOST | {400: (6, 0)}), ("evacuate", ONE_BY_ONE)])
@pytest.mark.parametrize(("declined", "code"), [(False, 3), (True, 0)])
def test_a_workload_that_is_left_in_one_zone_is_a_warning(depth, pods, declined, code):
    drilled = Drilled(WEB, pods, depth)
    result = drilled.result(in_one_zone=drilled.left_on("b b b b b b"), rebalance_declined=declined)
    (warning,) = result.warnings
    move = "kubectl -n shop delete pod web-h-0"
    assert (result.verdict, result.exit_code, next_step(result.drill, result.outcome)[1]) == ("passed", code, move)
    assert warning.startswith("WARNING: the drill left 1 workload in only one zone: shop/web (in b).")
    assert move in warning
    assert warning in " ".join(as_text(describe_record(result)).split())


def test_one_zone_is_named_only_if_it_is_new_and_the_last_ready_pod_must_wait():
    drilled = Drilled(WEB, ONE_BY_ONE, "evacuate")
    assert drilled.left_on("a b b b b b") == []
    assert "not Ready" in drilled.left_on("b a!")[0].obstacle
    was_in_one = Drilled(WEB, {0: (0, 6), 400: (6, 0)})
    assert was_in_one.left_on("b b b b b b") == []


def test_the_headline_tells_a_late_recovery_from_one_that_the_drill_did_not_wait_for():
    late, unfinished = Drilled(WEB, LOST | {700: (6, 0)}).result(), Drilled(WEB, LOST, lasts=200).result()
    assert late.headline.endswith("failed. 1 workload recovered too late: shop/web.")
    assert unfinished.headline.endswith("did not finish. 1 workload had not recovered when the drill ended: shop/web.")


def test_the_report_has_the_forecast_beside_what_happened():
    result = Drilled(WEB, LOST | {400: (6, 0)}).result()
    text = " ".join(as_text(describe_record(result)).split())
    assert result.headline == "Drill on prod, at depth power, passed."
    assert "pass shop/web 0s 6m40s unknown in 6m40s in 6 min 10m" in text
    assert (check(result, "detection").seconds, check(result, "cordon").seconds) == (45, 5)
    marks = {mark.what: mark.seconds for mark in result.drill.chart.marks}
    assert marks.items() >= {"The power is cut": 0, "The shift starts": 300, "The zone is cordoned": 305}.items()
    assert "A real outage" not in text


@pytest.mark.parametrize(
    ("readings", "overloaded", "verdict"),
    [
        ([], 400, "passed"),  # by the forecast
        ([(100, 4, 300)], 100, "passed"),  # CPU use did not follow the traffic
        ([(100, 4, 500), (450, 6, 400)], 400, "passed"),
        ([(100, 4, 500), (401, 6, 500)], 899, "failed"),
    ],
)
def test_an_overload_counts_by_the_forecast_until_it_is_measured(readings, overloaded, verdict):
    drilled = Drilled(BUSY, LOST | {400: (6, 0)})
    for at, pods, each in readings:
        record_load(
            drilled.timeline, "c", drilled.expected.loads[drilled.ref], measured(app=pods * each), CUT + at, pods
        )
    result = drilled.result()
    assert (result.drill.workloads[0].recovery.overloaded, result.verdict) == (overloaded, verdict)


@pytest.mark.parametrize(
    ("bad", "lasts", "good_after", "verdict"),
    [
        ([], 900, 0, "passed"),
        ([(5, 350)], 900, 350, "passed"),
        ([(5, 350), (640, 650)], 900, 650, "failed"),  # it must stay good
        ([(5, 2000)], 900, None, "failed"),
        ([(5, 2000)], 500, None, "stopped"),
    ],
)
def test_a_signal_must_be_good_again_in_time(bad, lasts, good_after, verdict):
    drilled = Drilled(WEB, LOST | {400: (6, 0)}, lasts=lasts, probes=[{"name": "home", "url": "http://127.0.0.1:9"}])
    drilled.timeline.probes = [log := ProbeLog(drilled.wanted.probes[0])]
    for at in range(lasts):
        log.record(CUT + at, "during", 0.01, "refused" if any(since <= at < until for since, until in bad) else "")
    for since, until in bad:
        drilled.timeline.bad_signals.record(CUT + since, {"probe home": True})
        drilled.timeline.bad_signals.record(CUT + until, {})
    result = drilled.result()
    assert ([signal.good_after for signal in result.drill.signals], result.verdict) == ([good_after], verdict)


@pytest.mark.parametrize(
    ("bad_minutes", "good_after", "verdict"),
    [(0, 0, "passed"), (5, 300, "passed"), (11, 660, "passed"), (12, 720, "failed"), (15, None, "failed")],
)
def test_the_errors_in_the_zone_itself_count_in_an_outage(bad_minutes, good_after, verdict):
    def counts(until):
        minutes = [Minute(NOW + timedelta(minutes=n), 300 * (0 <= n < bad_minutes), 1000) for n in range(-20, until)]
        return [ErrorCounts("web", "NLB", Metrics({"c": minutes}, {}))]

    drilled = Drilled(WEB, LOST | {400: (6, 0)})
    conditions = replace(drilled.expected.conditions, error_counts=counts(0))
    drilled.timeline.errors = error_log(conditions, drilled.wanted, "c")
    drilled.timeline.errors.record(counts(15), NOW + timedelta(minutes=19))
    result = drilled.result()
    assert ([signal.good_after for signal in result.drill.signals], result.verdict) == ([good_after], verdict)


@pytest.mark.parametrize(("status", "verdict"), [("skipped", "passed with gaps"), ("failed", "stopped")])
def test_an_action_that_fis_did_not_run_is_not_tested(status, verdict):
    drilled = Drilled(WEB, LOST | {400: (6, 0)})
    drilled.timeline.power.actions.append(ActionResult("cut", CUT_SUBNETS, "Cut subnet-1", status))
    result = drilled.result()
    assert result.verdict == verdict
    assert f'The action "Cut subnet-1", since FIS has it as {status}.' in result.not_tested


def test_nodes_that_never_failed_prove_nothing():
    drilled = Drilled(WEB, {0: (4, 2)})
    drilled.timeline.nodes = type(drilled.timeline.nodes)()
    drilled.timeline.nodes.record(0, {"c": NodeState("c", False)})
    result = drilled.result()
    assert (check(result, "detection").result, result.verdict) == ("unknown", "stopped")


def test_errors_whose_end_cloudwatch_does_not_have_yet_are_unknown():
    minutes = [Minute(NOW + timedelta(minutes=n), 300 * (n >= 0), 1000) for n in range(-20, 9)]
    drilled = Drilled(WEB, LOST | {400: (6, 0)}, lasts=660)
    counts = [ErrorCounts("web", "ALB", Metrics({"all": minutes}, {}))]
    drilled.timeline.errors = error_log(replace(drilled.expected.conditions, error_counts=counts), drilled.wanted, "c")
    drilled.timeline.errors.record(counts, NOW + timedelta(minutes=12))
    assert check(drilled.result(), "users").result == "unknown"


def test_a_pod_that_was_starting_at_the_cut_excuses_nothing():
    drilled = Drilled(WEB, {0: (4, 2)})
    drilled.timeline.workloads = type(drilled.timeline.workloads)()
    for at, ready in {0: {"a": 2, "b": 1, "c": 2}, CUT + 45: {"a": 2, "b": 1}}.items():
        drilled.timeline.workloads.record(at, {drilled.ref: Placement(6, ready, 0)})
    (workload,) = drilled.result().drill.workloads
    assert (workload.already_short, workload.recovery.wanted, workload.recovery.result) == (True, 5, "fail")


def test_a_node_that_karpenter_removed_did_not_test_kubernetes_own_eviction():
    drilled = Drilled(WEB, LOST | {60: (6, 0)})
    drilled.timeline.nodes.record(drilled.end - 1, {})
    result = drilled.result()
    assert (result.verdict, "own eviction was not tested" in result.headline) == ("passed with gaps", True)


def test_a_silent_stop_alarm_does_not_show_what_users_saw():
    drilled = Drilled(WEB, LOST | {400: (6, 0)})
    alarm = AlarmState("errors", "outcome", "OK")
    drilled.expected.conditions.alarms, drilled.expected.stop_alarms = [alarm], ["errors"]
    drilled.timeline.alarms.record(0, {"errors": alarm})
    result = drilled.result()
    assert (result.drill.signals, result.not_tested[0]) == ([], "What users saw, since no guard or probe was watching.")


def test_a_drill_that_ended_early_says_that_its_pods_have_not_moved_back():
    drill = replace(Drilled(WEB, LOST | {400: (6, 0)}).result().drill, cut_short=True)
    assert next_step(drill, "aborted")[1] == "shiftbook rebalance"
