"""Reads a snapshot from the live APIs."""

from shiftbook.clients.connection import Clients
from shiftbook.model.aws import LoadBalancer, Zone
from shiftbook.model.kube import (
    Deployment,
    Exposed,
    HorizontalPodAutoscaler,
    Ingress,
    Node,
    Pod,
    PodDisruptionBudget,
    Service,
    StatefulSet,
)
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings


def take_snapshot(clients: Clients, settings: Settings) -> Snapshot:
    kube, cluster = clients.kube, clients.eks.describe()
    nodes = kube.all(Node)
    arc = clients.arc.resource(cluster.arn)
    return Snapshot(
        cluster=cluster,
        zones=zones_of(nodes, clients.aws.zone_ids()),
        nodes=nodes,
        pods=kube.all(Pod),
        workloads=[*kube.all(Deployment), *kube.all(StatefulSet)],
        autoscalers=kube.all(HorizontalPodAutoscaler),
        budgets=kube.all(PodDisruptionBudget),
        karpenter=clients.karpenter.discover(cluster.arn, settings.karpenter.role_arn),
        arc=arc,
        past_shifts=clients.arc.past_shifts(cluster.arn) if arc else [],
        region_autoshifts=clients.arc.region_autoshifts(),
        load_balancers=load_balancers(clients, settings.load_balancers),
        alarms=[clients.alarms.read(alarm, cluster) for alarm in settings.alarms],
    )


def zones_of(nodes: list[Node], zone_ids: dict[str, str]) -> list[Zone]:
    names = {node.zone for node in nodes if not node.fargate}  # a shift leaves Fargate alone
    return [Zone(name=name, id=zone_ids[name]) for name in sorted(names & zone_ids.keys())]


def load_balancers(clients: Clients, wanted: list[str]) -> list[LoadBalancer]:
    if not wanted:
        return []
    exposed: list[Exposed] = [*clients.kube.all(Service), *clients.kube.all(Ingress)]
    hostnames = {address.hostname.lower() for item in exposed for address in item.status.load_balancer.ingress}
    return clients.balancers.find(wanted, clients.cluster.name, hostnames)
