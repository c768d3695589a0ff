"""What a run did. As JSON, this is the output of `--format json`."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct, field

from shiftbook.changes.journal import Approval
from shiftbook.errors import Exit
from shiftbook.observe.findings import DrillReport
from shiftbook.report.document import Code, Document, Heading, Styled, Table
from shiftbook.report.drill import summarise_drill, word
from shiftbook.report.incident import IncidentReport, describe_incident
from shiftbook.text import sentence

_VERDICTS = {
    Exit.FINE: ("finished", "bold green"),
    Exit.FAILED: ("failed", "bold red"),
    Exit.BAD_INPUT: ("could not start", "bold red"),
    Exit.REFUSED: ("did not finish", "bold yellow"),
    Exit.NOT_RESTORED: ("has not restored everything", "bold red"),
}
# Which of two endings a person must hear about first.
_GRAVITY = [Exit.FINE, Exit.REFUSED, Exit.BAD_INPUT, Exit.FAILED, Exit.NOT_RESTORED]


class Outcome(Struct):
    step: str
    status: Literal["done", "undone", "skipped", "planned", "left-to-you", "rejected", "failed"]
    details: list[str]
    snippet: str = ""


class Made(Struct):
    change: str
    undo: str  # empty where there is none
    state: str


class Result(Struct, kw_only=True):
    schema: int = 1
    flow: str
    run: str
    url: str = ""
    cluster: str = ""
    dry_run: bool = False
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    outcome: Literal["passed", "failed", "aborted", "skipped", "stopped"] = "passed"
    exit_code: Exit = Exit.FINE
    problems: list[str] = []
    steps: list[Outcome] = []
    approvals: list[Approval] = []
    drill: DrillReport | None = None
    changes: list[Made] = []
    not_put_back: list[str] = []
    worse: list[str] = []  # than in the zone's last drill
    report: str = ""
    summary: str = ""  # the headline, where the outcome alone would mislead
    incident: IncidentReport | None = None

    def note_problem(self, exit_code: Exit, message: str) -> None:
        self.problems.append(message)
        self.exit_code = max(self.exit_code, exit_code, key=_GRAVITY.index)
        if self.outcome != "aborted":
            self.outcome = "stopped" if self.exit_code == Exit.REFUSED else "failed"

    @property
    def headline(self) -> str:
        subject = self.flow + (f" on {self.cluster}" if self.cluster else "")
        if self.dry_run and self.exit_code == Exit.FINE:
            return f"Dry run of {subject}: nothing was changed."
        if self.summary:
            return self.summary
        verdict = _VERDICTS[self.exit_code][0]
        if self.outcome in ("aborted", "skipped") and self.exit_code != Exit.NOT_RESTORED:
            verdict = f"was {self.outcome}"
        elif self.drill and self.exit_code == Exit.FINE:
            verdict = "passed"
        return f"{sentence(subject)} {verdict}."

    @property
    def message(self) -> str:
        return " ".join([self.headline, *self.problems])

    @property
    def style(self) -> str:
        return _VERDICTS[self.exit_code][1]


def describe_result(result: Result, brief: bool = False) -> Document:
    """`brief` is for someone who has just watched each change go by."""
    document: Document = []
    if result.steps and not result.dry_run:
        rows: list[list[str | Styled]] = [
            ["" if index else outcome.step, "" if index else word(outcome.status), detail]
            for outcome in result.steps
            for index, detail in enumerate(_brief(outcome) if brief else outcome.details)
        ]
        document += [Heading("Steps"), Table(["Step", "Result", "Details"], rows)]
        document += [Code(outcome.snippet) for outcome in result.steps if outcome.snippet]
    if result.approvals and not brief:
        document += [Heading("Approvals"), Table(["Question", "Answer"], [_answer(a) for a in result.approvals])]
    if result.drill:
        document += summarise_drill(result.drill)
    if result.incident:
        document += describe_incident(result.incident, brief)
    document.append(Heading(result.headline, result.style))
    document += [Styled(problem) for problem in result.problems]
    document += [Styled(f"Worse than last time: {line}", "yellow") for line in result.worse]
    if result.not_put_back:
        document.append(Table(["Still to do"], [[entry] for entry in result.not_put_back]))
    return document + ([Code(f"The report: {result.report}")] if result.report else [])


def _brief(outcome: Outcome) -> list[str]:
    if outcome.step == "Pre-flight":
        return outcome.details[:1]
    if outcome.status in ("done", "undone") and len(outcome.details) > 1 and not outcome.snippet:
        return [f"{len(outcome.details)} changes."]
    return outcome.details


def describe_approval(approval: Approval) -> str:
    if approval.identity == "none":
        return f"No: {approval.reason}"
    why = f": {approval.reason}" if approval.reason else ""
    answer = "Approved" if approval.approved else "Rejected"
    return f"{answer} by {approval.who} ({approval.identity}, {approval.via}){why}"


def _answer(approval: Approval) -> list[str | Styled]:
    return [approval.question, describe_approval(approval)]
