"""The search for the zone that this process runs in. It asks no metadata service, which pods often cannot reach."""

import os
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from shiftbook.clients.connection import Clients
from shiftbook.clients.instances import by_filter, read_instances
from shiftbook.model.power_targets import Runner
from shiftbook.model.snapshot import Snapshot

_ASSET_TAG = Path("/sys/devices/virtual/dmi/id/board_asset_tag")  # on EC2's Nitro machines, the instance's id
_LONGEST_HOSTNAME = 63  # Kubernetes cuts a pod's name to this


def find_runner(clients: Clients, snapshot: Snapshot) -> Runner:
    """Returns every zone that this machine's name, address or instance points to. A false match only refuses more."""
    service_host, addresses = os.environ.get("KUBERNETES_SERVICE_HOST"), _own_addresses(clients.kube.host)
    zones = zones_in_cluster(snapshot, socket.gethostname(), addresses, is_a_pod=bool(service_host))
    for name, instance in read_instances(clients.aws, _own_instance()).items():
        zones.setdefault(instance.zone, f"instance {name}")
    ipv4 = [address for address in addresses if ":" not in address]
    for interface in by_filter(
        clients.aws, "describe_network_interfaces", "NetworkInterfaces", "addresses.private-ip-address", ipv4
    ):
        zones.setdefault(interface["AvailabilityZone"], f"network interface {interface['NetworkInterfaceId']}")
    if zones or not service_host:
        return Runner(zones, addresses)
    # Other clusters can have the same address for their API, so only a different address settles it.
    service = clients.kube.find("/api/v1/namespaces/default/services/kubernetes") or {}
    return Runner(zones, addresses, service.get("spec", {}).get("clusterIP") in (service_host, None))


def zones_in_cluster(snapshot: Snapshot, hostname: str, addresses: list[str], is_a_pod: bool) -> dict[str, str]:
    """Returns the zone of each pod and node that has this name or one of these addresses."""
    zones, zone_of = {}, snapshot.zone_of_node
    for node in snapshot.nodes:
        if {hostname, *addresses} & {node.name, *(one.address for one in node.status.addresses)}:
            zones[node.zone] = f"node {node.name}"
    for pod in snapshot.pods:
        has_the_name = is_a_pod and pod.name[:_LONGEST_HOSTNAME].rstrip("-.") == hostname
        if pod.status.phase == "Running" and (has_the_name or pod.status.pod_ip in addresses):
            zones.setdefault(zone_of.get(pod.spec.node_name, ""), f"pod {pod.namespace}/{pod.name}")
    return {zone: evidence for zone, evidence in zones.items() if zone}


def _own_addresses(api_server: str) -> list[str]:
    """Returns the addresses from which this machine reaches the cluster. Connecting a UDP socket sends nothing."""
    server, found = urlsplit(api_server), set()
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as unused:
            unused.connect((server.hostname or "", server.port or 443))
            found.add(unused.getsockname()[0])
    return sorted(one for one in found if not one.startswith("127.") and one != "::1")


def _own_instance() -> list[str]:
    with suppress(OSError, UnicodeError):
        if (tag := _ASSET_TAG.read_text(encoding="ascii").strip()).startswith("i-"):
            return [tag]
    return []
