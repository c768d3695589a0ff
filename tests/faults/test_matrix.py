"""Stops a run at its writes, and loses the reply to each. The cases come from the plans.

A sample of the stops is tried by default, and every one with --all-faults.
"""

import functools
import itertools
import os
import re
import threading
import typing
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

import pytest

from shiftbook.changes.descheduler import RunDescheduler
from shiftbook.changes.journal import AnyChange
from shiftbook.clients.collect import take_snapshot
from shiftbook.clients.connection import Clients
from shiftbook.clients.groups import read_groups
from shiftbook.drill.runbook import make_plan
from shiftbook.errors import Transient
from shiftbook.forecast.cluster import Cluster
from shiftbook.incident.end import end_incident
from shiftbook.incident.shift import ShiftRequest, ShiftStarter
from shiftbook.incident.start import start_incident
from shiftbook.model.aws import Zone
from shiftbook.plans.applying import plan_applying
from shiftbook.plans.capacity import Request, plan_capacity
from shiftbook.plans.drill import drill_request
from shiftbook.plans.fence import plan_fence
from shiftbook.plans.onboarding import plan_autoshift, plan_onboarding
from shiftbook.plans.repair import plan_repair, wanted_repair
from shiftbook.rules.evidence import Evidence
from shiftbook.runtime.ending import run_with_cleanup
from shiftbook.runtime.run import Run
from shiftbook.settings import load_settings
from support.account import registered_group, scaling_group
from support.bench import ALARM, DEFAULTS, ZONE_A, ZONE_B, ZONE_C
from support.drills import deploy, descheduler
from support.holds import HOLD, configure_practice, end, everything, furnish, register_all, set_aside
from support.laptop import READS
from support.waiting import eventually

pytestmark = pytest.mark.fault

STOPS = ("before the journal's write", "before the change", "after the change", "before the undo", "in mid-undo")
QUICK = {"poll": "50ms", "retry": "1ms", "lease": "60s", "cordon_lag": "1ms"}


class Died(BaseException):
    pass


class Wire:
    """Between a run and both APIs. `die_at` is one of STOPS, and how many of them to let pass.

    Once the run has died, nothing more gets through.
    """

    def __init__(self, die_at=None, loses_replies=False):
        self.die_at, self.loses_replies = die_at, loses_replies
        self.undoing = self.dead = False
        self.stops, self.lost = [], set()
        self.counts, self._seen, self._after_a_change = Counter(), set(), False

    def tap(self, clients):
        create, kube = clients.aws._create, clients.kube
        send = kube._open

        def tapped(service):
            client = create(service)
            call = client._make_api_call
            client._make_api_call = lambda name, arguments: self._pass(
                None if name.startswith(READS) else (name, str(arguments)), lambda: call(name, arguments)
            )
            return client

        kube._open = lambda method, path, query, body=None, *rest: self._pass(
            None if method == "GET" or "/leases" in path else (f"{method} {path}", _gist(body)),
            lambda: send(method, path, query, body, *rest),
        )
        clients.aws._clients.clear()
        clients.aws._create = tapped
        return clients

    def _pass(self, write, send):
        is_record = write and "/namespaces/shiftbook/" in write[0]
        if write and not self.undoing:
            self._maybe_die(STOPS[1] if not is_record else STOPS[2] if self._after_a_change else STOPS[0], write)
            self._after_a_change = not is_record
        self._maybe_die(write and self.undoing and not self.counts[STOPS[3]] and STOPS[3], write)
        answer = send()
        self._maybe_die(write and self.undoing and not is_record and STOPS[4], write)
        if write and self.loses_replies and write not in self.lost:
            self.lost.add(write)
            raise Transient("The reply was lost.", 500)
        return answer

    def _maybe_die(self, stop, write):
        if stop and not self.dead:
            self.dead = (stop, self.counts[stop]) == self.die_at
            self.counts[stop] += (stop, write) not in self._seen  # a retry is no new stop
            self._seen.add((stop, write))
            self.stops.append(f"{stop}: {write[0]}")
        if self.dead:
            raise Transient("Dead.") if threading.current_thread().name == "lock" else Died()


def _gist(body):
    """What a retry has in common with the first try."""
    return re.sub(rb'"resourceVersion":"\d+"|\d{4}-\d\d-\d\dT[\d:.]+', b"", body or b"")


def new_run(flow):
    return Run(flow, load_settings(), yes=True)


