"""What a drill's verdict rests on, and what it leaves out. Every report takes its words from here."""

import re
from collections.abc import Iterator

from shiftbook.changes.records import NAMESPACE
from shiftbook.model.drill_report import DrillCheck, DrillReport, Gap, WorkloadResult
from shiftbook.suggested_command import suggest
from shiftbook.text import listing, plural

_NAMED = 5


def real_workloads(drill: DrillReport) -> list[WorkloadResult]:
    """Older records list our own placeholders among them."""
    return [one for one in drill.workloads if not (one.namespace == NAMESPACE and one.name.startswith("warm-seats-"))]


def gaps_of(drill: DrillReport) -> list[Gap]:
    """The worst first. A measurement is listed only where no workload here explains it."""
    gaps = [_gap(one) for one in real_workloads(drill) if one.state != "fine" or one.was_down]
    named = {gap.subject for gap in gaps}
    unexplained = (check for check in drill.checks if check.shown == "gap" and not named & _workloads_in(check))
    return gaps + [Gap(check.name, "gap", check.detail) for check in unexplained]


def _workloads_in(check: DrillCheck) -> set[str]:
    """Returns whole names, so that shop/web does not explain what happened to shop/web-admin."""
    return set(re.findall(r"[\w-]+/[\w.-]*\w", " ".join([check.detail, *check.evidence])))


def _gap(one: WorkloadResult) -> Gap:
    if one.state == "fine":
        return Gap(
            one.label, "was down", f"For a time it had {one.lowest} outside the zone, and it needs {one.minimum}."
        )
    needs = one.minimum if one.state == "down" else one.floor
    detail = f"It had {plural(one.outside, 'Ready pod')} outside the zone, and needs {needs}."
    return Gap(one.label, one.state, f"{detail} {other_cause(one)}".strip())


def other_cause(one: WorkloadResult) -> str:
    """Returns what happened to the workload apart from the shift, as a sentence, or nothing."""
    if one.created:
        return "The workload was created during the drill."
    if one.already_short:
        return f"The workload was already short before the shift, with {plural(one.before, 'Ready pod')}."
    return ""


def name_gaps(drill: DrillReport, most: int = _NAMED) -> str:
    """In one sentence, or empty if there are none."""
    gaps, zone = gaps_of(drill), drill.zone.name
    down = [gap.subject for gap in gaps if gap.state == "down"]
    stranded = [name for name in down if name in drill.no_pod_outside]
    short = [gap.subject for gap in gaps if gap.state == "short"]
    before = {one.label for one in drill.workloads if one.already_short}
    earlier = [name for name in short if name in before]
    kinds = {
        f"{'has' if len(stranded) == 1 else 'have'} no pod outside {zone}": stranded,
        f"had too few pods outside {zone} to work": [name for name in down if name not in drill.no_pod_outside],
        "fell short": [name for name in short if name not in before],
        f"{'was' if len(earlier) == 1 else 'were'} already short before the shift": earlier,
        "went down for a time": [gap.subject for gap in gaps if gap.state == "was down"],
    }
    parts = [
        f"{plural(len(names), 'workload')} {what}: {listing(names, most)}" for what, names in kinds.items() if names
    ]
    parts += [f"{gap.subject}: {gap.detail.rstrip('.')}" for gap in gaps if gap.state == "gap"]
    return f"{'; '.join(parts)}." if parts else ""


def not_tested(drill: DrillReport) -> Iterator[str]:
    if not (drill.guards or drill.probes or drill.alarms):
        watchers = "guard or probe" if drill.alarms is None else "guard, probe or alarm"
        yield f"What users saw, since no {watchers} was watching."
    if not (drill.balancers or any(c.name.startswith("load balancer") and not c.gap for c in drill.checks)):
        what = "measured" if drill.balancers is None else "shifted"
        yield f"Traffic from outside, since no load balancer was {what}."
    if drill.with_hold is False:
        rehearse = suggest("drill", "--hold")
        yield f"The incident's hold, which adds pods and pauses GitOps. To rehearse it, run `{rehearse}`."
    outage, states = "A real outage, since a shift evicts nothing.", [found.state for found in drill.outage]
    counts = {"stop": states.count("down"), "stay short": states.count("short")}
    if harm := listing(f"{plural(count, 'workload')} would {what}" for what, count in counts.items() if count):
        yield f"{outage} The forecast of one is worse: {harm}."
    else:
        yield f"{outage} By the forecast, every workload would survive one."


def next_step(drill: DrillReport, outcome: str) -> tuple[str, str]:
    """Why, and the command."""
    failed = {check.name for check in drill.checks if check.result == "fail"}
    if "capacity" in failed:
        return "Work out how much room is missing.", suggest("capacity")
    if "launches" in failed:
        return "Turn on Karpenter's zonal shift setting.", suggest("onboard")
    if outcome != "passed" and not failed & {"floor", "platform", "state"} and (failed or outcome != "failed"):
        return "Clear the cause, and drill this zone again.", suggest("drill", "--zone", drill.zone.name)
    if drill.uneven and not failed:
        return f"These are uneven over the zones: {listing(drill.uneven, 3)}. Even them out.", suggest("rebalance")
    if failed or drill.outage or any(gap.state != "gap" for gap in gaps_of(drill)):
        return "See the fix for each workload.", suggest("audit")
    if outcome != "passed":
        return "Clear the cause, and drill this zone again.", suggest("drill", "--zone", drill.zone.name)
    return "See which zone is due.", suggest("history")
