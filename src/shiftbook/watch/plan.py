"""Decides what `watch` should do, from ARC and the journals alone. An event never decides anything."""

from typing import Literal

from shiftbook.changes.comments import drill_that_started, is_incident_of
from shiftbook.changes.experiments import StartExperiment, StartPracticeRun
from shiftbook.changes.journal import Journals
from shiftbook.model.aws import Shift
from shiftbook.runtime.plan import Plan
from shiftbook.settings.schema import WatchSettings

WatchAction = Literal["idle", "hold", "await_release", "resume_release"]


class Reaction(Plan, kw_only=True):
    """A plan that the settings approve in advance. Its steps are planned once the run has the lock."""

    cluster: str
    action: WatchAction
    zone_id: str | None

    def why_dropped(self, approved: Plan) -> str:
        assert isinstance(approved, Reaction)
        if self == approved:
            return ""
        if approved.action == "hold":
            return f"The shift on {self.cluster} ended or changed before its hold was applied, so nothing was changed."
        return f"A shift or an incident began on {self.cluster} before its hold was released, so the hold stays."


def plan_reaction(cluster: str, action: WatchAction, shift: Shift | None) -> Reaction:
    return Reaction(
        key="watch", title="", steps=[], cluster=cluster, action=action, zone_id=shift.zone_id if shift else None
    )


def is_ours(shift: Shift, cluster: str, journals: Journals | None) -> bool:
    """Tells whether Shiftbook started the shift. FIS and ARC write their own comments, so a journal may be needed."""
    changes = [entry.change for journal in (journals.readable if journals else ()) for entry in journal.to_undo]
    experimenting = shift.kind == "FIS_EXPERIMENT" and any(isinstance(c, StartExperiment) for c in changes)
    practising = shift.kind == "PRACTICE_RUN" and any(
        isinstance(c, StartPracticeRun) and c.id in ("", shift.id) for c in changes
    )
    return bool(drill_that_started(shift) or is_incident_of(cluster, shift) or experimenting or practising)


def needs_the_whole_hold(shift: Shift, settings: WatchSettings) -> bool:
    return settings.hold_rehearsals or not shift.is_rehearsal


def outranks_the_lock(shift: Shift | None, journals: Journals | None) -> bool:
    """Tells whether to take the lock by force. A drill that stops for a real shift keeps it until its zone is back."""
    drilling = journals is not None and any(journal.flow == "drill" for journal in journals.that_are("running"))
    return drilling and shift is not None and not shift.is_rehearsal


def next_action(shift: Shift | None, cluster: str, journals: Journals, settings: WatchSettings) -> WatchAction:
    if journals.incident or (shift and is_ours(shift, cluster, journals)):
        return "idle"
    holds = [journal.hold for journal in journals.holds if journal.hold]
    if shift and not any(
        hold.zone.id == shift.zone_id
        and hold.applied
        and (hold.includes_workloads or not needs_the_whole_hold(shift, settings))
        and (hold.soak or shift.is_rehearsal)
        for hold in holds
    ):
        return "hold"
    return "await_release" if holds else "resume_release" if _release_was_cut_short(journals) else "idle"


def _release_was_cut_short(journals: Journals) -> bool:
    """Tells whether a release has untried steps. An undo that was tried and failed is left to `recover`."""
    running = journals.that_are("running")
    states = {entry.state for journal in running for entry in journal.to_undo}
    return any(journal.flow == "watch" for journal in running) and bool(not states or states & {"begun", "made"})
