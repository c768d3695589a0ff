"""Changes that shift a cluster by a practice run or an FIS experiment. ARC and FIS end these by themselves."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Any, ClassVar

from shiftbook.changes.base import Change
from shiftbook.changes.comments import drill_comment
from shiftbook.changes.registration import refuse_during_shift
from shiftbook.changes.shift import ShiftCluster
from shiftbook.errors import Refused
from shiftbook.model.aws import Shift, Zone
from shiftbook.model.experiments import Key
from shiftbook.model.needs import PATCH_NODES, Iam, Needs
from shiftbook.waiting import wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

log = logging.getLogger(__name__)

PRACTICE_MINUTES = 30
STARTING_SECONDS = 180  # the load balancers' shifts are not renewed meanwhile
TO_STOP_AN_EXPERIMENT: Needs = (
    Iam("fis", "ListExperiments"),
    Iam("fis", "GetExperiment StopExperiment", "experiments"),
)
TO_START_AN_EXPERIMENT: Needs = (
    Iam("fis", "StartExperiment TagResource", "experiments"),
    Iam("iam", "CreateServiceLinkedRole", "fis service role"),
)
_SHIFT, _SHIFTED = "aws:arc:start-zonal-autoshift", "aws:arc:zonal-shift-managed-resource"


def stop_conditions(alarms: list[str]) -> list[dict[str, str]]:
    return [{"source": "aws:cloudwatch:alarm", "value": arn} for arn in alarms]


def _key_of(run: str) -> Key:
    return Key(run, {"shiftbook/run": run})


class StartPracticeRun(ShiftCluster, tag="start-practice-run"):
    needs: ClassVar[Needs] = (Iam("arc-zonal-shift", "CancelPracticeRun", "shiftable"), PATCH_NODES)
    needs_to_make: ClassVar[Needs] = (Iam("arc-zonal-shift", "StartPracticeRun", "shiftable"),)
    ends_by_itself: ClassVar[bool] = True

    id: str = ""  # once it has one, since ARC may not keep the comment

    def describe(self) -> str:
        return f"Start a practice run of {self.name}, away from {self.zone}"

    def _start(self, clients: Clients) -> None:
        self.id = clients.arc.start(self.arn, self.zone.id, self.minutes, drill_comment(self.run), practice=True).id

    def _ours(self, shifts: list[Shift]) -> Shift | None:
        by_id = (shift for shift in shifts if shift.kind == "PRACTICE_RUN" and shift.id == self.id)
        return next(by_id, None) or super()._ours(shifts)


class TemplateChange(Change):
    """The creation of an FIS template, which lasts only as long as its drill."""

    needs: ClassVar[Needs] = (
        Iam("fis", "ListExperimentTemplates"),
        Iam("fis", "DeleteExperimentTemplate", "experiments"),
    )
    needs_to_make: ClassVar[Needs] = (
        Iam("fis", "CreateExperimentTemplate TagResource", "experiments"),
        Iam("iam", "PassRole", "fis role"),
    )

    def key(self, clients: Clients) -> Key:
        raise NotImplementedError

    def request(self) -> dict[str, Any]:
        """Returns the template, as CreateExperimentTemplate takes it."""
        raise NotImplementedError

    def describe_undo(self) -> str:
        return "Delete the FIS experiment template"

    def is_applied(self, clients: Clients) -> bool:
        return clients.fis.template(self.key(clients)) is not None

    def apply(self, clients: Clients) -> None:
        clients.fis.create_template(self.key(clients), self.request())

    def undo(self, clients: Clients) -> None:
        clients.fis.delete_template(self.key(clients))


class CreateExperimentTemplate(TemplateChange, tag="create-experiment-template"):
    arn: str
    zone: Zone
    run: str
    minutes: int
    role: str
    alarms: list[str]

    def describe(self) -> str:
        return f"Create an FIS experiment template, which runs as {self.role}"

    def key(self, clients: Clients) -> Key:
        return _key_of(self.run)

    def request(self) -> dict[str, Any]:
        shift = {"duration": f"PT{self.minutes}M", "availabilityZoneIdentifier": self.zone.id}
        return {
            "description": f"shiftbook drill {self.run}",
            "roleArn": self.role,
            "stopConditions": stop_conditions(self.alarms) or [{"source": "none"}],
            "targets": {"cluster": {"resourceType": _SHIFTED, "resourceArns": [self.arn], "selectionMode": "ALL"}},
            "actions": {"shift": {"actionId": _SHIFT, "parameters": shift, "targets": {"ManagedResources": "cluster"}}},
        }


class StartExperiment(ShiftCluster, tag="start-experiment"):
    needs: ClassVar[Needs] = (*TO_STOP_AN_EXPERIMENT, PATCH_NODES)
    needs_to_make: ClassVar[Needs] = TO_START_AN_EXPERIMENT
    ends_by_itself: ClassVar[bool] = True

    def describe(self) -> str:
        return f"Start the FIS experiment, which shifts {self.name} away from {self.zone}"

    def is_applied(self, clients: Clients) -> bool:
        return not clients.fis.why_ended(_key_of(self.run))

    def apply(self, clients: Clients) -> None:
        if not self.is_applied(clients):
            refuse_during_shift(clients, self.arn)
            clients.fis.start(_key_of(self.run))

    def verify(self, clients: Clients) -> None:
        def obstacle() -> str | None:
            if why := clients.fis.why_ended(_key_of(self.run)):
                raise Refused(f"The FIS experiment made no shift: {why}")
            return None if clients.fis.read(_key_of(self.run)).status == "running" else "it is not running yet"

        wait_until("FIS to start the shift", obstacle, STARTING_SECONDS, clients.timing.poll)

    def cancel(self, clients: Clients) -> None:
        """Stops the experiment. FIS would renew a shift that was only cancelled in ARC."""
        if clients.fis.stop(_key_of(self.run)):
            log.info("Stopped the FIS experiment, and so the shift of %s away from %s.", self.name, self.zone)

    def _is_still_on(self, clients: Clients, own_list: list[Shift]) -> bool:
        return self.is_applied(clients)

    def _ours(self, shifts: list[Shift]) -> Shift | None:
        return next((s for s in shifts if s.kind == "FIS_EXPERIMENT" and s.zone_id == self.zone.id), None)
