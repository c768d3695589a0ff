"""The workloads that a drill has taken from several zones to one. Pure."""

import shlex
from collections.abc import Iterable, Mapping

from shiftbook.model.drill_report import InOneZone, WorkloadResult
from shiftbook.model.kube import Pod, Ref
from shiftbook.model.snapshot import pods_by_workload

_NOT_READY = "some of its pods are not Ready. Wait until all are Ready"


def left_in_one_zone(
    workloads: list[WorkloadResult], pods: Iterable[Pod], zone_of_node: Mapping[str, str]
) -> list[InOneZone]:
    found, owned = [], pods_by_workload(pods)
    for one in (one for one in workloads if one.recovery and one.zones_before > 1 and one.desired > 1):
        ready = [pod for pod in owned[one.ref] if pod.ready]
        if len(zones := {zone_of_node.get(pod.spec.node_name, "") for pod in ready}) == 1:
            obstacle = _NOT_READY if len(ready) < max(len(owned[one.ref]), 2) else ""
            found.append(InOneZone(one.label, zones.pop(), replace_pod(ready[0].ref), obstacle))
    return found


def replace_pod(pod: Ref) -> str:
    """Returns the command that moves one pod. A restart can move all of them together, to one other zone."""
    return shlex.join(["kubectl", "-n", pod.namespace, "delete", "pod", pod.name])
