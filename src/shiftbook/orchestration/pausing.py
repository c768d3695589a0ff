"""A question under Prefect. The terminal, the UI and `shiftbook approve` race."""

import math
import threading
import time
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime
from uuid import UUID

from prefect.exceptions import FlowPauseTimeout
from prefect.flow_runs import pause_flow_run
from prefect.runtime import flow_run

from shiftbook.changes.journal import Approval
from shiftbook.clients.notify import notify
from shiftbook.errors import Refused
from shiftbook.orchestration.answers import PAUSE_KEY, UI, Answer, send_answer
from shiftbook.plans.plan import Plan
from shiftbook.report.markdown import to_markdown
from shiftbook.report.plan import describe_plan
from shiftbook.runtime.run import NOBODY, Run

_POLL = 0.25
# We answer "no" ourselves on time, because Prefect's own timeout fails the run whatever it does next.
_BACKSTOP = 60


def ask_everywhere(run: Run, plan: Plan) -> Approval:
    # Prefect gives a key that a flow has used before its first answer, without asking. Tasks can share a flow.
    key = plan.key if run.id == flow_run.id else f"{plan.key}-{run.id[-12:]}"
    if (answer := _pause(run, plan, key)) is None or answer.via == NOBODY:
        return run.no_answer(plan)
    if answer.question not in ("", key):
        return Approval(
            plan.title, False, "", "none", answer.via, "the answer was to another question", datetime.now(UTC)
        )
    return Approval(
        question=plan.title,
        approved=answer.decision == "approve",
        who=answer.approver,
        identity="AWS caller" if answer.via != UI and answer.approver.startswith("arn:") else "self-declared",
        via=answer.via,
        reason=answer.reason.strip(),
        at=datetime.now(UTC),
    )


def _pause(run: Run, plan: Plan, key: str) -> Answer | None:
    timeout = run.settings.timing.approval_timeout
    briefing, run.briefing = run.briefing, []
    form = Answer.with_initial_data(description=to_markdown(describe_plan(plan) + briefing, narrow=True))
    command = f"shiftbook approve {flow_run.id[-12:]} --question {key}"
    if run.terminal:
        run.terminal.ask(plan.title, f" Or resume the run in the Prefect UI, or run:\n  {command}")
    notify(
        run.settings, "approval", f"Approval needed: {plan.title}", f"Resume the run, or: {command}\n{run.result.url}"
    )
    done = threading.Event()
    relay = threading.Thread(target=copy_context().run, args=(_relay, run, key, timeout, done), daemon=True)
    relay.start()
    try:
        return pause_flow_run(form, math.ceil(timeout) + _BACKSTOP, poll_interval=1, key=PAUSE_KEY + key)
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
            answer = (typed[0], run.clients.caller, typed[1] or run.reason or "", "in the terminal")
        elif not answer and time.monotonic() >= deadline:
            answer = (False, NOBODY, NOBODY, NOBODY)
        if answer:
            with suppress(Exception):  # not paused yet, answered already, or Prefect is down
                send_answer(UUID(flow_run.id), question, *answer)
                return
