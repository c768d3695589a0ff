"""Follows the cluster through watches, and records each change in a timeline."""

import threading
import time
from typing import Self

from shiftbook.clients.kube import Kube, R, path_to
from shiftbook.clients.mirror import Mirror
from shiftbook.model.kube import Deployment, EndpointSlice, Node, Pod, StatefulSet
from shiftbook.model.snapshot import endpoints_by_zone, placements
from shiftbook.observe.timeline import NodeState, Timeline

_RESOLUTION = 0.1  # seconds; a burst of events becomes one sample


class Recorder:
    def __init__(self, kube: Kube) -> None:
        self.timeline = Timeline()
        self._kube = kube
        self._changed, self._stop = threading.Event(), threading.Event()
        self._sampling = threading.Lock()

    def start(self) -> Self:
        try:
            self._nodes = self._mirror(Node)
            self._pods = self._mirror(Pod)
            self._deployments = self._mirror(Deployment)
            self._stateful_sets = self._mirror(StatefulSet)
            self._slices = self._mirror(EndpointSlice)
        except BaseException:
            self.stop()
            raise
        self.sample()
        threading.Thread(target=self._sample_on_change, name="recorder", daemon=True).start()
        return self

    def stop(self) -> None:
        """Does not wait, since it is on the way to cancelling a shift."""
        self._stop.set()
        self._changed.set()

    def sample(self) -> None:
        with self._sampling:
            now, timeline = time.monotonic(), self.timeline
            nodes = self._nodes.items()
            workloads = [*self._deployments.items(), *self._stateful_sets.items()]
            zones = {node.name: node.zone for node in nodes}
            timeline.nodes.record(now, {n.name: NodeState(n.zone, n.cordoned) for n in nodes if not n.fargate})
            timeline.workloads.record(now, placements(workloads, self._pods.items(), zones))
            timeline.endpoints.record(now, dict(endpoints_by_zone(self._slices.items())))
            mirrors = (self._nodes, self._pods, self._deployments, self._stateful_sets, self._slices)
            timeline.gaps.record(now, {mirror.path: why for mirror in mirrors if (why := mirror.problem)})

    def _mirror(self, kind: type[R]) -> Mirror[R]:
        return Mirror(self._kube, path_to(kind), kind, self._changed.set, self._stop)

    def _sample_on_change(self) -> None:
        while self._changed.wait() and not self._stop.is_set():
            self._changed.clear()
            self.sample()
            time.sleep(_RESOLUTION)
