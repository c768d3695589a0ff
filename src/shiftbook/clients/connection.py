"""The connection to one cluster, which refuses the wrong cluster or account."""

from __future__ import annotations

import base64
from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import timedelta
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

import msgspec

from shiftbook import clock
from shiftbook.clients.alarms import Alarms
from shiftbook.clients.arc import Arc
from shiftbook.clients.aws import Aws
from shiftbook.clients.balancers import Balancers
from shiftbook.clients.eks import Eks
from shiftbook.clients.events import Events
from shiftbook.clients.fis import Fis
from shiftbook.clients.iam import IamClient
from shiftbook.clients.instances import Instance, read_instances, subnets_cut_by_fis
from shiftbook.clients.scaling import ScalingGroups
from shiftbook.errors import ApiError, BadInput, NotFound, Refused, ShiftbookError, TimedOut
from shiftbook.model.aws import EksCluster, Zone, find_zone, is_zone_id
from shiftbook.model.shiftables import ShiftableKind
from shiftbook.settings import Settings
from shiftbook.waiting import read_with_timeout, retrying

if TYPE_CHECKING:
    import boto3

    from shiftbook.clients.karpenter import KarpenterApi
    from shiftbook.clients.kube import Kube
    from shiftbook.clients.prometheus import Prometheus
    from shiftbook.model.gitops import Manager
    from shiftbook.model.kube import Node, Resource

T = TypeVar("T")

_FIRST_ANSWER = 10  # seconds
_RESTORED_WITHIN = timedelta(hours=2)


def _cached(read: Callable[[Any], T]) -> cached_property[T]:
    """Returns a `cached_property` with no lock.

    Before Python 3.12, all instances share one lock, so a cluster that hangs would block a fleet.
    """
    cached = cached_property(read)
    vars(cached)["lock"] = nullcontext()
    return cached


