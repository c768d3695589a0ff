"""Runs each real command that changes something, kills it before its writes, and loses the reply to each write.

A sample of the writes is tried by default, and every one with --all-faults.
"""

import itertools
import json
import os
import re
import signal
import typing
from collections.abc import Callable
from typing import NamedTuple

import pytest

from shiftbook.changes.journal import AnyChange
from support.account import registered_group, scaling_group
from support.bench import ALARM, DEFAULTS, ID_A, ZONE_A, ZONE_B, ZONE_C, Bench
from support.drills import deploy, descheduler
from support.holds import (
    HOLD,
    STARTING,
    configure_practice,
    everything,
    fail_zone,
    for_a_power_drill,
    furnish,
    power_faults,
    register_all,
    set_aside,
    skew,
)
from support.waiting import eventually
from support.wire import read_trace

pytestmark = pytest.mark.fault

QUICK = {"poll": "50ms", "retry": "1ms", "lease": "60s", "cordon_lag": "1ms", "shift_spacing": "1ms"}
DRILL = ("drill", "--zone", ZONE_A, "--duration", "5m")
CAPACITY = ("capacity", "--apply", "--peak", "shop/checkout=7", "--workload", "shop/checkout")
END, OFFBOARD = ("incident", "end", "--now"), ("offboard",)
ALL_CORDONED = r": (\d+) of \1 nodes cordoned"
ONLY_THE_CLUSTER = {"load_balancers": [], "auto_scaling_groups": [], "hold": {"raise_floors": []}}
STEPS = [  # each keeps its state in a file beside the settings
    {"name": name, "during": ["drill", "incident"], "run": ["touch", f"{name}.on"], "undo": ["rm", "-f", f"{name}.on"]}
    for name in ("freeze", "failover")
]


def with_a_hold(bench):
    register_all(bench)
    furnish(bench)


def with_only_the_cluster_registered(bench):
    bench.register()
    scaling_group(bench, "workers")


def with_a_group(bench):
    register_all(bench)
    registered_group(bench, "workers")


def with_practice(bench):
    bench.register()
    configure_practice(bench)


def with_spare_nodes(bench):
    bench.switch(no_capacity=True)
    deploy(bench, "checkout", 1, cpu="2")
    set_aside(bench, "reserved", "n1-odcr")
    for zone, number in itertools.product((ZONE_A, ZONE_B, ZONE_C), range(3)):
        set_aside(bench, f"warm-{zone}-{number}", "n1-buffer", zone)


def with_a_skewed_workload(bench):
    bench.register()
    shift = bench.shift(ID_A)
    skew(bench)
    bench.arc.cancel_zonal_shift(zonalShiftId=shift)
    eventually(lambda: not bench.cordoned())
    descheduler(bench)


def with_a_zone_down(bench):
    bench.register()
    bench.switch(no_capacity=True)
    fail_zone(bench, ZONE_A)


