"""What leaving a zone would overload, and whether added pods end the overload. Pure."""

from collections.abc import Iterator

from shiftbook.forecast.demand import Ceiling
from shiftbook.forecast.load import Load
from shiftbook.forecast.outlook import Forecast, Outlook
from shiftbook.model.incident import Overload

_THROTTLED = 0.95  # of a CPU limit. A pod cannot use more than its limit, so a measured load stops just below it


def settled_load(load: Load) -> float:
    """Returns the load once the pods that are added or replaced serve too."""
    return load.now * load.shared.ready / max(load.shared.recovered, 1)


def ceiling_passed(load: Load, share: float, is_measured: bool = False) -> Ceiling | None:
    """Returns the most serious ceiling that this load passes."""
    for ceiling in load.ceilings:
        is_throttled = is_measured and ceiling.kind == "limit" and share >= _THROTTLED * ceiling.share
        if is_throttled or ceiling.is_passed_by(share):
            return ceiling
    return None


def past(ceiling: Ceiling, share: float) -> str:
    """Returns the end of a sentence that has given a load as a share of the CPU request."""
    if ceiling.kind == "request":
        return "with no CPU limit"
    return f"which is {'past' if ceiling.is_passed_by(share) else 'at'} {ceiling}"


def overloads(found: Forecast, after_the_hold: Forecast | None = None, has_left: bool = False) -> list[Overload]:
    """Returns the workloads that are overloaded without the zone, the worst first.

    With `has_left`, the traffic has moved already, so the loads were measured on pods that may be throttled.
    """
    listed = (_overload(outlook, after_the_hold, has_left) for outlook in found.workloads.values())
    return sorted(filter(None, listed), key=lambda one: (not one.past_a_limit, -one.after, one.workload))


def _overload(outlook: Outlook, after_the_hold: Forecast | None, has_left: bool) -> Overload | None:
    if not (load := outlook.load) or (after := load.after) is None:
        return None
    has_lost_pods = load.scenario == "outage" and load.shared.ready < load.shared.desired
    if after <= load.now and not has_lost_pods:
        return None
    if not (ceiling := ceiling_passed(load, after, is_measured=has_left or has_lost_pods)):
        return None
    if has_left or after <= load.now:
        figures = f"{outlook.ref} is at {after:.0%}"
    else:
        figures = f"{outlook.ref} goes from {load.now:.0%} to {after:.0%}"
    sentences = [f"{figures} of its CPU request, {past(ceiling, after)}."]
    overload = Overload(
        str(outlook.ref), round(load.now, 3), round(after, 3), load.source, ceiling.kind, round(ceiling.share, 3)
    )
    if (held := after_the_hold.workloads.get(outlook.ref) if after_the_hold else None) and held.load:
        settled = settled_load(held.load)
        is_eased = settled < after and not ceiling.is_passed_by(settled)
        overload.with_hold, overload.stays = round(settled, 3), not (is_eased or load.seconds is not None)
        sentences += _with_the_hold(load, held, settled, is_eased)
    overload.detail = " ".join(sentences)
    return overload


def _with_the_hold(load: Load, held: Outlook, settled: float, is_eased: bool) -> Iterator[str]:
    assert held.load
    gets_pods = held.load.shared.desired > load.shared.desired
    if is_eased:
        pods = "The hold's added pods" if gets_pods else "The pods that are on their way"
        yield f"{pods} bring the load to {settled:.0%}, which ends the overload."
    elif load.seconds is not None:
        yield f"Its HPA should add enough pods. {load.duration}"
    elif held.with_launches < held.desired - (held.ready - held.surviving if load.scenario == "shift" else 0):
        yield f"The workload stays overloaded, at {settled:.0%}, because not all of its new pods can run."
    elif load.hpa and held.desired >= (most := load.hpa.spec.max_replicas):
        yield f"The workload stays overloaded, at {settled:.0%}, because its HPA allows at most {most} pods."
    elif gets_pods:
        yield f"The workload stays overloaded, at {settled:.0%}, even with the hold's added pods."
    else:
        yield "The workload stays overloaded, because the hold adds no more pods to it."
