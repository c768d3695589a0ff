"""One AWS session, whose clients raise Shiftbook's errors. It is botocore's: boto3 would delay an incident's shift."""

from __future__ import annotations

import base64
import functools
import os
import re
import threading
import time
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import botocore.session
from botocore import exceptions
from botocore.config import Config
from botocore.credentials import DeferredRefreshableCredentials
from botocore.parsers import ResponseParserError

from shiftbook.errors import ApiError, BadInput, Denied, NotFound, Transient
from shiftbook.waiting import check_write_deadline

if TYPE_CHECKING:
    import boto3
    from mypy_boto3_arc_zonal_shift import ARCZonalShiftClient
    from mypy_boto3_autoscaling import AutoScalingClient
    from mypy_boto3_cloudwatch import CloudWatchClient
    from mypy_boto3_ec2 import EC2Client
    from mypy_boto3_eks import EKSClient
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
_TRANSIENT = {
    "AWS.SimpleQueueService.QueueDeletedRecently",
    "ConcurrentModificationException",
    "ConcurrentModification",
    "ExpiredToken",
    "ExpiredTokenException",
    "RequestExpired",
    "RequestLimitExceeded",
    "ResourceInUseException",
    "Throttling",
    "ThrottlingException",
    "TooManyRequestsException",
}
_NOT_FOUND = {
    "AWS.SimpleQueueService.NonExistentQueue",
    "QueueDoesNotExist",
    "LoadBalancerNotFound",
    "NoSuchEntity",
    "ResourceNotFound",
    "ResourceNotFoundException",
}


class _Client(Generic[T]):
    """An attribute of `Aws` that creates its client when first used."""

    def __init__(self, service: str) -> None:
        self._service = service

    def __get__(self, aws: Aws, owner: type) -> T:
        return cast(T, aws._client(self._service))


class Aws:
    arc: _Client[ARCZonalShiftClient] = _Client("arc-zonal-shift")
    autoscaling: _Client[AutoScalingClient] = _Client("autoscaling")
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
        """The session may be a user's own, so it is never changed."""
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
        self._clients: dict[str, Any] = {}
        self._token: tuple[object, str] = None, ""
        self._creating = threading.Lock()

    @classmethod
    def of(cls, settings: Settings, session: boto3.Session | None = None) -> Aws:
        """A session takes the place of the settings' profile. Their role is assumed from it."""
        source = session._session if session else botocore.session.Session(profile=settings.profile)
        aws = cls(settings.region, settings.timing.request_timeout, source)
        if not settings.role_arn:
            return aws
        assumed = botocore.session.Session(profile=source.profile)
        assumed.register_component("credential_provider", _AssumedRole(aws, settings.role_arn, settings.external_id))
        return cls(aws.region, settings.timing.request_timeout, assumed)

    def caller(self) -> str:
        return self.sts.get_caller_identity()["Arn"]

    def cluster_names(self) -> list[str]:
        return [name for page in self.eks.get_paginator("list_clusters").paginate() for name in page["clusters"]]

    def zone_ids(self) -> dict[str, str]:
        zones = self.ec2.describe_availability_zones()["AvailabilityZones"]
        return {zone["ZoneName"]: zone["ZoneId"] for zone in zones}

    def eks_token(self, cluster: str) -> str:
        """A bearer token for the cluster. Signing is local, and gives the same token within one second."""
        if self._token[0] != (key := (cluster, int(time.time()))):
            self._token = key, self._sign_token(cluster)
        return self._token[1]

    def _sign_token(self, cluster: str) -> str:
        def name_the_cluster(request: Any, **_: object) -> None:
            request.headers["x-k8s-aws-id"] = cluster

        signer = self._client("sts", purpose=cluster)
        signer.meta.events.register("before-sign.sts", name_the_cluster, unique_id="cluster")
        try:
            url = signer.generate_presigned_url("get_caller_identity", ExpiresIn=60, HttpMethod="GET")
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            raise _translate(error, "signing a token") from error
        return "k8s-aws-v1." + base64.urlsafe_b64encode(url.encode()).decode().rstrip("=")

    def _client(self, service: str, purpose: str = "") -> Any:
        with self._creating:  # a session is not thread-safe; its clients are
            if (key := f"{service} {purpose}") not in self._clients:
                self._clients[key] = self._create(service)
            return self._clients[key]

    def _create(self, service: str) -> Any:
        try:
            client: Any = self._session.create_client(service, self.region, config=self._config)
        except exceptions.ProfileNotFound as error:
            raise BadInput(f"{error}.") from error
        except exceptions.BotoCoreError as error:
            raise _translate(error, service) from error
        except ValueError as error:
            raise BadInput(f"Bad AWS configuration: {error}.") from error
        call = client._make_api_call

        # Every operation and paginator goes through this one method.
        @functools.wraps(call)
        def translated(operation: str, arguments: dict[str, Any]) -> Any:
            if not operation.startswith(_READS):
                check_write_deadline(f"{service} {operation}")
            try:
                return call(operation, arguments)
            except (exceptions.BotoCoreError, exceptions.ClientError) as error:
                raise _translate(error, f"{service} {operation}") from error
            except ResponseParserError as error:
                raise Transient(
                    f"The answer to {service} {operation} was not from AWS. Is a proxy in the way?"
                ) from error

        client._make_api_call = translated
        return client


class _AssumedRole:
    """botocore asks for new credentials a quarter of an hour before the last ones expire."""

    def __init__(self, source: Aws, arn: str, external_id: str | None) -> None:
        self._source = source
        # The name is all that tells one person from another in approvals and in CloudTrail.
        name = re.sub(r"[^\w+=,.@-]", "-", f"shiftbook-{os.environ.get('USER', '')}", flags=re.ASCII)[:64]
        self._request: dict[str, Any] = {"RoleArn": arn, "RoleSessionName": name.rstrip("-")}
        self._request |= {"ExternalId": external_id} if external_id else {}

    def load_credentials(self) -> DeferredRefreshableCredentials:
        return DeferredRefreshableCredentials(self._assume, "assume-role")

    def _assume(self) -> dict[str, str]:
        given = self._source.sts.assume_role(**self._request)["Credentials"]
        return {
            "access_key": given["AccessKeyId"],
            "secret_key": given["SecretAccessKey"],
            "token": given["SessionToken"],
            "expiry_time": given["Expiration"].isoformat(),
        }


def _translate(error: Exception, call: str) -> ApiError:
    if isinstance(error, exceptions.NoCredentialsError):
        return Denied("No AWS credentials. Log in, or set AWS_PROFILE.")
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return Transient(f"Cannot reach AWS for {call}. {str(error).rstrip('.')}.")
    if not isinstance(error, exceptions.ClientError):
        return ApiError(f"Cannot call AWS for {call}. {str(error).rstrip('.')}.")
    code = error.response.get("Error", {}).get("Code", "")
    said = error.response.get("Error", {}).get("Message", "").rstrip(".")
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    reason = str(error.response.get("reason") or code)
    message = f"AWS refused {call} ({code})" + (f": {said}." if said else ".")
    if code in _TRANSIENT or status == 429 or status >= 500:
        return Transient(message, status, reason)
    if code in _NOT_FOUND:
        return NotFound(message, status, reason)
    return (Denied if status in (401, 403) else ApiError)(message, status, reason)