def with_one_pod_to_evict(bench):
    """The demo's own pods ask to stay, since they could not be put back where they were."""
    bench.register()
    for pod in bench.items("/api/v1/pods"):
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"
        bench.patch(path, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}})
        bench.callback(bench.patch, path, {"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": None}}})
    spread = {"topologyKey": "topology.kubernetes.io/zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread |= {"nodeTaintsPolicy": "Honor", "labelSelector": {"matchLabels": {"app": "free"}}}
    deploy(bench, "free", 3, topologySpreadConstraints=[spread])


def move_the_pod_back(bench):
    """`recover` does not undo an eviction."""
    if bench.spread("free") != [1, 1, 1, 0]:
        bench.empty("free")
        bench.scale("free", 3)
        eventually(lambda: bench.spread("free") == [1, 1, 1, 0])


def wait_for_the_nodes(bench):
    eventually(lambda: not any(node["spec"].get("taints") for node in bench.items("/api/v1/nodes")))


def end_the_drill(bench, command):
    command.time_is_up()


def end_the_drill_after(said):
    """A drill that ends in the middle of its work cannot tell how that went, and rightly exits 3."""

    def end(bench, command):
        eventually(lambda: command.code is not None or re.search(said, command.so_far))
        command.time_is_up()

    return end


def finish_the_job(bench, command):
    pods = "/api/v1/namespaces/kube-system/pods"

    def is_finished():
        for pod in bench.items(pods, labelSelector="job-name,job-name!=descheduler-1"):
            if pod["status"]["phase"] == "Running":
                bench.patch(f"{pods}/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
        return command.code is not None

    eventually(is_finished)


class Subject(NamedTuple):
    commands: list[tuple[str, ...]]  # if there are several, the last one undoes the others
    prepare: Callable
    settings: dict | Callable  # or a function of the bench that returns them
    kinds: str  # of change, that the commands make
    hurry: Callable | None = None  # ends a command that would go on waiting once it has made them all
    between_cases: Callable = lambda bench: None

    @property
    def is_an_incident(self):
        return self.commands[0][0] == "incident"


EXERCISES = {"shop/strict": {"scale_to": 7}, "shop/ledger": {"delete_pod": True, "expected": True}}
KEEPS_ITS_ADDED_POD = {"expected": True}  # under an HPA, so the next drill finds two pods in one zone
SUBJECTS = {
    "onboard": Subject(
        [("onboard",), OFFBOARD],
        lambda bench: scaling_group(bench, "workers"),
        {"alarms": [ALARM], "practice": {"autoshift": True}, "watch": {"events": True}},
        "RegisterCluster RegisterLoadBalancer GrantKarpenter EnableKarpenter PutAlarm ConfigurePractice "
        "CreateEventQueue CreateEventRule EnableAutoshift RegisterScalingGroup",
    ),
    "drill": Subject(
        [DRILL],
        with_a_group,
        {"drill": {"drain_node": True}, "workloads": EXERCISES},
        "ShiftLoadBalancer ShiftScalingGroup ShiftCluster Scale DeletePod CordonNode",
        end_the_drill_after("Drained node"),
    ),
    "drill --hold": Subject(
        [(*DRILL, "--hold")],
        with_a_hold,
        {"hold": HOLD, "workloads": dict.fromkeys(["shop/autoscaled", "shop/event-scaled"], KEEPS_ITS_ADDED_POD)},
        "PauseGitOps PauseDescheduler ShiftCluster Scale RaiseHpaMinimum RaiseKedaMinimum MoveToReservedPool",
        end_the_drill,
    ),
    "drill --via practice-run": Subject(
        [(*DRILL, "--via", "practice-run")], with_practice, {}, "StartPracticeRun", end_the_drill
    ),
    "drill --via fis": Subject(
        [(*DRILL, "--via", "fis")],
        register_all,
        {"drill": {"fis_role_arn": "arn:aws:iam::123456789012:role/fis"}},
        "CreateExperimentTemplate StartExperiment",
        end_the_drill,
    ),
    "capacity": Subject([CAPACITY, OFFBOARD], with_spare_nodes, {}, "CreateObject AdmitToBuffer"),
    "capacity --option launch-insurance": Subject(
        [(*CAPACITY, "--option", "launch-insurance"), OFFBOARD], with_spare_nodes, {}, "CreateObject PinToReservedPool"
    ),
    "node-repair": Subject(
        [("node-repair", "--enable-node-repair"), ("node-repair", "--undo")], lambda bench: None, {}, "ConfigureRepair"
    ),
    "rebalance": Subject(
        [("rebalance", "--method", "descheduler")], with_a_skewed_workload, {}, "RunDescheduler", finish_the_job
    ),
    "incident": Subject(
        [STARTING, END],
        with_a_hold,
        {"hold": HOLD},
        "IncidentShift PauseGitOps PauseDescheduler Scale RaiseHpaMinimum RaiseKedaMinimum MoveToReservedPool",
    ),
    "incident, with the defaults": Subject(
        [STARTING, END],
        with_only_the_cluster_registered,
        {},
        "IncidentShift RegisterLoadBalancer RegisterScalingGroup Scale",
    ),
    "incident fence": Subject(
        [STARTING, ("incident", "fence"), (*END, "--force")],
        with_a_zone_down,
        {"load_balancers": [], "hold": {"raise_floors": []}},
        "FenceNode",
    ),
    "drill --depth evacuate": Subject(
        [(*DRILL, "--depth", "evacuate")],
        with_one_pod_to_evict,
        ONLY_THE_CLUSTER,
        "ShiftCluster EvictPod",
        end_the_drill_after("Every evicted pod has a Ready replacement"),
        move_the_pod_back,
    ),
    "drill --depth power": Subject(
        [(*DRILL, "--depth", "power")],
        Bench.register,
        lambda bench: for_a_power_drill(bench, power={"shift_after": "1ms"}, **ONLY_THE_CLUSTER),
        "CreatePowerTemplate InterruptPower ShiftCluster",
        end_the_drill_after(ALL_CORDONED),
        wait_for_the_nodes,
    ),
    "drill, with steps": Subject(
        [DRILL],
        Bench.register,
        ONLY_THE_CLUSTER | {"steps": STEPS},
        "ShiftCluster RunTeamStep",
        end_the_drill_after(ALL_CORDONED),
    ),
    "incident, with steps": Subject(
        [STARTING, END], Bench.register, ONLY_THE_CLUSTER | {"steps": STEPS}, "IncidentShift RunTeamStep"
    ),
}


# With --all-faults, a subject with many writes is split over several tests. Each one repeats the set-up.
SHARES = dict.fromkeys(SUBJECTS, 1) | {"onboard": 3}
SHARES |= dict.fromkeys(
    ["drill", "drill --hold", "capacity", "incident", "incident, with the defaults", "incident fence"], 2
)


def test_every_kind_that_can_be_undone_is_made_by_some_command(record_property):
    record_property("faults", 0)
    covered = {kind for subject in SUBJECTS.values() for kind in subject.kinds.split()}
    assert {kind.__name__ for kind in typing.get_args(AnyChange) if kind.reversible} <= covered


def pytest_generate_tests(metafunc):
    if "share" in metafunc.fixturenames:
        every = [(name, share) for name, shares in SHARES.items() for share in range(shares)]
        sample = [(name, None) for name in SUBJECTS]
        metafunc.parametrize(("name", "share"), every if metafunc.config.getoption("--all-faults") else sample)


def whole_state(bench):
    steps = sorted(path.name for path in bench.folder.glob("*.on"))
    return everything(bench) | {"power": power_faults(bench), "steps": steps}


def run_command(bench, subject, number, **wire):
    """Returns whether it was killed, its writes, and the kinds of change that were made."""
    (trace := bench.folder / "trace").write_text("")
    options = json.dumps({"trace": str(trace), **wire})
    command = bench.start(*subject.commands[number], "--yes", "--format", "json", WIRE=options)
    if subject.hurry:
        eventually(lambda: command.code is not None or read_trace(trace)[1] >= set(subject.kinds.split()))
        subject.hurry(bench, command)
    ran, (writes, made) = command.finish(), read_trace(trace)
    fine = (0, 1) if subject.commands[number][0] == "drill" else (0,)  # a drill that ends early may fail its checks
    assert ran.code in (*fine, -signal.SIGKILL), ran.text
    return ran.code == -signal.SIGKILL, writes, made


def run_losing_every_reply(bench, subject):
    """Returns the number of each command's writes."""
    counts, kinds = [], set()
    for number in range(len(subject.commands)):
        _, writes, made = run_command(bench, subject, number, loses_replies=True)
        counts.append(len(writes))
        kinds |= made
    assert kinds >= set(subject.kinds.split())
    return counts


def kills_to_try(name, share, counts):
    """Returns pairs of a command's number and the point at which to kill it.

    The sample has the point at which every kind of change is in force, and one write of each command. The
    subjects take turns at early, middle and late writes.
    """
    subject = SUBJECTS[name]
    if share is not None:
        every = [(number, {"kill_before": write}) for number, count in enumerate(counts) for write in range(count)]
        return every[share :: SHARES[name]]
    turn = list(SUBJECTS).index(name) % 3 + 1
    some = [(number, {"kill_before": count * turn // 4}) for number, count in enumerate(counts)]
    return [(max(len(counts) - 2, 0), {"kill_once_made": subject.kinds.split()}), *some]


def put_back(bench, subject, number):
    """Does what the docs advise once command `number` has been killed."""
    is_undoing = 0 < number == len(subject.commands) - 1
    held = whole_state(bench) | {"cordoned": 0} if subject.is_an_incident and not is_undoing else None
    recovered = bench.do("recover")
    assert recovered.code == 0, recovered.text
    if held:
        assert whole_state(bench) | {"cordoned": 0} == held
    if subject.is_an_incident or (is_undoing and any(journal["state"] == "kept" for journal in bench.journals())):
        undone = bench.do(*subject.commands[-1])
        assert undone.code == 0 or "There is no incident" in undone.problems, undone.text


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_command_may_be_killed_anywhere_or_lose_any_reply(bench, name, share, record_property, tmp_path):
    subject = SUBJECTS[name]
    bench.switch(update_delay=0, registration_delay=0, cordon_delay=0, uncordon_delay=0)
    subject.prepare(bench)
    settings = subject.settings(bench) if callable(subject.settings) else subject.settings
    bench.configure(timing=QUICK, **DEFAULTS | settings)
    before = whole_state(bench)

    counts = run_losing_every_reply(bench, subject)
    assert whole_state(bench) == before

    killed = 0
    for case, (number, point) in enumerate(kills := kills_to_try(name, share, counts)):
        subject.between_cases(bench)
        if subject.prepare is not with_a_zone_down:
            eventually(bench.all_ready)
        for earlier in range(number):
            run_command(bench, subject, earlier)
        was_killed, writes, _ = run_command(bench, subject, number, **point)
        if was_killed:
            killed += 1
            for path, held in [key for key in before if key[1:] in (("plain",), ("critical",), ("shop",))]:
                someone_elses = {"someone": f"was here in case {case}"}
                bench.patch(f"{path}/{held}", {"metadata": {"annotations": someone_elses}})
                before[path, held][0].update(someone_elses)
            bench.expire_lock()
            os.environ["SHIFTBOOK_HOME"] = str(tmp_path / f"home-{case}")
            put_back(bench, subject, number)
        elif number < len(subject.commands) - 1:  # without lost replies, it had fewer writes
            bench.do(*subject.commands[-1])
        assert whole_state(bench) == before, (subject.commands[number], writes[-1:])

    assert killed >= (max(len(kills) // 2, 2) if share is not None else 2)
    record_property("faults", killed + (0 if share else sum(counts)))
