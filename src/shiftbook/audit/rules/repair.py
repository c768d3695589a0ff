"""Whether node repair goes on when a zone fails. EKS and Karpenter both stop if too many nodes are unhealthy."""

import math
from collections import Counter
from collections.abc import Iterator

from shiftbook.model.groups import Repair
from shiftbook.model.labels import NODE_POOL
from shiftbook.model.objects import Objects
from shiftbook.model.snapshot import Snapshot
from shiftbook.suggested_command import suggest
from shiftbook.text import plural

_DURING_A_SHIFT = "A zonal shift also stops new repairs."
_STOPS, _REPAIRS_NONE = "so repair stops", "so it repairs none"


def where_repair_stops(objects: Objects) -> Iterator[str]:
    """Yields a note for each group or pool whose repair would stop. A team may want that, so it is no finding."""
    for group in (objects.surroundings.node_groups if isinstance(objects, Snapshot) else None) or ():
        if group.repair and _STOPS in (meaning := repair_in_an_outage(objects, group.name, group.repair)):
            yield f"Node repair in group {group.name}: {meaning} To change the limit, see `{suggest('node-repair')}`."
    yield from (note for note in karpenters_repair(objects) if _REPAIRS_NONE in note)


def _worst_zone(objects: Objects, key: str, name: str) -> tuple[str, int, int]:
    zones = Counter(node.zone for node in objects.nodes if node.labels.get(key) == name)
    zone = max(sorted(zones), key=zones.__getitem__, default="")
    return zone, zones[zone], zones.total()


def repair_in_an_outage(objects: Objects, group: str, repair: Repair) -> str:
    zone, down, total = _worst_zone(objects, "eks.amazonaws.com/nodegroup", group)
    if not repair.enabled:
        return "Repair is off, so nothing replaces a dead node but its Auto Scaling group's own health check."
    if not total:
        return f"It has no node now. {_DURING_A_SHIFT}"
    count, percentage = repair.max_unhealthy_node_threshold_count, repair.max_unhealthy_node_threshold_percentage
    if count:
        stops, limit = down > count, f"the limit of {count}"
    elif percentage:
        stops, limit = down * 100 > percentage * total, f"the limit of {percentage}%"
    else:
        stops, limit = total > 5 and down * 5 > total, "EKS's default limit, 20% of a group of more than five"
    verdict = f"That is above {limit}, {_STOPS}." if stops else f"That is within {limit}, so repair goes on."
    share = f"{down} of its {plural(total, 'node')} ({down / total:.0%})"
    return f"If {zone} fails, it has {share} unhealthy. {verdict} {_DURING_A_SHIFT}"


def karpenters_repair(objects: Objects) -> Iterator[str]:
    if not (objects.karpenter and "NodeRepair" in objects.karpenter.gates):
        return
    for pool in sorted({pool for node in objects.nodes if (pool := node.labels.get(NODE_POOL))}):
        zone, down, total = _worst_zone(objects, NODE_POOL, pool)
        most = math.ceil(total / 5)
        verdict = _REPAIRS_NONE if down > most else "so it replaces them after 30 minutes"
        yield (
            f"Karpenter's own repair is on. If {zone} fails, NodePool {pool} has {down} of {plural(total, 'node')} "
            f"unhealthy and it allows {most}, {verdict}. During a shift it terminates no instance in that zone."
        )
