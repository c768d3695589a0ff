"""What a run did. As JSON, this is the output of `--format json`."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from shiftbook import clock
from shiftbook.changes.journal import Approval, Journal
from shiftbook.drill.report import describe_limits, describe_next_step, summarise_drill, word
from shiftbook.drill.verdict import gaps_of, name_gaps, not_tested
from shiftbook.errors import Exit
from shiftbook.incident.report import describe_incident
from shiftbook.model.drill_report import DrillReport, Gap
from shiftbook.model.incident import IncidentReport
from shiftbook.render.document import Code, Document, Heading, Styled, Table
from shiftbook.text import listing, plural, sentence

_VERDICTS = {
    Exit.FINE: ("finished", "bold green"),
    Exit.FAILED: ("failed", "bold red"),
    Exit.BAD_INPUT: ("could not start", "bold red"),
    Exit.REFUSED: ("did not finish", "bold yellow"),
    Exit.NOT_RESTORED: ("has not restored everything", "bold red"),
}
GAPS = "passed with gaps"
VERDICT_STYLES = {"passed": "green", GAPS: "yellow", "stopped": "yellow", "skipped": "dim"}  # the rest are red
# Which of two endings a person must hear about first.
_GRAVITY = [Exit.FINE, Exit.REFUSED, Exit.BAD_INPUT, Exit.FAILED, Exit.NOT_RESTORED]


class StepOutcome(Struct):
    step: str
    status: Literal["done", "undone", "skipped", "planned", "left-to-you", "rejected", "failed"]
    details: list[str]
    snippet: str = ""
    notes: list[str] = []  # those of the details that are not changes


class ChangeRecord(Struct):
    change: str
    undo: str  # empty where there is none
    state: str


def changes_in(journal: Journal, cancelled: Collection[object] = ()) -> list[ChangeRecord]:
    """`cancelled` are shifts that have ended, although their undo has not finished."""
    return [
        ChangeRecord(
            entry.change.describe(),
            entry.change.describe_undo() if entry.change.reversible else "",
            "cancelled" if entry.state == "made" and entry.change in cancelled else entry.state,
        )
        for entry in journal.entries
    ]


class Result(Struct, kw_only=True):
    schema: int = 1
    flow: str
    run: str
    url: str = ""
    cluster: str = ""
    dry_run: bool = False
    started: datetime = field(default_factory=clock.now)
    outcome: Literal["passed", "failed", "aborted", "skipped", "stopped"] = "passed"
    exit_code: Exit = Exit.FINE
    problems: list[str] = []
    steps: list[StepOutcome] = []
    approvals: list[Approval] = []
    drill: DrillReport | None = None
    changes: list[ChangeRecord] = []
    not_put_back: list[str] = []
    worse: list[str] = []  # than in the zone's last drill
    report: str = ""
    summary: str = ""  # the headline, where the outcome alone would mislead
    incident: IncidentReport | None = None
    zone: str = ""
    started_by: str = ""
    reason: str = ""
    compared_with: datetime | None = None  # the start of the zone's last drill
    better: list[str] = []
    still_uneven: list[str] = []  # after a rebalance, or after restarts
    # `conclude` copies these three here, for readers of the JSON.
    verdict: str = ""
    gaps: list[Gap] = []
    not_tested: list[str] = []

    def conclude(self) -> None:
        self.verdict = verdict_of(self)
        if self.drill:
            self.zone, self.gaps, self.not_tested = self.drill.zone.name, gaps_of(self.drill), [*not_tested(self.drill)]
        if given := next((approval for approval in self.approvals if approval.approved), None):
            self.started_by, self.reason = self.started_by or given.who, self.reason or given.reason

    def note_problem(self, exit_code: Exit, message: str) -> None:
        self.problems.append(message)
        self.exit_code = max(self.exit_code, exit_code, key=_GRAVITY.index)
        if self.outcome != "aborted":
            self.outcome = "stopped" if self.exit_code == Exit.REFUSED else "failed"

    def note_side_problem(self, message: str) -> None:
        """Notes a problem that changes the exit code, but not a drill's verdict."""
        outcome = self.outcome
        self.note_problem(Exit.REFUSED, message)
        self.outcome = outcome if self.drill else self.outcome

    @property
    def headline(self) -> str:
        subject = self.flow + (f" on {self.cluster}" if self.cluster else "")
        if self.dry_run and self.exit_code == Exit.FINE:
            return f"Dry run of {subject}: nothing was changed."
        verdict, gaps = verdict_of(self), name_gaps(self.drill) if self.drill else ""
        said = f"{verdict}: {gaps}" if verdict == GAPS else f"{verdict}. {gaps}".strip()
        if self.summary and self.drill and verdict in ("passed", GAPS, "failed"):  # of a shift that `watch` followed
            return f"{self.summary} Judged as a drill, the shift {said}"
        if self.summary:
            return f"{self.summary} {gaps}".strip()
        if self.drill and self.outcome == "passed":
            return f"{sentence(subject)} {said}"
        if _was_declined_after_its_drill(self):
            passed = f"passed its drill{' with gaps' * bool(gaps)}"
            return f"{sentence(subject)} {passed}, but a later step was not approved. {gaps}".strip()
        was_cut_short = self.outcome in ("aborted", "skipped") and self.exit_code != Exit.NOT_RESTORED
        ending = f"was {self.outcome}" if was_cut_short else _VERDICTS[self.exit_code][0]
        if self.still_uneven and not self.drill:
            gaps = f"Left uneven over the zones: {listing(self.still_uneven)}."
        return f"{sentence(subject)} {ending}. {gaps}".strip()

    @property
    def limits(self) -> list[str]:
        return [f"Not tested: {line[0].lower()}{line[1:]}" for line in not_tested(self.drill)] if self.drill else []

    @property
    def message(self) -> str:
        return " ".join([self.headline, *self.warnings, *self.limits])

    @property
    def warnings(self) -> list[str]:
        """The problems, and an incident's warnings. The terminal and the notification both take them from here."""
        incident = self.incident
        if not (incident or self.flow == "watch") or self.outcome == "skipped" or self.exit_code == Exit.BAD_INPUT:
            return self.problems
        others = [*incident.dangers, *incident.warnings] if incident else []
        return [f"WARNING: {line}" for line in (*self.problems, *others)]

    @property
    def style(self) -> str:
        has_gaps = verdict_of(self) == GAPS or (self.still_uneven and self.exit_code == Exit.FINE)
        return "bold yellow" if has_gaps else _VERDICTS[self.exit_code][1]


