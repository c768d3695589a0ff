"""PromQL queries. No message has the address, a header, or what a proxy in front of Prometheus said."""

import base64
import math
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode

import msgspec

from shiftbook.clients.aws import Aws
from shiftbook.errors import ApiError
from shiftbook.model.signals import GuardState, Series
from shiftbook.settings.schema import PrometheusSettings, Query

_MOST_BYTES = 2**23
REFUSED, SLOW, TOO_LARGE = "refused", "slow", "too large"  # the reasons of errors


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: list[Any]


class _Answer(msgspec.Struct, rename="camel"):
    status: str
    data: _Data | None = None
    error_type: str = ""
    error: str = ""
    warnings: list[str] = []
    is_partial: bool = False  # set by VictoriaMetrics


def _refuse_if_doubtful(answer: _Answer) -> None:
    # Thanos, and Prometheus 2.48 to 2.53, put harmless notes among the warnings.
    warnings = [warning for warning in answer.warnings if not warning.startswith("PromQL info:")]
    # Show only the query engine's own warnings, since the others can name a store's address.
    if of_the_query := [warning for warning in warnings if warning.startswith("PromQL warning:")]:
        raise ApiError(
            f"Prometheus gave a warning about the query, so correct it. {of_the_query[0][:200]}.", reason=REFUSED
        )
    if warnings or answer.is_partial:
        raise ApiError("Prometheus warns that its answer may be partial.")


@contextmanager
def _expecting_numbers() -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, OverflowError):
        raise ApiError("The answer from prometheus.url is not a list of numbers from Prometheus.") from None


class Prometheus:
    def __init__(self, settings: PrometheusSettings, aws: Aws | None) -> None:
        """`aws` signs the requests, so it is needed only with `sigv4`."""
        self.settings, self._aws = settings, aws

    def query(self, query: str, at: datetime | None = None) -> list[Series]:
        with _expecting_numbers():
            data = self._ask("query", {"query": query} | ({"time": f"{at.timestamp():.0f}"} if at else {}))
            if data.result_type == "scalar":
                return [Series({}, float(data.result[1]))]
            if data.result_type != "vector":
                raise ApiError("The query gives a range or a text, and must give numbers for now.")
            return [Series(found["metric"], float(found["value"][1])) for found in data.result]

    def history(self, query: str, since: datetime, until: datetime, step: timedelta) -> dict[datetime, float]:
        """Returns the values of a query that gives one series. Prometheus refuses more than 11,000 steps."""
        times = {"start": since.timestamp(), "end": until.timestamp(), "step": step.total_seconds()}
        with _expecting_numbers():
            data = self._ask("query_range", {"query": query} | {key: f"{value:.0f}" for key, value in times.items()})
            points = data.result[0]["values"] if data.result else []
            return {datetime.fromtimestamp(at, UTC): float(value) for at, value in points}

    def read_guard(self, guard: Query) -> GuardState:
        """Returns the guard's state. One series past a limit is enough to fail it, whatever the others are."""
        try:
            series = self.query(guard.query)
        except ApiError as error:
            return GuardState(guard.name, "unknown", f"Guard {guard.name} cannot be read. {error}")
        numbers = [one for one in series if not math.isnan(one.value)]
        worst = max(numbers, key=lambda one: guard.excess(one.value), default=None)
        if not worst or (guard.excess(worst.value) <= 0 and len(numbers) < len(series)):
            return GuardState(guard.name, "unknown", f"Guard {guard.name} {'is NaN' if series else 'has no data'}.")
        which = ", ".join(f"{key}={value}" for key, value in worst.labels.items()) if len(series) > 1 else ""
        detail = (
            f"Guard {guard.name} is {worst.value:.4g}{which and f' for {which[:200]}'}, and must be {guard.limits}."
        )
        value = float(f"{worst.value:.4g}") if math.isfinite(worst.value) else None
        return GuardState(guard.name, "breached" if guard.excess(worst.value) > 0 else "pass", detail, value)

    def _ask(self, endpoint: str, form: dict[str, str]) -> _Data:
        answer = msgspec.json.decode(self._post(endpoint, form), type=_Answer)
        if answer.status != "success" or not answer.data:
            why = answer.error[:200] if answer.error_type in ("bad_data", "execution", "timeout") else "no reason"
            raise ApiError(f"Prometheus refused the query: {why}.", reason=REFUSED)
        _refuse_if_doubtful(answer)
        return answer.data

    def _post(self, endpoint: str, form: dict[str, str]) -> bytes:
        if not self.settings.url:
            raise ApiError("prometheus.url is not set.")
        url, body = f"{self.settings.url.rstrip('/')}/api/v1/{endpoint}", urlencode(form).encode()
        request = urllib.request.Request(url, body)
        for name, value in self._headers(url, body).items():
            request.add_unredirected_header(name, value)
        try:
            with urllib.request.urlopen(request, timeout=self.settings.timeout) as response:
                raw: bytes = response.read(_MOST_BYTES + 1)
        except HTTPError as error:
            with error:
                if error.code in (400, 422) and error.headers.get_content_type() == "application/json":
                    return error.read(_MOST_BYTES)
            raise ApiError(f"Prometheus answered with status {error.code}.") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            why, reason = (
                getattr(cause, "strerror", None) or "no answer",
                SLOW if isinstance(cause, TimeoutError) else "",
            )
            raise ApiError(f"Cannot reach Prometheus: {why}.", reason=reason) from None
        if len(raw) > _MOST_BYTES:
            raise ApiError("The answer is over 8 MiB. Aggregate the query.", reason=TOO_LARGE)
        return raw

    def _headers(self, url: str, body: bytes) -> dict[str, str]:
        wanted, headers = self.settings, {"Content-Type": "application/x-www-form-urlencoded"}
        if wanted.tenant:
            headers["X-Scope-OrgID"] = wanted.tenant
        if wanted.token:
            headers["Authorization"] = f"Bearer {wanted.token.get_secret_value().strip()}"
        if wanted.password:
            pair = f"{wanted.username}:{wanted.password.get_secret_value()}"
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        return self._aws.sign("aps", url, body, headers) if wanted.sigv4 and self._aws else headers
