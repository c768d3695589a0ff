"""The change that runs one of a team's own steps.

A journal is input, so the change has only the step's name. The commands come from this machine's settings.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar

from shiftbook.changes.base import Change
from shiftbook.changes.comments import is_still_a_drills
from shiftbook.changes.step_process import MOST_OUTPUT, Output, as_variable, run_program, why_unusable
from shiftbook.changes.zone import still_away, wait_for_late_cordon
from shiftbook.errors import NoGo, Refused, ShiftbookError
from shiftbook.model.aws import Zone
from shiftbook.settings.schema import During, Settings, StepSettings
from shiftbook.settings.sources import STEP_PREFIX, home
from shiftbook.waiting import check_may_write, wait_until

if TYPE_CHECKING:
    from shiftbook.clients.connection import Clients

_MOST_TEXT = 1024  # bytes of a reason or a run's id
_SHORTEST_SECRET = 20  # AWS's are longer. Hiding a dummy one, like "test", would damage the output
# The last would make a step that uses Prefect, as `shiftbook` does, take itself for this flow run.
_NOT_INHERITED = (
    STEP_PREFIX,
    *("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"),
    *("AWS_CREDENTIAL_EXPIRATION", "AWS_ACCOUNT_ID"),
    "PREFECT__",
)


class RunTeamStep(Change, tag="run-team-step"):
    slow_to_undo: ClassVar[bool] = True

    name: str
    during: During
    zone: Zone
    run: str
    has_undo: bool
    is_rehearsal: bool = False
    reason: str = ""
    excused: list[str] = []  # the zone's nodes that were cordoned before the shift
    output: str = ""  # this and the next are set when the step runs
    has_finished: bool = False  # with success

    @property
    def reversible(self) -> bool:  # type: ignore[override]
        return self.has_undo

    def describe(self) -> str:
        return f'Run the step "{self.name}" for {self.zone}'

    def describe_undo(self) -> str:
        return f'Undo the step "{self.name}" for {self.zone}'

    def is_applied(self, clients: Clients) -> bool:
        return False  # only the journal can tell

    def apply(self, clients: Clients, meanwhile: Callable[[], None] = lambda: None) -> None:
        step = self._in_settings(clients)
        self._execute(clients, step, meanwhile, is_undo=False)
        self.has_finished = True

    def undo(self, clients: Clients, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Runs the step's undo. The caller waits for the zone first."""
        step = self.check_can_undo(clients)
        try:
            self._execute(clients, step, meanwhile, is_undo=True)
        except NoGo as error:  # the undo has failed, which is not the same as being unsafe
            raise ShiftbookError(str(error)) from None

    def check_can_undo(self, clients: Clients) -> StepSettings:
        if why := self.why_no_undo(clients.settings):
            raise ShiftbookError(f"{why} Use a machine whose settings have that undo.")
        return self._in_settings(clients)

    def why_no_undo(self, settings: Settings) -> str:
        if (step := settings.step_named(self.name)) and step.undo:
            return ""
        lacks = f'give the step "{self.name}" no undo' if step else f'have no step "{self.name}"'
        return f"This machine's settings {lacks}."

    def wait_for_zone(self, clients: Clients) -> None:
        """Waits until the zone is back. Raises Refused during a real shift, which may last for days."""
        zone = clients.zone(self.zone.id)

        def obstacle() -> str | None:
            shifts = [shift for shift in clients.arc.active_shifts(clients.arn) if shift.zone_id == zone.id]
            for shift in shifts:
                if not (shift.is_rehearsal or is_still_a_drills(shift)):
                    raise Refused(f"A step is undone only once its zone is back, and the cluster has {shift}.")
            return "ARC still lists its shift" if shifts else still_away(clients.kube, zone.name, self.excused)

        wait_for_late_cordon(clients, zone, self.excused)
        wait_until(f"{zone.name} to return", obstacle, clients.timing.zone_timeout, clients.timing.poll)

    def _in_settings(self, clients: Clients) -> StepSettings:
        if not (step := clients.settings.step_named(self.name)):
            raise NoGo(f'This machine\'s settings have no step "{self.name}".')
        return step

    def _execute(self, clients: Clients, step: StepSettings, meanwhile: Callable[[], None], is_undo: bool) -> None:
        variables = self._variables(clients, step)
        keys = (variables.get(name, "") for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"))
        secrets = [key for key in keys if len(key) >= _SHORTEST_SECRET]
        label = f'The undo of "{step.name}"' if is_undo else f'The step "{step.name}"'
        stdout, stderr = Output(label, secrets), Output(f"{label} (stderr)", secrets)
        command = step.undo if is_undo and step.undo else step.run

        def note_output() -> None:
            if not is_undo:
                self.output = stdout.whole_lines or self.output
            meanwhile()

        check_may_write(label)
        try:
            run_program(command, step.file.parent, variables, step.timeout, stdout, stderr, note_output)
        finally:
            if not is_undo:  # a second try may find its work done, and print nothing
                self.output = stdout.text or self.output

    def _variables(self, clients: Clients, step: StepSettings) -> dict[str, str]:
        """Returns the step's environment. The journal's text is only ever the value of a documented variable."""
        zone, settings = clients.zone(self.zone.id), clients.settings
        told = {
            "NAME": step.name,
            "DURING": self.during,
            "REHEARSAL": str(self.is_rehearsal).lower(),
            "CLUSTER": clients.name,
            "ZONE": zone.name,
            "ZONE_ID": zone.id,
            "RUN": as_variable(self.run, _MOST_TEXT),
            "REASON": as_variable(self.reason, _MOST_TEXT),
            "OUTPUT": as_variable(self.output, MOST_OUTPUT),
            "ROLE_ARN": settings.role_arn or "",
        }
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)},
            **{STEP_PREFIX + name: value for name, value in told.items()},
            **_aws_variables(clients),
            "PWD": str(step.file.parent),
            "SHIFTBOOK_CONFIG": str(step.file),
            "SHIFTBOOK_HOME": str(home()),
            "SHIFTBOOK_CLUSTER": settings.name or "",
            "SHIFTBOOK_REGION": "" if settings.clusters else clients.aws.region,  # a fleet may span Regions
        }


def unusable_programs(step: StepSettings) -> list[str]:
    """Returns why this machine could not start the step or its undo, without starting either."""
    return [why for program in step.programs if (why := why_unusable(program, step.file.parent))]


def _aws_variables(clients: Clients) -> dict[str, str]:
    """Returns the run's own credentials and Region. With the machine's, a step could act on another account."""
    aws, settings = clients.aws, clients.settings
    keys = aws.credentials()
    variables = {
        "AWS_ACCESS_KEY_ID": keys.access_key,
        "AWS_SECRET_ACCESS_KEY": keys.secret_key,
        "AWS_SESSION_TOKEN": keys.token,
        # A profile may also name an endpoint. But some SDKs prefer a profile to keys, and would then skip the role.
        "AWS_PROFILE": None if settings.role_arn else settings.profile or os.environ.get("AWS_PROFILE"),
        "AWS_REGION": aws.region,
        "AWS_DEFAULT_REGION": aws.region,
    }
    return {name: value for name, value in variables.items() if value}
