"""What a shift overloads and what it cannot help, as `status` and an incident both show it."""

from shiftbook.model.incident import Overload, Stuck
from shiftbook.render.document import Document, Heading, Rows, Styled, Table


def describe_overloads(zone: str, overloads: list[Overload], most: int | None) -> Document:
    lines = (Styled(one.detail, "red" if one.past_a_limit else "yellow") for one in overloads[:most])
    document: Document = [Heading(f"Overloaded without {zone}, at today's size"), *lines] if overloads else []
    if most and (more := len(overloads[most:])):
        document.append(Styled(f"And {more} more, which --format json lists.", "dim"))
    return document


def describe_stuck(cannot_help: list[Stuck], most: int | None) -> Document:
    rows: Rows = []
    for stuck in cannot_help[:most]:
        rows += [[stuck.workload, stuck.problem], ["", Styled(f"Next: {stuck.next_step}", "cyan")]]
    document: Document = [Heading("What a shift cannot help"), Table(["", ""], rows)] if rows else []
    if more := len(cannot_help) - len(rows) // 2:
        document.append(Styled(f"And {more} more, which --format json lists.", "dim"))
    return document
