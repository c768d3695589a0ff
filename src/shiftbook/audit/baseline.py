"""An audit against an earlier one. A finding is the same one if its rule and its subject are."""

from shiftbook.audit.rule import SEVERITIES
from shiftbook.audit.run_rules import Audit
from shiftbook.model.baseline import Baseline


def compare(audit: Audit, baseline: Baseline) -> None:
    worst_last = sorted(baseline.findings, key=lambda one: -SEVERITIES.index(one.severity))
    earlier = {(one.rule, one.ref): one for one in worst_last}
    for finding in audit.findings:
        if was := earlier.get((finding.rule, finding.subject)):
            is_worse = SEVERITIES.index(finding.severity) < SEVERITIES.index(was.severity)
            finding.baseline = "worse" if is_worse else "known"
        else:
            finding.baseline = "new"
    audit.findings.sort(key=lambda finding: finding.baseline == "known")

    known_gaps = {one.ref for one in baseline.not_judged}
    for one in (one for one in audit.not_judged if one.subject in known_gaps):
        one.excuse = one.excuse or "Known from the baseline."

    # What was not looked at this time has not been fixed.
    still = {(one.rule, one.subject) for one in [*audit.findings, *(finding for finding, _ in audit.accepted)]}
    gaps = {one.subject for one in audit.not_judged}
    has_new_gap = bool(gaps - known_gaps)
    audit.baseline, audit.fixed = baseline, []
    for was in (one for key, one in earlier.items() if key not in still and one.rule not in audit.skipped):
        may_be_hidden = was.ref in gaps or (has_new_gap and was.ref not in audit.forecasts.cluster.groups)
        if audit.covers(was.namespace) and not may_be_hidden:
            audit.fixed.append(was)
