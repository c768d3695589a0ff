"""What the tasks return. The fields are named like the keys of the commands' JSON."""

from shiftbook.audit.json_shapes import AuditJson, Finding, ForecastResult, NotJudged, SkippedRule, WorkloadForecast
from shiftbook.model.objects import Objects as Snapshot
from shiftbook.runtime.result import Result

__all__ = [
    "AuditResult",
    "Finding",
    "ForecastResult",
    "NotJudged",
    "Result",
    "SkippedRule",
    "Snapshot",
    "WorkloadForecast",
]


class AuditResult(AuditJson, kw_only=True):
    exit_code: int
