"""Each workload's state without the zone, as `status` and an incident both label it. Pure."""

from shiftbook.audit.forecast_report import State, state_of
from shiftbook.model.incident import Overload
from shiftbook.model.kube import Ref
from shiftbook.zone_health.assessment import Assessment


def states_if_left(found: Assessment, overloads: list[Overload]) -> dict[Ref, State]:
    """The forecast alone misses an overload that has begun, in a shift or an outage that is already on."""
    listed = {one.workload: one for one in overloads}
    states: dict[Ref, State] = {}
    for ref, outlook in found.if_left.workloads.items():
        if outlook.desired:
            state, one = state_of(outlook, found.minimums.get(ref, 1)), listed.get(str(ref))
            is_from_before = state == "ALREADY OVERLOADED" and one and one.after > one.now
            states[ref] = "OVERLOADED" if one and state != "DOWN" and not is_from_before else state
    return states
