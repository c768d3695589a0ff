"""One request of an HTTP probe."""

import urllib.request
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlsplit

from shiftbook import clock
from shiftbook.settings.schema import Probe


def fetch(probe: Probe) -> tuple[float, str]:
    """Returns the seconds that one request took, and what went wrong.

    It opens a new connection, as a new user would.
    """
    started, problem = clock.monotonic(), ""
    try:
        request = urllib.request.Request(probe.url, headers={"User-Agent": "shiftbook-probe"})
        with urllib.request.urlopen(request, timeout=probe.timeout) as response:
            if _page(response.url) != _page(probe.url):  # a maintenance or login page answers 200 too
                problem = "redirected to another page"
    except HTTPError as error:
        problem = f"status {error.code}"
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        problem = getattr(cause, "strerror", None) or type(cause).__name__  # never the URL, which may hold a token
    return clock.monotonic() - started, problem


def _page(url: str) -> tuple[object, ...]:
    """Returns what stays the same when a site redirects only to HTTPS, or to add or drop a final slash."""
    parts = urlsplit(url)
    return parts.hostname, None if parts.port in (80, 443) else parts.port, parts.path.rstrip("/"), parts.query
