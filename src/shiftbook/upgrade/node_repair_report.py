"""How the managed node groups are repaired today, for people and as JSON."""

from shiftbook.model.groups import NodeGroup
from shiftbook.render.document import Document, Rows, Styled, Table
from shiftbook.runtime.plan import Plan


def repair_json(groups: list[NodeGroup], plan: Plan) -> dict[str, object]:
    notes = [note for step in plan.steps for note in step.notes] + plan.notes
    return {"schema": 1, "node_groups": {group.name: group.repair for group in groups}, "notes": notes}


def describe_repair(plan: Plan) -> Document:
    """Returns a table of the groups, from a plan that changes nothing."""
    rows: Rows = [[step.name, " ".join([step.skipped.removeprefix("It stays: "), *step.notes])] for step in plan.steps]
    return [Table(["", "Repair"], rows), *map(Styled, plan.notes)]
