"""What an incident's run says of itself: its report, its timeline, and the parts that failed."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from shiftbook.errors import Displaced, Exit, ShiftEnded, describe_error
from shiftbook.incident.report import IncidentReport
from shiftbook.model.aws import Zone
from shiftbook.model.incident import TimelineEvent
from shiftbook.runtime.run import Run

log = logging.getLogger(__name__)


@contextmanager
def continue_on_error(run: Run, what: str) -> Iterator[None]:
    """In an incident, one part that fails never costs the others."""
    try:
        yield
    except Exception as error:
        if isinstance(error, Displaced | ShiftEnded):
            what = what.partition(". ")[0]  # its advice is now for someone else
        problem = f"Could not {what}. {describe_error(error)}"
        log.error("%s", problem)
        run.result.note_problem(Exit.REFUSED, problem)


def open_report(run: Run, zone: Zone) -> IncidentReport:
    wrong = [f"Left out a wrong setting, and used its default: {problem}" for problem in run.wrong_settings]
    run.zone = zone.name or zone.id
    run.result.incident = report = IncidentReport(zone, warnings=wrong)
    return report


def note(report: IncidentReport, text: str) -> None:
    report.timeline.append(TimelineEvent(text))
    log.info("%s", text)
