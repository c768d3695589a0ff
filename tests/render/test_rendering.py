import io

from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from rich.console import Console

from shiftbook.render.document import Code, Heading, Styled, Table, printable
from shiftbook.render.markdown import to_markdown
from shiftbook.render.terminal import print_document

PARSER = MarkdownIt().enable(["table", "strikethrough"])
MARKUP = st.text("\\`*_[]()<>|&#~!-+=.1:;/ab \n").filter(str.strip)


@given(MARKUP)
@example("<b>x</b> ![i](http://a/b) | &amp; ```")
@example("12. one")
def test_text_stays_text_in_markdown(text):
    tokens = PARSER.parse(to_markdown([Heading(text), Styled(text), Table(["h"], [[text]]), Code(text)]))
    inline = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inline for child in children} == {"text"}
    flat = " ".join(text.split())
    assert ["".join(child.content for child in children) for children in inline] == [flat, flat, "h", flat]
    assert tokens[-1].content == f"{text}\n"


def test_text_stays_text_on_a_terminal():
    text, file = "[red]x[/red] \x1b[2J\r:smile:", io.StringIO()
    print_document(Console(file=file, width=80), [Styled(text), Table(["h"], [[text]]), Code(text)])
    assert "\x1b" not in file.getvalue()
    assert file.getvalue().count(printable(text)) == 3
