"""The Prefect events about drills and incidents. docs/prefect.md lists their names and labels, which must stay."""

import uuid
from datetime import datetime

from shiftbook import clock
from shiftbook.model.aws import Zone
from shiftbook.runtime.outbox import CLUSTER_LABEL, Event
from shiftbook.runtime.result import Result

UNKNOWN = "unknown"  # in place of a missing label, which not even a negation such as "!shift" would match

_NAMESPACE = uuid.UUID("5b0c2f0e-7d1a-4c56-9f43-8a6f3d1e2b74")
_LONGEST_TEXT = 500


def verdict_event(result: Result) -> Event:
    """Returns the event for a drill's record. A draft's event has the same id, so the final one replaces it."""
    drill = result.drill
    labels = {
        "verdict": (verdict := result.verdict.replace(" ", "-")),
        "depth": result.known_depth or UNKNOWN,
        "kind": "observed" if drill and drill.with_hold is None else "drill",
    }
    payload = summary_of(result) | {"started": result.started, "gaps": len(result.gaps), "report": result.report}
    zone = drill.zone if drill else Zone(result.zone, "")
    return _event(f"drill.{verdict}", f"drill {result.run}", result.cluster, zone, clock.now(), labels, payload)


def start_event(result: Result, zone: Zone, shift: str, at: datetime) -> Event:
    """`shift` identifies the cluster's shift, so every `incident start` that finds that shift gives the same event."""
    payload = summary_of(result)
    if incident := result.incident:
        payload |= {"reason": incident.reason[:_LONGEST_TEXT], "expires": incident.expires}
    return _event("incident.started", f"start {shift}", result.cluster, zone, at, {}, payload)


def end_event(cluster: str, zone: Zone, at: datetime, restored: bool | None, payload: dict[str, object]) -> Event:
    labels = {"restored": UNKNOWN if restored is None else str(restored).lower()}
    return _event("incident.ended", f"end {zone.id} {at.isoformat()}", cluster, zone, at, labels, payload)


def summary_of(result: Result) -> dict[str, object]:
    return {
        "run": result.run,
        "flow": result.flow,
        "headline": result.headline[:_LONGEST_TEXT],
        "exit_code": int(result.exit_code),
        "url": result.url,
    }


def _event(
    name: str,
    key: str,
    cluster: str,
    zone: Zone,
    at: datetime,
    labels: dict[str, str],
    payload: dict[str, object],
) -> Event:
    """Events with the same key on the same cluster have the same id, and Prefect gets only the first of them."""
    resource = {
        "prefect.resource.id": f"shiftbook.cluster.{cluster}",
        "prefect.resource.name": cluster,
        CLUSTER_LABEL: cluster,
        "shiftbook.zone": zone.name or zone.id or UNKNOWN,
        "shiftbook.zone-id": zone.id or UNKNOWN,
        **{f"shiftbook.{label}": value for label, value in labels.items()},
    }
    event_id = uuid.uuid5(_NAMESPACE, f"{cluster} {key}")
    return Event(id=event_id, event=f"shiftbook.{name}", occurred=at, resource=resource, payload=payload)
