"""One AWS session, whose clients raise Shiftbook's errors. It is botocore's: boto3 would delay an incident's shift."""

from __future__ import annotations

import base64
import functools
import os
import re
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import botocore.session
from botocore import exceptions
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import ReadOnlyCredentials
from botocore.parsers import ResponseParserError

from shiftbook import clock
from shiftbook.clients.addresses import fail_over
from shiftbook.clients.aws_errors import EXPIRED, RAISED, translate
from shiftbook.clients.credentials import Lifetime, Login, ProfileLogin, RoleLogin
from shiftbook.errors import ApiError, BadInput, LoggedOut, Transient
from shiftbook.waiting import check_may_write

if TYPE_CHECKING:
    import boto3
    from mypy_boto3_arc_zonal_shift import ARCZonalShiftClient
    from mypy_boto3_autoscaling import AutoScalingClient
    from mypy_boto3_cloudwatch import CloudWatchClient
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_eks import EKSClient
    from mypy_boto3_elb import ElasticLoadBalancingClient
    from mypy_boto3_elbv2 import ElasticLoadBalancingv2Client
    from mypy_boto3_events import EventBridgeClient
    from mypy_boto3_fis import FISClient
    from mypy_boto3_iam import IAMClient
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_sqs import SQSClient
    from mypy_boto3_sts import STSClient

    from shiftbook.settings import Settings

T = TypeVar("T")

_READS = ("Assume", "Describe", "Get", "List", "Simulate")
_LOGGING_IN = "logging in"
_ZONE_TYPE = "availability-zone"
_EXPIRED_TRIES = 2  # each takes new credentials, if there are any

_HEALTH_REGIONS = {"aws": "us-east-1", "aws-cn": "cn-northwest-1", "aws-us-gov": "us-gov-west-1"}  # by partition


class _Client(Generic[T]):
    """An attribute of `Aws` that creates its client when first used."""

    def __init__(self, service: str) -> None:
        self._service = service

    def __get__(self, aws: Aws, owner: type) -> T:
        return cast(T, aws._client(self._service))


class _Session(botocore.session.Session):
    """A session whose clients get past a dead address, including those that botocore creates to get credentials."""

    def create_client(self, *arguments: Any, **options: Any) -> Any:
        return _failing_over(super().create_client(*arguments, **options))


def _failing_over(client: Any) -> Any:
    fail_over(client._endpoint.http_session._manager)
    return client


def partition_of(region: str) -> str:
    try:
        return botocore.session.Session().get_partition_for_region(region)
    except exceptions.UnknownRegionError:
        return "aws"


@functools.cache
def pricing_region(region: str) -> str | None:
    """Returns the nearest of the few Regions that serve the Price List API. GovCloud's partition has none."""
    served = botocore.session.Session().get_available_regions("pricing", partition_of(region))
    nearby = (one for one in served if one.partition("-")[0] == region.partition("-")[0])
    return next(nearby, max(served, default=None))  # in the main partition, the last is us-east-1


def chunks(items: list[T], size: int) -> list[list[T]]:
    """Splits the items for a call that takes at most `size` of them."""
    return [items[start : start + size] for start in range(0, len(items), size)]


