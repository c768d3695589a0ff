"""The errors and the traffic of the cluster's own load balancers, for a drill's default stop condition."""

from collections.abc import Iterator
from functools import partial

from shiftbook.clients import metrics
from shiftbook.clients.collect import balancer_hostnames
from shiftbook.clients.connection import Clients
from shiftbook.errors import ShiftbookError
from shiftbook.model.shiftables import ALL, LOAD_BALANCER
from shiftbook.model.signals import ALL_ZONES, ErrorCounts
from shiftbook.waiting import read_with_timeout, retrying


def read_error_counts(clients: Clients) -> list[ErrorCounts] | str:
    """Returns each load balancer's last half hour, or why that could not be read within `evidence.patience`."""
    read = partial(retrying, lambda: list(_read(clients)), clients.timing.retry, retries=1)
    try:
        return read_with_timeout(clients.settings.evidence.patience, "ELB and CloudWatch", read)
    except ShiftbookError as error:
        return str(error)


def _read(clients: Clients) -> Iterator[ErrorCounts]:
    """Reads the load balancers that are tagged or listed, shifted or not. Any other may serve other clusters too."""
    listed = clients.settings.listed(LOAD_BALANCER)
    balancers, _ = clients.balancers.described(listed, balancer_hostnames(clients.kube) if ALL in listed else set())
    albs: dict[str, list[tuple[str, metrics.Dimensions]]] = {}
    nlbs: dict[str, list[tuple[str, metrics.Dimensions]]] = {}
    for found in balancers:
        name, whole = found["LoadBalancerName"], metrics.dimensions_of(found["LoadBalancerArn"])
        if found["Type"] == "application":
            albs[name] = [(ALL_ZONES, whole)]
        else:
            zones = (zone["ZoneName"] for zone in found["AvailabilityZones"])
            nlbs[name] = [(zone, {**whole, "AvailabilityZone": zone}) for zone in zones]
    for name, counts in metrics.read_metrics(clients.aws, metrics.ALB_ERRORS, albs).items():
        yield ErrorCounts(name, "ALB", counts)
    for name, counts in metrics.read_metrics(clients.aws, metrics.NLB_RESETS, nlbs).items():
        yield ErrorCounts(name, "NLB", counts)
