"""One cluster's row in `status --all`."""

from collections import Counter

from shiftbook.render.document import Row, Styled
from shiftbook.render.fleet import ClusterResult
from shiftbook.status.report import Status

STATUS_COLUMNS = ["Zones", "Shifts", "ARC", "Needs attention"]


def status_answer(status: Status) -> ClusterResult:
    unhealthy = [status.health[zone].why.rstrip(".") for zone in status.unhealthy]
    states = Counter(status.health[zone.name].state for zone in status.zones or () if zone.name in status.health)
    rest = f"{states['healthy']} look healthy" + (f", {states['unknown']} unknown" if states["unknown"] else "")
    zones = "\n".join(unhealthy) or ("unknown" if status.zones is None else rest)
    shifts = "unknown" if status.shifts is None else "\n".join(dict.fromkeys(map(str, status.shifts))) or "none"
    arc = "unknown" if status.registered is None else "registered" if status.registered else "not registered"
    journals = status.journals or []
    attention = [
        *filter(None, [status.now]),
        *(f"AWS has an autoshift away from {zone}." for zone in status.region_autoshifts or ()),
        *(f"Alarm {alarm.name} is firing." for alarm in status.alarms or () if alarm.state == "ALARM"),
        *(["A run did not restore everything."] if any(journal.dead for journal in journals) else []),
        *(["It is held."] if any(one.state == "held" and one.changed_the_cluster for one in journals) else []),
        *status.mismatches,
        *status.reverted,
        *status.unknown,
    ]
    cells: Row = [
        Styled(zones, "red" if unhealthy else ""),
        Styled(shifts, "yellow" if status.shifts else ""),
        "autoshift on" if status.autoshift else arc,
        Styled("\n".join(attention), "yellow"),
    ]
    return ClusterResult(status.exit_code, cells, status, f"{'; '.join(unhealthy) or f'zones: {zones}'}.")
