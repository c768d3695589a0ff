"""Changes that pause or run the descheduler. It must not evict pods while a zone is unavailable."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from shiftbook.changes.base import Change
from shiftbook.changes.fields import FieldChange, fetch, return_fields_to_owners, rewrite
from shiftbook.changes.marks import Json, with_mark
from shiftbook.changes.registration import refuse_during_shift
from shiftbook.errors import Conflict, NotFound, Refused, TimedOut
from shiftbook.model.descheduler import is_descheduler
from shiftbook.model.kube import CHURN, CronJob, Deployment, Job, Node, Pod, Ref
from shiftbook.model.needs import Needs, Rbac
from shiftbook.text import listing
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

_PAUSED_BY = "shiftbook/paused-by"


class PauseDescheduler(Change, tag="pause-descheduler"):
    """A pause of the descheduler. A CronJob's running Jobs are suspended too, and annotated with the run."""

    needs: ClassVar[Needs] = (
        Rbac("patch", "apps", "deployments deployments/scale"),
        Rbac("patch", "batch", "cronjobs jobs"),
    )
    slow_to_undo: ClassVar[bool] = True
    after: ClassVar[int] = 0

    target: Ref
    replicas: int  # for a CronJob, 0 if it was suspended already
    run: str
    zone: str
    excused: list[str]  # the zone's nodes that were not in service beforehand

    @property
    def subject(self) -> Ref:
        return self.target

    @property
    def before(self) -> int:
        return self.replicas

    def value_in(self, found: Json) -> int:
        return int(found["spec"].get("replicas", not found["spec"].get("suspend")))

    def patch_for(self, found: Json, value: int) -> Json:
        return {"spec": {"replicas": value} if self.target.kind == "Deployment" else {"suspend": not value}}

    def describe(self) -> str:
        how = "Scale it to 0" if self.target.kind == "Deployment" else "Suspend it, and any Job that it has running"
        return f"Pause the descheduler {self.target}. {how}"

    def describe_undo(self) -> str:
        return f"Resume the descheduler {self.target}, once {self.zone} is Ready and schedulable"

    def is_applied(self, clients: Clients) -> bool:
        return not self._size(clients) and not any(job.running for job in self._jobs(clients))

    def apply(self, clients: Clients) -> None:
        self._refuse_any_other(clients)
        rewrite(clients, self.target, lambda found: with_mark(self, found, self.patch_for(found, 0)))

    def verify(self, clients: Clients) -> None:
        def obstacle() -> str | None:
            jobs = self._jobs(clients)
            for job in (job for job in jobs if job.running):  # here, since one may start as the CronJob is suspended
                self._suspend(clients, job, self.run)
            owners = {self.target, *(job.ref for job in jobs)}
            pods = clients.kube.all(Pod, self.target.namespace)
            running = [pod for pod in pods if pod.workload in owners and pod.status.phase in ("Pending", "Running")]
            # On a node that is dead or gone, a pod is still shown as running.
            alive = {node.name for node in clients.kube.all(Node) if node.ready} if running else set()
            return listing(pod.name for pod in running if not pod.spec.node_name or pod.spec.node_name in alive)

        wait_until("the descheduler's pods to stop", obstacle, clients.timing.rollout_timeout, clients.timing.poll)

    def undo(self, clients: Clients) -> None:
        try:
            size = self._size(clients)
        except NotFound:
            return
        self._refuse_any_other(clients)
        paused = self.paused_jobs(clients)
        if size != self.replicas or paused:
            self._wait_for_the_zone(clients)
        for job in paused:
            self._suspend(clients, job, None)
        found = rewrite(
            clients, self.target, lambda now: None if self.value_in(now) else self.patch_for(now, self.replicas)
        )
        self.release_field_ownership(clients, found)
        if self.replicas and (size := self.value_in(found)) != self.replicas:
            raise Conflict(f"Someone has scaled it since, to {size}.")

    def release_field_ownership(self, clients: Clients, found: Json | None = None) -> None:
        found = found or fetch(clients, self.target)
        return_fields_to_owners(
            clients, self, self.target, self.patch_for(found, 0), self.value_in(found) == self.replicas, found
        )

    def paused_jobs(self, clients: Clients) -> list[Job]:
        return [job for job in self._jobs(clients) if job.metadata.annotations.get(_PAUSED_BY) == self.run]

    def _refuse_any_other(self, clients: Clients) -> None:
        kind, namespace, name = self.target
        if not is_descheduler(clients.kube.get(Deployment if kind == "Deployment" else CronJob, namespace, name)):
            raise Conflict(f"{self.target} is not a descheduler.")

    def _wait_for_the_zone(self, clients: Clients) -> None:
        def obstacle() -> str | None:
            refuse_during_shift(clients, clients.arn)
            nodes = [n for n in clients.kube.all(Node) if n.zone == self.zone and n.name not in self.excused]
            out = [node.name for node in nodes if node.cordoned or not node.ready]
            return listing(out) if len(out) > len(nodes) * CHURN else None

        timing = clients.timing
        try:
            wait_until("nodes to be Ready and schedulable", obstacle, timing.rollout_timeout, timing.poll)
        except TimedOut as error:
            raise Refused(str(error)) from None

    def _size(self, clients: Clients) -> int:
        return self.value_in(fetch(clients, self.target))

    def _jobs(self, clients: Clients) -> list[Job]:
        jobs = clients.kube.all(Job, self.target.namespace) if self.target.kind == "CronJob" else []
        return [job for job in jobs if any(owner.name == self.target.name for owner in job.metadata.owner_references)]

    def _suspend(self, clients: Clients, job: Job, run: str | None) -> None:
        patch = {"metadata": {"annotations": {_PAUSED_BY: run}}, "spec": {"suspend": bool(run)}}
        clients.kube.patch(Job, job.namespace, job.name, patch)


MarkedChange = FieldChange | PauseDescheduler  # a drill or a hold marks the object that one of these changes


class RunDescheduler(Change, tag="run-descheduler"):
    """One run of the descheduler, as a Job that its CronJob owns. So a hold pauses this run too."""

    needs: ClassVar[Needs] = (Rbac("delete", "batch", "jobs"),)
    needs_to_make: ClassVar[Needs] = (Rbac("create", "batch", "jobs"),)

    cron_job: Ref
    run: str

    @property
    def job(self) -> str:
        return f"shiftbook-descheduler-{self.run[-12:]}"

    def describe(self) -> str:
        return f"Run the descheduler {self.cron_job} once. What it evicts cannot be restored"

    def describe_undo(self) -> str:
        return f"Delete the descheduler's Job {self.job}"

    def find(self, clients: Clients) -> Job | None:
        try:
            return clients.kube.get(Job, self.cron_job.namespace, self.job)
        except NotFound:
            return None

    def is_applied(self, clients: Clients) -> bool:
        return self.find(clients) is not None

    def apply(self, clients: Clients) -> None:
        if self.is_applied(clients):
            return
        _, namespace, name = self.cron_job
        found = clients.kube.raw(CronJob, namespace, name)
        owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "uid": found["metadata"]["uid"]}
        template = found["spec"]["jobTemplate"]
        metadata = template.get("metadata", {}) | {"name": self.job, "ownerReferences": [owner | {"controller": True}]}
        clients.kube.create(Job, namespace, {"metadata": metadata, "spec": template["spec"]})

    def undo(self, clients: Clients) -> None:
        if job := self.find(clients):
            clients.kube.delete(Job, job.namespace, job.name, job.metadata.uid)
