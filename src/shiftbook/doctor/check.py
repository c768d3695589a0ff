"""The types of a check and of what it is given."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from shiftbook.clients.aws_errors import EXPIRED
from shiftbook.clients.connection import Clients
from shiftbook.doctor.report import Line
from shiftbook.errors import ApiError, Denied, LoggedOut, ShiftbookError, TimedOut, Transient
from shiftbook.permissions.roles import Role
from shiftbook.settings import Settings
from shiftbook.suggested_command import suggest

LOG_IN = "Log in, and check `profile` and `role_arn` in the settings."


class CheckedMachine(NamedTuple):
    clients: Clients
    settings: Settings
    roles: list[Role]
    may_notify: bool

    @property
    def shifts(self) -> bool:
        return "drill" in self.roles or "incident" in self.roles

    @property
    def permissions(self) -> str:
        return suggest(f"permissions {' '.join(self.roles)}")


class NotSetUp(Exception):
    """The signal that a check has nothing to look at. The headline names such checks."""


Examine = Callable[[CheckedMachine], Iterable[Line]]


class DoctorCheck(NamedTuple):
    name: str
    examine: Examine
    if_unreachable: str = ""  # the fix, where reaching a service is the very thing that is checked

    def line_for(self, error: BaseException, machine: CheckedMachine) -> Line:
        """Returns the line for a check that raised.

        A check that only depends on what has failed is unknown, so that one cause gives one failure.
        """
        said = str(error) if isinstance(error, ShiftbookError) else f"Shiftbook failed: {error!r}"
        has_expired = isinstance(error, LoggedOut) or (isinstance(error, Transient) and error.reason in EXPIRED)
        if has_expired or (isinstance(error, Denied) and not error.status):
            return Line(self.name, "fail" if self.name == "Credentials" else "unknown", said, LOG_IN)
        if isinstance(error, Denied):
            fix = f"Grant what `{machine.permissions}` prints."
            return Line(self.name, "fail" if self.if_unreachable else "unknown", said, fix)
        if isinstance(error, Transient) and error.status:
            return Line(self.name, "unknown", said, "Run this again.")
        if self.if_unreachable and isinstance(error, ApiError | TimedOut):
            return Line(self.name, "fail", said, self.if_unreachable)
        return Line(self.name, "unknown", said, "Cure any line that fails, and run this again.")


def verdict(check: str, problems: Iterable[str], fix: str, otherwise: str) -> Line:
    said = " ".join(problems)
    return Line(check, "fail", said, fix) if said else Line(check, "pass", otherwise)
