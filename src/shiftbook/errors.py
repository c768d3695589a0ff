"""Expected failures. Each has a message for a person and an exit code."""

from enum import IntEnum


class Exit(IntEnum):
    FINE = 0
    FAILED = 1
    BAD_INPUT = 2
    REFUSED = 3
    NOT_RESTORED = 4


class ShiftbookError(Exception):
    exit_code = Exit.REFUSED


class BadInput(ShiftbookError):
    exit_code = Exit.BAD_INPUT


class UnusableSettingsFile(BadInput):
    def __init__(self, message: str, apparent: dict[str, str], is_a_fleet: bool = False) -> None:
        super().__init__(message)
        self.is_a_fleet = is_a_fleet
        self.apparent = apparent  # the `cluster` and `region` that seem to be meant, for a suggested command


class Refused(ShiftbookError):
    """A safety rule or a person said no."""


class NoGo(Refused):
    """The run was skipped before it disturbed anything."""


class Rejected(NoGo):
    """The answer was no, or there was none."""


class ShiftEnded(Refused):
    """The shift expired, or someone else ended it."""


class Aborted(ShiftbookError):
    """A drill did harm, and was ended early."""

    exit_code = Exit.FAILED


class Displaced(ShiftbookError):
    """Another run took this run's lock or shift, so this run must begin nothing more."""


class Conflict(ShiftbookError):
    """A target holds a value that this run neither found nor wrote."""


class TimedOut(ShiftbookError):
    pass


class ApiError(ShiftbookError):
    """AWS or Kubernetes said no. `reason` is the service's own word for why."""

    def __init__(self, message: str, status: int = 0, reason: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason

    @property
    def is_about_another_shift(self) -> bool:
        """Whether a shift exists already.

        ARC also refuses a practice run with a conflict, for its alarms or windows.
        """
        return self.status == 409 and not self.reason.startswith("Practice")

    @property
    def is_about_registration(self) -> bool:
        """Whether ARC does not know the resource. It answers 403 then, but IAM's own refusals say "not authorized"."""
        return self.reason == "AccessDeniedException" and "not authorized" not in str(self)


class Transient(ApiError):
    """The only kind of error that is retried."""

    retried = False  # whoever owned its retries has given up
    retry_after = 0  # seconds, if the server asked for a pause


class Denied(ApiError):
    pass


class LoggedOut(ApiError):
    """The credentials have ended. That says nothing of what they may do, so it is no `Denied`."""

    def __init__(self, why: str, status: int = 0, reason: str = "") -> None:
        super().__init__(f"{why} Log in again.", status, reason)
        self.why = why


class Unchecked(ApiError):
    """IAM cannot be reached, or its answer cannot be believed."""

    IN_DOUBT = "in doubt"


class NotFound(ApiError):
    pass


def describe_error(error: object) -> str:
    """Returns the error as a sentence. An error that is not ours needs its type to make sense."""
    return str(error) if isinstance(error, ShiftbookError) else repr(error)
