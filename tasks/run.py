"""One run of a runbook, and the one way that its steps become Prefect tasks."""

import functools
import logging
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from prefect import State, task
from prefect.cache_policies import NO_CACHE

from shiftbook.changes.engine import Engine
from shiftbook.changes.journal import Journal
from shiftbook.changes.lock import Lock
from shiftbook.clients.connection import Clients
from shiftbook.errors import Transient
from shiftbook.report.document import Document
from shiftbook.report.result import Result
from shiftbook.settings import Settings
from shiftbook.waiting import RETRIES, backoff

log = logging.getLogger(__name__)
P = ParamSpec("P")
T = TypeVar("T")


class Terminal(Protocol):
    """The person who started the run with a command. A run started by Prefect has none."""

    def started(self, result: Result) -> None: ...
    def show(self, document: Document) -> None: ...
    def ask(self, question: str, key: str) -> None: ...
    def answer(self) -> tuple[bool, str] | None: ...
    def finished(self, result: Result, tasks: int) -> None: ...


terminal: ContextVar[Terminal | None] = ContextVar("terminal", default=None)


class Run:
    def __init__(self, result: Result, settings: Settings, yes: bool, reason: str) -> None:
        self.result, self.settings, self.yes, self.reason = result, settings, yes, reason
        result.cluster = settings.cluster or ""
        self.id, self.dry_run = result.run, result.dry_run
        self.terminal = terminal.get()
        self.engines: list[Engine] = []
        self.tasks = 0
        self.announced = ""
        self.unattended = False  # the settings let this run go ahead with no approval
        self.audit: Document | None = None  # in brief, for the approval forms
        self.lock: Lock | None = None

    def connect(self) -> None:
        self.clients = Clients(self.settings)
        self.lock = Lock(self.clients, self.id)
        self.result.cluster = self.clients.cluster.name

    def journal(self, flow: str) -> Engine:
        """A new journal. Unless it is kept or undone first, the end of the run undoes it."""
        journal = Journal(
            run=self.id,
            flow=flow,
            cluster=self.clients.cluster.arn,
            owner=self.clients.caller,
            started=datetime.now(UTC),
            approvals=self.result.approvals,
        )
        return self.adopt(journal)

    def adopt(self, journal: Journal) -> Engine:
        assert self.lock, "the pre-flight comes first"
        self.engines.append(engine := Engine(self.clients, self.lock, journal))
        return engine

    def task(self, name: str, work: Callable[[], T], retry: bool = True) -> T:
        """Tasks take no arguments, tags or cache: Prefect would hash them, or call its API first."""

        number = self.tasks + 1

        def runbook_step() -> T:
            self.tasks = number  # only now: a signal can end a task before Prefect has created it
            return work()

        return task(
            name=name,
            task_run_name=name.replace("{", "{{").replace("}", "}}"),
            cache_policy=NO_CACHE,
            persist_result=False,
            retries=RETRIES if retry else 0,
            retry_delay_seconds=backoff(self.settings.timing.retry),
            retry_jitter_factor=0.3,
            retry_condition_fn=_can_pass,
        )(runbook_step)()


def step(name: str) -> Callable[[Callable[Concatenate[Run, P], T]], Callable[Concatenate[Run, P], T]]:
    def decorate(work: Callable[Concatenate[Run, P], T]) -> Callable[Concatenate[Run, P], T]:
        @functools.wraps(work)
        def as_task(run: Run, /, *args: P.args, **kwargs: P.kwargs) -> T:
            return run.task(name, lambda: work(run, *args, **kwargs))

        return as_task

    return decorate


def _can_pass(task: object, task_run: object, state: State[Any]) -> bool:
    error = state.data
    if isinstance(error, Transient):
        log.warning("%s Trying again.", error)
    return isinstance(error, Transient)