class Clients:
    """Everything that can be called for one cluster. Each is reached only when needed, so ARC can be used alone."""

    def __init__(self, settings: Settings, session: boto3.Session | None = None) -> None:
        self.name, self.timing, self.settings = cluster_name(settings), settings.timing, settings
        self.aws = Aws.of(settings, session)
        self.eks = Eks(self.aws, self.name)
        self.arc = Arc(self.aws)
        self.alarms = Alarms(self.aws)
        self.balancers = Balancers(self.aws, self.arc, self.name)
        self.scaling = ScalingGroups(self.aws, self.arc, self.name)
        self.events = Events(self.aws)
        self.fis = Fis(self.aws)
        self.iam = IamClient(self.aws, self.timing.request_timeout)
        self.written: set[str] = set()  # uids of objects that named Shiftbook as a writer, until it gave them back
        self.seen_away: set[str] = set()  # ids of the zones whose shift the cluster has shown to this run

    def check_identity(self) -> Self:
        """Checks now whose credentials these are, and for which cluster. It needs STS and EKS to answer."""
        self.caller = self.aws.caller()
        self._check_account(self.caller)
        self.arn, _ = self.cluster.arn, self.kube
        return self

    def check_identity_if_possible(self) -> Self:
        """Refuses the wrong account or cluster, but needs only ARC to answer, as in an outage."""
        with suppress(ApiError, TimedOut):
            read_with_timeout(min(self.timing.request_timeout, _FIRST_ANSWER), "AWS", self.check_identity)
        retrying(lambda: self.arn, self.timing.retry, retries=2)
        return self

    def reach_kubernetes(self) -> None:
        """Raises soon if Kubernetes does not answer. A real call would wait and retry for minutes."""
        patience = min(self.timing.request_timeout, _FIRST_ANSWER)
        ask = partial(retrying, lambda: self.kube.send("GET", "/version"), self.timing.retry, retries=2)
        read_with_timeout(patience, "Kubernetes to answer", ask)

    @_cached
    def caller(self) -> str:
        """Returns the caller's ARN. It is only for the record, so STS gets little time."""
        try:
            return read_with_timeout(min(self.timing.request_timeout, _FIRST_ANSWER) / 2, "STS", self.aws.caller)
        except (ApiError, TimedOut):
            return "an unknown AWS caller"

    @_cached
    def arn(self) -> str:
        """Returns the cluster's ARN from the settings, or else from ARC. EKS is asked only if ARC does not know it."""
        ending = f":cluster/{self.name}"
        if stored := self.settings.cluster_arn:
            if not stored.endswith(ending) or f":eks:{self.aws.region}:" not in stored:
                raise Refused(f"This is {self.name} in {self.aws.region}, but the settings are for {stored}.")
            return stored
        known = self.arc.resources()
        found = next((arn for arn in known if arn.endswith(ending) and ":eks:" in arn), None) or self.cluster.arn
        self._check_account(found)
        return found

    @property
    def arn_if_known(self) -> str:
        """Returns the cluster's ARN if it is known without a call, or else an empty string."""
        return vars(self).get("arn") or self.settings.cluster_arn or ""

    @_cached
    def cluster(self) -> EksCluster:
        """Returns the cluster as it was when it was first asked for."""
        try:
            cluster = self.eks.describe()
        except NotFound:
            account = self.aws.caller().split(":")[4]
            raise BadInput(f"Account {account} has no EKS cluster {self.name!r} in {self.aws.region}.") from None
        self._check_account(cluster.arn)
        if self.settings.cluster_arn not in (None, cluster.arn):
            raise Refused(f"This is {cluster.arn}, but the settings are for {self.settings.cluster_arn}.")
        return cluster

    @_cached
    def kube(self) -> Kube:
        from shiftbook.clients.kube import Kube  # slow to import

        wanted, timeout = self.settings.kubernetes, self.timing.request_timeout
        if wanted.context is None:
            certificate = base64.b64decode(self.cluster.certificate).decode()
            token = partial(self.aws.eks_token, self.name)
            return Kube.with_token(self._endpoint(), certificate, token, timeout, self.aws.check_login)
        kube = Kube.from_kubeconfig(wanted.context or None, timeout)
        if not wanted.is_this_cluster and _address(kube.host) != _address(self._endpoint()):
            raise Refused(
                f"Context {wanted.context!r} points at {kube.host}, but {self.name} is at {self._endpoint()}. "
                "If that is a proxy or tunnel to it, set kubernetes.is_this_cluster = true."
            )
        return kube

    @_cached
    def karpenter(self) -> KarpenterApi:
        from shiftbook.clients.karpenter import KarpenterApi

        return KarpenterApi(self.kube, self.eks, self.iam)

    @_cached
    def prometheus(self) -> Prometheus:
        from shiftbook.clients.prometheus import Prometheus

        return Prometheus(self.settings.prometheus, self.aws)

    def of_kind(self, kind: ShiftableKind) -> Balancers | ScalingGroups:
        client: Balancers | ScalingGroups = getattr(self, kind.client)
        return client

    def instance(self, instance_id: str) -> Instance | None:
        return self.instances([instance_id]).get(instance_id)

    def instances(self, ids: list[str]) -> dict[str, Instance]:
        return read_instances(self.aws, ids)

    def subnets_cut_by_fis(self, subnets: list[str]) -> dict[str, str]:
        return subnets_cut_by_fis(self.aws, subnets)

    def manager_of(self, kind: type[Resource], raw: dict[str, Any]) -> Manager | None:
        from shiftbook.clients.managers import Managers

        return Managers(self.kube).of(msgspec.convert(raw, kind))

    def zone(self, name_or_id: str, needs_name: bool = True) -> Zone:
        """Returns the zone with that name or id. EC2 is asked only about a zone that `init` did not store."""
        wanted, ids = name_or_id.strip().lower(), self.settings.zones
        if wanted not in (*ids, *ids.values()):
            if not needs_name and is_zone_id(wanted):
                return Zone("", wanted)
            ids = self._zone_ids
        return find_zone([Zone(*pair) for pair in sorted(ids.items())], name_or_id)

    def zone_as_known(self, zone_id: str) -> Zone:
        """Returns the zone, with an empty name if its name cannot be read at once."""
        try:
            return read_with_timeout(_FIRST_ANSWER / 2, "EC2", partial(self.zone, zone_id))
        except ShiftbookError:
            return Zone("", zone_id)

    def zones_not_restored(self, nodes: list[Node]) -> list[str]:
        """Returns the zones that EKS still has cordoned.

        A cordon with no taint counts as EKS's only for some hours after a shift.
        """
        from shiftbook.model.health import cordoned_zones

        def was_shifted(name: str) -> bool:
            zone_id = self.settings.zones.get(name) or self._zone_ids.get(name, "")
            return self.arc.has_been_shifted(self.arn, zone_id, since=clock.now() - _RESTORED_WITHIN)

        tainted = {node.zone for node in nodes if node.impaired}
        return [name for name in cordoned_zones(nodes) if name in tainted or was_shifted(name)]

    @_cached
    def _zone_ids(self) -> dict[str, str]:
        return retrying(self.aws.zone_ids, self.timing.retry, retries=2)

    def _check_account(self, arn: str) -> None:
        if (wanted := self.settings.account) not in (None, account := arn.split(":")[4]):
            raise Refused(f"The credentials are for account {account}, but the settings say {wanted}.")

    def _endpoint(self) -> str:
        if not self.cluster.endpoint:
            raise Refused(f"Cluster {self.name} is {self.cluster.status}, and has no endpoint.")
        return self.cluster.endpoint


def cluster_name(settings: Settings) -> str:
    if settings.fleet:
        raise BadInput(f"Choose a cluster with --cluster: {', '.join(settings.fleet)}.")
    if not settings.cluster:
        raise BadInput("No cluster is named. Run `shiftbook init`, or pass --cluster.")
    return settings.cluster


def _address(url: str) -> tuple[str | None, int]:
    parts = urlsplit(url)
    return parts.hostname, parts.port or 443
