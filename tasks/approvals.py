"""Show, then ask. The terminal, the Prefect UI and `shiftbook approve` race; no answer means no."""

import logging
import math
import threading
import time
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime
from uuid import UUID

from prefect.exceptions import FlowPauseTimeout
from prefect.flow_runs import pause_flow_run

from shiftbook.changes.journal import Approval
from shiftbook.clients.notify import notify
from shiftbook.durations import format_duration
from shiftbook.errors import NoGo, Refused
from shiftbook.plans.plan import Plan
from shiftbook.report.document import Heading, Styled
from shiftbook.report.markdown import to_markdown
from shiftbook.report.plan import describe_plan
from shiftbook.report.result import describe_approval
from shiftbook.tasks.answers import NOBODY, PAUSE_KEY, UI, Answer, send_answer
from shiftbook.tasks.artifacts import publish
from shiftbook.tasks.run import Run

log = logging.getLogger(__name__)

_POLL = 0.25
# We answer "no" ourselves on time, because Prefect's own timeout fails the run whatever it does next.
_BACKSTOP = 60


def show(run: Run, plan: Plan) -> None:
    """Raises Refused if the plan cannot go ahead."""
    document = describe_plan(plan)
    if run.terminal:
        run.terminal.show(document)
    publish(f"{plan.key}-plan", plan.title, document)
    if plan.blockers:
        raise NoGo(" ".join(plan.blockers))


def approved(run: Run, plan: Plan) -> bool:
    approval = run.task(f"Approve: {plan.key}", lambda: _ask(run, plan), retry=False)
    run.result.approvals.append(approval)
    publish(
        f"{plan.key}-approval",
        plan.title,
        [Heading(plan.title), Styled(describe_approval(approval)), Styled(f"{approval.at:%Y-%m-%d %H:%M:%S} UTC")],
    )
    return approval.approved


def approve(run: Run, plan: Plan) -> None:
    if not approved(run, plan):
        raise NoGo(f"Not approved: {plan.title}.")


def _ask(run: Run, plan: Plan) -> Approval:
    if run.yes:
        approval = Approval(plan.title, True, run.clients.caller, "AWS caller", "with --yes", run.reason, _now())
    elif run.unattended:
        approval = Approval(
            plan.title, True, run.clients.caller, "AWS caller", "by the settings", "on schedule", _now()
        )
    elif (answer := _pause(run, plan)) is None or answer.via == NOBODY:
        waited = format_duration(run.settings.timing.approval_timeout)
        approval = Approval(plan.title, False, "", "none", NOBODY, f"nobody answered within {waited}", _now())
    elif answer.question not in ("", plan.key):
        approval = Approval(plan.title, False, "", "none", answer.via, "the answer was to another question", _now())
    else:
        approval = Approval(
            question=plan.title,
            approved=answer.decision == "approve",
            who=answer.approver,
            identity="AWS caller" if answer.via != UI and answer.approver.startswith("arn:") else "self-declared",
            via=answer.via,
            reason=answer.reason.strip(),
            at=_now(),
        )
    log.info("%s", describe_approval(approval))
    return approval


def _pause(run: Run, plan: Plan) -> Answer | None:
    timeout = run.settings.timing.approval_timeout
    audit = (run.audit or []) if plan.key in ("onboard", "shift") else []
    form = Answer.with_initial_data(description=to_markdown(describe_plan(plan) + audit, narrow=True))
    if run.terminal:
        run.terminal.ask(plan.title, plan.key)
    how = f"Resume the run, or: shiftbook approve {run.id[-12:]} --question {plan.key}"
    notify(run.settings.notify, "approval", f"Approval needed: {plan.title}", f"{how}\n{run.result.url}")
    done = threading.Event()
    relay = threading.Thread(target=copy_context().run, args=(_relay, run, plan.key, timeout, done), daemon=True)
    relay.start()
    try:
        return pause_flow_run(form, math.ceil(timeout) + _BACKSTOP, poll_interval=1, key=PAUSE_KEY + plan.key)
    except FlowPauseTimeout:
        return None
    except Exception as error:
        raise Refused(f"Prefect failed while the question was open, so the answer is no: {error!r}") from error
    finally:
        done.set()
        relay.join()  # or a late answer could land on the next question


def _relay(run: Run, question: str, timeout: float, done: threading.Event) -> None:
    """Answers the pause for the terminal, or for the clock."""
    deadline = time.monotonic() + timeout
    answer: tuple[bool, str, str, str] | None = None
    while not done.wait(_POLL):
        if not answer and run.terminal and (typed := run.terminal.answer()):
            answer = (typed[0], run.clients.caller, typed[1] or run.reason, "in the terminal")
        elif not answer and time.monotonic() >= deadline:
            answer = (False, NOBODY, NOBODY, NOBODY)
        if answer:
            with suppress(Exception):  # not paused yet, answered already, or Prefect is down
                send_answer(UUID(run.id), question, *answer)
                return


def _now() -> datetime:
    return datetime.now(UTC)
