"""Sends Prefect the events in the outbox.

They go over HTTP, and not through `emit_event`, which only queues an event and never says whether the server took it.
"""

import logging
from http import HTTPStatus

import msgspec
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import PrefectHTTPStatusError

from shiftbook.errors import describe_error
from shiftbook.runtime.outbox import CLUSTER_LABEL, VERSION, Event, waiting_events
from shiftbook.waiting import read_with_timeout

log = logging.getLogger(__name__)

_SENDING_SECONDS = 10


def send_events(client: SyncPrefectClient, cluster: str | None = None) -> None:
    """Sends the waiting events, or those of one cluster, oldest first. An event stays until the server has taken it."""
    events = {}
    for path in waiting_events():
        try:
            events[path] = msgspec.json.decode(path.read_bytes(), type=Event)
        except FileNotFoundError:  # another process has sent it
            continue
        except (OSError, ValueError, RecursionError) as error:
            log.warning("%s is not an event that can be read: %s.", path, error)
    for path, event in sorted(events.items(), key=lambda pair: pair[1].occurred):
        if event.version > VERSION or cluster not in (None, event.resource.get(CLUSTER_LABEL)):
            continue
        try:
            _send_once(client, event)
        except PrefectHTTPStatusError as error:
            if error.response.status_code != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            log.warning("Prefect does not accept the event in %s: %s", path, error.response.text)
        else:
            path.unlink(missing_ok=True)


def _send_once(client: SyncPrefectClient, event: Event) -> None:
    # The server stores an id once, but its automations remember an id only for some minutes, and not over a restart.
    stored = client.request("POST", "/events/filter", json={"filter": {"id": {"id": [str(event.id)]}}, "limit": 1})
    if not stored.json()["events"]:
        body = msgspec.to_builtins(event)
        del body["version"]
        client.request("POST", "/events", json=[body])


def send_events_of(cluster: str) -> None:
    """Sends a cluster's events as a run ends, since its process may not last. It never raises, and soon gives up."""

    def send() -> None:
        with get_client(sync_client=True) as client:
            send_events(client, cluster)

    try:
        if waiting_events():
            read_with_timeout(_SENDING_SECONDS, "Prefect", send)
    except Exception as error:
        log.warning("Prefect did not take this run's events, which stay in the outbox. %s", describe_error(error))
