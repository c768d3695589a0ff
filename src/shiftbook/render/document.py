"""The document model: a list of blocks of plain text. Renderers add all markup, so text stays text."""

import re
from typing import NamedTuple

_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class Styled(NamedTuple):
    text: str
    style: str = ""  # a terminal style; other renderers may ignore it


class Heading(NamedTuple):
    text: str
    style: str = "bold"


Row = list[str | Styled]
Rows = list[Row]


class Table(NamedTuple):
    headers: list[str]
    rows: Rows


class Code(NamedTuple):
    text: str


class Figure(NamedTuple):
    svg: str  # built by Shiftbook, with its text escaped
    alt: str


Block = Heading | Styled | Table | Code | Figure
Document = list[Block]


def printable(text: str) -> str:
    """Returns the text without the control characters that could redraw a terminal."""
    return _UNPRINTABLE.sub(" ", text)


def styled(cell: str | Styled) -> Styled:
    return cell if isinstance(cell, Styled) else Styled(cell)
