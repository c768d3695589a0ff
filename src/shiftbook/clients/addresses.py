"""Failover between the addresses of one host name. A private endpoint still resolves to a dead zone's address."""

import socket
import ssl
from functools import cache
from typing import Any

from urllib3 import HTTPConnectionPool, PoolManager
from urllib3.connection import HTTPConnection
from urllib3.exceptions import HTTPError, NameResolutionError
from urllib3.util.connection import allowed_gai_family

from shiftbook import clock

_TRY_SECONDS = 2
_standing: dict[tuple[str, str], float] = {}  # when a name's address last answered or, if negative, failed


def addresses_of(host: str, port: int) -> list[str]:
    """Returns the host's addresses. The one that answered last is first, and the one that failed last is last."""
    found = socket.getaddrinfo(host.strip("[]"), port, allowed_gai_family(), socket.SOCK_STREAM)
    return sorted(dict.fromkeys(str(one[4][0]) for one in found), key=lambda one: -_standing.get((host, one), 0))


def fail_over(manager: PoolManager, only: str = "") -> None:
    """Makes the manager try each of a host's addresses in turn. With `only`, it uses that address and no other."""
    if type(manager) is PoolManager:  # a proxy resolves names itself
        pools = manager.pool_classes_by_scheme
        manager.pool_classes_by_scheme = {scheme: _failing_over(pool, only) for scheme, pool in pools.items()}


@cache
def _failing_over(pool: type[HTTPConnectionPool], only: str) -> Any:
    connection = type(pool.ConnectionCls.__name__, (_Connection, pool.ConnectionCls), {"_only": only})
    return type(pool.__name__, (pool,), {"ConnectionCls": connection})


class _Connection(HTTPConnection):
    _only = _address = ""

    def connect(self) -> None:
        try:
            *others, last = [self._only] if self._only else addresses_of(self._dns_host, self.port)
        except socket.gaierror as error:
            raise NameResolutionError(self.host, self, error) from error
        for address in others:
            try:
                return self._connect_to(address, _TRY_SECONDS)
            except ssl.SSLCertVerificationError:
                raise
            except (OSError, HTTPError):
                continue
        return self._connect_to(last, None)

    def _connect_to(self, address: str, most: float | None) -> None:
        """Connects within `most` seconds, TLS included: a failing zone may accept and then say nothing."""
        self._address, usual = address, self.timeout
        self.timeout = min(most, usual) if most and isinstance(usual, int | float) else usual
        try:
            super().connect()
        except (OSError, HTTPError):
            self._remember(answered=False)
            raise
        finally:
            self.timeout = usual
        self._remember(answered=True)
        self.sock.settimeout(usual)

    def _new_conn(self) -> socket.socket:
        name, self._dns_host = self._dns_host, self._address  # only for now: the certificate is for the name
        try:
            return super()._new_conn()
        finally:
            self._dns_host = name

    def getresponse(self) -> Any:
        try:
            return super().getresponse()
        except TimeoutError:
            self._remember(answered=False)
            raise

    @property
    def is_connected(self) -> bool:
        """Returns False if the address has failed since, so that the pool drops its connections to it."""
        return super().is_connected and _standing.get((self._dns_host, self._address), 0) >= 0

    def _remember(self, answered: bool) -> None:
        _standing[self._dns_host, self._address] = clock.monotonic() if answered else -clock.monotonic()
