"""Shiftbook's own records: ConfigMaps in its namespace, which outlive both a zone and the runner."""

from __future__ import annotations

from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from shiftbook.errors import ApiError, NotFound

if TYPE_CHECKING:
    from shiftbook.clients.kube import Kube

NAMESPACE = "shiftbook"
LABELS = {"app.kubernetes.io/managed-by": "shiftbook"}
_PATH = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
_KIND = "shiftbook/record"


def ensure_namespace(kube: Kube) -> None:
    if kube.find(f"/api/v1/namespaces/{NAMESPACE}") is None:
        try:
            kube.send("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE, "labels": LABELS}})
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise


def write(kube: Kube, kind: str, name: str, data: dict[str, str]) -> None:
    record = {"metadata": {"name": name, "labels": LABELS | {_KIND: kind}}, "data": data}
    try:
        kube.send("PUT", f"{_PATH}/{name}", record)
    except NotFound:
        kube.send("POST", _PATH, record)


def read_all(kube: Kube, kind: str) -> dict[str, dict[str, str]]:
    found, _ = kube.listing(_PATH, dict, labelSelector=f"{_KIND}={kind}")
    return {record["metadata"]["name"]: record.get("data", {}) for record in found}


def delete(kube: Kube, name: str) -> None:
    with suppress(NotFound):
        kube.send("DELETE", f"{_PATH}/{name}")


def note_shift_ended(kube: Kube) -> None:
    """ARC does not say when a shift was cancelled, and the next run must keep its distance."""
    write(kube, "last-shift", "last-shift", {"version": "1", "ended": datetime.now(UTC).isoformat()})


def last_shift_ended(kube: Kube) -> datetime | None:
    ended = read_all(kube, "last-shift").get("last-shift", {}).get("ended")
    return datetime.fromisoformat(ended) if ended else None
