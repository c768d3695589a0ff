"""Waiting for the real controllers to finish, and counting what they made of a zone's failure."""

import time
from collections import Counter
from collections.abc import Callable

from shiftbook.clients.kube import Kube
from shiftbook.errors import Refused
from shiftbook.model.aws import Zone, find_zone
from shiftbook.model.failure import Count, Failure
from shiftbook.model.kube import Deployment, Node, Pod, Ref, StatefulSet, Workload
from shiftbook.model.snapshot import Placement, placements
from shiftbook.sandbox.handle import Sandbox
from shiftbook.waiting import wait_until

_QUIET_SECONDS = 12  # the scheduler may take 10 s to try a pod again
_SETTLE_SECONDS = 180
_UNREACHABLE = "node.kubernetes.io/unreachable"


def settle(kube: Kube, check: Callable[[], None] = lambda: None) -> list[str]:
    """Waits until every workload is Ready, or nothing has moved for a while. Returns those that are not Ready."""
    started = moved = time.monotonic()
    seen = None
    while True:
        check()
        waiting = [str(w.ref) for w in _workloads(kube) if w.status.ready_replicas < w.spec.replicas]
        pods = {pod.metadata.uid: (pod.ready, pod.spec.node_name) for pod in kube.all(Pod) if pod.active}
        now = time.monotonic()
        if pods != seen:
            seen, moved = pods, now
        if now - moved >= (_QUIET_SECONDS if waiting or not pods else 1) or now - started > _SETTLE_SECONDS:
            return waiting
        time.sleep(0.2 + len(pods) / 3000)  # listing them takes the controllers' CPU


def fail_zone(sandbox: Sandbox, name_or_id: str) -> Failure:
    kube, zone = sandbox.admin(), find_zone(sandbox.started.zones, name_or_id)
    _refuse_a_second_failure(sandbox)
    nodes, before = {node.name for node in kube.all(Node)}, _placements(kube)
    _switch(sandbox, zone)
    counts = []
    for ref, now in sorted(_placements(kube).items()):
        then, settled = before.get(ref, now), now.outside(zone.name)
        surviving = then.outside(zone.name)
        counts.append(Count(*ref, now.desired, then.total, surviving, settled, now.pending, now.why_pending))
    launched = sorted(node.name for node in kube.all(Node) if node.name not in nodes)
    return Failure(zone=zone, workloads=counts, new_nodes=launched)


def heal(sandbox: Sandbox) -> str | None:
    """Brings the failed zone back, and returns its name."""
    if (failed := _failed(sandbox)) and sandbox.control("switches", gray_zone=None)["failed_zone"]:
        _switch(sandbox, None)
    return failed


def ready_in(sandbox: Sandbox, zone: str) -> Counter[Ref]:
    """Returns how many Ready pods each workload has in the zone."""
    return Counter({ref: placement.ready.get(zone, 0) for ref, placement in _placements(sandbox.admin()).items()})


def turn_gray(sandbox: Sandbox, name_or_id: str) -> Zone:
    zone = find_zone(sandbox.started.zones, name_or_id)
    _refuse_a_second_failure(sandbox)
    sandbox.control("switches", gray_zone=zone.name)
    return zone


def _failed(sandbox: Sandbox) -> str | None:
    switches: dict[str, str | None] = sandbox.control("switches")
    return switches["failed_zone"] or switches["gray_zone"]


def _refuse_a_second_failure(sandbox: Sandbox) -> None:
    if failed := _failed(sandbox):
        raise Refused(f"{failed} has already failed. Bring it back first: shiftbook sandbox heal")


def _switch(sandbox: Sandbox, failed: Zone | None) -> None:
    def obstacle() -> str | None:
        for node in kube.all(Node):
            down = any(taint.key == _UNREACHABLE for taint in node.spec.taints)
            if node.zone == zone and down != bool(failed):
                return f"{node.name} has not followed"
        return None

    kube, zone = sandbox.admin(), failed.name if failed else sandbox.control("switches")["failed_zone"]
    sandbox.control("switches", failed_zone=failed and failed.name)
    wait_until(f"the nodes of {zone}", obstacle, _SETTLE_SECONDS, poll=0.2)
    settle(kube)


def _workloads(kube: Kube) -> list[Workload]:
    return [*kube.all(Deployment), *kube.all(StatefulSet)]


def _placements(kube: Kube) -> dict[Ref, Placement]:
    return placements(_workloads(kube), kube.all(Pod), {node.name: node.zone for node in kube.all(Node)})
