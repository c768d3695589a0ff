"""What the tasks return. The fields are named like the keys of the commands' JSON."""

from msgspec import Struct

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


class WorkloadForecast(Struct):
    kind: str
    namespace: str
    name: str
    zone: str
    scenario: str
    desired: int
    ready: int
    surviving: int
    settled: int
    pending: int
    with_launches: int
    certain: bool
    recovery_seconds: int | None
    reasons: list[str]
    launches_certain: bool = False


class NotJudged(Struct):
    kind: str
    namespace: str
    name: str
    why: str
    excuse: str = ""  # why it does not decide the exit code


class ForecastResult(Struct):
    workloads: list[WorkloadForecast]
    notes: list[str]
    not_judged: list[NotJudged]


class Finding(Struct):
    rule: str
    severity: str
    kind: str
    namespace: str
    name: str
    message: str
    zones: list[str] = []
    fix: str = ""
    reason: str = ""  # why it is accepted
    baseline: str = ""  # new, worse or known


class SkippedRule(Struct):
    rule: str
    why: str


class AuditResult(Struct):
    exit_code: int
    findings: list[Finding]
    accepted: list[Finding]
    skipped: list[SkippedRule]
    judged: int
    not_judged: list[NotJudged]
    fixed: list[Finding]
    notes: list[str]
    workloads: list[WorkloadForecast]
