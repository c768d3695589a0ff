"""What an incident command with --all did on each cluster."""

from shiftbook.errors import Exit
from shiftbook.incident.report import IncidentReporter
from shiftbook.render.document import Document, Heading, Rows, Styled, Table
from shiftbook.render.fleet import ClusterResult, worst_code
from shiftbook.runtime.result import Result
from shiftbook.text import plural


def incident_answer(result: Result) -> ClusterResult:
    style = "" if result.exit_code == Exit.FINE else "red"
    count = f" {plural(len(result.warnings), 'message')} above." if result.warnings else ""
    return ClusterResult(result.exit_code, [Styled(result.headline + count, style)], result, result.headline)


def describe_incidents(
    headline: str,
    answers: dict[str, ClusterResult],
    results: dict[str, Result],
    not_yet_shown: dict[str, Document],
    warnings: list[str],
) -> Document:
    """Returns each cluster's details and then the table, so that the table stays on the screen."""
    document: Document = []
    for name, result in results.items():
        document += [Heading(f"Cluster {name}", "bold underline"), *not_yet_shown[name]]
        document += IncidentReporter().describe(result, brief=True)
    rows: Rows = [
        [name, str(int(answer.exit_code)), *(answer.cells or [Styled(f"WARNING: {answer.error}", "red")])]
        for name, answer in answers.items()
    ]
    style = "bold green" if worst_code(answers) == Exit.FINE else "bold red"
    document += [Heading(headline, style), Table(["Cluster", "Exit code", "Result"], rows)]
    return document + [Styled(f"WARNING: {warning}", "red") for warning in warnings]
