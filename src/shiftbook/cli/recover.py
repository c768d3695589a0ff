"""Finishing the undo of runs that died. It needs neither Prefect nor any local state."""

from __future__ import annotations

import time
import uuid
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from shiftbook.cli import console
from shiftbook.cli.options import FROM_SETTINGS, DryRun, Format, Target, Yes, connect
from shiftbook.errors import ApiError, Exit, Refused
from shiftbook.interrupts import Interrupted, interruptible_once

if TYPE_CHECKING:
    from shiftbook.changes.journal import Journal
    from shiftbook.clients.connection import Clients
    from shiftbook.report.result import Result

Abandon = Annotated[bool, Parameter(help="Try once more, then leave as it is whatever cannot be put back.")]


def recover(
    *,
    abandon: Abandon = False,
    dry_run: DryRun = False,
    yes: Yes = False,
    format: Format = "text",
    target: Target = FROM_SETTINGS,
) -> Exit:
    """Put back whatever a run that died had changed."""
    from shiftbook.report.result import Outcome, Result, describe_result

    settings = target.settings()
    clients = connect(settings)
    result = Result(flow="recover", run=str(uuid.uuid4()), cluster=clients.cluster.name, dry_run=dry_run)
    dead, reachable = _find(clients, result)
    if not dead:
        result.steps.append(Outcome("Recover", "skipped", ["No dead run was found."]))
    else:
        _show(dead, clients)
        if dry_run:
            result.steps += [Outcome(_title(j), "planned", [str(entry) for entry in j.to_undo]) for j in dead]
        else:
            if not yes:
                _ask(settings.timing.approval_timeout)
            try:
                with interruptible_once():
                    _undo(clients, dead, result, abandon, reachable)
            except Interrupted as stop:
                result.not_put_back = [str(entry) for journal in dead for entry in journal.to_undo]
                result.note_problem(Exit.NOT_PUT_BACK, f"Stopped by {stop}. To finish, run `shiftbook recover` again.")
    console.report(result, describe_result(result), format == "json")
    return result.exit_code


def _title(journal: Journal) -> str:
    return f"Undo {journal.flow} {journal.run[-12:]}"


def _find(clients: Clients, result: Result) -> tuple[list[Journal], bool]:
    from shiftbook.changes.journal import read_journals
    from shiftbook.changes.recovery import shifts_with_no_journal, wait_for_lock_to_lapse
    from shiftbook.waiting import retrying

    try:
        retrying(lambda: wait_for_lock_to_lapse(clients), clients.timing.retry, retries=1)
        journals = retrying(lambda: read_journals(clients), clients.timing.retry, retries=1)
    except ApiError as error:
        result.note_problem(Exit.REFUSED, f"The journals cannot be read, so only a drill's shift can be found. {error}")
        return shifts_with_no_journal(clients, []), False
    for problem in journals.unreadable:
        result.note_problem(Exit.NOT_PUT_BACK, problem)
    unjournalled = retrying(lambda: shifts_with_no_journal(clients, journals.readable), clients.timing.retry)
    return unjournalled + journals.that_are("running"), True


def _show(dead: list[Journal], clients: Clients) -> None:
    from shiftbook.plans.plan import Plan, Step
    from shiftbook.report.plan import describe_plan

    steps = [
        Step(
            name=_title(journal),
            changes=[entry.change for entry in journal.to_undo],
            skipped="" if journal.to_undo else "It left only its journal.",
            notes=[f"Last time: {entry.note}" for entry in journal.to_undo if entry.note],
        )
        for journal in dead
    ]
    console.show(describe_plan(Plan(key="recover", title=f"Recover {clients.cluster.name}", steps=steps, undoing=True)))


def _ask(timeout: float) -> None:
    prompt, deadline = console.Prompt(), time.monotonic() + timeout
    prompt.ask("Undo these")
    while not (answer := prompt.answer()) and not prompt.closed and time.monotonic() < deadline:
        time.sleep(0.1)
    if not answer or not answer[0]:
        raise Refused(
            "Not approved, so nothing was changed." + ("" if answer else " To answer in advance, pass --yes.")
        )


def _undo(clients: Clients, dead: list[Journal], result: Result, abandon: bool, reachable: bool) -> None:
    from shiftbook.changes.engine import Engine
    from shiftbook.changes.journal import read_journals
    from shiftbook.changes.lock import Lock
    from shiftbook.report.result import Outcome
    from shiftbook.waiting import retrying

    lock = Lock(clients, result.run)
    engines = [Engine(clients, lock, journal) for journal in dead]
    if not reachable:
        for engine in engines:
            engine.cancel_shifts()
        result.note_problem(Exit.NOT_PUT_BACK, "Run `shiftbook recover` again when Kubernetes answers.")
        return

    retrying(lock.acquire, clients.timing.retry)
    try:
        stored = read_journals(clients).that_are("running")
        # One made up from a shift's comment is stored only if an earlier recovery failed.
        if stored != [journal for journal in dead if journal.owner != "unknown" or journal in stored]:
            raise Refused("The journals changed while the plan waited. Run `shiftbook recover` again.")
        for engine in engines:
            engine.cancel_shifts()
        for engine in engines:
            entries = engine.journal.to_undo
            engine.roll_back(abandon)
            undone = [str(entry) for entry in entries if entry.state == "undone"]
            abandoned = [str(entry) for entry in entries if entry.state == "abandoned"]
            result.steps += [Outcome(_title(engine.journal), "undone", undone)] if undone else []
            result.steps += [Outcome("Abandoned", "left-to-you", abandoned)] if abandoned else []
            result.not_put_back += [str(e) for e in engine.journal.to_undo]
    finally:
        lock.release()
    if result.not_put_back:
        result.note_problem(Exit.NOT_PUT_BACK, "Clear the cause and run this again, or leave things so with --abandon.")
