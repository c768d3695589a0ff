"""Assumed roles, whose credentials expire. moto's never do."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from werkzeug import Response

from shiftbook.sandbox.aws import account
from shiftbook.sandbox.aws.protocol import AwsError, xml


class Session(NamedTuple):
    role: str
    arn: str
    expires: datetime

    @property
    def expired(self) -> bool:
        return datetime.now(UTC) >= self.expires


class Sts:
    def __init__(self) -> None:
        self.sessions: dict[str, Session] = {}  # by access key

    def assume_role(self, form: dict[str, str], lifetime: float) -> Response:
        role = form["RoleArn"]
        if not account.find_role(role):
            message = f"User is not authorized to perform: sts:AssumeRole on resource: {role}"
            raise AwsError(403, "AccessDenied", message)
        arn = f"arn:aws:sts::{role.split(':')[4]}:assumed-role/{role.rpartition('/')[2]}/{form['RoleSessionName']}"
        key, expires = f"ASIA{secrets.token_hex(8).upper()}", datetime.now(UTC) + timedelta(seconds=lifetime)
        self.sessions[key] = Session(role, arn, expires)
        given = {"AccessKeyId": key, "SecretAccessKey": key, "SessionToken": key, "Expiration": expires.isoformat()}
        return _answer("AssumeRole", xml("Credentials", "".join(xml(*pair) for pair in given.items())))


def identity_of(session: Session) -> Response:
    return _answer("GetCallerIdentity", xml("Arn", session.arn) + xml("Account", session.role.split(":")[4]))


def _answer(call: str, content: str) -> Response:
    return Response(xml(f"{call}Response", xml(f"{call}Result", content)), mimetype="text/xml")
