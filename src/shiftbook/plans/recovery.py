"""Undoing what dead runs left, as it is shown for approval."""

from shiftbook.changes.journal import Journal, Journals
from shiftbook.errors import Exit
from shiftbook.plans.plan import Plan, Step, UndoPlan


class Recovery(UndoPlan, kw_only=True):
    has_kubernetes: bool
    problems: list[tuple[Exit, str]]

    def is_as_approved(self, approved: Plan) -> bool:
        """There may be less to do: a dead drill's shift expires by itself."""
        assert isinstance(approved, Recovery)
        made_up = {journal.name for journal in approved.journals if journal.owner == "unknown"}
        return self.has_kubernetes and all(one in approved.journals or one.name in made_up for one in self.journals)


def plan_recovery(cluster: str, made_up: list[Journal], stored: Journals | str) -> Recovery:
    """`stored` is a text if the journals could not be read, and says why."""
    if isinstance(stored, str):
        why = f"The journals cannot be read, so only a drill's shift can be found. {stored}"
        dead, problems = made_up, [(Exit.REFUSED, why)]
    else:
        dead, problems = made_up + stored.that_are("running"), [(Exit.NOT_RESTORED, why) for why in stored.unreadable]
    steps = [
        Step(
            name=f"Undo {journal.flow} {journal.run[-12:]}",
            changes=[entry.change for entry in journal.to_undo],
            skipped="" if journal.to_undo else "It left only its journal.",
            notes=[f"Last time: {entry.note}" for entry in journal.to_undo if entry.note],
        )
        for journal in dead
    ]
    return Recovery(
        key="recover",
        title=f"Recover {cluster}",
        steps=steps,
        always_acts=True,
        journals=dead,
        has_kubernetes=not isinstance(stored, str),
        problems=problems,
    )
