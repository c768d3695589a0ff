"""The shifts and the hold, read again at the end of a run. Anyone may have changed them meanwhile."""

from contextlib import suppress
from functools import partial

from msgspec import Struct

from shiftbook.changes.comments import is_incident_of
from shiftbook.changes.journal import Journals
from shiftbook.changes.lock import Holder, lock_holder
from shiftbook.changes.orphans import read_journals_and_marks
from shiftbook.errors import ApiError, Exit, ShiftbookError
from shiftbook.model.aws import Shift
from shiftbook.runtime.run import Run
from shiftbook.waiting import read_with_timeout, retrying

_ARC_TIMEOUT = 20  # seconds


class FinalState(Struct):
    """The shifts, journals and lock at the end of a run. A value is None if it was not read."""

    shifts: list[Shift] | None = None  # the cluster's
    balancers: list[Shift] = []  # the incident's
    journals: Journals | None = None
    rival: Holder | None = None  # another run that has the lock


def read_final_state(run: Run, with_arc: bool = True, with_kubernetes: bool = True) -> FinalState:
    """Reads ARC and the cluster again. What cannot be read becomes a problem of the run."""
    clients, now, read = run.clients, FinalState(), partial(retrying, first_delay=run.settings.timing.retry, retries=2)

    def from_arc() -> tuple[list[Shift], list[Shift]]:
        balancers = []
        with suppress(ApiError):
            balancers = clients.arc.confirmed_account_shifts(
                lambda shift: shift.resource != clients.arn and is_incident_of(clients.name, shift)
            )
        return read(partial(clients.arc.shifts_from_either_list, clients.arn)), balancers

    def note(what: str, error: ShiftbookError) -> None:
        run.result.note_problem(Exit.REFUSED, f"{what} could not be read again at the end. {error}")

    try:
        if with_arc:
            now.shifts, now.balancers = read_with_timeout(
                min(clients.timing.request_timeout, _ARC_TIMEOUT), "ARC", from_arc
            )
    except ShiftbookError as error:
        note("The shifts", error)
    try:
        if with_kubernetes:
            clients.reach_kubernetes()
            holder, now.journals = read(lambda: (lock_holder(clients.kube), read_journals_and_marks(clients)))
            now.rival = holder if holder and holder.run != run.id else None
    except ShiftbookError as error:
        note("The hold", error)
    return now
