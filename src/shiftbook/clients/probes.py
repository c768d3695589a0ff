"""One request of an HTTP probe."""

import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError

from shiftbook import clock
from shiftbook.settings.schema import Probe


def fetch(probe: Probe) -> tuple[float, str]:
    """The seconds that it took, and what went wrong. Each is a new connection, as a new user's would be."""
    started, problem = clock.monotonic(), ""
    try:
        request = urllib.request.Request(probe.url, headers={"User-Agent": "shiftbook-probe"})
        urllib.request.urlopen(request, timeout=probe.timeout).close()
    except HTTPError as error:
        problem = f"status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        problem = getattr(cause, "strerror", None) or type(cause).__name__  # never the URL, which may hold a token
    return clock.monotonic() - started, problem
