"""Checks of a zone's return, as the cluster shows it. The cluster can lag ARC by many minutes."""

from __future__ import annotations

import logging
from collections import defaultdict
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from shiftbook import clock
from shiftbook.durations import format_duration
from shiftbook.errors import TimedOut
from shiftbook.model.aws import Zone
from shiftbook.model.kube import EndpointSlice, Node, Pod, Service
from shiftbook.model.labels import ZONE
from shiftbook.model.snapshot import services_avoiding
from shiftbook.text import listing
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients
    from shiftbook.clients.kube import Kube

log = logging.getLogger(__name__)

_ROUNDING = timedelta(seconds=1)


def still_away(kube: Kube, zone: str, cordoned: list[str]) -> str | None:
    """Returns why the zone is not back, or None. The nodes in `cordoned` were cordoned before the shift."""
    nodes = {node.name: node for node in kube.all(Node) if node.zone == zone and not node.fargate}
    away = [n for n in nodes.values() if n.impaired or (n.cordoned and n.name not in cordoned)]
    # EKS uncordons them all together, so a few plain cordons are someone else's.
    if any(node.impaired for node in away) or len(away) > len(nodes.keys() - cordoned) / 2:
        return f"still cordoned: {listing(node.name for node in away)}"
    pods = [pod for pod in kube.all(Pod) if pod.spec.node_name in nodes]
    avoiding = services_avoiding(zone, pods, kube.all(Service), kube.all(EndpointSlice))
    return f"no endpoints there yet for {listing(map(str, avoiding))}" if avoiding else None


def wait_for_late_cordon(clients: Clients, zone: Zone, cordoned: list[str]) -> None:
    """Waits for EKS to act on a shift that has ended already. Until then, the zone only seems to be back."""
    if zone.id in clients.seen_away or not (started := clients.arc.last_start(clients.arn, zone.id)):
        return
    left = clients.timing.cordon_lag - max((clock.now() - started).total_seconds(), 0)

    def obstacle() -> str | None:
        return None if still_away(clients.kube, zone.name, cordoned) else "it has not"

    if left > 0 and obstacle():
        log.info("EKS may still cordon %s for the shift that has ended. Waiting up to %s.", zone, format_duration(left))
        with suppress(TimedOut):
            wait_until(f"EKS to cordon {zone}", obstacle, left, clients.timing.poll)
            log.info("EKS has cordoned %s. Waiting for it to return.", zone)
    clients.seen_away.add(zone.id)


def cordoned_before(kube: Kube, zone: str, shifted: datetime) -> list[str]:
    """Returns the zone's nodes that a person cordoned before the shift.

    This works after EKS has cordoned them all, since the API server records who set a field, and when.
    """
    nodes, _ = kube.listing(
        "/api/v1/nodes", dict, labelSelector=f"{ZONE}={zone},eks.amazonaws.com/compute-type!=fargate"
    )
    cordoned: dict[str, list[str]] = defaultdict(list)  # by writer
    for node in (node for node in nodes if node["spec"].get("unschedulable")):
        for writer in node["metadata"].get("managedFields", []):
            wrote = writer.get("fieldsV1", {}).get("f:spec", {})
            earlier = "time" in writer and datetime.fromisoformat(writer["time"]) <= shifted - _ROUNDING
            if earlier and "f:unschedulable" in wrote and "f:taints" not in wrote:
                cordoned[writer.get("manager", "")].append(node["metadata"]["name"])
    # A writer that also tainted the nodes, or cordoned most of the zone, was EKS during an earlier shift.
    return sorted(name for names in cordoned.values() if len(names) <= len(nodes) / 2 for name in names)


def cordon_again(clients: Clients, zone_id: str, names: list[str]) -> None:
    """Cordons the nodes again, if ARC confirms a shift of their zone.

    The names come from a journal, which can be forged.
    """
    nodes = [node for node in clients.kube.all(Node) if node.name in names and not node.spec.unschedulable]
    if not nodes:
        return
    shifted = clients.arc.has_been_shifted(clients.arn, zone_id)
    for node in nodes:
        if shifted and node.zone == clients.zone(zone_id).name:
            clients.kube.patch(Node, "", node.name, {"spec": {"unschedulable": True}})
        else:
            log.warning("%s was not cordoned again: ARC lists no shift away from its zone.", node.name)
