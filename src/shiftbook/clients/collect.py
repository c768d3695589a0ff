"""Reads a snapshot from the live APIs. What is denied is recorded as unread, and never taken for empty."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.pool import ThreadPool

from msgspec.structs import asdict

from shiftbook.clients.connection import Clients
from shiftbook.clients.groups import read_groups, read_reservations
from shiftbook.clients.karpenter import find_controller
from shiftbook.clients.kube import Kube
from shiftbook.clients.network import read_endpoints, read_subnets
from shiftbook.errors import Denied, NotFound, Refused
from shiftbook.model.aws import EventRoute, LoadBalancer, Zone
from shiftbook.model.descheduler import Policy, policies_in
from shiftbook.model.karpenter import describe_controller
from shiftbook.model.kube import Exposed, Ingress, Node, Ref, Resource, Service
from shiftbook.model.objects import KINDS, Objects
from shiftbook.model.snapshot import Snapshot
from shiftbook.settings import Settings
from shiftbook.waiting import retrying

_READERS = 6
_RETRIES = 2


def read_cluster(kube: Kube, retry: float) -> Objects:
    """Any Kubernetes cluster, without AWS."""
    objects = _read_kinds(kube, retry, _RETRIES)
    with _unless_denied(objects, "Karpenter"):
        raw = retrying(lambda: find_controller(kube), retry, _RETRIES)
        objects.karpenter = describe_controller(raw, kube.config_map) if raw else None
    return objects


def take_snapshot(clients: Clients, settings: Settings, retries: int = _RETRIES) -> Snapshot:
    """Each Kubernetes kind is retried here, so that one failure does not read them all again."""
    cluster, objects = clients.eks.describe(), _read_kinds(clients.kube, settings.timing.retry, retries)
    snapshot = Snapshot(**asdict(objects), cluster=cluster, zones=objects.node_zones)
    with _unless_denied(snapshot, "zones"):
        snapshot.zones = zones_of(snapshot.nodes, clients.aws.zone_ids())
    with _unless_denied(snapshot, "Karpenter"):
        snapshot.karpenter = clients.karpenter.discover(cluster.arn, settings.karpenter.role_arn)
    with _unless_denied(snapshot, "ARC"):
        snapshot.arc = clients.arc.resource(cluster.arn)
        snapshot.past_shifts = clients.arc.past_shifts(cluster.arn) if snapshot.arc else []
        snapshot.region_autoshifts = clients.arc.region_autoshifts()
    with _unless_denied(snapshot, "settings"):
        snapshot.load_balancers = load_balancers(clients, settings.load_balancers)
        snapshot.alarms = [clients.alarms.read(alarm, cluster) for alarm in settings.alarms]
        if settings.watch.events:
            route = EventRoute(cluster.arn)
            snapshot.events = {"queue": clients.events.queue_is(route), "rule": clients.events.rule_is(route)}
    return snapshot


def add_surroundings(snapshot: Snapshot, clients: Clients, settings: Settings) -> Snapshot:
    found = snapshot.surroundings
    with _unless_denied(snapshot, "subnets"):
        found.subnets = read_subnets(clients.aws, snapshot)
        found.vpc_endpoints = read_endpoints(clients.aws, snapshot.cluster.vpc)
    with suppress(Denied):  # the node classes' own lists then have to do
        found.reservations = read_reservations(clients.aws)
    with _unless_denied(snapshot, "load balancers"):
        found.load_balancers = load_balancers(clients, ["*", *settings.load_balancers])
    with _unless_denied(snapshot, "alarms"):
        in_use = snapshot.arc.practice.outcome_alarms if snapshot.arc and snapshot.arc.practice else []
        wanted = [alarm for alarm in settings.alarms if alarm.role == "outcome"]
        alarms = [*(clients.alarms.read(a, snapshot.cluster) for a in wanted), *map(clients.alarms.by_arn, in_use)]
        found.outcome_alarms = list({a.arn: a for a in alarms if a.exists or a.arn in in_use}.values())
    return snapshot


def add_node_groups(snapshot: Snapshot, clients: Clients) -> Snapshot:
    try:
        snapshot.surroundings.node_groups = read_groups(clients.aws, clients.eks, clients.name)
    except Denied as error:
        snapshot.notes.append(f"The node groups could not be read. {error}")
    return snapshot


def _read_kinds(kube: Kube, retry: float, retries: int) -> Objects:
    objects = Objects()

    def read(kind: type[Resource]) -> None:
        with _unless_denied(objects, kind.__name__):
            try:
                objects.by_kind[kind.__name__] = retrying(lambda: kube.all(kind), retry, retries)
            except NotFound:
                if kind is Node:  # any other may simply not be installed
                    raise

    read(Node)  # alone, so that a cluster that does not answer fails once
    with ThreadPool(_READERS) as readers:  # its threads, unlike an executor's, do not hold up Ctrl-C
        readers.map(read, [kind for kind in KINDS.values() if kind is not Node], chunksize=1)
    with _unless_denied(objects, "The descheduler's policy"):
        objects.descheduler_policies = retrying(lambda: list(_policies(kube, objects)), retry, retries)
    return objects


def _policies(kube: Kube, objects: Objects) -> Iterator[Policy]:
    for found in objects.deschedulers:
        spec = kube.raw(type(found), found.namespace, found.name)["spec"]
        volumes = spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"].get("volumes", [])
        for name in (volume["configMap"]["name"] for volume in volumes if "configMap" in volume):
            data = kube.config_map(found.namespace, name).get("data", {})
            yield from policies_in(Ref("ConfigMap", found.namespace, name), data)


@contextmanager
def _unless_denied(objects: Objects, part: str) -> Iterator[None]:
    try:
        yield
    except (Denied, Refused) as error:
        if isinstance(error, Denied) and error.status == 401:
            raise
        objects.unread[part] = str(error)


def zones_of(nodes: list[Node], zone_ids: dict[str, str]) -> list[Zone]:
    names = {node.zone for node in nodes if not node.fargate}  # a shift leaves Fargate alone
    return [Zone(name=name, id=zone_ids[name]) for name in sorted(names & zone_ids.keys())]


def load_balancers(clients: Clients, wanted: list[str]) -> list[LoadBalancer]:
    if not wanted:
        return []
    exposed: list[Exposed] = [*clients.kube.all(Service), *clients.kube.all(Ingress)]
    hostnames = {address.hostname.lower() for item in exposed for address in item.status.load_balancer.ingress}
    return clients.balancers.find(wanted, clients.cluster.name, hostnames)
