"""What would still break if a zone were lost, from a drill's record or from an audit. Pure."""

from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from shiftbook.drill.record_report import kind_of
from shiftbook.runtime.result import Result
from shiftbook.text import listing, plural

if TYPE_CHECKING:
    from shiftbook.audit.run_rules import Audit

_MOVED_PODS = "The drill had moved pods out of the zone before this forecast, so the forecast may miss their risks."


class Risk(Struct, frozen=True):
    subject: str
    level: str  # down or short in a forecast, and the finding's severity in an audit
    detail: str
    rule: str = ""  # only an audit has one


class Risks(Struct):
    """A zone's open risks, as one source saw them at one time."""

    source: Literal["drill forecast", "audit"]
    as_of: datetime
    found: list[Risk]
    incomplete: str = ""  # why there may be more

    @property
    def count(self) -> int | None:
        """Returns how many there are, or None if an incomplete source found none."""
        return None if self.incomplete and not self.found else len(self.found)


def risks_on_record(runs: Iterable[Result], zone: str) -> Risks | None:
    """Returns the newest forecast of the zone's outage. The runs are newest first."""
    for run in runs:
        if not (drill := run.drill) or drill.zone.name != zone:
            continue
        # The first forecast of someone else's shift is of a cluster that had left the zone already.
        if kind_of(run) == "drill" or drill.looked_again:
            found = [
                Risk(one.workload, one.state, f"Ready pods: {one.ready} → {one.surviving} → {one.settled}. {one.why}")
                for one in drill.outage
            ]
            has_moved_pods = drill.looked_again and drill.depth != "shift"
            return Risks("drill forecast", run.started, found, _MOVED_PODS if has_moved_pods else "")
    return None


def risks_in_audit(audit: "Audit", at: datetime) -> dict[str, Risks]:
    """Returns the findings that are not accepted, for each zone with nodes. A finding with no zone is in every zone."""
    unchecked = [one for one in audit.not_judged if not one.excuse]
    doubts = [f"The audit could not read {listing(audit.unread, most=3)}."] if audit.unread else []
    doubts += [f"The audit could not check {plural(len(unchecked), 'workload')}."] if unchecked else []
    return {
        zone: Risks(
            "audit",
            at,
            [
                Risk(str(one.subject), one.severity or "", one.message, one.rule)
                for one in audit.findings
                if zone in one.zones or not one.zones
            ],
            " ".join(doubts),
        )
        for zone in audit.forecasts.zones
    }
