"""What the tasks return. The fields are named like the keys of the commands' JSON."""

from shiftbook.audit.json_shapes import AuditJson, Finding, ForecastResult, NotJudged, SkippedRule, WorkloadForecast
from shiftbook.history.report import History
from shiftbook.model.objects import Objects as Snapshot
from shiftbook.runtime.result import Result
from shiftbook.status.report import Status

__all__ = [
    "AuditResult",
    "Finding",
    "ForecastResult",
    "HistoryResult",
    "NotJudged",
    "Result",
    "SkippedRule",
    "Snapshot",
    "Status",
    "WorkloadForecast",
]


class AuditResult(AuditJson, kw_only=True):
    exit_code: int


class HistoryResult(History, kw_only=True):
    exit_code: int
