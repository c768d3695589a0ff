"""One cluster's row in `audit --all`."""

from shiftbook import clock
from shiftbook.audit.report import audit_headline, audit_json
from shiftbook.audit.run_rules import Audit
from shiftbook.errors import Exit
from shiftbook.render.document import Styled
from shiftbook.render.fleet import ClusterResult
from shiftbook.text import listing

AUDIT_COLUMNS = ["Findings", "Worst"]


def audit_answer(audit: Audit) -> ClusterResult:
    code, unread = audit.exit_code, listing(audit.forecasts.objects.unread)
    worst = [f"{finding.subject}: {finding.rule}" for finding in audit.findings[:3]]
    count = Styled(audit_headline(audit), "red" if code == Exit.FAILED else "")
    now = audit.present.headline(clock.now())
    details = "\n".join(filter(None, [now, *worst, unread and f"Not read: {unread}."]))
    return ClusterResult(code, [count, details], audit_json(audit), f"{count.text}.")
