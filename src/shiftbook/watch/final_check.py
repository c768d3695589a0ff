"""Corrects the result of a reaction by what the cluster says at its end."""

from shiftbook.errors import Exit
from shiftbook.hold.final_state import read_final_state
from shiftbook.model.aws import Shift, Zone
from shiftbook.runtime.run import Run


def check_hold(run: Run, shift: Shift) -> None:
    """Corrects the result if another run has released the hold since."""
    journals = read_final_state(run, with_arc=False).journals
    if journals and not any(journal.hold and journal.hold.zone.id == shift.zone_id for journal in journals.holds):
        run.result.summary = f"Cluster {run.clients.name} is not held for {shift}."
        run.result.note_problem(Exit.REFUSED, "Another run has released the hold.")


def check_release(run: Run, zone: Zone | None) -> None:
    """Writes the summary of a release from the journals that are left."""
    if (journals := read_final_state(run, with_arc=False).journals) is None:
        return
    name, partly = run.clients.name, any(j.to_undo and j.flow == "watch" for j in journals.that_are("running"))
    released = "partly released" if partly or run.result.not_put_back else "released"
    if journals.holds:
        state = "is still held" if journals.hold_has_changes else "is still being watched"
        run.result.summary = f"Cluster {name} {state}."
    elif zone and run.engines and not any(engine.journal.entries for engine in run.engines):
        run.result.summary = f"{zone} is back in {name}."
    elif zone and run.engines:
        run.result.summary = f"{zone} is back in {name}, and the hold is {released}."
    else:
        run.result.summary = f"The hold on cluster {name} is {released}."
