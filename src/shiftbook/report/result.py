"""What a run did. As JSON, this is the output of `--format json`."""

from typing import Literal

from msgspec import Struct

from shiftbook.changes.journal import Approval
from shiftbook.durations import format_duration
from shiftbook.errors import Exit
from shiftbook.observe.measure import DrillReport, Fate
from shiftbook.report.document import Code, Document, Heading, Styled, Table
from shiftbook.text import listing

_VERDICTS = {
    Exit.FINE: ("finished", "bold green"),
    Exit.FAILED: ("failed", "bold red"),
    Exit.BAD_INPUT: ("could not start", "bold red"),
    Exit.REFUSED: ("did not finish", "bold yellow"),
    Exit.NOT_PUT_BACK: ("has not put everything back", "bold red"),
}
_STYLES = {
    "done": "green",
    "undone": "green",
    "pass": "green",
    "fine": "green",
    "fail": "red",
    "failed": "red",
    "down": "red",
    "skipped": "dim",
    "planned": "",
    "not-applicable": "dim",
}
# Which of two endings a person must hear about first.
_GRAVITY = [Exit.FINE, Exit.REFUSED, Exit.BAD_INPUT, Exit.FAILED, Exit.NOT_PUT_BACK]


class Outcome(Struct):
    step: str
    status: Literal["done", "undone", "skipped", "planned", "left-to-you", "rejected", "failed"]
    details: list[str]
    snippet: str = ""


class Result(Struct, kw_only=True):
    schema: int = 1
    flow: str
    run: str
    url: str = ""
    cluster: str = ""
    dry_run: bool = False
    exit_code: Exit = Exit.FINE
    problems: list[str] = []
    steps: list[Outcome] = []
    approvals: list[Approval] = []
    drill: DrillReport | None = None
    not_put_back: list[str] = []

    def note_problem(self, exit_code: Exit, message: str) -> None:
        self.problems.append(message)
        self.exit_code = max(self.exit_code, exit_code, key=_GRAVITY.index)

    @property
    def headline(self) -> str:
        subject = self.flow + (f" on {self.cluster}" if self.cluster else "")
        if self.dry_run and self.exit_code == Exit.FINE:
            return f"Dry run of {subject}: nothing was changed."
        return f"{subject[0].upper()}{subject[1:]} {_VERDICTS[self.exit_code][0]}."


def describe_result(result: Result, brief: bool = False) -> Document:
    """`brief` is for someone who has just watched each change go by."""
    document: Document = []
    if result.steps and not result.dry_run:
        rows: list[list[str | Styled]] = [
            ["" if index else outcome.step, "" if index else _word(outcome.status), detail]
            for outcome in result.steps
            for index, detail in enumerate(_brief(outcome) if brief else outcome.details)
        ]
        document += [Heading("Steps"), Table(["Step", "Result", "Details"], rows)]
        document += [Code(outcome.snippet) for outcome in result.steps if outcome.snippet]
    if result.approvals and not brief:
        document += [Heading("Approvals"), Table(["Question", "Answer"], [_answer(a) for a in result.approvals])]
    if result.drill:
        document += _describe_drill(result.drill)
    document.append(Heading(result.headline, _VERDICTS[result.exit_code][1]))
    document += [Styled(problem) for problem in result.problems]
    if result.not_put_back:
        document.append(Table(["Still to do"], [[entry] for entry in result.not_put_back]))
    return document


def _brief(outcome: Outcome) -> list[str]:
    if outcome.step == "Pre-flight":
        return outcome.details[:1]
    if outcome.status in ("done", "undone") and len(outcome.details) > 1 and not outcome.snippet:
        return [f"{len(outcome.details)} changes."]
    return outcome.details


def _word(word: str) -> Styled:
    return Styled("n/a" if word == "not-applicable" else word.replace("-", " "), _STYLES.get(word, "yellow"))


def describe_approval(approval: Approval) -> str:
    if approval.identity == "none":
        return f"No: {approval.reason}"
    why = f": {approval.reason}" if approval.reason else ""
    answer = "Approved" if approval.approved else "Rejected"
    return f"{answer} by {approval.who} ({approval.identity}, {approval.via}){why}"


def _answer(approval: Approval) -> list[str | Styled]:
    return [approval.question, describe_approval(approval)]


def _describe_drill(drill: DrillReport) -> Document:
    states = [fate.state for fate in drill.workloads]
    counts = f"{states.count('down')} down, {states.count('short')} short, {states.count('fine')} fine"
    shown = [fate for fate in drill.workloads if fate.state != "fine" or fate.pending or fate.desired != fate.before]
    document: Document = [
        Heading(f"{format_duration(drill.seconds)} without {drill.zone}: {counts}"),
        Table(["Check", "Result", "Details"], [[c.name, _word(c.result), c.detail] for c in drill.checks]),
    ]
    if shown:
        document.append(Table(["", "Workload", "Ready", "Why"], [_fate(fate) for fate in shown]))
        document.append(Styled("Ready: before the shift → outside the zone during it → afterwards.", "dim"))
    if drill.no_pod_outside:
        document.append(Styled(f"No pod outside {drill.zone.name}: {listing(drill.no_pod_outside, most=30)}."))
    return document


def _fate(fate: Fate) -> list[str | Styled]:
    why = (
        [f"Scaled to {fate.desired}, with {fate.ready} Ready."]
        if fate.desired > fate.before and fate.desired > fate.after
        else []
    )
    if fate.state != "fine":
        why.append(f"Needs {fate.minimum if fate.state == 'down' else fate.floor} outside the zone.")
        why.append("Expected." if fate.expected else "" if fate.protected else "Not protected.")
    if fate.pending:
        reason = fate.why_pending.partition("available: ")[2] or fate.why_pending or "no reason given yet"
        why.append(f"{fate.pending} Pending: {reason}.")
    return [
        Styled(fate.state.upper(), _STYLES.get(fate.state, "yellow")),
        f"{fate.namespace}/{fate.name}",
        f"{fate.before} → {fate.outside} → {fate.after}",
        " ".join(filter(None, why)),
    ]
