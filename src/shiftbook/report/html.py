"""Documents as one HTML page, with no script and nothing to fetch."""

from html import escape

from shiftbook.report.document import Code, Document, Heading, Styled, Table, printable, styled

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
td:not(:last-child) {{ white-space: pre }}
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


def _element(tag: str, text: str, style: str = "") -> str:
    return f'<{tag} class="{escape(style)}">{escape(printable(text))}</{tag}>'


def _block(block: Heading | Styled | Table | Code) -> str:
    match block:
        case Heading():
            return _element("h2", block.text)
        case Styled():
            return _element("p", *block)
        case Code():
            return _element("pre", block.text)
        case Table():
            rows = [[_element("th", header) for header in block.headers]]
            rows += [[_element("td", *styled(cell)) for cell in row] for row in block.rows]
            return "<table>\n" + "\n".join(f"<tr>{''.join(row)}</tr>" for row in rows) + "\n</table>"
