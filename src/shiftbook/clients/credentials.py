"""The sources of a run's AWS credentials, and how long the credentials last."""

import getpass
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple, Self

from botocore.credentials import (
    Credentials,
    DeferredRefreshableCredentials,
    ReadOnlyCredentials,
    create_credential_resolver,
)
from botocore.exceptions import NoCredentialsError
from botocore.session import Session
from botocore.utils import JSONFileCache, parse_timestamp

from shiftbook import clock
from shiftbook.errors import LoggedOut

_asking = threading.Lock()  # a fleet's clusters may share a profile, and a code works only once
_SOURCES = {
    "env": "variables",
    "shared-credentials-file": "the credentials file",
    "config-file": "the config file",
    "assume-role": "a profile's role",
    "assume-role-with-web-identity": "a web identity",
    "sso": "an SSO login",
    "login": "`aws login`",
    "custom-process": "a credential process",
    "container-role": "the container's role",
    "iam-role": "the instance's role",
}


class Lifetime(NamedTuple):
    source: str
    is_temporary: bool
    ends: datetime | None  # of the present ones, if that is known
    renews: bool  # without a person logging in again


class Login:
    """A source of credentials. botocore asks it at each request, so a run uses a login that was renewed meanwhile."""

    method = "shiftbook"

    def __init__(self, session: Session) -> None:
        self._session, self._loading = session, threading.Lock()
        self._found: Credentials | None = None
        self._were_refused = False

    def load_credentials(self) -> Self:
        return self

    def get_frozen_credentials(self) -> ReadOnlyCredentials:
        return self._current().get_frozen_credentials()

    def get_deferred_property(self, name: str) -> Callable[[], object]:
        return lambda: getattr(self._current(), name, None)

    def forget(self) -> None:
        self._found, self._were_refused = None, True

    def renew(self) -> None:
        """Gets new credentials that last as long as they can. It may ask for an MFA code."""

    def lifetime(self) -> Lifetime:
        found = self._current()
        is_temporary, method = bool(found.get_frozen_credentials().token), str(found.method)
        ends = getattr(found, "_expiry_time", None)  # botocore has no public name for it
        return Lifetime(_SOURCES.get(method, method), is_temporary, ends, renews=bool(ends) and method != "env")

    def _current(self) -> Credentials:
        with self._loading:
            self._found = found = self._found or self._load()
        if not found:
            raise NoCredentialsError
        return found

    def _load(self) -> Credentials | None:
        return self._session.get_credentials()


class ProfileLogin(Login):
    """The usual AWS credentials, with the AWS CLI's cache. An MFA code is asked for only by `begin` and `renew`."""

    def __init__(self, session: Session, region: str) -> None:
        super().__init__(session)
        self._region, chain = region, _profiles_in_use(session)
        self._uses_mfa = any("mfa_serial" in profile for profile in chain)
        self._source_is_temporary = any("aws_session_token" in profile for profile in chain[1:])
        self._mfa_ends: datetime | None = None

    def begin(self) -> None:
        if self._uses_mfa:
            with _asking:
                self._found = self._resolve(from_cache=True, may_ask=True)

    def renew(self) -> None:
        with _asking:
            self._found = self._resolve(from_cache=False, may_ask=True)

    def lifetime(self) -> Lifetime:
        found = super().lifetime()
        found = found._replace(renews=found.renews and not self._source_is_temporary)
        return Lifetime("an MFA session", True, self._mfa_ends, renews=False) if self._mfa_ends else found

    def _load(self) -> Credentials | None:
        return self._resolve(from_cache=self._uses_mfa or not self._were_refused, may_ask=False)

    def _resolve(self, from_cache: bool, may_ask: bool) -> Credentials | None:
        cache = _CliCache(from_cache)
        resolver: Any = create_credential_resolver(self._session, cache, self._region)  # type: ignore[arg-type]
        resolver.get_provider("assume-role")._prompter = _ask if may_ask else _cannot_ask
        found: Any = resolver.load_credentials()
        if not (self._uses_mfa and found and found.method == "assume-role"):
            return found or None
        # Return plain keys. botocore would try to renew them a quarter of an hour early, which takes a code.
        try:
            keys = found.get_frozen_credentials()
        except LoggedOut:
            if not (cached := cache.first_read) or (ends := parse_timestamp(cached["Expiration"])) < clock.now():
                raise
            self._mfa_ends = ends
            return Credentials(cached["AccessKeyId"], cached["SecretAccessKey"], cached["SessionToken"], found.method)
        self._mfa_ends = found._expiry_time
        return Credentials(keys.access_key, keys.secret_key, keys.token, found.method)


class RoleLogin(Login):
    """The settings' role. It is assumed again before it ends, for as long as the login behind it lasts."""

    def __init__(self, session: Session, source: Login, assume: Callable[[], dict[str, str]]) -> None:
        super().__init__(session)
        self._source, self._assume = source, assume

    def renew(self) -> None:
        self._source.renew()

    def lifetime(self) -> Lifetime:
        return self._source.lifetime()

    def _load(self) -> Credentials:
        return DeferredRefreshableCredentials(self._assume, "assume-role")


class _CliCache(JSONFileCache):
    def __init__(self, is_read: bool) -> None:
        super().__init__(str(Path("~/.aws/cli/cache").expanduser()))
        self._is_read, self._is_first = is_read, True
        self.first_read: dict[str, str] = {}  # the profile's own, where the later ones are its sources'

    def __contains__(self, key: Any) -> bool:
        found: dict[str, str] = {}
        with suppress(KeyError, TypeError):  # the file may be truncated
            found = self[key]["Credentials"] if self._is_read else {}
        if self._is_first:
            self.first_read, self._is_first = found, False
        return "Expiration" in found

    def __setitem__(self, key: Any, value: Any) -> None:
        with suppress(OSError):  # a container's home may be read-only
            super().__setitem__(key, value)


def _profiles_in_use(session: Session) -> list[dict[str, Any]]:
    """Returns the session's profile, and then each profile's source profile."""
    profiles, name, chain = dict(session.full_config["profiles"]), session.profile or "default", []
    while profile := profiles.pop(name, None):
        chain.append(profile)
        name = profile.get("source_profile")
    return chain


def _ask(prompt: str) -> str:
    if "PREFECT__FLOW_RUN_ID" not in os.environ:  # or a worker or a schedule started this, and nobody is there
        with suppress(EOFError):
            return getpass.getpass(prompt).strip()
    return _cannot_ask(prompt)


def _cannot_ask(prompt: str) -> str:
    raise LoggedOut("The AWS profile needs a new MFA code, which any `aws` command in a terminal asks for.")
