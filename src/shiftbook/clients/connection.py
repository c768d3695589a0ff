"""Connects to the right cluster, in the right account, or refuses."""

import base64
import functools
from urllib.parse import urlsplit

from shiftbook.clients.alarms import Alarms
from shiftbook.clients.arc import Arc
from shiftbook.clients.aws import Aws
from shiftbook.clients.balancers import Balancers
from shiftbook.clients.eks import Eks
from shiftbook.clients.fis import Fis
from shiftbook.clients.iam import Iam
from shiftbook.clients.karpenter import KarpenterApi
from shiftbook.clients.kube import Kube
from shiftbook.errors import BadInput, NotFound, Refused
from shiftbook.model.aws import Cluster
from shiftbook.settings import Settings


class Clients:
    """Everything that can be called for one cluster. `cluster` is as it was when connecting."""

    def __init__(self, settings: Settings) -> None:
        name = cluster_name(settings)
        self.timing = settings.timing
        self.aws = Aws(settings.region, self.timing.request_timeout)
        self.caller = self.aws.caller()
        account = self.caller.split(":")[4]
        if settings.account not in (None, account):
            raise Refused(f"The credentials are for account {account}, but the settings say {settings.account}.")

        self.eks = Eks(self.aws, name)
        try:
            self.cluster = self.eks.describe()
        except NotFound:
            raise BadInput(f"Account {account} has no EKS cluster {name!r} in {self.aws.region}.") from None
        if settings.cluster_arn not in (None, self.cluster.arn):
            raise Refused(f"This is {self.cluster.arn}, but the settings are for {settings.cluster_arn}.")

        self.kube = _kubernetes(settings, self.aws, self.cluster)
        self.arc = Arc(self.aws)
        self.alarms = Alarms(self.aws)
        self.balancers = Balancers(self.aws, self.arc)
        self.fis = Fis(self.aws)
        self.iam = Iam(self.aws)
        self.karpenter = KarpenterApi(self.kube, self.eks, self.iam)


def cluster_name(settings: Settings) -> str:
    if not settings.cluster:
        raise BadInput("No cluster is named. Run `shiftbook init`, or pass --cluster.")
    return settings.cluster


def _kubernetes(settings: Settings, aws: Aws, cluster: Cluster) -> Kube:
    timeout = settings.timing.request_timeout
    if not cluster.endpoint:
        raise Refused(f"Cluster {cluster.name} is {cluster.status}, and has no endpoint.")
    if (context := settings.kubernetes.context) is None:
        certificate = base64.b64decode(cluster.certificate).decode()
        token = functools.partial(aws.eks_token, cluster.name)
        return Kube.with_token(cluster.endpoint, certificate, token, timeout)

    kube = Kube.from_kubeconfig(context or None, timeout)
    if _address(kube.host) != _address(cluster.endpoint) and not settings.kubernetes.is_this_cluster:
        raise Refused(
            f"Context {context!r} points at {kube.host}, but {cluster.name} is at {cluster.endpoint}. "
            "If that is a proxy or tunnel to it, set kubernetes.is_this_cluster = true."
        )
    return kube


def _address(url: str) -> tuple[str | None, int]:
    parts = urlsplit(url)
    return parts.hostname, parts.port or 443
