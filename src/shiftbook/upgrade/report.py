"""The upgrade pre-flight, for people."""

from collections import Counter

from shiftbook.render.document import Document, Heading, Rows, Styled, Table
from shiftbook.text import listing, plural
from shiftbook.upgrade.check import Upgrade
from shiftbook.upgrade.volume_placement import PlacementResult

_STYLES = {"stranded": "bold red", "at-risk": "yellow", "unknown": "yellow", "safe": "green"}
_MYTHS = "gp3 is as zonal as gp2, and WaitForFirstConsumer helps only volumes that are yet to be made."


def upgrade_headline(found: Upgrade) -> str:
    counts = Counter(answer.verdict for answer in found.pods)
    if not counts:
        return "No pod has a volume, so none can be stranded"
    parts = listing(f"{counts[verdict]} {verdict.replace('-', ' ')}" for verdict in _STYLES if verdict in counts)  # type: ignore[index]
    return f"If their nodes are replaced, of {plural(len(found.pods), 'pod')} with volumes: {parts}"


def describe_upgrade(found: Upgrade) -> Document:
    volumes: Rows = []
    for one in found.volumes:
        zones = listing(one.zones) or ("unknown" if one.zonal else "any")
        volumes.append([one.claim, one.workload or "none", one.storage_class, one.type, one.age, zones, one.name])
    headers = ["Claim", "Workload", "Class", "Type", "Age", "Zone", "Volume"]
    document: Document = [Table(headers, volumes)] if volumes else []
    style = "bold " + _STYLES[found.pods[0].verdict].removeprefix("bold ") if found.pods else "bold"
    document.append(Heading(upgrade_headline(found), style))
    alike: dict[tuple[str, ...], list[PlacementResult]] = {}
    for answer in found.pods:
        alike.setdefault((answer.verdict, answer.workload, answer.zone, *_lines(answer)), []).append(answer)
    rows: Rows = []
    for (verdict, workload, zone, first, *rest), answers in alike.items():
        pods = listing((answer.pod.partition("/")[2] for answer in answers), most=4)
        label = Styled(verdict.upper().replace("-", " "), _STYLES[verdict])
        rows.append([label, workload, f"{pods} in {zone}: {first}" if zone else f"{pods}: {first}"])
        rows += [["", "", line] for line in rest]
    document += [Table(["", "", ""], rows)] if rows else []
    myths = [_MYTHS] if any(answer.verdict in ("stranded", "at-risk") for answer in found.pods) else []
    return document + [Styled(note, "yellow") for note in (*found.notes, *myths)]


def _lines(answer: PlacementResult) -> list[str]:
    counts = ", ".join(f"{count} node(s) {reason}" for reason, count in answer.reasons.items())
    when = "If it misses, the scheduler would say" if answer.verdict == "at-risk" else "The scheduler would say"
    available = f"{answer.reasons.get('fit', 0)}/{answer.nodes} nodes are available"
    scheduler = f"{when}: {available}: {counts}." if counts else ""
    return list(filter(None, [answer.why, scheduler, answer.at_stake, answer.fix and f"Fix: {answer.fix}"]))