def make_then_undo(plan_for):
    def scenario(wire):
        run = new_run("drill")
        run.connect(wire.tap(Clients(run.settings).check_identity()))
        changes = plan_for(run, take_snapshot(run.clients, run.settings))
        engine = run.journal("drill")
        run.step("", run.acquire_lock)
        try:
            for change in changes:
                run.step("", lambda change=change: engine.make(change))
            wire.undoing = True
            engine.roll_back()
        finally:
            run.lock.release()
        assert not engine.journal.to_undo
        return changes

    return scenario


def onboarding(run, snapshot):
    return plan_onboarding(snapshot, run.settings).changes + plan_autoshift(snapshot, run.settings).changes


def drilling(run, snapshot):
    return make_plan(run, snapshot, drill_request(run.settings, ZONE_A, None)).changes


def an_incident(wire):
    starting, ending = new_run("incident-start"), new_run("incident-end")
    starter = ShiftStarter(starting.settings, ShiftRequest(ZONE_A, "a fault"), starting.id)
    wire.tap(starter.clients)
    starter.start_early()
    with run_with_cleanup(starting):
        start_incident(starting, starter)
    assert starting.result.problems == []
    wire.undoing, connect = True, ending.connect
    ending.connect = lambda clients=None: connect(clients or wire.tap(Clients(ending.settings)))
    with run_with_cleanup(ending):
        end_incident(ending, force=False, now=True, rebalance=False)
    assert ending.result.problems == []
    return [entry.change for engine in ending.engines for entry in engine.journal.entries]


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


def spare_capacity(option):
    """Planned once, since the sum follows the pods around."""

    @functools.cache
    def changes():
        run = new_run("capacity")
        run.connect().check_identity()
        snapshot = take_snapshot(run.clients, run.settings)
        needed = plan_capacity(snapshot, run.settings, Request(option, ["shop/checkout=7"], ["shop/checkout"]))
        return plan_applying(snapshot, needed, [], {}).changes

    return make_then_undo(lambda run, snapshot: changes())


def with_spare_nodes(bench):
    bench.switch(no_capacity=True)
    deploy(bench, "checkout", 1, cpu="2")
    set_aside(bench, "reserved", "n1-odcr")
    for zone, number in itertools.product((ZONE_A, ZONE_B, ZONE_C), range(3)):
        set_aside(bench, f"warm-{zone}-{number}", "n1-buffer", zone)


def the_rest(run, snapshot):
    groups = read_groups(run.clients.aws, run.clients.eks, run.clients.name)
    repair = plan_repair(snapshot, groups, wanted_repair({"enabled": True}, None, {}, ()), "sandbox")
    return [*repair.changes, RunDescheduler(snapshot.deschedulers[0].ref, run.id)]


def with_a_stopped_node(bench):
    set_aside(bench, "stopped", "none", zone="us-west-2d")
    bench.switch(failed_zone="us-west-2d")
    eventually(lambda: len(bench.kube.send("GET", "/api/v1/nodes/stopped")["spec"]["taints"]) == 3)


def fencing(run, snapshot):
    states = {node.instance: "stopped" for node in snapshot.nodes}
    return plan_fence(Evidence(Cluster(snapshot), run.settings), Zone("us-west-2d", ""), states).changes


class Subject(NamedTuple):
    scenario: typing.Callable
    prepare: typing.Callable
    settings: dict
    kinds: str  # that its plan has


