"""Follows the load of the demo's busy workload, as `kubectl top pods` would, to show what the hold does for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from shiftbook.clients.kube import Kube
from shiftbook.errors import ShiftbookError
from shiftbook.model.pod_metrics import PodMetrics

WORKLOAD = "shop/checkout"
_METRICS = "/apis/metrics.k8s.io/v1beta1/namespaces/shop/pods"
_REQUEST = 100  # millicores, as in demo-load.yaml
_POLL_SECONDS = 0.1  # the hold can end the overload within a second


class Moment(NamedTuple):
    serving: int
    idle: int
    load: float  # of a serving pod, as a share of its CPU request


@contextmanager
def following_load(kube: Kube) -> Iterator[list[Moment]]:
    """Yields a list that gains a moment whenever the load changes."""
    moments, stop = list[Moment](), threading.Event()

    def follow() -> None:
        while not stop.wait(_POLL_SECONDS):
            with suppress(ShiftbookError):
                if (now := _read(kube)) and [now] != moments[-1:]:
                    moments.append(now)

    threading.Thread(target=follow, name="load", daemon=True).start()
    try:
        yield moments
    finally:
        stop.set()


def _read(kube: Kube) -> Moment | None:
    pods = kube.listing_as(_METRICS, PodMetrics, lambda pod: pod, {"labelSelector": "app=checkout"})[0]
    used = [sum(container.millicores for container in pod.containers or ()) for pod in pods]
    serving = [millicores for millicores in used if millicores]
    return Moment(len(serving), len(used) - len(serving), max(serving) / _REQUEST) if serving else None
