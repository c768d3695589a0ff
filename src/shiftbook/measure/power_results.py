"""What FIS did in a power interruption, and how soon the cluster noticed. Pure."""

from collections.abc import Iterator

from shiftbook.durations import format_duration
from shiftbook.measure.timeline import Timeline
from shiftbook.model.drill_report import DrillCheck
from shiftbook.model.power import PowerResult
from shiftbook.text import listing, plural


def power_check(power: PowerResult | None) -> Iterator[DrillCheck]:
    """Yields the check of FIS's actions. An action that FIS skipped is a gap, and one that failed leaves it unknown."""
    if not power:
        return
    done = [action.what for action in power.actions if action.has_acted]
    others = [action for action in power.actions if not action.has_acted]
    sentences = [f"FIS experiment {power.experiment} ran these actions: {'; '.join(done) or 'none'}."]
    sentences += [f'Not tested, since FIS has it as {one.status}: "{one.what}". {one.reason}'.strip() for one in others]
    is_unknown = power.cut_at is None or any(action.status == "failed" for action in others)
    yield DrillCheck("power", "unknown" if is_unknown else "pass", " ".join(sentences), gap=bool(others))


def detection_check(timeline: Timeline, zone: str, end: float) -> Iterator[DrillCheck]:
    if (start := timeline.power_cut) is None:
        return

    def after(at: float) -> str:
        return f"after {format_duration(at - start)}"

    running = {name for name, node in timeline.nodes.at(start).items() if node.zone == zone and node.ready}
    noticed: dict[str, float] = {}
    removed = set[str]()
    for at, name, node in timeline.nodes.between(start, end):
        if name in running and not (node and node.ready):
            noticed.setdefault(name, at)
        if name in running and (not node or node.draining):
            removed.add(name)
    if not noticed:
        detail = f"Every node in {zone} was still Ready {after(end)}, so the cluster never showed the interruption."
        yield DrillCheck("detection", "unknown", detail)
        return
    last = max(noticed.values())
    sentences = [f"Kubernetes saw {len(noticed)} of {plural(len(running), 'node')} fail, the last one {after(last)}."]
    if unharmed := sorted(running - noticed.keys()):
        sentences.append(f"These stayed Ready, so their loss was not tested: {listing(unharmed)}.")
    if removed:
        sentences.append(
            f"Karpenter or Auto Scaling drained or removed {plural(len(removed), 'node')}, so Kubernetes' own eviction "
            "was not tested there. A real outage may give no such notice, and its recovery would take minutes longer."
        )
    if timeline.zone_suspected:
        at, evidence = timeline.zone_suspected
        sentences.append(f"Shiftbook's evidence pointed at the zone {after(at)}: {evidence}.")
    if evicted := [event.at for event in timeline.events if event.kind == "lost" and start < event.at <= end]:
        sentences.append(f"{plural(len(evicted), 'pod')} on those nodes got evicted, the first {after(min(evicted))}.")
    yield DrillCheck("detection", "pass", " ".join(sentences), round(last - start, 1), gap=bool(unharmed or removed))