EXERCISES = {"shop/strict": {"scale_to": 7}, "shop/ledger": {"delete_pod": True}}
SUBJECTS = {
    "onboard": Subject(
        make_then_undo(onboarding),
        lambda bench: scaling_group(bench, "workers"),
        {"alarms": [ALARM], "practice": {"autoshift": True}, "watch": {"events": True}},
        "RegisterCluster RegisterLoadBalancer GrantKarpenter EnableKarpenter PutAlarm ConfigurePractice "
        "CreateEventQueue CreateEventRule EnableAutoshift RegisterScalingGroup ConfigureOtherPractice "
        "EnableOtherAutoshift",
    ),
    "drill": Subject(
        make_then_undo(drilling),
        with_a_group,
        {"drill": {"drain_node": True}, "workloads": EXERCISES},
        "ShiftLoadBalancer ShiftScalingGroup ShiftCluster Scale DeletePod CordonNode",
    ),
    "drill --hold": Subject(
        make_then_undo(drilling),
        with_a_hold,
        {"drill": {"hold": True}, "hold": HOLD},
        "PauseGitOps PauseDescheduler ShiftCluster Scale RaiseAutoscalerFloor RaiseKedaFloor MoveToReservedPool",
    ),
    "drill --via practice-run": Subject(
        make_then_undo(drilling), with_practice, {"drill": {"via": "practice-run"}}, "StartPracticeRun"
    ),
    "drill --via fis": Subject(
        make_then_undo(drilling),
        register_all,
        {"drill": {"via": "fis", "fis_role_arn": "arn:aws:iam::123456789012:role/fis"}},
        "CreateExperimentTemplate StartExperiment",
    ),
    "capacity": Subject(spare_capacity("warm-seats"), with_spare_nodes, {}, "CreateObject AdmitToBuffer"),
    "capacity --option launch-insurance": Subject(
        spare_capacity("launch-insurance"), with_spare_nodes, {}, "CreateObject PinToReservedPool"
    ),
    "node-repair and rebalance": Subject(make_then_undo(the_rest), descheduler, {}, "ConfigureRepair RunDescheduler"),
    "incident": Subject(
        an_incident,
        with_a_hold,
        {"hold": HOLD},
        "IncidentShift PauseGitOps PauseDescheduler Scale RaiseAutoscalerFloor RaiseKedaFloor MoveToReservedPool",
    ),
    "incident, with the defaults": Subject(
        an_incident,
        with_only_the_cluster_registered,
        {},
        "IncidentShift RegisterLoadBalancer RegisterScalingGroup Scale",
    ),
    "incident fence": Subject(make_then_undo(fencing), with_a_stopped_node, {}, "FenceNode"),
}


def test_every_kind_that_can_be_undone_is_in_some_plan(record_property):
    record_property("faults", 0)
    covered = {kind for subject in SUBJECTS.values() for kind in subject.kinds.split()}
    assert {kind.__name__ for kind in typing.get_args(AnyChange) if kind.reversible} <= covered


def pytest_generate_tests(metafunc):
    if "stop" in metafunc.fixturenames:
        metafunc.parametrize("stop", STOPS if metafunc.config.getoption("--all-faults") else [None])


def stops_to_try(name, stop, counts):
    """Before the undo, `recover` finds every kind of change that the plan has. The other stops take turns."""
    if stop:
        return [(stop, number) for number in range(counts[stop] + 1)]  # retries make the count too high
    others = [kind for kind in STOPS if kind != STOPS[3]]
    kinds = others if SUBJECTS[name].scenario is an_incident else [others[list(SUBJECTS).index(name) % len(others)]]
    return [(kind, counts[kind] // 3) for kind in (STOPS[3], *kinds)]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", SUBJECTS)
def test_a_run_may_stop_anywhere_or_lose_any_reply(bench, name, stop, record_property, tmp_path):
    subject = SUBJECTS[name]
    bench.switch(update_delay=0, registration_delay=0, cordon_delay=0, uncordon_delay=0)
    subject.prepare(bench)
    bench.configure(timing=QUICK, **DEFAULTS | subject.settings)
    before = everything(bench)

    lossy = Wire(loses_replies=True)
    assert {type(change).__name__ for change in subject.scenario(lossy)} >= set(subject.kinds.split())
    assert everything(bench) == before

    assert lossy.counts.total() >= 4 * len(subject.kinds.split()) - 1

    died = 0
    for number, die_at in enumerate(stops_to_try(name, stop, lossy.counts)):
        eventually(bench.all_ready)
        wire = Wire(die_at)
        with suppress(Died):
            subject.scenario(wire)
        if not wire.dead:
            assert everything(bench) == before
            break
        died += 1
        for path, held in [key for key in before if key[1:] in (("plain",), ("critical",), ("shop",))]:
            someone_elses = {"someone": f"was here in case {number}"}
            bench.patch(f"{path}/{held}", {"metadata": {"annotations": someone_elses}})
            before[path, held][0].update(someone_elses)
        bench.expire_lock()

        os.environ["SHIFTBOOK_HOME"] = str(tmp_path / f"home-{number}")
        left = everything(bench) if subject.scenario is an_incident and not wire.undoing else None
        recovered = bench.do("recover")
        assert recovered.code == 0, (wire.stops[-1], recovered.text)
        if left:
            assert (everything(bench) | {"cordoned": 0}) == (left | {"cordoned": 0}), wire.stops[-1]
        if subject.scenario is an_incident and (ended := end(bench)).code:
            assert "There is no incident" in ended.problems, (wire.stops[-1], ended.text)
        assert everything(bench) == before, wire.stops[-1]

    assert died >= (1 if stop else 2)
    record_property("faults", died + (len(lossy.lost) if stop in (None, STOPS[0]) else 0))
