"""Checks EKS bearer tokens for the API server, as EKS's authenticator does."""

import base64
import hmac
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from shiftbook.sandbox import ACCOUNT, CLUSTER
from shiftbook.sandbox.aws.protocol import Json
from shiftbook.sandbox.aws.serving import starts_with_secret
from shiftbook.sandbox.aws.sts import Session

_PREFIX = "k8s-aws-v1."


def review(request: Json, lifetime: float, sessions: dict[str, Session], groups: dict[str, list[str]]) -> Json:
    """Answers a TokenReview. The account's own user is an administrator, and a role is what its access entry says."""
    try:
        key = _signer_of(request["spec"]["token"], lifetime)
    except (ValueError, KeyError):
        key = None
    status: Json = {"authenticated": False}
    if session := sessions.get(key or ""):
        if session.role in groups and not session.expired:
            user = {"username": session.arn, "groups": [*groups[session.role], "eks", "assumed-roles"]}
            status = {"authenticated": True, "user": user}
    elif key:
        user = {"username": f"arn:aws:sts::{ACCOUNT}:user/moto", "groups": ["system:masters", "eks"]}
        status = {"authenticated": True, "user": user}
    return {"apiVersion": request["apiVersion"], "kind": "TokenReview", "status": status}


def _signer_of(token: str, lifetime: float) -> str | None:
    if not token.startswith(_PREFIX) or token.endswith("="):
        return None
    url = base64.urlsafe_b64decode(token.removeprefix(_PREFIX) + "==").decode()
    unsigned, _, signature = url.rpartition("&X-Amz-Signature=")
    query = dict(parse_qsl(urlsplit(unsigned).query))
    signed_at = datetime.strptime(query["X-Amz-Date"], "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    key, _, region, service, _ = query["X-Amz-Credential"].split("/")

    # A dummy key is its own secret, so no real credential can pass.
    signer = SigV4QueryAuth(Credentials(key, key), service, region)
    asked = AWSRequest("GET", unsigned, headers={"x-k8s-aws-id": CLUSTER})
    asked.context["timestamp"] = query["X-Amz-Date"]
    expected = signer.signature(signer.string_to_sign(asked, signer.canonical_request(asked)), asked)
    valid = (
        query["Action"] == "GetCallerIdentity"
        and starts_with_secret(urlsplit(unsigned).path)  # anyone can sign with a dummy key
        and hmac.compare_digest(expected, signature)
        and (datetime.now(UTC) - signed_at).total_seconds() < lifetime
    )
    return key if valid else None
