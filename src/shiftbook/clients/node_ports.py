"""The nodes that answer on the node ports of a Service with `externalTrafficPolicy: Local`."""

from collections import defaultdict

from shiftbook.clients.kube import Kube, path_to
from shiftbook.model.kube import EndpointSlice, Node, Ref, Service


def local_node_ports(kube: Kube) -> dict[int, set[str]]:
    """Returns, for each such port, the EC2 instances that have one of the Service's endpoints.

    Every node is a load balancer's target on that port. The others fail its health check on purpose.
    """
    ports = {
        port["nodePort"]: Ref("Service", service["metadata"]["namespace"], service["metadata"]["name"])
        for service in kube.listing(path_to(Service), dict)[0]
        if service["spec"].get("externalTrafficPolicy") == "Local"
        for port in service["spec"].get("ports", [])
        if "nodePort" in port
    }
    if not ports:
        return {}
    instance_of = {node.name: node.instance for node in kube.all(Node)}
    instances: dict[Ref, set[str]] = defaultdict(set)
    for one in kube.all(EndpointSlice):
        instances[one.service].update(instance_of.get(endpoint.node_name, "") for endpoint in one.endpoints or ())
    return {port: instances[service] for port, service in ports.items()}
