"""The series that kube-state-metrics and the kubelets would have given for a cluster's past."""

import time
from collections import Counter, defaultdict
from datetime import UTC, datetime

INTERVAL = 120  # seconds between samples
_SIZES = {"Deployment": "kube_deployment_spec_replicas", "StatefulSet": "kube_statefulset_replicas"}


class Past:
    """Times are in hours before its creation. It goes on for a while after that, for the tests that come late."""

    def __init__(self, hours, nodes="a b c", created=None, copies=1, now=None, **labels):
        self._now, self._hours, self._labels, self._copies = now or int(time.time()), hours, labels, copies
        self._series, self._sizes, self._pods, self._gaps = {}, defaultdict(Counter), Counter(), []
        for node in nodes.split():
            self._steady("kube_node_info", 1, self._times(0.1), node=node)
        if created:
            self._steady("kube_namespace_created", created, self._times(0.1), namespace="kube-system")

    def at(self, hours):
        return datetime.fromtimestamp(self._now - hours * 3600, UTC)

    def gap(self, since, until):
        self._gaps.append(self._times(since, until))
        return self

    def pods(self, name, count, cores, since=None, until=None, kind="Deployment", revision="h", **more):
        times, owner = self._times(self._hours if since is None else since, until), (kind, name)
        if kind in ("Deployment", "Rollout"):
            owner = ("ReplicaSet", f"{name}-{revision}")
            owned = {"replicaset": owner[1], "owner_kind": kind, "owner_name": name}
            self._steady("kube_replicaset_owner", 1, self._times(self._hours), **owned)
            self._sizes["kube_replicaset_spec_replicas", "replicaset", owner[1]].update(dict.fromkeys(times, count))
        if kind in _SIZES:
            self._sizes[_SIZES[kind], kind.lower(), name].update(dict.fromkeys(times, count))
        for _ in range(count):
            self._pods[name] += 1
            self._pod(f"{name}-{self._pods[name]}", owner, times, cores, **more)
        return self

    def _pod(self, pod, owner, times, cores, requests=(1, 2**30), ready=1, phase="Running", restart=None, node=""):
        if node:
            self._steady("kube_pod_info", 1, times, pod=pod, node=node)
        self._steady("kube_pod_owner", 1, times, pod=pod, owner_kind=owner[0], owner_name=owner[1])
        self._steady("kube_pod_status_ready", ready, times, pod=pod, condition="true")
        self._steady("kube_pod_status_phase", int(phase == "Running"), times, pod=pod, phase="Running")
        for resource, amount in zip(("cpu", "memory"), requests, strict=False):
            self._steady(
                "kube_pod_container_resource_requests", amount, times, pod=pod, container="app", resource=resource
            )
        by_container = {} if cores is None else cores if isinstance(cores, dict) else {"app": cores}
        others = {"": sum(by_container.values()), "POD": 0.5} if by_container else {}
        reset = self._now - restart * 3600 if restart else times.stop
        for container, rate in (by_container | others).items():
            used = [(at, rate * (at - (reset if at > reset else times[0]))) for at in times]
            self._add("container_cpu_usage_seconds_total", used, pod=pod, container=container)

    def __iter__(self):
        for (metric, label, name), sizes in self._sizes.items():
            self._add(metric, sorted(sizes.items()), **{label: name})
        lost = {at for gap in self._gaps for at in gap}
        for labels, samples in self._series.items():
            kept = [*(sample for sample in samples if sample[0] not in lost), (samples[-1][0] + INTERVAL, None)]
            for copy in range(self._copies):
                yield dict(labels) | self._labels | {"instance": f"exporter-{copy}"}, kept

    def _times(self, since, until=None):
        def sample_at(hours):
            return self._now - round(hours * 3600 / INTERVAL) * INTERVAL

        return range(sample_at(since), sample_at(-1 if until is None else until), INTERVAL)

    def _steady(self, metric, value, times, **labels):
        self._add(metric, [(at, value) for at in times], **labels)

    def _add(self, metric, samples, **labels):
        labels = {"__name__": metric, "namespace": "shop"} | labels
        self._series[tuple((name, value) for name, value in labels.items() if value)] = samples
