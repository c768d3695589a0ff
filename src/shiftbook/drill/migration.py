"""Brings a drill's record from an older release up to date, as it is read. Pure."""

import re

from msgspec.structs import replace

from shiftbook.drill.conclusion import state_verdict
from shiftbook.drill.verdict import verdict_of
from shiftbook.model.drill_report import CheckKind, DrillCheck
from shiftbook.runtime.result import Result

_KIND_BY_NAME: dict[str, CheckKind] = {
    "pods": "pods",
    "workloads": "workloads",
    "other kinds": "other-kinds",
    "cordon": "cordon",
    "endpoints": "endpoints",
    "floor": "target",
    "launches": "launches",
    "platform": "platform",
    "state": "state",
    "capacity": "capacity",
    "descheduler": "descheduler",
    "drain": "drain",
    "return": "return",
    "watches": "watches",
}
_WORKLOAD = re.compile(r"[\w-]+/[\w.-]*\w")  # a whole name, so that shop/web is not found in shop/web-admin


def migrate(record: Result) -> Result:
    """Fills in what an older record lacks: each check's kind and workloads, and the verdict in words."""
    if not (drill := record.drill):
        record.conclude(record.verdict)
    elif not record.drill_headline:
        for check in drill.checks:
            check.kind = _kind_of(check)
            if check.gap or check.result == "fail":
                check.workloads = sorted(set(_WORKLOAD.findall(" ".join([check.detail, *check.evidence]))))
        # The stored outcome is final, and the oldest records do not say whether the drill was cut short.
        # So the checks must add no problems to that outcome, as in a drill that was cut short.
        as_stored = replace(drill, cut_short=True)
        verdict = verdict_of(as_stored, record.outcome, was_declined=record.was_declined, fail_on_gaps=False)
        state_verdict(record, drill, verdict)
    return record


def _kind_of(check: DrillCheck) -> CheckKind | None:
    if check.name in _KIND_BY_NAME:
        return _KIND_BY_NAME[check.name]
    if check.name.startswith("probe "):
        return "probe"
    if check.name.startswith("guard "):
        return "guard"
    if check.gap:
        return "not-shifted"
    return "load-balancer" if check.name.startswith("load balancer ") else None
