"""Documents as one HTML page, with no script and nothing to fetch."""

from html import escape

from shiftbook.report.document import Block, Code, Document, Figure, Heading, Styled, Table, printable, styled

_PAGE = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }}
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 72rem; margin: 2rem auto; padding: 0 1rem }}
h2 {{ font-size: 1.1rem; margin-top: 2rem }}
h2, td {{ white-space: pre-line }}
table {{ border-collapse: collapse; width: 100% }}
th, td {{ text-align: left; vertical-align: top; padding: .4rem .8rem .4rem 0; border-bottom: 1px solid #8884 }}
td {{ overflow-wrap: break-word }} td:first-child {{ white-space: pre }} pre {{ overflow-x: auto }}
figure {{ margin: 0 }} svg {{ width: 100%; height: auto; border-radius: 6px }} p {{ overflow-wrap: anywhere }}
@media (max-width: 44rem) {{
  tr, td {{ display: block }} tr {{ padding: .5rem 0; border-bottom: 1px solid #8884 }}
  tr:first-child, td:empty {{ display: none }}
  td, td:first-child {{ border: 0; padding: 0; white-space: pre-line; overflow-wrap: anywhere }}
  td:first-child {{ font-weight: 600 }}
  td:not(:first-child, [data-label=""])::before {{ content: attr(data-label) ": "; opacity: .7 }}
  svg text {{ font-size: 24px }} svg circle {{ r: 16px }}
}}
.red {{ color: light-dark(#b3261e, #ff8a80) }} .yellow {{ color: light-dark(#8a5a00, #ffd166) }}
.green {{ color: light-dark(#1b6e3c, #7ddc9c) }} .cyan {{ color: light-dark(#0b5cad, #8ecbff) }}
.dim {{ opacity: .7 }} .bold {{ font-weight: 600 }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def to_html(title: str, document: Document) -> str:
    return _PAGE.format(title=escape(printable(title)), body="\n".join(map(_block, document)))


def _element(tag: str, text: str, style: str = "", label: str = "") -> str:
    return f'<{tag} class="{escape(style)}" data-label="{escape(label)}">{escape(printable(text))}</{tag}>'


def _block(block: Block) -> str:
    match block:
        case Heading():
            return _element("h2", block.text, block.style)
        case Styled():
            return _element("p", *block)
        case Figure():
            return f'<figure role="img" aria-label="{escape(block.alt)}">{block.svg}</figure>'
        case Code():
            return _element("pre", block.text)
        case Table():
            rows = [[_element("th", header) for header in block.headers]]
            for row in block.rows:
                cells = zip(row, block.headers, strict=True)
                rows.append([_element("td", *styled(cell), label=label) for cell, label in cells])
            return "<table>\n" + "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows) + "\n</table>"
