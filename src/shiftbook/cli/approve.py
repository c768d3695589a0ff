"""The `approve` and `reject` commands, which answer a paused run from another terminal."""

import getpass
from typing import Annotated

from cyclopts import Parameter

from shiftbook import flags
from shiftbook.cli.options import FROM_SETTINGS, Target
from shiftbook.cli.servers import prefect_server
from shiftbook.errors import BadInput, Refused, ShiftbookError
from shiftbook.runtime.console import console, tell

RunName = Annotated[str | None, Parameter(help="Its name, or either end of its id. Default: the only one waiting.")]
QuestionKey = Annotated[
    str | None,
    Parameter(help="The question, like onboard or shift. Required to approve a run's second or later question."),
]
ShowOnly = Annotated[bool, Parameter(help="Show the question, and do not answer.")]


def approve(
    run: RunName = None,
    /,
    *,
    question: QuestionKey = None,
    reason: flags.Reason = None,
    dry_run: ShowOnly = False,
    target: Target = FROM_SETTINGS,
) -> None:
    """Say yes to a run that is waiting."""
    _answer(run, question, True, reason or "", dry_run, target)


def reject(
    run: RunName = None,
    /,
    *,
    question: QuestionKey = None,
    reason: flags.Reason = None,
    dry_run: ShowOnly = False,
    target: Target = FROM_SETTINGS,
) -> None:
    """Say no to a run that is waiting."""
    _answer(run, question, False, reason or "", dry_run, target)


def _answer(run: str | None, key: str | None, approved: bool, reason: str, dry_run: bool, target: Target) -> None:
    from rich.markdown import Markdown

    from shiftbook.clients.aws import Aws

    settings = target.settings()
    with prefect_server(start=False):
        from shiftbook.orchestration.answers import open_questions, send_answer

        waiting = open_questions()
        if run:
            waiting = [q for q in waiting if run == q.name or str(q.run).startswith(run) or str(q.run).endswith(run)]
        if not waiting:
            raise Refused(f"No run{f' named {run!r}' if run else ''} is waiting for an answer.")
        if len(waiting) > 1:
            names = ", ".join(f"{question.name} ({question.run})" for question in waiting)
            raise BadInput(f"Several runs are waiting. Name one: {names}.")

        question = waiting[0]
        if key not in (None, question.key):
            raise Refused(f"{question.name} is waiting on its {question.key} question, not on {key}.")
        console().print(Markdown(question.markdown))
        if not dry_run:
            if approved and question.must_be_named and not key:  # the yes may be meant for an earlier question
                raise Refused(
                    f"Nothing was approved: {question.name} has asked more than one question. To approve the plan "
                    f"above, run: shiftbook approve {str(question.run)[-12:]} --question {question.key}"
                )
            try:
                caller = Aws.of(settings).caller()
            except ShiftbookError as error:
                caller = getpass.getuser()
                tell(f"AWS cannot say who you are, so your name is recorded as self-declared. {error}", "yellow")
            via = f"with shiftbook {'approve' if approved else 'reject'}"
            send_answer(question.run, question.key, approved, caller, reason, via)
            tell(f"{'Approved' if approved else 'Rejected'} {question.name} as {caller}.")