def verdict_of(result: Result) -> str:
    """Its `outcome`, except that it tells of gaps, and that a step declined after a drill does not hide the drill."""
    if result.drill and (result.outcome == "passed" or _was_declined_after_its_drill(result)):
        return GAPS if gaps_of(result.drill) else "passed"
    return result.outcome


def _was_declined_after_its_drill(result: Result) -> bool:
    was_declined = result.exit_code == Exit.REFUSED and result.approvals and not result.approvals[-1].approved
    return bool(was_declined and result.drill and result.drill.verdict == "pass")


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
    document += [Styled(line, "red" if line.startswith("WARNING") else "") for line in result.warnings]
    document += [Styled(f"Worse than last time: {line}", "yellow") for line in result.worse]
    document += describe_limits(result.drill) if result.drill else []
    if result.not_put_back:
        document.append(Table(["Still to do"], [[entry] for entry in result.not_put_back]))
    document += describe_next_step(result.drill, result.outcome) if result.drill and not result.not_put_back else []
    return document + ([Code(f"The report: {result.report}")] if result.report else [])


def _brief(outcome: StepOutcome) -> list[str]:
    if outcome.step == "Pre-flight":
        return outcome.details[:1]
    if outcome.status in ("done", "undone") and len(outcome.details) > 1 and not outcome.snippet:
        return [f"{plural(len(outcome.details) - len(outcome.notes), 'change')}.", *outcome.notes]
    return outcome.details


def describe_approval(approval: Approval) -> str:
    if approval.identity == "none":
        return f"No: {approval.reason}"
    why = f": {approval.reason}" if approval.reason else ""
    answer = "Approved" if approval.approved else "Rejected"
    return f"{answer} by {approval.who} ({approval.identity}, {approval.via}){why}"


def _answer(approval: Approval) -> list[str | Styled]:
    return [approval.question, describe_approval(approval)]


def state_name(result: Result) -> str:
    """How the run list shows it."""
    if result.exit_code not in (Exit.FINE, Exit.REFUSED):
        return "Failed"
    if result.exit_code == Exit.FINE:
        return "PassedWithGaps" if verdict_of(result) == GAPS else _what_a_sweep_did(result) or "Completed"
    if result.approvals and not result.approvals[-1].approved:
        return {"passed": "DrillPassed", GAPS: "DrillPassedWithGaps"}.get(verdict_of(result), "Rejected")
    return "RecordNotSaved" if result.outcome == "passed" else result.outcome.title()


def _what_a_sweep_did(result: Result) -> str:
    if result.flow != "sweep" or not result.steps:
        return ""
    return "Recovered" if any(outcome.status == "undone" for outcome in result.steps) else "Warned"
