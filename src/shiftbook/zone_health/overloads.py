"""What leaving a zone would overload, and whether added pods end the overload. Pure."""

from shiftbook.durations import rough_duration
from shiftbook.forecast.demand import Ceiling
from shiftbook.forecast.load import Load
from shiftbook.forecast.outlook import Forecast, Outlook
from shiftbook.model.incident import Overload

_ROUNDING = 1e-6
_MAY_BE_HIGHER = "A pod cannot use more than its limit, so the demand is at least this, and may be higher."


def settled_load(load: Load) -> float:
    """Returns the load once the pods that are added or replaced serve too."""
    return load.with_pods(max(load.shared.recovered, 1))


def ceiling_passed(load: Load, share: float, is_measured: bool = False) -> Ceiling | None:
    """Returns the most serious ceiling that this load passes."""
    for ceiling in load.ceilings:
        if (is_measured and ceiling.may_throttle(share)) or ceiling.is_passed_by(share):
            return ceiling
    return None


def past(ceiling: Ceiling, share: float) -> str:
    """Returns the end of a sentence that has given a load as a share of the CPU request."""
    if ceiling.kind == "request":
        return "with no CPU limit"
    if round(share, 2) < round(ceiling.share, 2):
        return f"which is within 5% of {ceiling}"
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
    # A tested maximum replaces the limit as a ceiling, but the limit still throttles the pods.
    measured = after if has_left else load.now
    throttling = next((one for one in load.demand.ceilings if one.may_throttle(measured)), None)
    if not (ceiling := ceiling_passed(load, after, is_measured=has_left or has_lost_pods) or throttling):
        return None
    at_least = "at least " if throttling else ""
    if has_left or after <= load.now:
        figures = f"{outlook.ref} is at {after:.0%}"
    else:
        figures = f"{outlook.ref} goes from {load.now:.0%} to {at_least}{after:.0%}"
    sentences = [f"{figures} of its CPU request, {past(ceiling, after)}.", *([_MAY_BE_HIGHER] if throttling else [])]
    overload = Overload(
        str(outlook.ref), round(load.now, 3), round(after, 3), load.source, ceiling.kind, round(ceiling.share, 3)
    )
    overload.at_least = throttling is not None
    if (held := after_the_hold.workloads.get(outlook.ref) if after_the_hold else None) and held.load:
        overload.with_hold = round(_with_the_holds_pods(load, held.load), 3)
        overload.stays, said = _after_the_hold(load, held.load, ceiling, overload.at_least)
        sentences.append(said)
    overload.detail = " ".join(sentences)
    return overload


def _with_the_holds_pods(load: Load, held: Load) -> float:
    """Returns the load once the hold's pods serve. In an outage, the lost pods are replaced only minutes later."""
    serving = held.shared.recovered
    if load.scenario != "shift":
        serving = min(serving, load.shared.surviving + max(held.shared.desired - load.shared.desired, 0))
    return held.with_pods(max(serving, 1))


def _after_the_hold(load: Load, held: Load, ceiling: Ceiling, is_throttled: bool) -> tuple[bool, str]:
    """Returns whether the workload stays overloaded, or may, and the sentences that say so."""
    after, soon, settled = load.after or 0, _with_the_holds_pods(load, held), settled_load(held)
    gets_pods = held.shared.desired > load.shared.desired
    pods = "The hold's added pods" if gets_pods else "The pods that are on their way"

    def is_eased(share: float) -> bool:
        return share < after - _ROUNDING and not (ceiling.is_passed_by(share) or ceiling.may_throttle(share))

    def figure(share: float) -> str:
        return f"{share:.0%} or more" if is_throttled else f"{share:.0%}"

    later = ""
    if settled < soon - _ROUNDING and (seconds := held.shared.recovery_seconds) is not None:
        wait = f"Replacing the lost pods takes up to about {rough_duration(seconds)}"
        later = f" {wait}, and brings the load to {figure(settled)}."
    cause = _why_too_few(load, held)
    if is_eased(soon) and not is_throttled:
        return False, f"{pods} bring the load to {figure(soon)}, which ends the overload.{later}"
    if is_eased(soon):
        because = f", because {cause}" if cause else ""
        return True, f"{pods} bring the load to {figure(soon)}. The workload may stay overloaded{because}.{later}"
    if load.scenario == "shift" and load.seconds is not None and not is_throttled:
        return False, f"Its HPA should add enough pods. {load.duration}"
    stays = f"The workload stays overloaded{' for now' if later else ''}"
    if cause:
        return True, f"{stays}, at {figure(soon)}, because {cause}.{later}"
    if gets_pods:
        return True, f"{stays}, at {figure(soon)}, even with the hold's added pods.{later}"
    return True, f"{stays}, because the hold adds no more pods to it.{later}"


def _why_too_few(load: Load, held: Load) -> str:
    """Returns what keeps the workload from having more pods, if anything does."""
    own = held.own
    if own.recovered < own.desired - (own.ready - own.surviving if load.scenario == "shift" else 0):
        return "not all of its new pods can run"
    if load.hpa and own.desired >= (most := load.hpa.spec.max_replicas):
        return f"its HPA allows at most {most} pods"
    return ""