class Aws:
    arc: _Client[ARCZonalShiftClient] = _Client("arc-zonal-shift")
    autoscaling: _Client[AutoScalingClient] = _Client("autoscaling")
    classic_elb: _Client[ElasticLoadBalancingClient] = _Client("elb")
    cloudwatch: _Client[CloudWatchClient] = _Client("cloudwatch")
    ec2: _Client[EC2Client] = _Client("ec2")
    eks: _Client[EKSClient] = _Client("eks")
    elb: _Client[ElasticLoadBalancingv2Client] = _Client("elbv2")
    events: _Client[EventBridgeClient] = _Client("events")
    fis: _Client[FISClient] = _Client("fis")
    iam: _Client[IAMClient] = _Client("iam")
    s3: _Client[S3Client] = _Client("s3")
    sqs: _Client[SQSClient] = _Client("sqs")
    sts: _Client[STSClient] = _Client("sts")

    def __init__(self, region: str | None, timeout: float, session: botocore.session.Session) -> None:
        """Wraps the session. It may be a user's own, so it is never changed."""
        self._session = session
        try:
            self.region: str = region or session.get_config_variable("region")
        except exceptions.BotoCoreError as error:
            raise BadInput(f"{error}.") from error
        if not self.region:
            raise BadInput("No Region. Set `region` in the settings, or pass --region.")
        # botocore gets one quick retry. Backing off is the caller's job, so that a run shows it.
        self._config = Config(
            connect_timeout=timeout, read_timeout=timeout, retries={"mode": "standard", "total_max_attempts": 2}
        )
        self._login = Login(session)
        self._clients: dict[str, Any] = {}
        self._token: tuple[object, str] = None, ""
        self._creating = threading.Lock()
        self._expired: Counter[str] = Counter()  # answers in a row, by call
        self.on_answer: Callable[[Any, object], None] = lambda operation, answer: None

    @classmethod
    def of(cls, settings: Settings, session: boto3.Session | None = None) -> Aws:
        """Connects as the settings say. A `session` replaces their profile, and their role is assumed from it."""
        source = session._session if session else _Session(profile=settings.profile)
        aws = cls(settings.region, settings.timing.request_timeout, source)
        if not session:
            source.set_default_client_config(aws._config)
            with aws._translated(_LOGGING_IN):
                aws._use(login := ProfileLogin(source, aws.region))
                login.begin()
        if not settings.role_arn:
            return aws
        assumed = cls(aws.region, settings.timing.request_timeout, _Session(profile=source.profile))
        assume = functools.partial(aws._assume, settings.role_arn, settings.external_id)
        assumed._use(RoleLogin(source, aws._login, assume))
        return assumed

    def lifetime(self) -> Lifetime:
        with self._translated(_LOGGING_IN):
            return self._login.lifetime()

    def credentials(self) -> ReadOnlyCredentials:
        with self._translated(_LOGGING_IN):
            return self._login.get_frozen_credentials()

    def renew_login(self) -> None:
        with self._translated(_LOGGING_IN):
            self._login.renew()

    def check_login(self) -> None:
        """Raises only if the credentials have ended, which Kubernetes cannot tell from their having no access."""
        try:
            self.caller()
        except ApiError as error:
            if isinstance(error, LoggedOut) or error.reason in EXPIRED:
                raise

    def caller(self) -> str:
        return self.sts.get_caller_identity()["Arn"]

    def cluster_names(self) -> list[str]:
        return [name for page in self.eks.get_paginator("list_clusters").paginate() for name in page["clusters"]]

    def zone_ids(self) -> dict[str, str]:
        """Returns each zone's id by its name, without Local Zones and Wavelength Zones, which ARC does not shift."""
        zones = self.ec2.describe_availability_zones()["AvailabilityZones"]
        return {z["ZoneName"]: z["ZoneId"] for z in zones if z.get("ZoneType", _ZONE_TYPE) == _ZONE_TYPE}

    def eks_token(self, cluster: str) -> str:
        """Returns a bearer token for the cluster. Signing is local, and gives the same token within one second."""
        if self._token[0] != (key := (cluster, int(time.time()))):
            self._token = key, self._sign_token(cluster)
        return self._token[1]

    def sign(self, service: str, url: str, body: bytes, headers: dict[str, str]) -> dict[str, str]:
        """Returns the signed headers for a POST that botocore has no client for. The URL may name another Region."""
        named = re.match(r"https://[\w-]+\.([a-z]+(?:-[a-z]+)+-\d+)\.amazonaws\.com", url)
        request = AWSRequest("POST", url, headers, body)
        with self._translated("signing a request"):
            SigV4Auth(self._login.get_frozen_credentials(), service, named[1] if named else self.region).add_auth(
                request
            )
        return dict(request.headers.items())

    def pages(self, service: str, operation: str, key: str, **arguments: Any) -> list[Any]:
        """Returns every item of a list, for the services that are read in only a call or two."""
        client = self._client(service)
        if not client.can_paginate(operation):
            return list(getattr(client, operation)(**arguments).get(key, []))
        return [item for page in client.get_paginator(operation).paginate(**arguments) for item in page.get(key, [])]

    def _sign_token(self, cluster: str) -> str:
        def name_the_cluster(request: Any, **_: object) -> None:
            request.headers["x-k8s-aws-id"] = cluster

        signer = self._client("sts", purpose=cluster)
        signer.meta.events.register("before-sign.sts", name_the_cluster, unique_id="cluster")
        with self._translated("signing a token"):
            url = signer.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
        return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")

    def _client(self, service: str, purpose: str = "") -> Any:
        with self._creating:  # a session is not thread-safe; its clients are
            if (key := f"{service} {purpose}") not in self._clients:
                self._clients[key] = self._create(service)
            return self._clients[key]

    def _create(self, service: str) -> Any:
        region = _HEALTH_REGIONS.get(partition_of(self.region), self.region) if service == "health" else self.region
        if service == "pricing":
            region = pricing_region(region) or region
        try:
            with self._translated(service):
                client: Any = self._session.create_client(service, region, config=self._config)
        except ValueError as error:
            raise BadInput(f"Bad AWS configuration: {error}.") from error
        call = client._make_api_call

        # Every operation and paginator goes through this one method.
        @functools.wraps(call)
        def translated(operation: str, arguments: dict[str, Any]) -> Any:
            if not operation.startswith(_READS):
                check_may_write(f"{service} {operation}")
            with self._translated(f"{service} {operation}"):
                asked = clock.monotonic()
                try:
                    answer = call(operation, arguments)
                except exceptions.ClientError as error:  # a wrong clock may be the very reason
                    self._heard(client, operation, error.response, asked)
                    raise
            self._heard(client, operation, answer, asked)
            return answer

        client._make_api_call = translated
        return client if isinstance(self._session, _Session) else _failing_over(client)

    def _heard(self, client: Any, operation: str, answer: Any, asked: float) -> None:
        clock.set_from(answer.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date"), asked)
        self.on_answer(client.meta.service_model.operation_model(operation), answer)

    @contextmanager
    def _translated(self, call: str) -> Iterator[None]:
        try:
            yield
        except (exceptions.ProfileNotFound, exceptions.ConfigParseError) as error:
            raise BadInput(f"{error}.") from error
        except ResponseParserError as error:
            raise Transient(f"The answer to {call} was not from AWS. Is a proxy in the way?") from error
        except RAISED as error:
            if (ours := translate(error, call, self._session.profile)) is error:
                raise
            if isinstance(ours, LoggedOut):
                self._login.forget()
                self._token = None, ""
                self._expired[call] += 1
                if ours.reason in EXPIRED and call != _LOGGING_IN and self._expired[call] <= _EXPIRED_TRIES:
                    ours = Transient(ours.why, ours.status, ours.reason)
            raise ours from error
        self._expired.pop(call, None)

    def _use(self, login: Login) -> None:
        self._login = login
        self._session.register_component("credential_provider", login)

    def _assume(self, role: str, external_id: str | None) -> dict[str, str]:
        # The name is all that tells one person from another in approvals and in CloudTrail.
        name = re.sub(r"[^\w+=,.@-]", "-", f"shiftbook-{os.environ.get('USER', '')}", flags=re.ASCII)[:64]
        more: dict[str, Any] = {"ExternalId": external_id} if external_id else {}
        given = self.sts.assume_role(RoleArn=role, RoleSessionName=name.rstrip("-"), **more)["Credentials"]
        return {
            "access_key": given["AccessKeyId"],
            "secret_key": given["SecretAccessKey"],
            "token": given["SessionToken"],
            "expiry_time": given["Expiration"].isoformat(),
        }
