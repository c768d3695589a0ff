"""Outages from the pods' own times. The numbers are seconds."""

from datetime import timedelta

import msgspec
import pytest

from shiftbook.model.kube import Ref
from shiftbook.model.readiness import ReadinessLog, TimedPod
from support.builders import NOW

WEB = Ref("Deployment", "shop", "web")


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def pod(name, ready, since, node="up", deleted=None, evicted=False, version="1", created=None):
    owner = {"kind": "ReplicaSet", "name": f"web-{version}", "controller": True}
    metadata = {"name": name, "uid": name, "namespace": "shop", "ownerReferences": [owner]}
    metadata["labels"] = {"pod-template-hash": version}
    metadata["creationTimestamp"] = at(since if created is None else created).isoformat()
    if deleted is not None:
        metadata |= {"deletionTimestamp": at(deleted + 30).isoformat(), "deletionGracePeriodSeconds": 30}
    conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": at(since).isoformat()}]
    conditions += [{"type": "DisruptionTarget", "status": "True"}] if evicted else []
    status = {"phase": "Running", "conditions": conditions}
    return msgspec.convert({"metadata": metadata, "spec": {"nodeName": node}, "status": status}, TimedPod)


def shortages(needed, *versions):
    log = ReadinessLog()
    for version in versions:
        log.note(version)
    found = log.by_workload({"down": at(100)})[WEB].shortages(needed)
    return [((one.since - NOW).seconds, (one.until - NOW).seconds, one.fewest) for one in found]


LOST = pod("old", False, 100, "down", deleted=400)


@pytest.mark.parametrize(
    ("needed", "pods", "expected"),
    [
        (1, [LOST, pod("new", True, 420)], [(100, 420, 0)]),
        (1, [LOST, pod("other", True, 0), pod("new", True, 420)], []),
        (2, [LOST, pod("other", True, 0), pod("new", True, 420)], [(100, 420, 1)]),
        (1, [LOST, pod("flapped", True, 300, created=0), pod("new", True, 420)], []),
        (2, [LOST, pod("flapped", True, 300, created=0), pod("new", True, 420)], [(100, 420, 1)]),
        (1, [LOST], []),  # it is not over
        (1, [LOST, pod("new", True, 900, version="2")], []),  # a rollout hides who else was Ready
        (1, [pod("crashing", False, 5, "down"), pod("new", True, 420)], []),
        (1, [pod("starting", False, 100), pod("new", True, 420)], []),
    ],
)
def test_one_listing(needed, pods, expected):
    assert shortages(needed, *pods) == expected


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([pod("a", False, 100), pod("a", True, 130), pod("a", False, 200), pod("a", True, 205)], [100, 200]),
        ([pod("a", False, 100), pod("a", True, 0), pod("a", True, 130)], [100]),  # a stale copy in between
        ([pod("a", True, 0, deleted=100, evicted=True), pod("b", True, 130)], [100]),
        ([pod("a", True, 0, deleted=100), pod("b", True, 130)], []),  # scaled to nothing, and back
        ([pod("b", True, 100), pod("a", True, 0, deleted=100, evicted=True)], []),
    ],
)
def test_a_stream_of_events(events, expected):
    assert [since for since, *_ in shortages(1, pod("a", True, 0), *events)] == expected


def test_pods_that_went_long_ago_are_forgotten():
    log = ReadinessLog()
    log.note(pod("a", True, 0))
    log.catch_up(list, at(10), forget_before=at(0))
    assert log.by_workload({})[WEB].now == 0
    log.catch_up(list, at(20), forget_before=at(15))
    assert log.by_workload({}) == {}
