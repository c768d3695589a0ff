"""Which of a shifted zone's nodes are proven to be off, and what fencing them frees."""

from collections.abc import Mapping

from shiftbook.changes.fence import OFF, OUT_OF_SERVICE, FenceNode
from shiftbook.changes.journal import AnyChange
from shiftbook.forecast.cluster_forecasts import ClusterForecasts
from shiftbook.model.aws import Zone
from shiftbook.model.kube import Node
from shiftbook.runtime.plan import Plan, Step
from shiftbook.text import listing
from shiftbook.zone_health.next_steps import volumes_in

_NAME = "Fence the nodes"


def nodes_to_ask_about(nodes: list[Node], zone: str) -> list[Node]:
    silent = (node for node in nodes if node.zone == zone and not node.ready and not node.fargate)
    return [node for node in silent if all(taint.key != OUT_OF_SERVICE for taint in node.spec.taints)]


def plan_fence(forecasts: ClusterForecasts, zone: Zone, states: Mapping[str, str]) -> Plan:
    """Plans a taint for each node that EC2 shows to be off. `states` are EC2's, by instance id."""
    silent = nodes_to_ask_about(forecasts.objects.nodes, zone.name)
    off = [node for node in silent if states.get(node.instance) in OFF]
    rest = (f"{n.name} ({states.get(n.instance, 'not known to EC2')})" for n in silent if n not in off)
    unproven = (
        f"Not fenced, since EC2 does not show them stopped or terminated: {names}." if (names := listing(rest)) else ""
    )
    if off:
        changes: list[AnyChange] = [FenceNode(node=node.name, instance=node.instance) for node in off]
        step = Step(name=_NAME, changes=changes, notes=_effects(forecasts, zone.name, off), left_to_you=unproven)
    elif silent:
        step = Step(name=_NAME, blocked=f"{unproven} Their pods may still be writing. Stop them, and run this again.")
    else:
        step = Step(name=_NAME, skipped=f"Every node in {zone.name} is Ready, or fenced already.")
    return Plan(key="fence", title=f"Fence the stopped nodes of {zone}", steps=[step])


def _effects(forecasts: ClusterForecasts, zone: str, nodes: list[Node]) -> list[str]:
    """Describes what fencing the nodes frees. Only a StatefulSet waits for that to replace its pods."""
    names, pinned = {node.name for node in nodes}, volumes_in(forecasts, zone)
    freed, tied = list[str](), list[str]()
    for pod in (pod for pod in forecasts.objects.pods if pod.spec.node_name in names):
        if (owner := pod.workload) and owner.kind == "StatefulSet":
            (tied if pinned.get(owner, {}).keys() & pod.spec.claims else freed).append(str(pod.ref))
    return [
        f"That frees {listing(freed, most=20)} to start in another zone."
        if freed
        else "That frees no StatefulSet's pod.",
        *([f"These still cannot move, since their volumes are in {zone}: {listing(tied, most=20)}."] if tied else []),
        "Kubernetes then deletes the nodes' pods and detaches their volumes, which cannot be undone.",
    ]
