"""Documents on a terminal."""

import io
import os
from itertools import pairwise

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from shiftbook.render.document import Code, Document, Heading, Styled, Table, printable, styled


class SafeConsole(Console):
    def _check_buffer(self) -> None:
        # A closed terminal or pipe must not stop a run that is undoing its changes.
        try:
            self._write_buffer()
        except OSError:
            self.quiet = True
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())

    def line_of(self, *parts: tuple[str, str]) -> None:
        self.print(Text.assemble(*((printable(text), style) for text, style in parts)), soft_wrap=True)

    def document(self, document: Document) -> None:
        print_document(self, document)


def as_text(document: Document) -> str:
    text = io.StringIO()
    print_document(Console(file=text, width=120, highlight=False), document)
    return text.getvalue()


def print_document(console: Console, document: Document) -> None:
    for before, block in pairwise([None, *document]):
        if not (isinstance(before, Heading | Styled) and type(block) is type(before) and _is_bold(before, block)):
            console.print()
        match block:
            case Heading() | Styled():
                console.print(Text(printable(block.text), block.style))
            case Code():
                console.print(Text(printable(block.text), "cyan"), soft_wrap=True)  # to be pasted
            case Table():
                for segments in console.render_lines(_grid(block), console.options.update_width(console.width - 2)):
                    line = Text.assemble("  ", *((segment.text, segment.style or "") for segment in segments))
                    line.rstrip()
                    console.print(line)


def _is_bold(*blocks: object) -> bool:
    return all("bold" in getattr(block, "style", "") for block in blocks)


def _grid(table: Table) -> Grid:
    grid = Grid(box=None, pad_edge=False, header_style="dim", show_header=any(table.headers))
    rows = [[styled(cell) for cell in row] for row in table.rows]
    for index, header in enumerate(table.headers):
        widest = max(len(line) for text in [header, *(row[index].text for row in rows)] for line in text.split("\n"))
        grid.add_column(header, overflow="fold", no_wrap=widest <= 28)  # prose wraps, and names do not
    for row in rows:
        grid.add_row(*(Text(printable(cell.text), cell.style) for cell in row))
    return grid
