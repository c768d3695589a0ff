"""A run under Prefect: its steps are task runs, its documents artifacts, and its questions pauses."""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import copy_context
from typing import Any, TypeVar
from uuid import UUID

from prefect import get_client, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext, TaskRunContext
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run

from shiftbook.changes.journal import Approval
from shiftbook.orchestration.pausing import ask_everywhere
from shiftbook.plans.plan import Plan
from shiftbook.report.document import Document
from shiftbook.report.markdown import to_markdown
from shiftbook.runtime.ending import run_with_cleanup
from shiftbook.runtime.run import Run
from shiftbook.settings import Settings
from shiftbook.waiting import JITTER, RETRIES, Retries

log = logging.getLogger(__name__)
T = TypeVar("T")

_CANCEL_POLL = 2
steps_started: Counter[str] = Counter()  # by run, so that a command can wait until the server has them all


# No tags or cache: Prefect would call its API first, or hash the arguments.
@task(cache_policy=NO_CACHE, persist_result=False, retry_jitter_factor=JITTER)
def run_step(run: str, work: Callable[[], T]) -> T:
    context = TaskRunContext.get()
    if context and context.task_run.run_count == 1:  # only now: a signal can end a task before Prefect has created it
        steps_started[run] += 1
    return work()


class PrefectRun(Run):
    def step(self, name: str, work: Callable[[], T], retry: bool = True) -> T:
        retries = Retries(self.settings.timing.retry)
        named = run_step.with_options(
            name=name,
            task_run_name=name.replace("{", "{{").replace("}", "}}"),
            retries=RETRIES + 1 if retry else 0,  # one more than `allow` grants, so that it sees the last failure too
            retry_delay_seconds=retries.delays,
            retry_condition_fn=lambda task, task_run, state: retries.allow(state.data),
        )
        return named(self.id, work)

    def publish(self, key: str, title: str, document: Document) -> None:
        """Never call this between a drill's shift and its cancel: it can block."""
        try:
            create_markdown_artifact(to_markdown(document), key=key, description=title)
        except Exception as error:  # the journal is the record, and this only a view of it
            log.warning("Prefect did not store the artifact %s: %r", key, error)

    def ask(self, plan: Plan) -> Approval:
        return ask_everywhere(self, plan) if FlowRunContext.get() else super().ask(plan)


def new_run(flow: str, settings: Settings, **options: Any) -> Run:
    """A plain one where Prefect is not running this, as under a flow's or a task's `.fn`."""
    run = (PrefectRun if FlowRunContext.get() or TaskRunContext.get() else Run)(flow, settings, **options)
    run.result.url = flow_run.ui_url or ""
    return run


@contextmanager
def supervised(run: Run, stop_on_cancel: bool = True) -> Iterator[None]:
    """`run_with_cleanup`, with its log sent to Prefect, and stopped by a cancel there."""
    with _logging_to_prefect(), run_with_cleanup(run), _stopping_on_cancel() if stop_on_cancel else nullcontext():
        yield


@contextmanager
def _logging_to_prefect() -> Iterator[None]:
    def tag_with_run(record: logging.LogRecord) -> bool:
        task = TaskRunContext.get()
        record.task_run_id = task.task_run.id if task else None
        return FlowRunContext.get() is not None and flow_run.id == this_run

    handler, ours, this_run = APILogHandler(), logging.getLogger("shiftbook"), flow_run.id
    handler.addFilter(tag_with_run)
    ours.setLevel(logging.INFO)
    ours.addHandler(handler)
    try:
        yield
    finally:
        ours.removeHandler(handler)


@contextmanager
def _stopping_on_cancel() -> Iterator[None]:
    """Prefect signals only some of the runs that it cancels, and none that a command or a script started."""
    done = threading.Event()

    def poll() -> None:
        with get_client(sync_client=True) as client:
            while not done.wait(_CANCEL_POLL):
                with suppress(Exception):  # a Prefect that is down cancels nothing
                    state = client.read_flow_run(UUID(flow_run.id)).state
                    if state and (state.is_cancelling() or state.is_cancelled()) and not done.is_set():
                        log.warning("The run was cancelled in Prefect.")
                        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
                        return

    if FlowRunContext.get() and threading.current_thread() is threading.main_thread():
        threading.Thread(target=copy_context().run, args=(poll,), name="cancel", daemon=True).start()
    try:
        yield
    finally:
        done.set()
