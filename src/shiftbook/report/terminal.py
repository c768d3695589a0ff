"""Documents on a terminal."""

from itertools import pairwise

from rich.console import Console
from rich.table import Table as Grid
from rich.text import Text

from shiftbook.report.document import Code, Document, Heading, Styled, Table, printable, styled


def print_document(console: Console, document: Document) -> None:
    for before, block in pairwise([None, *document]):
        if not (isinstance(before, Heading) and isinstance(block, Heading)):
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


def _grid(table: Table) -> Grid:
    grid = Grid(box=None, pad_edge=False, header_style="dim", show_header=any(table.headers))
    rows = [[styled(cell) for cell in row] for row in table.rows]
    for index, header in enumerate(table.headers):
        widest = max(len(line) for text in [header, *(row[index].text for row in rows)] for line in text.split("\n"))
        grid.add_column(header, overflow="fold", no_wrap=widest <= 28)  # only prose wraps
    for row in rows:
        grid.add_row(*(Text(printable(cell.text), cell.style) for cell in row))
    return grid
