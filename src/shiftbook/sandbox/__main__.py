"""The sandbox's own process. `handle.Sandbox` starts it in a folder that holds its spec."""

import atexit
import gc
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import msgspec
import tomli_w

from shiftbook.deployments.local import LocalServer
from shiftbook.errors import BadInput, Refused, ShiftbookError
from shiftbook.inputs.folders import read_manifests
from shiftbook.model.aws import Zone
from shiftbook.model.kube import Pod
from shiftbook.sandbox import CLUSTER_ARN
from shiftbook.sandbox.aws.account import Account, adopt_zones, load_balancers, own_zones
from shiftbook.sandbox.aws.server import AwsServer
from shiftbook.sandbox.cluster.drivers import LoadBalancers, provision_volumes
from shiftbook.sandbox.cluster.eks import Cordons, EndpointSlices
from shiftbook.sandbox.cluster.karpenter import Karpenter
from shiftbook.sandbox.cluster.kubelet import Kubelet
from shiftbook.sandbox.cluster.metrics_api import serve_metrics
from shiftbook.sandbox.cluster.nodes import first_nodes
from shiftbook.sandbox.cluster.outage import Outage
from shiftbook.sandbox.cluster.real_karpenter import KarpenterProgram
from shiftbook.sandbox.cluster.world import World
from shiftbook.sandbox.control_plane import ControlPlane
from shiftbook.sandbox.copy.original import Original
from shiftbook.sandbox.copy.rebuild import rebuild
from shiftbook.sandbox.handle import SandboxSpec, Started
from shiftbook.sandbox.loading import definitions, load, packaged, with_platform
from shiftbook.sandbox.settling import settle
from shiftbook.text import listing
from shiftbook.waiting import wait_until

_START_SECONDS = 300


def build(spec: SandboxSpec, stack: ExitStack) -> tuple[Started, ControlPlane]:
    prefect = LocalServer(Path(spec.prefect_home)) if spec.prefect_home else None
    if prefect:
        stack.enter_context(prefect.in_use())
    aws, original = AwsServer(), spec.original
    os.environ["AWS_ENDPOINT_URL"] = aws.url
    control_plane = stack.enter_context(ControlPlane(Path.cwd(), Path(spec.programs)))
    control_plane.start(token_webhook=f"{aws.url}/_sandbox/token-review")
    zone_ids = adopt_zones(original.zones) if original else own_zones(spec.zones)
    account = Account(zone_ids, original.groups if original else {"system": list(zone_ids)})
    aws.eks.vpc = aws.instances.vpc = account.vpc
    aws.instances.subnets = account.subnets
    aws.zone_ids |= zone_ids
    kube = control_plane.finish_starting()
    aws.eks.endpoint, aws.eks.certificate = control_plane.endpoint, control_plane.certificate

    stop = threading.Event()
    stack.callback(stop.set)
    program = KarpenterProgram(Path(spec.karpenter), Path.cwd(), aws.url) if spec.karpenter else None
    if program:
        stack.callback(program.stop)
    ours = definitions(with_status=bool(program))
    if original:
        load(kube, ours)
        world = _start_stand_ins(World(kube, aws, account, stop), program)
        notes = _copy(original, world)
        control_plane.start_controllers(*spec.manager_flags)
        notes += load(kube, spec.manifests or [])
    else:
        control_plane.start_controllers(*spec.manager_flags)
        for node in first_nodes(zone_ids):
            kube.send("POST", "/api/v1/nodes", node)
        notes = load(kube, with_platform([*ours, *(spec.manifests or read_manifests([packaged("demo.yaml")]))]))
        world = _start_stand_ins(World(kube, aws, account, stop), program)
    serve_metrics(world, control_plane)  # after the loading, since a copy of a sandbox brings the same Service
    if waiting := settle(kube, control_plane.check):
        notes.append(f"Not fully Ready: {listing(waiting)}.")
    if program and program.problem:
        raise Refused(program.problem)
    _write_settings(spec, zone_ids)
    if prefect:
        prefect.wait()
    return Started(aws.url, notes, [Zone(*pair) for pair in zone_ids.items()]), control_plane


def _write_settings(spec: SandboxSpec, zone_ids: dict[str, str]) -> None:
    """Writes settings that turn on nothing more than `init`'s file, so the sandbox is no kinder than a real cluster."""
    as_init_would = {"cluster_arn": CLUSTER_ARN, "cluster_resources": load_balancers()}
    tables = [tomli_w.dumps({"zones": zone_ids}), spec.settings]  # last, since a table takes every key below it
    lines = [tomli_w.dumps(as_init_would), packaged("settings.toml").read_text(), *tables]
    Path("shiftbook.toml").write_text("\n".join(lines), encoding="utf-8")


def _start_stand_ins(world: World, program: KarpenterProgram | None) -> World:
    stand_ins: list[Callable[[], None]] = [
        world.aws.advance,
        Cordons(world),
        Outage(world),
        Kubelet(world),
        EndpointSlices(world),
        partial(program.follow_its_pods, world) if program else Karpenter(world),
        LoadBalancers(world),
        partial(provision_volumes, world),
    ]
    threading.Thread(target=world.run, args=(stand_ins,), daemon=True).start()
    return world


def _copy(original: Original, world: World) -> list[str]:
    def unknown_to_arc() -> str | None:
        with world.aws.state:
            return None if world.aws.arc.knows(CLUSTER_ARN) else "ARC does not know it"

    def starting() -> str | None:
        query = {"fieldSelector": "status.phase=Pending,spec.nodeName!="}
        nodes = world.zone_of_node()
        return next(
            (f"{pod.ref} is Pending" for pod in world.kube.all(Pod, **query) if pod.spec.node_name in nodes), None
        )

    world.switches.auto_mode = original.auto_mode
    if original.follows_shifts:
        world.account.let_karpenter_ask_arc()
    if original.registered:
        world.account.register_cluster()
        wait_until("the registration", unknown_to_arc, _START_SECONDS, poll=0.1)
    notes = rebuild(world.kube, original)
    wait_until("the copied pods", starting, _START_SECONDS, poll=1)
    return original.notes + notes


def _stop_with_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


def _announce(started: Started) -> None:
    Path("starting.json").write_bytes(msgspec.json.encode(started))
    Path("starting.json").replace("started.json")


def _stop(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.exit(0)


def main() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(message)s")
    signal.signal(signal.SIGTERM, _stop)
    atexit.register(gc.freeze)  # a command waits for the exit, which takes a second with a last look for garbage
    spec = msgspec.json.decode(Path("order.json").read_bytes(), type=SandboxSpec)
    if spec.attached:
        threading.Thread(target=_stop_with_parent, daemon=True).start()
    with ExitStack() as stack:
        try:
            started, control_plane = build(spec, stack)
        except ShiftbookError as error:
            _announce(Started(error=str(error), bad_input=isinstance(error, BadInput)))
            return
        _announce(started)
        while True:
            time.sleep(1)
            control_plane.check()


if __name__ == "__main__":
    main()
