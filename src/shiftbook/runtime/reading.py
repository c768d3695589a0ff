"""The steps that only read: the pre-flight, and what plans are made from."""

import logging

from shiftbook.changes.journal import Journal, read_journals
from shiftbook.changes.lock import lock_holder
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.clients.collect import add_node_groups, add_surroundings, take_snapshot
from shiftbook.errors import NoGo, Refused
from shiftbook.model.snapshot import Snapshot
from shiftbook.runtime.plan import unfinished_runs
from shiftbook.runtime.result import StepOutcome
from shiftbook.runtime.run import Run, step
from shiftbook.suggested_command import suggest
from shiftbook.text import listing
from shiftbook.waiting import RETRIES

log = logging.getLogger(__name__)

# Without the rest of a snapshot, only some audit rules are lost.
_NEEDED = {"Node", "Pod", "Deployment", "StatefulSet", "HorizontalPodAutoscaler", "PodDisruptionBudget"}
_NEEDED |= {"zones", "Karpenter", "ARC", "settings"}


@step("Pre-flight")
def preflight(run: Run, zones_needed: int = 2) -> Snapshot:
    run.connect().check_identity()
    snapshot = _snapshot_if_idle(run)
    cluster, karpenter = snapshot.cluster, snapshot.karpenter
    if len(snapshot.zones) < zones_needed:
        where = listing(map(str, snapshot.zones)) or "no zone"
        raise Refused(f"A shift needs nodes in at least two zones, and {cluster.name} has them in {where}.")
    launchers = ["EKS Auto Mode"] if cluster.auto_mode else []
    if karpenter:
        launchers.append(f"Karpenter {karpenter.version or '(version unknown)'} in {karpenter.deployment.namespace}")
    found = [
        f"{cluster.name} in {cluster.region}, account {cluster.account}, Kubernetes {cluster.version}.",
        f"Zones: {', '.join(map(str, snapshot.zones))}.",
        *snapshot.notes,
        f"{', and '.join(launchers) or 'No Karpenter'}.",
    ]
    for line in found:
        log.info("%s", line)
    run.result.steps.append(StepOutcome("Pre-flight", "done", found))
    return snapshot


@step("Read the cluster")
def read_again(run: Run) -> Snapshot:
    return _snapshot_if_idle(run)


@step("Read the cluster")
def read_snapshot(run: Run) -> Snapshot:
    """Reads a snapshot for a run that changes nothing, and so need not wait for other runs."""
    return take_snapshot(run.connect().check_identity(), run.settings, RETRIES)


@step("Read the cluster's surroundings")
def with_surroundings(run: Run, snapshot: Snapshot, node_groups: bool = False) -> Snapshot:
    add_surroundings(snapshot, run.clients, run.settings)
    return add_node_groups(snapshot, run.clients) if node_groups else snapshot


@step("Read the journals")
def kept_journals(run: Run, *flows: str) -> list[Journal]:
    return [journal for journal in read_journals(run.clients).that_are("kept") if journal.flow in flows]


def _snapshot_if_idle(run: Run) -> Snapshot:
    if (holder := lock_holder(run.clients.kube)) and holder.run != run.id:
        raise NoGo(f"The cluster is locked by {holder}. If that run died, run `{suggest('recover')}`.")
    ours = [engine.journal.name for engine in run.engines]  # not by id: a run that Prefect starts again keeps its id
    if others := unfinished_runs(read_journals_and_marks(run.clients), ours):
        raise NoGo(" ".join(others))
    snapshot = take_snapshot(run.clients, run.settings, RETRIES)
    if denied := [why for part, why in snapshot.unread.items() if part in _NEEDED]:
        raise Refused(denied[0])
    return snapshot
