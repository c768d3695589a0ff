"""Documents as Markdown, for Prefect's artifacts and approval form."""

import re
from base64 import b64encode

from shiftbook.render.document import Block, Code, Document, Figure, Heading, Styled, Table, printable, styled

_MARKUP = re.compile(r"[\\`*_\[\]<>|&#~$]|^[-+=]")
_NUMBERED = re.compile(r"^(\d+)([.)])")


def to_markdown(document: Document, narrow: bool = False) -> str:
    """Returns the document as Markdown. With `narrow`, tables become lists, since Prefect's form cuts tables off."""
    return "\n\n".join(_as_list(b) if narrow and isinstance(b, Table) else _block(b) for b in document) + "\n"


def _as_list(table: Table) -> str:
    rows = [[_escape(styled(cell).text) for cell in row] for row in table.rows]
    return "\n".join((f"- **{first}**: " if first else "  - ") + " ".join(filter(None, rest)) for first, *rest in rows)


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
    return _NUMBERED.sub(r"\1\\\2", escaped)


def _block(block: Block) -> str:
    match block:
        case Heading():
            return f"### {_escape(block.text)}"
        case Styled():
            return _escape(block.text)
        case Figure():  # Prefect drops inline SVG
            return f"![{_escape(block.alt)}](data:image/svg+xml;base64,{b64encode(block.svg.encode()).decode()})"
        case Code():
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
            return f"{fence}\n{printable(block.text)}\n{fence}"
        case Table():
            rows = [list(map(_escape, block.headers)), ["---"] * len(block.headers)]
            rows += [[_escape(styled(cell).text) for cell in row] for row in block.rows]
            return "\n".join(f"| {' | '.join(row)} |" for row in rows)
