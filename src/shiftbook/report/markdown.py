"""Documents as Markdown, for Prefect's artifacts and approval form."""

import re

from shiftbook.report.document import Code, Document, Heading, Styled, Table, printable, styled

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~$]|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])")


def to_markdown(document: Document) -> str:
    return "\n\n".join(map(_block, document)) + "\n"


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
    return _NUMBERED.sub(r"\1\\\2", escaped)


def _block(block: Heading | Styled | Table | Code) -> str:
    match block:
        case Heading():
            return f"### {_escape(block.text)}"
        case Styled():
            return _escape(block.text)
        case Code():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            return f"{fence}\n{printable(block.text)}\n{fence}"
        case Table():
            rows = [list(map(_escape, block.headers)), ["---"] * len(block.headers)]
            rows += [[_escape(styled(cell).text) for cell in row] for row in block.rows]
            return "\n".join(f"| {' | '.join(row)} |" for row in rows)
