"""The CPU that each pod uses: a Service's demand is divided over its Ready endpoints."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from kubernetes.utils.quantity import parse_quantity

from shiftbook.clients.kube import Json
from shiftbook.sandbox.cluster.world import World, labels

# On a Service: the CPU that its traffic takes in all, as "4800m", or by container, as "app=4800m,proxy=600m".
DEMAND = "sandbox.shiftbook/demand"
_FIRST_CONTAINER = ""

Cores = dict[str, Decimal]  # by container


def usage(world: World) -> Iterator[tuple[Json, Cores]]:
    """Yields each running pod that a Service with a demand selects, unless the pod's node is dead."""
    selectors: dict[str, list[Json]] = defaultdict(list)
    asked: dict[tuple[str, str], list[Cores]] = defaultdict(list)
    serving = _ready_endpoints(world)
    for service in world.all("services"):
        if (demand := _demand(service)) and (selector := service["spec"].get("selector")):
            namespace, names = service["metadata"]["namespace"], serving[service["metadata"]["uid"]]
            selectors[namespace].append(selector)
            for name in names:
                asked[namespace, name].append({container: cores / len(names) for container, cores in demand.items()})
    reachable = world.zone_of_node().keys() - world.dead_nodes()
    for pod in world.all("pods"):
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        is_selected = any(selector.items() <= labels(pod).items() for selector in selectors[namespace])
        is_reachable = pod["spec"].get("nodeName") in reachable
        if is_selected and is_reachable and pod["status"]["phase"] == "Running":
            yield pod, _used(pod["spec"], asked[namespace, name])


def _demand(service: Json) -> Cores:
    """Returns nothing for an annotation that cannot be read, so one mistake leaves the other Services their load."""
    text = service["metadata"].get("annotations", {}).get(DEMAND, "")
    parts = (part.strip().rpartition("=") for part in text.split(",") if part)
    try:
        demand = {container: Decimal(parse_quantity(amount)) for container, _, amount in parts}
    except ValueError:
        return {}
    return demand if all(cores.is_finite() and cores >= 0 for cores in demand.values()) else {}


def _ready_endpoints(world: World) -> dict[str, list[str]]:
    """Returns the names of the pods that get traffic, by the uid of their Service."""
    found: dict[str, list[str]] = defaultdict(list)
    for one in world.all("endpointslices"):
        ready = [e for e in one.get("endpoints") or () if e.get("conditions", {}).get("ready") and "targetRef" in e]
        for owner in one["metadata"].get("ownerReferences", []):
            found[owner["uid"]] += [endpoint["targetRef"]["name"] for endpoint in ready]
    return found


def _used(spec: Json, shares: list[Cores]) -> Cores:
    """Throttles each container at its own limit, and then all of them at the pod's."""
    sidecars = [container for container in spec.get("initContainers", []) if container.get("restartPolicy") == "Always"]
    used = {}
    for number, container in enumerate([*spec["containers"], *sidecars]):
        names = (container["name"], _FIRST_CONTAINER) if number == 0 else (container["name"],)
        wanted = sum((share.get(name, Decimal(0)) for share in shares for name in names), Decimal(0))
        used[container["name"]] = _within_limit(wanted, container)
    total = sum(used.values(), Decimal(0))
    return {name: cores * _within_limit(total, spec) / total for name, cores in used.items()} if total else used


def _within_limit(cores: Decimal, holder: Json) -> Decimal:
    limit = Decimal(parse_quantity(holder.get("resources", {}).get("limits", {}).get("cpu", 0)))
    return min(cores, limit) if limit else cores
