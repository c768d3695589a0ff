"""Runs a runbook without Prefect, which gets the record afterwards."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from shiftbook import clock
from shiftbook.render.markdown import to_markdown
from shiftbook.runtime import console, outbox
from shiftbook.runtime.ending import run_with_cleanup
from shiftbook.runtime.outbox import Artifact, LogLine, OfflineRun, Task
from shiftbook.runtime.result import state_name
from shiftbook.runtime.run import Run
from shiftbook.runtime.team_step_task import step_at_work

_MOST_LINES = 2000


class _LogBuffer(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.lines: deque[LogLine] = deque(maxlen=_MOST_LINES)
        self._cluster = console.cluster_at_work.get()

    def emit(self, record: logging.LogRecord) -> None:
        if console.cluster_at_work.get() == self._cluster:
            self.lines.append(LogLine(clock.now(), record.levelno, record.getMessage(), step_at_work.get()))


@contextmanager
def run_offline(run: Run, **parameters: object) -> Iterator[None]:
    result, buffer, logger = run.result, _LogBuffer(), logging.getLogger("shiftbook")
    logger.addHandler(buffer)
    try:
        with run_with_cleanup(run):
            yield
    finally:
        logger.removeHandler(buffer)
        logged = {line.task for line in buffer.lines}
        record = OfflineRun(
            flow=result.flow,
            run=result.run,
            started=result.started,
            exit_code=result.exit_code,
            outcome=result.outcome,
            message=result.message,
            state=state_name(result),
            cluster=result.cluster,
            zone=run.zone,
            ended=clock.now(),
            parameters={"cluster": result.cluster, **parameters},
            log=list(buffer.lines),
            tasks=[Task(s.step, s.status == "failed", " ".join(s.details)) for s in result.steps if s.step in logged],
            artifacts=[Artifact(key, title, to_markdown(document)) for key, title, document in run.artifacts],
        )
        if not run.dry_run:
            outbox.add(record)
