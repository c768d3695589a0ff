"""Whether a machine is ready. As JSON, this is the output of `doctor --format json`."""

from collections import Counter
from typing import Literal

from msgspec import Struct, field

from shiftbook.errors import Exit
from shiftbook.render.document import Document, Heading, Rows, Styled, Table
from shiftbook.render.fleet import ClusterResult
from shiftbook.text import listing, plural

COLUMNS = ["Verdict", "Needs attention"]
_STYLES = {"pass": "green", "fail": "red", "unknown": "yellow"}


class Line(Struct):
    check: str
    result: Literal["pass", "fail", "unknown"]
    detail: str
    fix: str = field(default="", name="cure")

    def __str__(self) -> str:
        return f"{self.check}: {self.detail} {self.fix}".strip()


class Checkup(Struct, kw_only=True):
    schema: int = 1
    cluster: str
    roles: list[str]
    lines: list[Line]
    not_set_up: list[str] = []  # what was not checked, because it is not set up

    @property
    def exit_code(self) -> Exit:
        results = {line.result for line in self.lines}
        return Exit.FAILED if "fail" in results else Exit.REFUSED if "unknown" in results else Exit.FINE

    @property
    def headline(self) -> str:
        verdict = {Exit.FINE: "Ready", Exit.FAILED: "Not ready", Exit.REFUSED: "Not known to be ready"}[self.exit_code]
        counts = Counter[str](line.result for line in self.lines)
        rest = [
            f"{counts[result]} {said}"
            for result, said in (("fail", "failed"), ("unknown", "unknown"))
            if counts[result]
        ]
        tally = ", ".join([f"{plural(counts['pass'], 'check')} passed", *rest])
        left_out = f" Not set up, so not checked: {listing(self.not_set_up)}." if self.not_set_up else ""
        return f"{verdict} for {listing(self.roles)}{f' on {self.cluster}' if self.cluster else ''}: {tally}.{left_out}"

    @property
    def style(self) -> str:
        return {Exit.FINE: "green", Exit.FAILED: "red", Exit.REFUSED: "yellow"}[self.exit_code]


def describe_checkup(checkup: Checkup) -> Document:
    rows: Rows = [
        [
            line.check,
            Styled(line.result, _STYLES[line.result]),
            line.detail + (f"\nCure: {line.fix}" if line.fix else ""),
        ]
        for line in checkup.lines
    ]
    return [Table(["Check", "Result", "Details"], rows), Heading(checkup.headline, f"bold {checkup.style}")]


def checkup_answer(checkup: Checkup) -> ClusterResult:
    attention = "\n".join(f"{line.check}: {line.result}" for line in checkup.lines if line.result != "pass")
    return ClusterResult(
        checkup.exit_code, [Styled(checkup.headline, checkup.style), attention], checkup, checkup.headline
    )
