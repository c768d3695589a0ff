"""The plan of a recovery: the undo of what dead runs left, as it is shown for approval."""

from collections.abc import Mapping

from shiftbook.changes.journal import Journal, Journals, key_of
from shiftbook.errors import Exit
from shiftbook.runtime.plan import Plan, Step, UndoPlan

_STAYS = "That is an incident: the drill's changes are held, and its load balancers stay shifted for as long."


class Recovery(UndoPlan, kw_only=True):
    has_kubernetes: bool
    problems: list[tuple[Exit, str]]
    taken_over: set[str]  # journals' names

    def is_as_approved(self, approved: Plan) -> bool:
        """Returns whether the plan does nothing new. It may do less, as a dead drill's shift expires."""
        assert isinstance(approved, Recovery)
        made_up = {journal.name for journal in approved.journals if journal.owner == "unknown"}
        shown = all(one in approved.journals or one.name in made_up for one in self.journals)
        return self.has_kubernetes and shown and approved.taken_over <= self.taken_over


def plan_recovery(cluster: str, made_up: list[Journal], stored: Journals | str, taken: Mapping[str, str]) -> Recovery:
    """Returns the plan.

    `stored` is the reason if no journal could be read. `taken` are drills that became incidents.
    """
    if isinstance(stored, str):
        why = f"The journals cannot be read, so only a drill's shift can be found. {stored}"
        dead, problems = made_up, [(Exit.REFUSED, why)]
    else:
        lasting = stored.lasting
        dead, problems = made_up + stored.that_are("running"), [(Exit.NOT_RESTORED, why) for why in stored.unreadable]
        # A run that slept can have begun a change that another has made since, and keeps.
        for entry in (entry for journal in dead for entry in journal.to_undo if entry.state == "begun"):
            if key_of(entry.change) in lasting:
                entry.close_as_never_made()
    steps = [
        Step(name=f"Keep {journal.flow} {journal.run[-12:]}", skipped=f"{taken[journal.name]} {_STAYS}")
        if journal.name in taken
        else Step(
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
        taken_over=set(taken),
    )
