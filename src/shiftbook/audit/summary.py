"""What an audit left open, in the form that a drill's record keeps and `history` shows. Pure."""

from datetime import datetime

from shiftbook.audit.run_rules import Audit
from shiftbook.model.audit_summary import AuditSummary, OpenFinding
from shiftbook.text import listing, plural

_LONGEST_MESSAGE = 500


def summarise_audit(audit: Audit, at: datetime, most: int | None = None) -> AuditSummary:
    """Counts all findings that are not accepted, and lists the `most` worst of them."""
    unchecked = [one for one in audit.not_judged if not one.excuse]
    doubts = [f"The audit could not read {listing(audit.unread, most=3)}."] if audit.unread else []
    doubts += [f"The audit could not check {plural(len(unchecked), 'workload')}."] if unchecked else []
    findings = [
        OpenFinding(one.rule, one.severity or "", str(one.subject), one.message[:_LONGEST_MESSAGE], list(one.zones))
        for one in audit.findings
    ]
    counts = {zone: sum(one.is_in(zone) for one in findings) for zone in audit.forecasts.zones}
    return AuditSummary(at, counts, findings[:most], " ".join(doubts))
