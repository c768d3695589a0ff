"""Assumed roles, whose credentials expire. moto's never do."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from shiftbook.sandbox.aws import account
from shiftbook.sandbox.aws.protocol import AwsError, Json
from shiftbook.sandbox.switches import Switches

_MFA_CODE = "123456"


class Session(NamedTuple):
    role: str
    arn: str
    expires: datetime

    @property
    def expired(self) -> bool:
        return datetime.now(UTC) >= self.expires

    @property
    def identity(self) -> Json:
        return {"Arn": self.arn, "Account": self.role.split(":")[4]}


class Sts:
    def __init__(self, switches: Switches) -> None:
        self._switches = switches
        self.sessions: dict[str, Session] = {}  # by access key

    def expire_all(self) -> None:
        self.sessions = {key: found._replace(expires=datetime.now(UTC)) for key, found in self.sessions.items()}

    def AssumeRole(self, form: Json) -> Json:
        role = form["RoleArn"]
        if not account.find_role(role):
            message = f"User is not authorized to perform: sts:AssumeRole on resource: {role}"
            raise AwsError(403, "AccessDenied", message)
        if "SerialNumber" in form and form.get("TokenCode") != _MFA_CODE:
            raise AwsError(403, "AccessDenied", "MultiFactorAuthentication failed with invalid MFA one time pass code.")
        arn = f"arn:aws:sts::{role.split(':')[4]}:assumed-role/{role.rpartition('/')[2]}/{form['RoleSessionName']}"
        key = f"ASIA{secrets.token_hex(8).upper()}"
        expires = datetime.now(UTC) + timedelta(seconds=self._switches.role_lifetime)
        self.sessions[key] = Session(role, arn, expires)
        return {"Credentials": {"AccessKeyId": key, "SecretAccessKey": key, "SessionToken": key, "Expiration": expires}}
